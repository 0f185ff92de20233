"""A record's sensor readings: by channel, and as rows of the `samples` table."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from heatsoak.store.records import Record
from heatsoak.store.traces import SAMPLE, Channel

TEXT = pa.dictionary(pa.int32(), pa.string())
_TYPES = {
    "point": TEXT,
    "repeat": pa.int32(),
    "host": TEXT,
    "device_id": TEXT,
    "t": pa.float64(),
    "phase": TEXT,
    "quantity": TEXT,
    "value": pa.float64(),
    "unit": TEXT,
}
# A column that cannot be null is faster to write.
SCHEMA = pa.schema(
    pa.field(name, kind, name in ("phase", "value")) for name, kind in _TYPES.items()
)


class Series(NamedTuple):
    """One channel's readings in time order, NaN where a read failed."""

    channel: Channel
    t: NDArray[np.float64]
    value: NDArray[np.float64]


def series(record: Record) -> dict[tuple[str, str], Series]:
    """Each channel that has a reading, by device_id and quantity. Hardware threads are left out."""
    channels = record.trace.channels
    wanted = np.array([not each.of_thread for each in channels], bool)
    packed = np.frombuffer(record.trace.samples, SAMPLE)
    kept = packed.compress(wanted.take(packed["channel"]))
    # NumPy sorts 16-bit numbers in linear time.
    number = kept["channel"].astype(np.min_scalar_type(len(channels)))
    order = number.argsort(kind="stable")
    number, t, value = number.take(order), kept["t"].take(order), kept["value"].take(order)
    edges = np.searchsorted(number, np.arange(len(channels) + 1)).tolist()
    found = {}
    for index in np.flatnonzero(np.bincount(number[~np.isnan(value)])).tolist():
        channel, span = channels[index], slice(edges[index], edges[index + 1])
        found[channel.device_id, channel.quantity] = Series(channel, t[span], value[span])
    return found


def samples(record: Record) -> pd.DataFrame:
    """A row per reading. Its phase is the innermost one that holds it."""
    frame: pd.DataFrame = table([record]).cast(SCHEMA).to_pandas()
    return frame


def table(records: list[Record]) -> Any:
    """These records' samples as an Arrow table. Casting it to SCHEMA doubles its size."""
    packed = [np.frombuffer(record.trace.samples, SAMPLE) for record in records]
    run = np.repeat(np.arange(len(records)), [len(each) for each in packed])
    channels: list[Channel] = []
    names: list[str | None] = []
    channel, phase = [], []
    for record, readings in zip(records, packed, strict=True):
        channel.append(readings["channel"].astype(np.intp) + len(channels))
        channels += record.trace.channels
        steps, between = _phases(record)
        phase.append(np.searchsorted(steps, readings["t"], "right") + len(names))
        names += between
    source = np.concatenate(channel)
    columns = {
        "point": _coded([record.point for record in records], run),
        "repeat": _narrow(np.array([record.repeat for record in records])).take(run),
        "host": _coded([record.host for record in records], run),
        "t": np.concatenate([each["t"] for each in packed]),
        "phase": _coded(names, np.concatenate(phase)),
        "value": pa.array(np.concatenate([each["value"] for each in packed]), from_pandas=True),
    }
    for name in ("device_id", "quantity", "unit"):
        columns[name] = _coded([getattr(each, name) for each in channels], source)
    return pa.table(columns).select(SCHEMA.names)


def _phases(record: Record) -> tuple[NDArray[np.float64], list[str | None]]:
    """The times at which the phase changes, and its name before, between and after them."""
    spans = sorted(record.phases, key=lambda phase: (phase.start, -phase.end))
    steps = np.unique([time for phase in spans for time in (phase.start, phase.end)])
    names = np.full(len(steps) + 1, None, object)
    for phase in spans:
        first, last = np.searchsorted(steps, (phase.start, phase.end), "right")
        names[first:last] = phase.name
    return steps, names.tolist()


def _coded(texts: Iterable[str | None], rows: NDArray[Any]) -> Any:
    coded = pa.array(texts, pa.string()).dictionary_encode()
    numbers = _narrow(coded.indices.fill_null(-1).to_numpy()).take(rows)
    indices = pa.array(numbers, mask=numbers < 0 if coded.null_count else None)
    return pa.DictionaryArray.from_arrays(indices, coded.dictionary, safe=False)


def _narrow(numbers: NDArray[Any]) -> NDArray[Any]:
    return numbers.astype(np.min_scalar_type(-1 - int(numbers.max(initial=0))))
