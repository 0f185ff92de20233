"""The whole plan: from a config and a campaign's records to jobs and a manifest."""

import logging
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from heatsoak import registry, workloads
from heatsoak.config.models import Config, loaded
from heatsoak.config.plugins import plugin_files
from heatsoak.config.validation import located
from heatsoak.errors import HeatsoakError
from heatsoak.host.fingerprint import hostname, software
from heatsoak.host.program_files import Search
from heatsoak.plan import jobs, pending, points
from heatsoak.plan.matrix import default_keys
from heatsoak.plan.points import RequestedPoint
from heatsoak.plan.slurm.cluster import Cluster
from heatsoak.plan.specs import Job, Task, code_digest, digest
from heatsoak.store import records
from heatsoak.store.campaign import Campaign
from heatsoak.store.declaration import Declaration
from heatsoak.store.manifest import ExpectedPoint, Manifest, point_of, run_key
from heatsoak.store.summaries import RecordSummary

log = logging.getLogger(__name__)
RESULTS = Path("results")
_POINTS = TypeAdapter(list[ExpectedPoint])


@dataclass(frozen=True)
class Plan:
    campaign: Campaign
    manifest: Manifest
    jobs: dict[str, Job]
    specs: dict[str, bytes]
    stored: Mapping[str, RecordSummary]
    """The records that it was made from."""

    def freeze(self) -> None:
        """Write what Snakemake needs to build its graph. Harmless in a dry run."""
        for name, spec in self.specs.items():
            _update(self.campaign.job_path(name, ".json"), spec)
            self.campaign.job_path(name, ".done").unlink(missing_ok=True)
        stamp(self.campaign, self.manifest, self.stored)

    def commit(self) -> None:
        """Make it the campaign's plan. From here on, the runs that it repeats are superseded."""
        for name in self.jobs:
            self.campaign.job_path(name, ".state").unlink(missing_ok=True)
        # Made here, since NFS caches a failed look-up and could hide a folder that a node makes.
        (self.campaign.folder / "records").mkdir(parents=True, exist_ok=True)
        self.campaign.write_manifest(self.manifest)


