"""Results in Google Benchmark's rows and formats, which Comm|Scope's users have scripts for."""

import csv
import io
import json
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import groupby, islice
from typing import Any

from heatsoak import units
from heatsoak.compat.commscope import Benchmark, Entry
from heatsoak.host.fingerprint import hostname
from heatsoak.store.outcomes import Outcome
from heatsoak.store.records import Record
from heatsoak.workloads.transfer.settings import LARGE_BYTES

Row = dict[str, Any]
_LARGE_S = 0.18
_FEWEST_PASSES, _MOST_PASSES, _BYTES_IN_ALL_PASSES = 3, 15, 2**30
_RATES = {"bytes_per_second": "B/s", "items_per_second": "/s"}
_COLUMNS = [
    *("name", "iterations", "real_time", "cpu_time", "time_unit", *_RATES),
    *("label", "error_occurred", "error_message"),
]
_AGGREGATES: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "stddev": statistics.stdev,
    "cv": lambda values: statistics.stdev(values) / statistics.fmean(values),
}


def measure(
    chosen: list[Benchmark],
    common: Entry,
    overrides: dict[str, str],
    run: Callable[[dict[str, Any]], Iterator[Record]],
    stopped: Callable[[], bool],
) -> Iterator[Row]:
    """Each row as it is measured. `common` applies to all benchmarks, `overrides` to transfers."""
    for index, (name, members) in enumerate(groupby(chosen, lambda each: each.family.name)):
        family = list(members)
        largest = max(each.entry.get("size", 0) for each in family)
        sweep = []
        for benchmark in family:
            entry = {**benchmark.entry, **common}
            if entry["workload"] == "transfer":
                entry |= overrides if "chunk" in entry else overrides | {"reserve": largest}
            sweep.append(_in_passes(entry))
        results = _in_turn([run({name: entry}) for entry in sweep], [x["repeats"] for x in sweep])
        for instance, (benchmark, outcomes) in enumerate(zip(family, results, strict=False)):
            rows, passes = [], sweep[instance]["repeats"] // common["repeats"]
            position = {"family_index": index, "per_family_instance_index": instance}
            for repetition, first in enumerate(range(0, len(outcomes), passes)):
                position |= {"repetitions": common["repeats"], "repetition_index": repetition}
                rows.append(
                    _median([row(benchmark, x, position) for x in outcomes[first:][:passes]])
                )
            yield from rows
            yield from () if stopped() else _aggregates(rows)
        if stopped():
            return


def _in_passes(entry: Entry) -> Entry:
    """A link's rate can drop for half a second, so a large size is measured in many short runs.

    The largest sizes get fewer, since each of their runs takes long to set up and to verify.
    """
    if entry["workload"] != "transfer" or entry.get("size", 0) < LARGE_BYTES:
        return entry
    longest_s = units.seconds(entry.get("duration", _LARGE_S))
    passes = min(max(_BYTES_IN_ALL_PASSES // entry["size"], _FEWEST_PASSES), _MOST_PASSES)
    passes += 1 - passes % 2  # so that one of them is the median
    return {**entry, "repeats": passes * entry["repeats"], "duration": longest_s / passes}


def _in_turn(runs: list[Iterator[Record]], counts: list[int]) -> Iterator[list[Outcome]]:
    """Spreads each benchmark's runs evenly over the sweep. Gives each one's outcomes, in order,
    once it and those before it have all of theirs."""
    outcomes: list[list[Outcome]] = [[] for _ in runs]
    turns = [(n / count, which) for which, count in enumerate(counts) for n in range(count)]
    given = 0
    for _, which in sorted(turns):
        outcomes[which] += (record.outcomes[0] for record in islice(runs[which], 1))
        while given < len(runs) and len(outcomes[given]) == counts[given]:
            yield outcomes[given]
            given += 1
    yield from outcomes[given:]  # it was interrupted


def _median(passes: list[Row]) -> Row:
    """The pass with the median time, or else the first that failed."""
    if failed := [each for each in passes if "error_message" in each]:
        return failed[0]
    middle = sorted(passes, key=lambda each: each["real_time"])[len(passes) // 2]
    return middle | {"iterations": sum(each["iterations"] for each in passes)}


def row(benchmark: Benchmark, outcome: Outcome, position: Row) -> Row:
    """`position` has the indices of the family, the instance and the repetition."""
    threads = benchmark.entry["threads"] if "/threads:" in benchmark.name else 1
    found = {"name": benchmark.name, "run_name": benchmark.name, "run_type": "iteration"}
    head: Row = {**found, **position, "threads": threads}
    if outcome.status != "ok":
        return head | {"error_occurred": True, "error_message": outcome.reason}
    figures = {figure.metric: figure.value or 0.0 for figure in outcome.figures}
    # An iteration is one call of one thread. The thread spins throughout, so CPU time is real time.
    each_s = figures["time"] / threads
    rates = {"items_per_second": 1 / each_s} if benchmark.entry["workload"] == "calls" else {}
    if size := outcome.work.get("bandwidth") or benchmark.counters.get("bytes"):
        rates = {"bytes_per_second": size / each_s}
    how = f"timer={outcome.columns['timer']} stop={outcome.stop}"
    return {
        **head,
        "iterations": threads * sum(outcome.batches[-1].steps),
        "real_time": 1e9 * each_s,
        "cpu_time": 1e9 * each_s,
        "time_unit": "ns",
        **rates,
        **benchmark.counters,
        "label": "; ".join([how, *outcome.warnings]),
    }


def _aggregates(rows: list[Row]) -> list[Row]:
    """Statistics over the successful repetitions of one benchmark, if there are several."""
    rows = [each for each in rows if "real_time" in each]
    if len(rows) < 2:
        return []
    shared = {
        key: value for key, value in rows[0].items() if key not in ("repetition_index", "label")
    }
    return [
        shared
        | {"name": f"{shared['name']}_{name}", "run_type": "aggregate", "aggregate_name": name}
        | {"aggregate_unit": "percentage" if name == "cv" else "time", "iterations": len(rows)}
        | {
            key: reduce([each[key] for each in rows])
            for key in ("real_time", "cpu_time", *_RATES)
            if key in shared
        }
        for name, reduce in _AGGREGATES.items()
    ]


def as_line(row: Row, width: int) -> str:
    if "error_message" in row:
        return f"{row['name']:{width}}  ERROR OCCURRED: {row['error_message']}"
    if row.get("aggregate_unit") == "percentage":
        return f"{row['name']:{width}} {row['real_time']:12.2%}"
    rate = "".join(units.show(row[key], unit) for key, unit in _RATES.items() if key in row)
    time = units.show(row["real_time"] / 1e9, "s")
    label = row.get("label", "")
    return f"{row['name']:{width}} {time:>12} {rate:>12} {row['iterations']:>11}  {label}".rstrip()


def heading(width: int) -> str:
    return f"{'Benchmark':{width}} {'Time':>12} {'Rate':>12} {'Iterations':>11}"


def as_json(rows: list[Row]) -> str:
    context = {
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "host_name": hostname(),
        "executable": "heatsoak transfer",
        "num_cpus": os.cpu_count(),
        "load_avg": os.getloadavg(),
    }
    return json.dumps({"context": context, "benchmarks": rows}, indent=2) + "\n"


def as_csv(rows: list[Row], counters: set[str]) -> str:
    text = io.StringIO()
    columns = [*_COLUMNS, *sorted(counters)]
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(x | {"error_occurred": "true"} if "error_message" in x else x for x in rows)
    return text.getvalue()
