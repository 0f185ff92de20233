"""GPUs that a host once had, and no longer shows. Every record counts, even of an older plan."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from heatsoak.devices.reach import Reach
from heatsoak.store.outcomes import Scalar
from heatsoak.tables import arrow, display
from heatsoak.tables.frames import LostGpu
from heatsoak.tables.listing import Listing


class _Seen(NamedTuple):
    """What one record shows of one host. The driver lists even the GPUs that a mask hides."""

    gpus: dict[str, set[str]]
    """For each GPU, the ids that runs may give it: its own and those of its MIG slices."""
    most: int
    """How many the host may have. This includes those that a job's cgroup kept from it."""


def find(listed: Listing) -> Iterator[LostGpu]:
    """A GPU that was replaced is not lost, so the host must also show fewer than before."""
    stored = listed.rows["runs"]
    firsts = np.unique(stored["from"].to_numpy(), return_index=True)[1]
    columns = ["from", "host", "started", "record", "job", "old_work"]
    records = arrow.frame(stored.select(columns), firsts).dropna(subset="started")
    facts = arrow.frame(listed.rows["records"].select(["facts"]), records["from"].to_numpy())
    records = records.assign(facts=facts["facts"].to_numpy()).sort_values("started")
    # Imported records, and the first release's, do not say which GPUs a job was denied.
    planned = records[records["from"].isin([each.place for each in listed.current])]
    newest = planned.drop_duplicates("host", keep="last")
    newest = newest[(newest["job"] != "") & newest["old_work"].isna()]
    latest = dict(display.tuples(newest, ["host", "facts"]))
    others = defaultdict(list)
    distinct = records.drop_duplicates(["host", "facts"], keep="last")
    for host, text, record in display.tuples(distinct[::-1], ["host", "facts", "record"]):
        if latest.get(host, text) != text:
            others[host].append((text, record))
    measured = cache(lambda: set(stored["device_id"].unique().to_pylist()))
    for host, own in others.items():
        now = _seen(host, latest[host])
        had, record = max(((_seen(host, x).gpus, y) for x, y in own), key=lambda x: len(x[0]))
        for gpu, ids in had.items() if len(had) > now.most else ():
            if gpu not in now.gpus and ids & measured():
                yield LostGpu(host, gpu, record, len(had), now.most)


def _seen(host: str, text: str) -> _Seen:
    facts: dict[str, dict[str, Scalar]] = defaultdict(dict)
    for own_host, device_id, key, value in json.loads(text):
        if own_host == host:
            facts[device_id][key] = value
    gpus = defaultdict(set)
    for device_id, own in facts.items():
        if own.get("kind") == "gpu":
            gpus[str(own.get("parent") or device_id)].add(device_id)
    reach = Reach.from_facts(facts["node"])
    denied = reach.gpus_attached - reach.gpus_permitted
    # If the management library does not start, only the kernel's files show the GPUs.
    return _Seen(gpus, len(gpus) + denied if gpus else reach.gpus_attached)
