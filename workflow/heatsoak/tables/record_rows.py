"""The rows that records add to each table. They depend on nothing but each record itself."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from datetime import UTC, datetime
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from heatsoak.store.declaration import Declaration
from heatsoak.store.facts import Facts
from heatsoak.store.outcomes import Count, Figure, Outcome, Pair, Scalar
from heatsoak.store.records import Record
from heatsoak.store.work import Work
from heatsoak.tables import arrow, display, energy, group_energy, peaks, ports, samples, telemetry
from heatsoak.tables.display import Row
from heatsoak.tables.frames import KEYS, NAMES, SAMPLED

Rows = dict[str, Any]
"""An Arrow table for each of `SCHEMAS`. `from` is a row of `records`, and `run` of `runs`."""


class Measurement(NamedTuple):
    run: int
    metric: str
    value: float | None
    unit: str
    better: str
    main: bool
    judged: bool
    elapsed_s: float | None
    note: str


STATE = ["repeat", "status", "reason", "started", "ended", "attempt"]
STATE += ["warnings", "wrong_values", "at_fault"]
ORIGIN = ["target", "job", "order", "record", "heatsoak"]
SAMPLING = ["sampling_interval_s", "sampler_cpu_s", "sampler_ticks", "missed_ticks"]
DECLARATION = TypeAdapter(Declaration)
_SUMMARY = ["n", "median", "ci_low", "ci_high", "ci_method", "min", "max", "overall"]
_RESERVED = {*KEYS, *NAMES, *STATE, *ORIGIN, *SAMPLING, *Measurement._fields, *_SUMMARY, "details"}
_RESERVED |= {"campaign", "peer"}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d{0,14}[1-9])?")
_json = partial(json.dumps, separators=(",", ":"))


def _schema(
    names: Iterable[str],
    floats: Sequence[str] = (),
    ints: Sequence[str] = (),
    flags: Sequence[str] = (),
) -> Any:
    """The other columns hold text."""
    types = dict.fromkeys(floats, pa.float64()) | dict.fromkeys(flags, pa.bool_())
    types |= dict.fromkeys(ints, pa.int64()) | dict.fromkeys(["from", "run"], pa.int32())
    return pa.schema((name, types.get(name, samples.TEXT)) for name in names)


_OF_A_RUN = [x for x in (*KEYS, *NAMES) if x not in ("size", "device_name", "label")]
_AS_JSON = ["axes", "details", "program", "old_work"]
_ERROR = ["from", "host", "device_id", "error"]
_ENERGY = [each.name for each in fields(energy.DomainEnergy)]
SCHEMAS = {
    "records": _schema(["workload", "declaration", "facts", "unread"]),
    "runs": _schema(
        ["from", *_OF_A_RUN, *STATE, *ORIGIN, *SAMPLING, *_AS_JSON],
        floats=SAMPLING[:2],
        ints=["repeat", "attempt", "wrong_values", "order", *SAMPLING[2:]],
        flags=["tests_hardware", "at_fault"],
    ),
    "measurements": _schema(Measurement._fields, ["value", "elapsed_s"], flags=["main", "judged"]),
    "counters": _schema(["run", *(each.name for each in fields(Count))], ["value", "t"]),
    "energy": _schema(["run", *_ENERGY], ["start", "end", *energy.NUMBERS], flags=["in_total"]),
    "telemetry": _schema(["run", *telemetry.COLUMNS], telemetry.COLUMNS),
    "parts": _schema(["run", "name", "metric", "value", "group"], ["value"]),
    "pairs": _schema(["run", *Pair._fields], ["bandwidth", "latency"], ["sent_bytes"], ["alone"]),
    "ports": _schema(["run", *ports.Port._fields], ports.Port._fields[3:], flags=["rdma"]),
    "errors": _schema([*_ERROR, "count"], ["count"]),
    "error_counters": _schema(
        [*_ERROR, "job", "order", "first", "last"], ["first", "last"], ["order"]
    ),
}
_RUN_COLUMNS = SCHEMAS["runs"].names
_count_fields = attrgetter(*SCHEMAS["counters"].names[1:])


def of(records: Iterable[Record]) -> Rows:
    found: dict[str, list[Sequence[Any]]] = {name: [] for name in SCHEMAS}
    for record in records:
        _add(record, found)
    tables = {}
    for name, schema in SCHEMAS.items():
        columns = list(zip(*found[name], strict=True)) or [()] * len(schema)
        arrays = [pa.array(*each) for each in zip(columns, schema.types, strict=True)]
        tables[name] = pa.Table.from_arrays(arrays, schema=schema)
    return tables


def joined(parts: list[Rows]) -> Rows:
    """One after another, with `from` and `run` counted on. To save memory, it empties `parts`."""
    counted = {"from": "records", "run": "runs"}
    starts = {
        column: np.cumsum([0, *(len(part[name]) for part in parts)], dtype=np.int32)[:-1]
        for column, name in counted.items()
    }
    tables = {}
    for name in SCHEMAS:
        lengths = [len(part[name]) for part in parts]
        table = pa.concat_tables([part.pop(name) for part in parts]).combine_chunks()
        if (column := table.column_names[0]) in counted:
            numbers = table[column].to_numpy() + starts[column].repeat(lengths)
            table = table.set_column(0, column, pa.array(numbers))
        tables[name] = table
        arrow.release_memory()
    return tables


def _add(record: Record, found: dict[str, list[Sequence[Any]]]) -> None:
    place = len(found["records"])
    declaration = DECLARATION.dump_json(record.declaration).decode()
    found["records"].append((record.workload, declaration, _facts(record), _unread(record)))
    for each in (record, *record.nodes):
        _add_runs(each, place, found)


def _add_runs(record: Record, place: int, found: dict[str, list[Sequence[Any]]]) -> None:
    readings = samples.series(record)
    meters = group_energy.of(record) if record.outcomes else None
    if meters:
        found["energy"] += [(len(found["runs"]), *vars(x).values()) for x in meters.by_phase()]
    for run, outcome in enumerate(record.outcomes, start=len(found["runs"])):
        row = {"from": place, **_run(record, outcome)}
        found["runs"].append([row[name] for name in _RUN_COLUMNS])
        sensed = telemetry.summarise(record, outcome, readings)
        found["telemetry"].append((run, *map(sensed.get, telemetry.COLUMNS)))
        found["counters"] += [(run, *_count_fields(count)) for count in outcome.counts]
        found["parts"] += [(run, x.name, x.metric, x.value, x.group) for x in outcome.parts]
        if outcome.pairs:
            found["pairs"] += [(run, *pair) for pair in outcome.pairs]
            found["ports"] += [(run, *port) for port in ports.of_run(readings)]
        if outcome.status == "ok":
            from_sensors = meters.figures(outcome) if meters else []
            from_sensors += peaks.figures(record, outcome, sensed)
            found["measurements"] += _measured(run, outcome, from_sensors, record.declaration)
        if outcome.wrong_values:
            device = (place, record.host, _device_id(outcome))
            found["errors"].append((*device, "wrong_values", outcome.wrong_values))
    for device_id, error, first, rise in telemetry.errors(readings):
        counter = (place, record.host, device_id, error)
        if rise:
            found["errors"].append((*counter, rise))
        if record.job and error in telemetry.ERROR_COUNTERS:
            found["error_counters"].append(
                (*counter, record.job, record.order, first, first + rise)
            )


def _run(record: Record, outcome: Outcome) -> Row:
    axes = {}
    for key, value in (record.params | outcome.columns).items():
        if key != "device" and value is not None and value != "":
            # The column `size` holds only numbers.
            fits = value == "auto" or numeric(value) if key == "size" else key not in _RESERVED
            axes[key if fits else f"param_{key}"] = value
    trace = record.trace
    stopped = [f"sampling stopped: {trace.error}"] if trace.error else []
    absent = record.started is None and outcome.status == "not_measured"
    work = record.work or Work(record.workload, record.params)
    return {
        "experiment": record.experiment,
        "point": record.point,
        "workload": record.workload,
        "host": record.host,
        "device": outcome.device or display.level(record.params.get("device")),
        "device_id": _device_id(outcome),
        "model": outcome.model,
        "kind": outcome.kind,
        "vendor": outcome.vendor,
        "case": work.case(outcome.columns),
        "tests_hardware": record.declaration.tests_hardware and "counters" not in axes,
        "program": _json(work.program),
        "repeat": record.repeat,
        "status": outcome.status,
        "reason": outcome.reason,
        "started": _iso(record.started),
        "ended": _iso(record.ended),
        "attempt": record.attempt,
        "warnings": _json([*outcome.warnings, *stopped]),
        "wrong_values": outcome.wrong_values,
        "at_fault": outcome.at_fault or outcome.wrong_values > 0,
        "target": record.target,
        "job": record.job,
        "order": record.order,
        "record": "" if absent else record.name,
        "heatsoak": record.heatsoak,
        "sampling_interval_s": trace.interval_s or None,
        "sampler_cpu_s": trace.cpu_s if trace.ticks else None,
        "sampler_ticks": trace.ticks or None,
        "missed_ticks": trace.missed_ticks if trace.ticks else None,
        "details": _json(outcome.details),
        "axes": _json(axes),
        # The first release stored no work, so such a record's case comes from the campaign's plan.
        "old_work": _json([record.params, outcome.columns])
        if record.job and not record.work
        else None,
    }


def _facts(record: Record) -> str:
    return _json([(x.host, *fact) for x in record.nodes or [record] for fact in _own_facts(x)])


def _own_facts(record: Record) -> list[tuple[str, str, Scalar]]:
    found: list[tuple[str, str, Scalar]] = [
        (device_id, *fact) for device_id, facts in record.facts.items() for fact in facts.items()
    ]
    for outcome in record.outcomes:
        if outcome.model and Facts.model.name not in record.facts.get(outcome.device_id, {}):
            found.append((_device_id(outcome), Facts.model.name, outcome.model))
    return found


def _unread(record: Record) -> str:
    """The sensors that could not be read."""
    found = set()
    for node in record.nodes or [record]:
        found |= {(node.host, x.quantity, x.reason) for x in node.trace.channels if x.reason}
        found |= {(node.host, *each) for each in node.trace.absent.items()}
    return _json(sorted(found))


def _device_id(outcome: Outcome) -> str:
    """A host has one CPU and one node, so only a GPU can be unknown."""
    return outcome.device_id or ("" if outcome.kind == "gpu" else outcome.kind)


def _measured(
    run: int, outcome: Outcome, sensed: list[Figure], declared: Declaration
) -> Iterator[Measurement]:
    """The workload's own results, and then the sensors'."""
    elapsed_s = outcome.window.end - outcome.window.start if outcome.window else None
    taken = {figure.metric for figure in outcome.figures}
    restating = {name for name, metric in declared.metrics.items() if metric.restates}
    for place, figure in enumerate([*outcome.figures, *sensed]):
        own = place < len(outcome.figures)
        # A step's time only restates its rate. Energy is not judged, since it rises with speed.
        restated = place > 0 and figure.metric == "time" and bool(outcome.work)
        restated |= own and figure.metric in restating
        judged = own and figure.better is not None and not restated
        metric = figure.metric if own or figure.metric not in taken else SAMPLED + figure.metric
        value = figure.value if figure.value is not None and math.isfinite(figure.value) else None
        note = figure.note or ("" if value is not None else "not a finite number")
        main, better = own and place == 0, figure.better or ""
        yield Measurement(run, metric, value, figure.unit, better, main, judged, elapsed_s, note)


def _iso(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat(timespec="microseconds") if moment else None


def numeric(value: object) -> bool:
    return type(value) in (int, float) or bool(_NUMBER.fullmatch(str(value)))