@dataclass(frozen=True)
class Request:
    """A valid config, and the points that it asks for."""

    config: Config
    requested: list[RequestedPoint]
    slurm: bool
    cluster: Cluster | None
    redo: pending.Redo
    plugins: list[registry.Plugin]
    source: dict[str, Any]
    """Where its `accept:` section came from, so that `heatsoak accept` can notice an edit."""
    searches: dict[str, Search]
    """By experiment, the files of its programs."""
    read_redo: Callable[[list[RequestedPoint]], pending.Redo]

    @property
    def campaign(self) -> Campaign:
        return Campaign(RESULTS / self.config.campaign)

    def with_files_as_now(self) -> "Request":
        """The same config, after rules have built its programs."""
        searches: dict[str, Search] = {}
        with registry.located_errors():
            requested = points.expand(self.config, self.slurm, self.cluster, searches)
        return replace(self, requested=requested, searches=searches, redo=self.read_redo(requested))

    def require_files(self, experiments: Iterable[str]) -> None:
        for name in experiments:
            if self.searches[name].missing:
                with loaded(
                    Path(self.source["configfile"]), {}
                ):  # which adds the line to the error
                    points.require_files(name, self.searches[name])

    def plan(self, only: Collection[str] | None = None, force: Collection[str] = ()) -> Plan:
        """Measure `only` these experiments, and those in `force` even if they are finished."""
        campaign, last = self.campaign, self.campaign.manifest
        only = self.config.experiments.keys() if only is None else only
        chosen = [each for each in self.requested if each.point.experiment in only]
        due = last.due if last else {}
        forced = {each.point.id for each in chosen if each.point.experiment in force}
        redo = (
            replace(self.redo, points=self.redo.points | forced, only=None) if force else self.redo
        )
        stored = campaign.newest()
        to_make = pending.tasks(chosen, stored, due, redo, software())
        by_name, specs = {}, {}
        asked = {task.key: (task.attempt, "") for _, task in to_make}
        for job in jobs.group(to_make, self.config.sampling.interval, self.cluster):
            job = self._with_plugins(job)
            name, spec = jobs.name_and_spec(job)
            by_name[name], specs[name] = job, spec
            asked |= {task.key: (task.attempt, name) for task in job.tasks}
        settings = self.config.model_dump(mode="json", include={"plots", "accept", "baseline"})
        settings |= {"experiments": list(self.config.experiments), **self.source}
        expected, kept = self._expected_points(only, last.points if last else [])
        for key, (attempt, name) in due.items() if kept else ():
            if point_of(key) in kept and (key not in stored or stored[key].attempt < attempt):
                asked.setdefault(key, (attempt, name))
        declared = (campaign.manifest.declarations if campaign.manifest else {}) | self._declared()
        manifest = Manifest(expected, asked, settings, declared, edited=self._edited(expected))
        plan = Plan(campaign, manifest, by_name, specs, stored)
        self._warn_of_new_software(plan)
        _warn_of_changed_programs(chosen, plan)
        return plan

    def _edited(self, expected: list[ExpectedPoint]) -> list[str]:
        """The experiments that now ask for runs that `expected` lacks."""
        repeats = {(each.experiment, each.point): each.repeats for each in expected}
        names = (
            each.point.experiment
            for each in self.requested
            if each.repeats > repeats.get((each.point.experiment, each.point.id), 0)
        )
        # Until its program is built, an experiment's ids are not known.
        return [name for name in dict.fromkeys(names) if not self.searches[name].missing]

    def _declared(self) -> dict[str, Declaration]:
        frozen = {each.point.workload["workload"]: each.point.workload for each in self.requested}
        with registry.located_errors():
            found = {name: workloads.thaw(each).declaration() for name, each in frozen.items()}
        for point in (each.point for each in self.requested if each.point.conditions.settings):
            name = point.workload["workload"]
            found[name] = replace(found[name], axes=found[name].axes | point.conditions.axes())
        return found

    def _with_plugins(self, job: Job) -> Job:
        used = {each for task in job.tasks for each in task.point.plugins}
        needed = (x for x in self.plugins if x.digest in used or "sensor" in x.kinds)
        return replace(job, plugins=tuple(needed))

    def _expected_points(
        self, only: Collection[str], last: list[ExpectedPoint]
    ) -> tuple[list[ExpectedPoint], set[str]]:
        """The manifest's points, and the ids of those that this plan does not measure.

        Those stay as they were last planned: the points of the other experiments, and the ones
        that other hosts planned for themselves in a shared folder.
        """
        here, order = hostname(), {name: n for n, name in enumerate(self.config.experiments)}
        theirs, left = [], []
        for each in last:
            if not self.slurm and not each.target and each.host not in ("", here):
                theirs.append(each)
            elif each.experiment in order and each.experiment not in only:
                left.append(each)
        planned = {each.experiment for each in left}
        points = [_expected(x) for x in self.requested if x.point.experiment not in planned]
        # In the config's order, with each experiment's points side by side.
        points = sorted(
            theirs + left + points,
            key=lambda x: (order.get(x.experiment, len(order)), x.host if theirs else ""),
        )
        others = (each for each in points if each.experiment not in only)
        return points, {each.point for each in (*theirs, *others)}

    def _warn_of_new_software(self, plan: Plan) -> None:
        """Finished results are kept, since they may be the first half of a comparison."""
        here = software()
        changes = Counter(
            plan.stored[key].software.change_to(here)
            for each in ([] if self.slurm else pending.distinct(self.requested))
            for key in plan.manifest.run_keys(_expected(each), plan.stored)
            if key in plan.stored and key not in plan.manifest.due
        )
        del changes[""]
        for change, count in changes.items():
            log.warning(
                f"{count} finished run(s) used older software than this host has now: "
                f"{change}. To compare, measure a new `campaign`. To replace them, add "
                f"`--config redo={hostname()}`."
            )


