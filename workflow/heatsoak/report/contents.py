"""A campaign's report, part by part."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from heatsoak.config.acceptance import Accept, Plots
from heatsoak.report import (
    coverage,
    decision,
    evidence,
    experiments,
    findings,
    forest,
    headlines,
    inventory,
    methods,
    verdict_tables,
)
from heatsoak.report.page import Page, Part
from heatsoak.report.page.pieces import FindingGroup, Item, NodeEvidence
from heatsoak.report.section import Section
from heatsoak.tables import arrow, display
from heatsoak.tables.frames import Tables
from heatsoak.verdicts.accept.verdicts import Verdicts
from heatsoak.verdicts.compare.comparison import Comparison

# These limits keep the page under 20 MB for any fleet.
_EXPERIMENT_ROWS = 50_000
_LOGS, _LOG_LETTERS = 20, 4000


@dataclass
class Report:
    tables: Tables
    verdicts: Verdicts
    rules: Accept
    baseline: str = ""
    comparison: Comparison | str = ""
    """The comparison with the baseline, or why there is none."""

    def fill(self, page: Page, plots: Plots) -> dict[str, pd.DataFrame]:
        """Draw it all on `page`, and return the tables that sections add to the campaign's."""
        tables, verdicts = self.tables, self.verdicts
        self._overview(page)
        anchors = evidence.anchors(verdicts)
        page.groups += findings.of_devices(tables, verdicts, anchors)
        page.groups += [*self._changes(), *findings.of_runs(tables, verdicts)]

        if len((contract := verdict_tables.contract(tables, verdicts, self.rules)).rows):
            page.add("Contract", [Section(tables=[contract])])
        if nodes := evidence.by_host(tables, verdicts, anchors):
            failed = evidence.failed_parts(tables, verdicts)
            part = page.add("Evidence", [Section(tables=[failed])])
            part.evidence, part.printed = list(nodes.values()), "whole" if part.grids else "never"
        if compared := isinstance(self.comparison, Comparison):
            part = page.add("Comparison", [forest.section(self.comparison)])
            part.subtitle = f"with {self.baseline}"
        files = self._experiments(page, plots, nodes)

        devices = [verdict_tables.devices(verdicts)]
        devices.append(verdict_tables.earlier_attempts(verdicts))
        if verdicts.by_device:
            page.add("Devices", [Section(tables=devices)]).printed = "never"
        part = page.add("Coverage", [coverage.section(tables)])
        part.logs, part.printed = self._logs(), "never"
        page.add("Hosts", [inventory.section(tables)]).printed = "never"
        page.add("Methods", [Section(methods.paragraphs(tables, verdicts, self.rules, compared))])
        return files

    def _overview(self, page: Page) -> None:
        tables, verdicts = self.tables, self.verdicts
        page.facts, page.decisions = decision.facts(tables), [decision.decide(tables, verdicts)]
        page.decisions[0].remarks.extend(decision.soundness(tables, verdicts))
        if isinstance(self.comparison, Comparison):
            page.decisions.append(forest.conclusion(self.comparison))
        if not decision.is_alone(tables):
            page.tiles = decision.tiles(tables, verdicts)
        if decision.is_fleet(tables, verdicts):
            page.counts, page.host_lists = decision.counts(verdicts), decision.host_lists(verdicts)
        else:
            page.next_steps = list(decision.next_steps(tables, verdicts))

    def _changes(self) -> Iterator[FindingGroup]:
        if isinstance(self.comparison, Comparison):
            yield from forest.groups(self.comparison)
        elif self.comparison:
            why = f"No comparison with {self.baseline}: {self.comparison}."
            yield from findings.group("warning", "The baseline cannot be used", [why])

    def _experiments(
        self, page: Page, plots: Plots, nodes: dict[str, NodeEvidence]
    ) -> dict[str, pd.DataFrame]:
        tables, files, notes = self.tables, defaultdict(list), []
        rows = max(50, _EXPERIMENT_ROWS // max(1, tables.runs["experiment"].nunique()))
        parts: dict[str, Part] = {}
        for experiment in tables.experiments():
            name = experiment.name
            if (experiment.runs["status"] == "skipped").all():
                continue
            sections = experiments.describe(experiment, self.verdicts, plots)
            parts[name] = part = page.add(name or "Unreadable records", sections, rows, name)
            part.subtitle = experiments.subtitle(experiment)
            if page.counts:
                part.printed = "opening" if part.images else "never"
            own = [each for section in sections for each in section.headlines]
            page.headlines += own or headlines.default(experiment)
            for section in sections:
                notes += [Item(text, link=f"#{part.anchor}") for text in section.findings]
                for file, table in section.files.items():
                    files[file].append(table.assign(experiment=name))
            del experiment, sections  # a fleet's take hundreds of megabytes
            arrow.release_memory()
        names = set(tables.runs["experiment"])
        if unknown := display.listing(name for name in plots.experiments if name not in names):
            notes.append(Item(f"The config's plots name {unknown}: no such experiment."))
        if notes:
            page.groups.append(FindingGroup("note", "From the experiments", notes))
        for timeline in experiments.timelines(tables, self.verdicts, plots.timelines):
            part = parts[timeline.experiment]
            owner = nodes.get(timeline.host, part) if timeline.is_evidence else part
            owner.timelines.append(page.image(part, timeline.plot))
        return {name: pd.concat(each, ignore_index=True) for name, each in files.items()}

    def _logs(self) -> list[tuple[str, str]]:
        runs = self.tables.runs
        failed = runs[(runs["status"] == "failed") & (runs["record"] != "")]
        logs = []
        for run in display.rows(failed.drop_duplicates("point").head(_LOGS)):
            if (text := self.tables.record(run["record"]).log[-_LOG_LETTERS:]).strip():
                logs.append((f"The end of the log of {display.run(run)}", text))
        return logs
