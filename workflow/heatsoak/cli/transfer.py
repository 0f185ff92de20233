"""`heatsoak transfer`: transfers and call costs under Comm|Scope's flags, names and columns."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from heatsoak.cli import Verbose, login_node
from heatsoak.cli.options import Out
from heatsoak.errors import HeatsoakError, suggest

# --benchmark_list_tests may come with a value or without, which no declared option can.
CONTEXT = {"ignore_unknown_options": True, "allow_extra_args": True}
_LIST = re.compile(r"--benchmark_list_tests(?:=(?:(false|f|no|n|off|0)|\w*))?", re.IGNORECASE)
_DEFAULT = "The default is the benchmark's own."


def _option(flag: str, metavar: str, what: str, **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=what, **more)


def command(
    context: typer.Context,
    pattern: Annotated[
        str,
        _option(
            "--benchmark_filter",
            "REGEX",
            "Run the names that match. With a leading -, run the others.",
        ),
    ] = "all",
    repetitions: Annotated[
        int,
        _option(
            "--benchmark_repetitions", "N", "Repeat each benchmark, and add statistics.", min=1
        ),
    ] = 1,
    longest: Annotated[
        str, _option("--benchmark_min_time", "TIME", "How long to wait for a stable result.")
    ] = "",
    file: Annotated[
        Path | None,
        _option("--benchmark_out", "FILE", "Also write the results to this file.", dir_okay=False),
    ] = None,
    kind: Annotated[
        str, _option("--benchmark_out_format", "json|csv", "The format of that file.")
    ] = "json",
    cuda: Annotated[
        list[int] | None, _option("--cuda", "N", "Use only this GPU. May be repeated.")
    ] = None,
    numa: Annotated[
        list[int] | None, _option("--numa", "N", "Use only this NUMA node. May be repeated.")
    ] = None,
    timer: Annotated[
        str, _option("--timer", "gated|events|host", f"How to time a transfer. {_DEFAULT}")
    ] = "",
    prepare: Annotated[
        str, _option("--prepare", "none|rewrite|flush", f"How to prepare the buffers. {_DEFAULT}")
    ] = "",
    local: login_node.Local = False,
    out: Out = None,
    verbose: Verbose = False,
) -> None:
    """Measure data transfers and the time of GPU calls.

    It has the flags and the benchmark names of Comm|Scope, a set of transfer benchmarks. On AMD
    GPUs, the names are those of its HIP build. --benchmark_list_tests only prints the names.

    Benchmarks of managed memory run only if the filter contains UM_, Prefetch, Demand, Latency,
    Managed or managed.
    """
    from heatsoak.compat import commscope_filter, google_benchmark

    listing = _wants_list(context)
    if (kind := kind.lower()) not in ("json", "csv"):
        raise HeatsoakError(f"--benchmark_out_format: {suggest(kind, ['json', 'csv'])}")
    chosen = commscope_filter.select(pattern, cuda, numa)
    if listing:
        return print(*(each.name for each in chosen), sep="\n")
    chosen = commscope_filter.without_unnamed_managed(chosen, pattern)
    login_node.refuse("transfer", unless=local)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()  # so that a bad path is found before measuring

    from heatsoak.cli.local_session import session

    given = {key: value for key, value in (("timer", timer), ("prepare", prepare)) if value}
    common: dict[str, Any] = {"repeats": repetitions} | ({"duration": longest} if longest else {})
    width = max(len(each.name) for each in chosen) + (len("_median") if repetitions > 1 else 0)
    rows: list[google_benchmark.Row] = []
    with session(out) as current:
        stopped = current.runner.stop.is_set
        try:
            for row in google_benchmark.measure(chosen, common, given, current.measure, stopped):
                if not rows:
                    print(google_benchmark.heading(width))
                print(google_benchmark.as_line(row, width), flush=True)
                rows.append(row)
        finally:
            if file and rows:
                counters = {name for each in chosen for name in each.counters}
                file.write_text(
                    google_benchmark.as_csv(rows, counters)
                    if kind == "csv"
                    else google_benchmark.as_json(rows)
                )
    return None


def _wants_list(context: typer.Context) -> bool:
    wanted = False
    for word in context.args:
        if not (match := _LIST.fullmatch(word)):
            known = ["--benchmark_list_tests", *(each.opts[0] for each in context.command.params)]
            raise HeatsoakError(f"unknown option '{word}'; {suggest(word.split('=')[0], known)}")
        wanted = not match[1]
    return wanted
