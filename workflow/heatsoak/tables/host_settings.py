"""The hosts' settings: where they vary within a campaign, and where two campaigns differ."""

import re
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from heatsoak.store.facts import Facts
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE

# These name a device or its place, and so differ between any two.
_IDENTITY = {
    x.name for x in (Facts.kind, Facts.serial, Facts.pci_address, Facts.parent, Facts.power_domain)
}
_FACT = ["device", "fact"]
# With each, what must agree first: a model has its own power limit and firmware, a vendor a driver.
_WATCHED = {
    Facts.driver.name: ("drivers", Facts.vendor.name),
    Facts.kernel.name: ("kernels", ""),
    Facts.power_limit.name: ("power limits", Facts.model.name),
    Facts.vbios.name: ("GPU firmware versions", Facts.model.name),
    Facts.governor.name: ("CPU governors", ""),
    Facts.turbo.name: ("turbo settings", ""),
}


def _settings(devices: pd.DataFrame) -> pd.DataFrame:
    """The rows of `devices` that are settings, with `device` as cpu, gpu or node."""
    rows = devices[~devices["key"].isin(_IDENTITY)].dropna(subset="value").astype(str)
    kind = rows["device_id"].where(rows["device_id"].isin(["cpu", "node"]), "gpu")
    value = rows["value"].mask(rows["key"] == Facts.power_limit.name, rows["value"] + " W")
    rows = rows.assign(device=kind, value=value).rename(columns={"key": "fact"})
    return rows.iloc[rows.groupby(_FACT, sort=False).ngroup().argsort(kind="stable")]


def overview(devices: pd.DataFrame) -> pd.DataFrame:
    """A row for each value of each fact, with the hosts that have it."""
    values = _settings(devices).groupby([*_FACT, "value"], sort=False, as_index=False)
    return values.agg(hosts=("host", display.host_list))


def mixed(devices: pd.DataFrame) -> list[str]:
    """A sentence for each setting that changes results and is not the same in all records."""
    rows, sentences = _settings(devices), []
    for _, own in rows[rows["fact"].isin(_WATCHED)].groupby(_FACT, sort=False):
        what, within = _WATCHED[own["fact"].iloc[0]]
        groups = rows[rows["fact"] == within].drop_duplicates(DEVICE)
        group = own[DEVICE].join(groups.set_index(DEVICE)["value"], on=DEVICE)["value"]
        for name, peers in own.groupby(group.fillna(""), sort=False):
            if len(hosts := peers.groupby("value", sort=False)["host"]) > 1:
                each = display.listing(f"{value} on {display.host_list(x)}" for value, x in hosts)
                model = f" of the {name}" if name and within == Facts.model.name else ""
                sentences.append(f"The records span different {what}{model}: {each}.")
    return sentences


def _values(devices: pd.DataFrame) -> dict[tuple[str, str], dict[tuple[str, str], set[str]]]:
    """By kind of device and fact, each device's values. It has several if the fact changed."""
    found: dict[tuple[str, str], dict[tuple[str, str], set[str]]] = defaultdict(dict)
    columns = [*_FACT, *DEVICE, "value"]
    for kind, fact, host, device_id, value in display.tuples(_settings(devices), columns):
        found[kind, fact].setdefault((host, device_id), set()).add(value)
    # A record names its modules only if some are loaded.
    for device in found.get(("node", Facts.kernel.name), ()):
        found["node", Facts.modules.name].setdefault(device, {"none"})
    return found


def by_device(devices: pd.DataFrame) -> dict[tuple[str, str], dict[tuple[str, str], str]]:
    """Each device's settings, by kind of device and fact."""
    found: dict[tuple[str, str], dict[tuple[str, str], str]] = defaultdict(dict)
    for fact, own in _values(devices).items():
        for device, values in own.items():
            found[device][fact] = _shown(values)
    return dict(found)


def _shown(values: Iterable[str]) -> str:
    return ", ".join(sorted(set(values)))


def differing_items(was: str, now: str) -> tuple[str, str]:
    """Of two long lists, such as a CPU's flags, only the items that the other lacks."""
    old, new = (set(re.split(r"[\s,:]+", text)) for text in (was, now))
    if min(len(was), len(now)) < 100 or old == new:
        return was, now
    return f"… {' '.join(sorted(old - new))}", f"… {' '.join(sorted(new - old))}"


def differences(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Every fact that differs, compared exactly: on the same device if both have it."""
    # A CSV file or an imported log states no settings, so there is nothing to compare.
    if any(side["key"].isin(_IDENTITY).all() for side in (before, after)):
        before, after = before[:0], after[:0]
    sides = _values(before), _values(after)
    shared = set(display.tuples(before, DEVICE)) & set(display.tuples(after, DEVICE))
    hosts = defaultdict(list)
    for kind, key in dict.fromkeys([*sides[1], *sides[0]]):
        old, new = (side.get((kind, key), {}) for side in sides)
        for device in (old.keys() | new.keys()) & shared:
            pair = _shown(old.get(device, ())), _shown(new.get(device, ()))
            hosts[kind, key, *pair].append(device[0])
        # A new device is compared with all devices of the first campaign.
        were = _shown(value for values in old.values() for value in values)
        for device in new.keys() - shared:
            hosts[kind, key, were, _shown(new[device])].append(device[0])
    rows = [
        (kind, key, *differing_items(was, now), display.host_list(on))
        for (kind, key, was, now), on in hosts.items()
        if was and now and was != now  # a fact that one side did not record is no difference
    ]
    return pd.DataFrame(sorted(rows), columns=["device", "fact", "before", "after", "hosts"])
