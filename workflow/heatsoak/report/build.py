"""Everything that is made from a campaign's records: tables, plots and the report."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from heatsoak.config.acceptance import Accept, Plots
from heatsoak.errors import HeatsoakError, RecordError
from heatsoak.report import coverage, index, style, terminal
from heatsoak.report.contents import Report
from heatsoak.report.page import Page
from heatsoak.store import spools
from heatsoak.store.campaign import Campaign
from heatsoak.tables import arrow, cache, export, job_tables, pairs
from heatsoak.tables.frames import Tables
from heatsoak.tables.gather import gather
from heatsoak.verdicts import inputs
from heatsoak.verdicts.accept.judge import judge
from heatsoak.verdicts.compare.comparison import Comparison, compare

log = logging.getLogger(__name__)


def build(campaign: Campaign, formats: Sequence[str] = ()) -> str:
    """Write tables/, plots/ and, last, report.html. Return a short summary."""
    try:
        return _build(campaign, formats)
    except RecordError:  # a record can be corrupted without a change that the caches would see
        job_tables.discard(campaign)
        return _build(campaign, formats)


def _build(campaign: Campaign, formats: Sequence[str]) -> str:
    folder = campaign.folder
    spools.recover(campaign)
    rules = inputs.settings(folder, "accept", Accept)
    plots = inputs.settings(folder, "plots", Plots)
    samples = folder / "tables" / "samples.parquet"
    tables = gather(campaign, samples)
    log.debug("read %d runs; writing the tables and judging the devices", len(tables.runs))
    # Arrow writes without Python's lock, so a fleet's tables are written while the page is filled.
    with ThreadPoolExecutor(1) as writer:

        def save(name: str, table: pd.DataFrame, keyed: bool = False) -> Future[list[Path]]:
            keys = tables.keys(name) if keyed else None
            return writer.submit(export.save, table.copy(deep=False), samples.parent, name, keys)

        whole = ("runs", "attempts", "counters", "devices", "telemetry")
        own = {
            "measurements": pairs.measurements(tables),
            "summary": tables.statistics,
            "energy": tables.energy,
        }
        saving = [save(name, getattr(tables, name)) for name in whole]
        saving += [save(name, table, keyed=True) for name, table in own.items()]
        verdicts = judge(tables, rules)
        arrow.release_memory()
        report = Report(tables, verdicts, rules, *_baseline(campaign, tables, rules))
        page = Page(folder.resolve().name, folder / "plots", [*plots.formats, *formats])
        page.plots.mkdir(exist_ok=True)
        with style.theme():
            further = {"verdicts": verdicts.rows, "retests": verdicts.retests}
            further |= report.fill(page, plots)
        if isinstance(report.comparison, Comparison):
            further["comparison"] = report.comparison.points
        saving += [save(name, table) for name, table in further.items()]
    saved = [samples, *(path for each in saving for path in each.result())]
    page.draw()
    names = [path.relative_to(folder).as_posix() for path in saved]
    made = index.Index(names, sorted(page.saved.values(), key=lambda plot: plot.path))
    index.replace(folder, made)
    for suffix in (".png", ".svg"):
        cache.remove_all_but(campaign, suffix, page.kept)
    page.write(campaign.report)
    return terminal.summary(page, coverage.tally(tables.runs))


def _baseline(campaign: Campaign, tables: Tables, rules: Accept) -> tuple[str, Comparison | str]:
    name = campaign.manifest.settings.get("baseline") if campaign.manifest else None
    if not name:
        return "", ""
    folder = campaign.folder.absolute().parent / Path(str(name)).name
    if folder.resolve() == campaign.folder.resolve():
        return "", ""  # the config that measures the baseline may name it already
    try:
        before = gather(Campaign(folder))
        return folder.name, compare(before, tables, rules.min_effect)
    except HeatsoakError as error:  # a campaign that was copied without its baseline has a report
        return folder.name, str(error).replace(str(folder), "it")
