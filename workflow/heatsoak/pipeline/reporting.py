"""The steps after measuring, and whether what they made is still current."""

import json
from collections.abc import Sequence
from pathlib import Path

from heatsoak.errors import HeatsoakError, suggest
from heatsoak.host import lock
from heatsoak.report import index
from heatsoak.store.campaign import Campaign
from heatsoak.store.records import atomic


def report(campaign: Campaign) -> None:
    from heatsoak.plan.planner import stamp

    assert campaign.manifest
    stamp(campaign, campaign.manifest, campaign.newest())
    with lock.turn(measuring=False):
        from heatsoak.report.build import build

        text = build(campaign)
    with atomic(campaign.summary) as file:
        file.write(text.encode())


def is_current(campaign: Campaign) -> bool:
    """Whether the report is newer than its stamp, and has all its tables and plots."""
    built = index.read(campaign.folder)
    if not built or not all((campaign.folder / path).exists() for path in built.paths):
        return False
    since = campaign.stamp.stat().st_mtime_ns
    files = (campaign.report, campaign.summary)
    return all(path.exists() and path.stat().st_mtime_ns >= since for path in files)


def find(campaign: Campaign, path: str) -> None:
    """Fail unless the report has this table or plot."""
    if not (campaign.folder / path).exists():
        built = index.read(campaign.folder) or index.Index()
        hint = suggest(path, built.paths)
        raise HeatsoakError(f"the report of {campaign.folder} has no {path}; {hint}")


def check(campaign: Campaign, *experiments: str) -> None:
    """Fail if a run of these experiments, or else of any, failed or is missing."""
    if count := campaign.unfinished(experiments):
        raise HeatsoakError(f"{count} run(s) failed or were not measured; the report says why")
    check_marker(campaign).write_text(json.dumps(experiments))


def check_marker(campaign: Campaign) -> Path:
    return campaign.job_path("check", ".passed")


def was_checked(campaign: Campaign, experiments: Sequence[str]) -> bool:
    """Whether the last check that passed was of these experiments, or of all."""
    marker = check_marker(campaign)
    return marker.exists() and marker.read_text() in (json.dumps(experiments), json.dumps([]))
