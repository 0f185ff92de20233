"""Names a node that is built differently from most nodes of its target. It drains none."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import pandas as pd

from heatsoak.config.acceptance import Accept
from heatsoak.store.facts import Facts
from heatsoak.tables import display
from heatsoak.tables.frames import Tables
from heatsoak.verdicts.accept.findings import Criterion, Device, Verdict

# By kind of device and fact, its name in a sentence.
_PARTS = {
    ("node", Facts.system.name): "system",
    ("node", Facts.board.name): "board",
    ("node", Facts.bios.name): "BIOS",
    ("node", Facts.dimms.name): "memory modules",
    ("node", Facts.nics.name): "network adapters",
    ("node", Facts.rdma_firmware.name): "network firmware",
    ("node", Facts.nvme_firmware.name): "NVMe firmware",
    ("cpu", Facts.model.name): "CPU",
    ("cpu", Facts.threads.name): "hardware threads",
    ("cpu", Facts.microcode.name): "microcode",
    ("cpu", Facts.memory_total.name): "memory",
    ("gpu", Facts.vbios.name): "GPU firmware",
}
_SAME_MEMORY = 0.01  # firmware and the kernel keep slightly different amounts for themselves
_ABSENT = "none"


def criteria(tables: Tables, rules: Accept) -> Iterator[tuple[Device, Criterion]]:
    facts = tables.devices.dropna(subset="value")
    if facts.empty:
        return
    kind = facts["device_id"].where(facts["device_id"].isin(["node", "cpu"]), "gpu")
    part = pd.Series([_PARTS.get(key) for key in zip(kind, facts["key"], strict=True)], facts.index)
    rows = facts.assign(part=part).dropna(subset="part")
    values = defaultdict(set)
    for host, name, value in display.tuples(rows, ["host", "part", "value"]):
        values[host, name].add(value)
    if not values:
        return
    by_host = pd.Series({key: " and ".join(sorted(own)) for key, own in values.items()}).unstack()
    differences: dict[str, dict[str, None]] = {}
    for _, hosts in tables.runs.groupby("target")["host"]:
        fleet = by_host[by_host.index.isin(hosts)].dropna(axis=1, how="all").fillna(_ABSENT)
        for name in fleet if len(fleet) >= rules.min_peers else ():
            for host, text in _odd_ones(str(name), fleet[name]):
                differences.setdefault(host, {})[text] = None
    for host, texts in differences.items():
        reason = f"it differs from most nodes in its {'; '.join(texts)}"
        yield (
            Device(host, "node"),
            Criterion("inventory", Verdict.SUSPECT, reason=reason, software=True),
        )


def _odd_ones(part: str, values: "pd.Series[str]") -> Iterator[tuple[str, str]]:
    """Each host that differs from more than half of them, and how."""
    if part == "memory":
        sizes = pd.to_numeric(values, errors="coerce").dropna()
        sizes = sizes.mask((sizes / sizes.median() - 1).abs() <= _SAME_MEMORY, sizes.median())
        values = sizes.map(lambda size: f"{size / 2**30:,.1f} GiB")
    for usual, count in Counter(values).most_common(1):
        if 2 * count > len(values):
            for host, own in values[values != usual].items():
                yield str(host), display.aside(part, f"{own} instead of {usual}")
