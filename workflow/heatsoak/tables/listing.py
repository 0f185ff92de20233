"""Which records stand in a campaign's tables, in which order, and under which experiment."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from heatsoak.plan import live_jobs
from heatsoak.store.campaign import Campaign, Slot
from heatsoak.store.manifest import ExpectedPoint, run_key
from heatsoak.store.records import Record
from heatsoak.store.summaries import RecordFile
from heatsoak.tables import job_tables, record_rows
from heatsoak.tables.record_rows import Rows

_STAND_INS_AT_ONCE = 1000


class Entry(NamedTuple):
    place: int
    """Its row in the table `records`."""
    point: ExpectedPoint | None
    withdrawn: str = ""
    """Why its results do not count."""
    last_repeat: str = ""
    """Why `repeats: auto` needs none after it."""


@dataclass
class Listing:
    rows: Rows = field(default_factory=dict)
    """Of every record on disk, and then of those that stand for missing and damaged ones."""
    files: list[RecordFile] = field(default_factory=list)
    """The former."""
    current: list[Entry] = field(default_factory=list)
    older: list[Entry] = field(default_factory=list)
    by_job: list[list[RecordFile]] = field(default_factory=list)
    """The records of `current`, each once, in the groups in which their tables were made."""
    awaited: set[str] = field(default_factory=set)
    """The `run_key` of each run that a queued or running job has yet to make."""


def read(campaign: Campaign, with_samples: bool = False) -> Listing:
    # Ask before listing the records. A job that ends between the two would otherwise seem to
    # have lost its last ones.
    due = campaign.manifest.due if campaign.manifest else {}
    live = live_jobs.among(campaign, (job for _, job in due.values()))
    attempts = campaign.attempts()
    points = list(campaign.slots(attempts))
    on_disk = {key: [campaign.file(key, x) for x in own] for key, own in attempts.items()}
    # Keep each host's records together, so that its retest changes few groups.
    hosts = {slot.key: slot.point.host for slots in points for slot in slots if slot.point}
    by_host = sorted(on_disk, key=lambda key: hosts.get(key, ""))
    files = [file for key in by_host for file in on_disk[key]]
    jobs = job_tables.covering(campaign, files, with_samples)
    summaries = {file: each for job in jobs for file, each in job.summaries.items()}
    damaged = {file: why for job in jobs for file, why in job.damaged.items()}
    campaign.note_damage(damaged)

    found = Listing(files=list(summaries))
    places = {file: place for place, file in enumerate(summaries)}
    stand_ins = list[Record]()
    why_not = cache(campaign.why_not)

    def stand_in(slot: Slot, attempt: int, reason: str) -> Entry:
        stand_ins.append(campaign.absent(slot.point, slot.key, attempt, reason))
        return Entry(len(places) + len(stand_ins) - 1, slot.point)

    def entry(slot: Slot, file: RecordFile, withdrawn: str = "") -> Entry:
        if file in damaged:
            return stand_in(slot, file.attempt, damaged[file])
        return Entry(places[file], slot.point, withdrawn)

    for slots in points:
        newest = {slot.key: on_disk[slot.key][-1] for slot in slots if not slot.awaited}
        made = {key: summaries[file] for key, file in newest.items() if file in places}
        withdrawn = campaign.withdrawn(made)
        for slot in slots:
            older = on_disk.get(slot.key, [])
            if not slot.awaited:
                *older, file = older
                found.current.append(entry(slot, file, withdrawn.get(slot.key, "")))
            elif slot.job in live:
                found.current.append(stand_in(slot, slot.awaited, "still measuring"))
                found.awaited.add(slot.key)
            else:
                reason = why_not(slot.obstacle, slot.job)
                found.current.append(stand_in(slot, slot.awaited, reason))
            found.older += [entry(slot, file) for file in older]
        if (point := slots[0].point) and point.auto:
            repeats = [made.get(run_key(point.point, n + 1)) for n in range(point.repeats)]
            ending = point.auto.series(repeats).ending
            found.current[-1] = found.current[-1]._replace(last_repeat=ending)

    counted = {each.place for each in found.current}
    found.by_job = [[x for x in job.summaries if places[x] in counted] for job in jobs]
    starts = range(0, len(stand_ins) + 1, _STAND_INS_AT_ONCE)
    made_up = [record_rows.of(stand_ins[at : at + _STAND_INS_AT_ONCE]) for at in starts]
    found.rows = record_rows.joined([*(job.rows for job in jobs), *made_up])
    return found
