"""Other tools' outputs as records. Each format is a function in `heatsoak.registry`."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from heatsoak.compat.importers import files, node_burn, printed_tables
from heatsoak.compat.importers.imported_files import ImportedFiles
from heatsoak.errors import HeatsoakError
from heatsoak.store.campaign import Campaign
from heatsoak.store.facts import Facts
from heatsoak.store.imported import Run, digest
from heatsoak.store.records import Record

log = logging.getLogger(__name__)


def add(campaign: Campaign, paths: Sequence[Path], host: str = "") -> list[Record]:
    """Store the files' runs that are new to the campaign, or nothing if any file is at fault."""
    if campaign.manifest:
        raise HeatsoakError(
            f"{campaign.folder} is a pipeline's campaign; give --out its own folder"
        )
    stored = list(campaign.newest_records()) if campaign.attempts() else []
    found = files.read(paths, host)
    imported_files, runs, records = ImportedFiles(stored), list[Run](), list[Record]()
    for source, own in found:
        new, revised = imported_files.enter(source, own)
        if not (new or revised):
            log.warning("%s is in %s already", source.name, campaign.folder)
        runs += new
        records += revised
    # A result that comes late takes the place of the record that said it was missing.
    made = [x for x in stored if not (node_burn.is_missing(x) or printed_tables.is_missing(x))]
    node_burn.set_sizes_apart(runs, made)
    records += _records(runs, made)
    missing = node_burn.missing([*made, *records], found)
    missing += printed_tables.missing([*made, *records])
    lacking, held = _records(missing, [*made, *records]), {record.point for record in stored}
    for record in printed_tables.withdrawn(stored, records, lacking):
        campaign.remove(record)
    records += [x for x in lacking if x.point not in held]
    for record in records:
        campaign.add(record)
    return records


def _records(runs: list[Run], earlier: list[Record]) -> list[Record]:
    """Numbers their devices and repeats, continuing after those of the `earlier` records."""
    repeats = Counter(record.point for record in earlier)
    devices = Counter((x.host, x.experiment, str(x.params)) for x in earlier)
    records = []
    for run in runs:
        device_id, device = run.outcome.device_id, run.outcome.device
        if run.gpu is not None:
            device_id = f"{run.host}:gpu{run.gpu}"
        elif not device_id:
            devices[key := (run.host, run.experiment, str(run.params))] += 1
            device_id = f"{run.host}:{device}#{devices[key]}"
        outcome = replace(run.outcome, device_id=device_id)
        identity = digest(run.experiment, run.params | outcome.columns, run.host, device_id)
        words = f"{run.experiment} {run.params.get('file', '')} {run.params.get('size', '')}"
        slug = re.sub(r"[^a-z0-9]+", "-", words.lower())[:80].strip("-")
        point = f"{slug}-{identity}"
        repeats[point] += 1
        origin = (run.experiment, point, run.workload, run.params)
        record = Record(
            *origin, repeats[point], 1, run.host, [outcome], declaration=run.declaration
        )
        if device in ("cpu", "gpu"):
            Facts(record.facts.setdefault(device_id, {})).kind = device
        records.append(record)
    return records
