"""GPUs that a host once had, and no longer shows. Every record counts, even of an older plan."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from heatsoak.devices.reach import Reach
from heatsoak.store.facts import Facts, sensed_device
from heatsoak.store.outcomes import Scalar
from heatsoak.tables import arrow, display
from heatsoak.tables.frames import LostGpu
from heatsoak.tables.listing import Listing


class _Seen(NamedTuple):
    """What one record shows of one host."""

    gpus: dict[str, set[str]]
    """For each GPU, the ids that runs may give it: its own and those of its MIG slices."""
    total: int
    """How many the host has. It includes those that a mask or a job's cgroup hid from the run."""


def find(listed: Listing) -> Iterator[LostGpu]:
    """A GPU that was replaced is not lost, so the host must also have fewer than before."""
    stored = listed.rows["runs"]
    measured = cache(lambda: set(stored["device_id"].unique().to_pylist()))
    for host, latest, earlier in _changed_hosts(listed):
        now = _seen(host, latest)
        record, had = max(((x, _seen(host, y).gpus) for x, y in earlier), key=lambda x: len(x[1]))
        if len(had) <= now.total:
            continue
        lacking = [gpu for gpu, ids in had.items() if gpu not in now.gpus and ids & measured()]
        if lacking and len(now.gpus) < now.total:  # a hidden GPU looks like a lost one
            lacking = ["node"]
        yield from (LostGpu(host, gpu, record, len(had), now.total) for gpu in lacking)


def _changed_hosts(listed: Listing) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Each with its latest facts, and with the earlier records that have others, newest first."""
    stored = listed.rows["runs"]
    places, firsts = np.unique(stored["from"].to_numpy(), return_index=True)
    records = arrow.frame(stored.select(["host", "started", "record", "job", "old_work"]), firsts)
    records["facts"] = arrow.frame(listed.rows["records"].select(["facts"]), places)["facts"]
    # Imported records, and the first release's, do not say which GPUs a job was denied.
    records["knows_total"] = (records["job"] != "") & records["old_work"].isna()
    records["planned"] = np.isin(places, [each.place for each in listed.current])
    records = records.dropna(subset="started").sort_values("started", ascending=False)
    latest: dict[str, str | None] = {}
    earlier: dict[str, dict[str, str]] = defaultdict(dict)
    columns = ["host", "record", "facts", "planned", "knows_total"]
    for host, record, facts, planned, knows_total in display.tuples(records, columns):
        if host not in latest and planned:
            latest[host] = facts if knows_total else None
        elif latest.get(host) not in (None, facts):
            earlier[host].setdefault(facts, record)
    for host, own in earlier.items():
        yield host, str(latest[host]), [(record, facts) for facts, record in own.items()]


def _seen(host: str, text: str) -> _Seen:
    facts: dict[str, dict[str, Scalar]] = defaultdict(dict)
    for own_host, device_id, key, value in json.loads(text):
        if own_host == host:
            facts[device_id][key] = value
    gpus = defaultdict(set)
    for device_id in facts:
        if Facts.of(facts, device_id).kind == "gpu":
            gpus[sensed_device(facts, device_id)].add(device_id)
    reach = Reach.from_facts(facts["node"])
    if reach.gpu_masks or not gpus:  # then only the kernel's files show them all
        return _Seen(gpus, reach.gpus_attached)
    return _Seen(gpus, len(gpus) + reach.gpus_attached - reach.gpus_permitted)
