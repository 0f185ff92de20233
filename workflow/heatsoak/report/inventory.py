"""What the hosts are made of, and which of their sensors could not be read."""

from collections import defaultdict
from contextlib import suppress

import pandas as pd

from heatsoak.report.section import Section, Table
from heatsoak.store.facts import DECLARED, Facts
from heatsoak.tables import display, frames, host_settings
from heatsoak.tables.frames import DEVICE, FACTS, Tables
from heatsoak.verdicts.accept.findings import Device

_IDENTITY = {Facts.model: "model", Facts.serial: "serial number", Facts.pci_address: "PCI address"}


def identities(tables: Tables) -> dict[Device, dict[str, str]]:
    """What a vendor needs to find each part."""
    found: dict[Device, dict[str, str]] = defaultdict(dict)
    names = {which.name: name for which, name in _IDENTITY.items()}
    for host, device_id, key, value in display.tuples(
        frames.fact(tables.devices, *_IDENTITY), FACTS
    ):
        found[Device(host, device_id)][names[key]] = value
    gpus = tables.runs.loc[tables.runs["kind"] == "gpu", DEVICE].drop_duplicates()
    for host, device_id in display.tuples(gpus[gpus["device_id"] != ""], DEVICE):
        found[Device(host, device_id)]["id"] = device_id
    return found


def fact(key: str, value: str) -> str:
    """A fact's stored value, with its unit."""
    if key in DECLARED and (unit := DECLARED[key].unit):
        with suppress(ValueError):  # it may be several values, or 'not recorded'
            return display.quantity(float(value), unit)
    return {"True": "yes", "False": "no"}.get(value, value)


def section(tables: Tables) -> Section:
    facts = host_settings.overview(tables.devices)
    facts["value"] = [fact(*each) for each in display.tuples(facts, ["fact", "value"])]
    facts["fact"] = facts["fact"].map(display.words)
    unread = tables.unread.groupby(["reason", "host"], as_index=False).agg(
        quantities=("quantity", lambda each: ", ".join(sorted(set(each))))
    )
    unread = unread.groupby(["quantities", "reason"], as_index=False).agg(
        hosts=("host", display.host_list)
    )
    known, names = identities(tables), tables.runs.drop_duplicates(DEVICE)
    gpus = pd.DataFrame(
        {"device": name, **known[Device(host, device_id)]}
        for host, device_id, name in display.tuples(names, [*DEVICE, "device_name"])
        if "id" in known.get(Device(host, device_id), ())
    )
    return Section(
        [] if len(tables.devices) else ["No facts were recorded."],
        tables=[
            Table("Hardware and settings", facts),
            Table("GPUs", gpus),
            Table("Sensors that could not be read, always or at times", unread),
        ],
    )