def read(
    path: Path,
    overrides: Mapping[str, Any],
    retest: Callable[[Campaign], set[tuple[str, str]]],
    *,
    slurm: bool,
    preview: bool = False,
    unbuilt: bool = False,
) -> Request:
    """A config with targets is planned for Slurm. A `preview` of that needs no cluster.

    `retest` gives the hosts and points that a campaign's verdicts ask to have measured again.
    With `unbuilt`, programs may be missing until `Request.require_files` is called.
    """
    searches: dict[str, Search] = {}
    given = dict(overrides)
    redo = given.pop("redo", None)
    with located(("--config", "local")):
        local = TypeAdapter(bool).validate_python(given.pop("local", False))
    plugins = registry.load(plugin_files(path, given))
    # `--config repeats=5` is short for `--config "defaults={repeats: 5}"`.
    short_keys = set(default_keys()) - Config.model_fields.keys()
    if short := {key: given.pop(key) for key in list(given) if key in short_keys}:
        with located(("--config", "defaults")):
            given["defaults"] = TypeAdapter(dict).validate_python(given.get("defaults", {})) | short
    if slurm and local:
        raise HeatsoakError("--config local=true measures on this host; drop it or --profile slurm")
    with loaded(path, given) as config, registry.located_errors():
        on_slurm = bool(slurm or (config.targets and not local))
        cluster = None
        if on_slurm:
            cluster = Cluster() if slurm and not preview else _cluster_if_it_answers()
        requested = points.expand(config, on_slurm, cluster, searches)
        for name, search in () if unbuilt else searches.items():
            points.require_files(name, search)
    campaign = Campaign(RESULTS / config.campaign)

    def read_redo(requested: list[RequestedPoint]) -> pending.Redo:
        stored = campaign.newest() if redo else {}
        return pending.read_redo(redo, requested, stored, lambda: retest(campaign))

    typed = {key: given[key] for key in ("campaign", "accept") if key in given}
    source = {"configfile": os.path.relpath(path), "overrides": typed}
    again = read_redo(requested)
    return Request(
        config, requested, on_slurm, cluster, again, plugins, source, searches, read_redo
    )


def local_tasks(experiments: dict[str, Any]) -> list[Task]:
    """For one-shot commands: every run of these config entries on this host, once by default."""
    config = Config(experiments=experiments, defaults={"repeats": 1})
    to_make = pending.tasks(points.expand(config, slurm=False), {}, {}, pending.Redo(), software())
    return sorted((task for _, task in to_make), key=lambda task: task.repeat)


def stamp(campaign: Campaign, manifest: Manifest, stored: Mapping[str, RecordSummary]) -> None:
    """Rewrite the report's input file if anything that the report shows has changed.

    Records are not Snakemake outputs, so Snakemake learns of new ones from this file's age.
    """
    baseline = manifest.settings.get("baseline")
    others = Campaign(campaign.folder.parent / baseline).newest() if baseline else {}
    state = [digest(_POINTS.dump_json(manifest.points)), manifest.settings, stored, others]
    _update(campaign.stamp, digest([state, code_digest(measuring=False)]).encode())


def _warn_of_changed_programs(chosen: list[RequestedPoint], plan: Plan) -> None:
    """Their runs still look finished, so say why they are measured again."""
    experiments: dict[str, list[str]] = defaultdict(list)
    for each in chosen:
        keys = (run_key(each.point.id, number + 1) for number in range(each.repeats))
        again = {x: plan.stored[x] for x in keys if x in plan.stored and x in plan.manifest.due}
        for key in pending.of_another_program(each, again):
            recorded = again[key].software.program
            why = "have changed" if recorded else "were not recorded by heatsoak 0.1.0"
            experiments[why].append(each.point.experiment)
    for why, names in experiments.items():
        log.warning(
            f"{len(names)} finished run(s) of {', '.join(dict.fromkeys(names))} will be measured "
            f"again, because the program's files {why}."
        )


def _cluster_if_it_answers() -> Cluster | None:
    cluster = Cluster()
    try:
        return cluster if shutil.which("scontrol") and cluster.partitions else None
    except HeatsoakError as error:
        log.warning("Slurm does not answer, so this plan assumes that every node is healthy.")
        log.debug("%s", error)
        return None


def _expected(requested: RequestedPoint) -> ExpectedPoint:
    point, placement = requested.point, requested.placement
    return ExpectedPoint(
        experiment=point.experiment,
        point=point.id,
        workload=point.workload["workload"],
        params=point.params,
        repeats=requested.repeats,
        auto=point.auto,
        optional=point.optional,
        target=placement.target,
        host=placement.host,
        kind="group" if placement.is_group else "node",
        between_nodes=point.between_nodes,
        obstacle=placement.obstacle,
        element_bytes=requested.element_bytes,
        work=replace(point.work, program={}) if point.work and point.work.program else point.work,
    )


def _update(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        with records.atomic(path) as file:
            file.write(content)
