"""An experiment's entry, with the defaults filled in, as the cells of its matrix."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from math import prod

from heatsoak import workloads
from heatsoak.config.models import MATRIX_KEYS, Options, SiteCommands
from heatsoak.config.validation import ConfigValue, located
from heatsoak.config.yaml_source import Location
from heatsoak.errors import suggest
from heatsoak.plan import condition_axes
from heatsoak.plan.axes import Axes, workload_model
from heatsoak.plan.condition_axes import ConditionAxes
from heatsoak.plan.conditions import RunConditions
from heatsoak.registry import WORKLOADS, Plugin
from heatsoak.workloads.base import Workload

_COMMON = [*MATRIX_KEYS, *Options.model_fields, *condition_axes.KEYS]


@dataclass(frozen=True)
class Cell:
    workload: Workload
    counters: str = ""
    conditions: RunConditions = field(default_factory=RunConditions)


def default_keys() -> list[str]:
    """The keys that `defaults` may have."""
    keys = {key for name in workloads.names() for key in workloads.model(name).model_fields}
    return [*_COMMON, *sorted(keys)]


class Experiment:
    def __init__(
        self,
        name: str,
        value: object,
        defaults: Mapping[str, ConfigValue],
        site_commands: SiteCommands | None = None,
    ) -> None:
        self.name, self.entry = name, ConfigValue(value, ("experiments", name))
        self.plugins: set[Plugin] = set()
        """Those that define its workloads."""
        self._members: list[Callable[[bool], Axes]] = []
        """Each workload's axes, given whether there are GPUs."""
        self._owned: set[str] = set()
        """The keys of its workloads."""
        self._program_axes: list[str] = []
        """The variables that are axes in a program's own `env`."""
        self._together = any(key.lower() == "together" for key in self.entry.mapping())
        if self._together:
            own = self.entry.entries(["together", "solo", "duration", "warmup", *_COMMON])
            if not isinstance(own["together"].value, list) or len(own["together"].value) < 2:
                raise own["together"].error("expected a list of two or more workloads")
            shared = condition_axes.for_members({**defaults, **own})
            for member in own["together"].items():
                self._add_member(member, shared, [])
        else:
            own = self._add_member(self.entry, defaults, _COMMON)
        self._given = {**defaults, **own}
        if "profiler" in own:
            self._given.setdefault("counters", ConfigValue("available", own["profiler"].location))
        self.options = self._read_options()
        self._counters = self._read_counters()
        self._conditions = self._read_conditions(site_commands or SiteCommands())

    def targets(self, known: list[str]) -> list[str]:
        if "target" not in self._given:
            return known
        for item in (items := self._given["target"].items()):
            if item.value not in known:
                raise item.error(f"unknown target '{item.value}'; {suggest(item.value, known)}")
        return list(dict.fromkeys(item.value for item in items))

    def size(self, has_gpus: bool) -> int:
        """How many cells there are at most, found without making any."""
        count = prod(len(axes(has_gpus)) for axes in self._members)
        return count * self._conditions.size * (1 + len(self._counters))

    def cells(self, has_gpus: bool) -> Iterator[Cell]:
        profiled = False
        for chosen in self._conditions.combinations():
            choices = [self._workloads(axes(has_gpus), chosen) for axes in self._members]
            for members in product(*choices):
                workload = self._joined(members) if self._together else members[0]
                on_cpu = all(member.params().get("device") == "cpu" for member in members)
                conditions = self._conditions.of_run(chosen, on_cpu, bool(workload.node_span()))
                yield Cell(workload, "", conditions)
                for group in self._counters if workload.cpu_request() else ():
                    profiled = True
                    yield Cell(workload, group, conditions)
        if self._counters and not profiled and self._given["counters"].location[0] != "defaults":
            raise self._given["counters"].error("only one CPU load can be profiled")

    def _joined(self, members: tuple[Workload, ...]) -> Workload:
        own = {key: self._given[key].value for key in ("solo",) if key in self._given}
        with located(self.entry.location):
            return workloads.model("together").model_validate({"members": members, **own})

    def where(self, key: str) -> Location:
        return self._given[key].location

    def _add_member(
        self, entry: ConfigValue, defaults: Mapping[str, ConfigValue], other_keys: list[str]
    ) -> dict[str, ConfigValue]:
        """Returns the entry's keys that are not the workload's own. A program with a {timeout}
        placeholder owns that key, so it does not set the option of that name."""
        model = workload_model(entry)
        keys = [*model.model_fields, *sorted(model.free_axes(entry.value))]
        own = entry.entries(["workload", *keys, *model.ignores, *other_keys])
        given = {**defaults, **own}
        axes = {key: given[key] for key in keys if key in given}
        self._owned.update(keys)
        if "env" in model.whole and "env" in axes:
            axes |= (variables := condition_axes.as_placeholders(axes["env"], [*keys, *_COMMON]))
            self._program_axes += variables.keys() - {"env"}
        self._members.append(cache(partial(Axes, model, axes, entry.location)))
        if model.name in WORKLOADS.plugins:
            self.plugins.add(WORKLOADS.plugins[model.name])
        return {key: value for key, value in own.items() if key not in axes}

    def _workloads(self, axes: Axes, chosen: condition_axes.Chosen) -> list[Workload]:
        """One for each cell that no rule excludes under these conditions."""
        rules = self._given["exclude"].items() if "exclude" in self._given else []
        if rules and rules[0].location[0] == "defaults":
            # A default rule applies only to the experiments that have all its keys.
            keys = set() if self._together else {*axes.keys, *chosen}
            rules = [x for x in rules if x.entries([*default_keys(), *chosen]).keys() <= keys]
        if rules and self._together:
            raise self._given["exclude"].error("`together` takes no exclude; split the experiment")
        exclusions = []
        for rule in rules:
            if not (entries := rule.entries([*axes.keys, *chosen])):
                raise rule.error("this would exclude everything; name a key and a value")
            own = axes.exclusion({key: x for key, x in entries.items() if key not in chosen})
            if condition_axes.matches(chosen, entries):
                exclusions.append(own)
        return list(axes.cells(exclusions))

    def _read_conditions(self, site_commands: SiteCommands) -> ConditionAxes:
        """A key that the workload has too, such as a program's {power_limit}, is no condition."""
        keys = [key for key in condition_axes.KEYS if self._together or key not in self._owned]
        given = {key: self._given[key] for key in keys if key in self._given}
        if given and all(axes(True).only("device", "cpu") for axes in self._members):
            condition_axes.refuse_gpu_settings(given)
        if self._together and "env" in self._owned and "env" in given:
            condition_axes.refuse_thread_limits(given["env"])
        if "threads" in self._owned and not (self._together or self.plugins) and "env" in given:
            condition_axes.warn_of_thread_limits(given["env"], self.name)
        taken = [*self._owned, *_COMMON, "device", "size"]
        return ConditionAxes(given, taken, site_commands, tuple(sorted(self._program_axes)))

    def _read_options(self) -> Options:
        options = {key: self._given[key] for key in Options.model_fields if key in self._given}
        for key, given in options.items():
            if isinstance(given.value, list):
                raise given.error("this is not an axis; give one value")
            with located(given.location[:-1]):
                Options.model_validate({key: given.value})
        return Options.model_validate({key: given.value for key, given in options.items()})

    def _read_counters(self) -> list[str]:
        groups = []
        for item in self._given["counters"].items() if "counters" in self._given else []:
            if not (isinstance(item.value, str) and re.fullmatch(r"\w[\w.,:=/-]*", item.value)):
                raise item.error("expected a group such as MEM, or `available`")
            is_group = self.options.profiler == "likwid" and ":" not in item.value
            name = item.value.upper() if is_group else item.value
            groups.append("available" if name.lower() == "available" else name)
        return list(dict.fromkeys(groups))
