"""The manual's tables that are made from the code.

A page marks the place of each with `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import typer.main

from heatsoak import cli
from heatsoak.config import sbatch_flags
from heatsoak.devices.cuda import driver
from heatsoak.devices.hip.architectures import ARCHITECTURES
from heatsoak.measure import conditions
from heatsoak.sampling.sensors import quantities
from heatsoak.tables import frames, record_rows, samples, telemetry
from heatsoak.workloads.sdc.gpu import TENSOR_TYPES

_BLOCK = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(heading: list[str], rows: Iterable[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _flags(names: Iterable[str]) -> str:
    return ", ".join(f"`--{name}`" for name in names)


def _tensor_units() -> str:
    rows = [
        [
            f"`tensor {name}`",
            ".".join(map(str, driver._TENSOR_TYPES[name])),
            ", ".join(key for key, each in ARCHITECTURES.items() if name in each.tensor_types),
        ]
        for name in TENSOR_TYPES
    ]
    return _table(["unit", "NVIDIA, from compute capability", "AMD"], rows)


def _condition_checks() -> str:
    rows = [
        [f"`{key}`", f"{100 * share:g}%", f"`sampled_{key}`"]
        for key, share in conditions._TOLERANCE.items()
    ]
    return _table(["key", "the mean reading must be within", "column of `runs`"], rows)


def _sbatch_flags() -> str:
    rows = [
        [_flags(sbatch_flags._QUEUE_ONLY), "They affect only the queue. Nothing is measured again"],
        [_flags(sbatch_flags._HAVE_A_KEY), "Refused. The message names the config key to use"],
        [_flags(sbatch_flags._RESERVED), "Refused. They would change how heatsoak runs its jobs"],
    ]
    return _table(["flags", "what happens"], rows)


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _quantities() -> str:
    """A row for each category and unit. Counters have their own rows."""
    rows = []
    for category, units in quantities.CATEGORIES.items():
        by_unit = defaultdict(list)
        for name, unit in units.items():
            kind = "counter" if quantities.channel("", name, "").kind == "counter" else ""
            shown = f"{name}STATE" if name.endswith("_") else name
            by_unit[", ".join(filter(None, [unit, kind]))].append(shown)
        for place, (unit, names) in enumerate(by_unit.items()):
            rows.append(["" if place else f"`{category}`", _names(names), unit])
    return _table(["category", "quantities", "unit"], rows)


def _throttle_reasons() -> str:
    bits = quantities.THROTTLE_REASONS.items()
    return _table(["bit", "reason"], ([f"{bit:#x}", name.replace("_", " ")] for name, bit in bits))


def _table_columns() -> str:
    of_a_run = [*record_rows.STATE, *record_rows.ORIGIN, *record_rows.SAMPLING]
    of_a_result = [name for name in record_rows.Measurement._fields if name != "run"]
    columns = {
        "`runs`, `attempts`": [name for name in of_a_run if name != "repeat"],
        "`measurements`": ["campaign", "started", *of_a_result],
        "`summary`": ["metric", "unit", "better", "main", "judged", *record_rows._SUMMARY],
        "`telemetry`": telemetry.COLUMNS,
        "`samples`": samples.SCHEMA.names,
        "`devices`": frames.FACTS,
    }
    return _table(["table", "columns"], ([name, _names(own)] for name, own in columns.items()))


def _escaped(text: str) -> str:
    return text.replace("|", r"\|")


def _command(name: str) -> str:
    """Its help, as Markdown."""
    command = typer.main.get_group(cli.application([name])).commands[name]
    context, rows = typer.Context(command), []
    for parameter in command.params:
        if parameter.name != "verbose" and (record := parameter.get_help_record(context)):
            flags, text = record
            if parameter.param_type_name == "argument":
                flags = flags.partition(" ")[0]  # the rest is its Python type
            rows.append([f"`{_escaped(flags)}`", _escaped(text.replace("  [", " ["))])
    usage = re.sub("[{}]", "", " ".join(command.collect_usage_pieces(context)))
    table = _table(["argument", "meaning"], rows)
    return f"{command.help}\n\n```\nheatsoak {name} {usage}\n```\n\n{table}"


TABLES: dict[str, Callable[[], str]] = {
    "tensor-units": _tensor_units,
    "condition-checks": _condition_checks,
    "sbatch-flags": _sbatch_flags,
    "quantities": _quantities,
    "throttle-reasons": _throttle_reasons,
    "table-columns": _table_columns,
    **{f"command-{name}": partial(_command, name) for name in cli.COMMANDS},
}


def updated(page: str) -> str:
    return _BLOCK.sub(lambda block: block[1] + TABLES[block[2]]() + block[3], page)


if __name__ == "__main__":
    for path in Path("docs").rglob("*.md"):
        path.write_text(updated(path.read_text()))
