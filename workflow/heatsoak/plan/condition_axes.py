"""An experiment's `power_limit`, `gpu_clock`, `cpu_clock` and `env` as axes."""

import json
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from math import prod

from heatsoak.config.models import Conditions, SiteCommands, hertz, watts
from heatsoak.config.validation import ConfigValue
from heatsoak.host import job_secrets
from heatsoak.host.thread_limits import THREAD_LIMITS
from heatsoak.plan.axes import expand_range
from heatsoak.plan.conditions import UNITS, RunConditions
from heatsoak.store import redaction

log = logging.getLogger(__name__)
KEYS = list(Conditions.model_fields)
_OF_A_GPU = ("power_limit", "gpu_clock")
Chosen = Mapping[str, float | str]
"""A value for each setting and each variable."""


class ConditionAxes:
    def __init__(
        self,
        given: Mapping[str, ConfigValue],
        taken: Collection[str],
        site_commands: SiteCommands,
        program_axes: tuple[str, ...],
    ) -> None:
        """`taken` are the names that no variable may have, since it becomes a column."""
        variables = _variables(given["env"], taken) if "env" in given else {}
        axes = {key: each for key, each in given.items() if key in UNITS} | variables
        self._values = {name: _values(name, each) for name, each in axes.items()}
        self._for_programs = {
            name
            for name, each in variables.items()
            if each.location[0] == "defaults" and not isinstance(each.value, list)
        }
        self._site_commands, self._program_axes = site_commands, program_axes
        for name, each in variables.items():
            shown = {redaction.hide_variables({name: str(x)})[0][name] for x in self._values[name]}
            if len(shown) < len(self._values[name]):
                raise each.error(
                    "its values differ only in a secret, which is never stored; give one value, "
                    "or rename it"
                )

    @property
    def size(self) -> int:
        return prod(map(len, self._values.values()))

    def combinations(self) -> Iterator[Chosen]:
        for values in product(*self._values.values()):
            yield dict(zip(self._values, values, strict=True))

    def of_run(self, chosen: Chosen, on_cpu: bool, has_ranks: bool) -> RunConditions:
        """A CPU's load takes no setting of a GPU, so `device: [cpu, gpu]` measures it once.

        A variable with one value under `defaults` is for programs and MPI ranks. It may hide GPUs
        or name other libraries, so it does not reach the other built-in loads.
        """
        keys = [key for key in chosen if key in UNITS and not (on_cpu and key in _OF_A_GPU)]
        typed = {name: str(value) for name, value in chosen.items() if name not in UNITS}
        for name in self._for_programs:
            if not has_ranks or "{" in typed[name]:  # only a program fills in a placeholder
                del typed[name]
        env, hidden = redaction.hide_variables(typed)
        return RunConditions(
            {key: float(chosen[key]) for key in keys},
            env,
            job_secrets.keep(json.dumps(typed)) if hidden else "",
            self._program_axes,
            self._site_commands if keys else None,
        )


def matches(chosen: Chosen, rule: Mapping[str, ConfigValue]) -> bool:
    """Whether the conditions that a rule of `exclude` names all have one of its values."""
    return all(chosen[name] in _values(name, rule[name]) for name in rule.keys() & chosen.keys())


def as_placeholders(env: ConfigValue, taken: Collection[str]) -> dict[str, ConfigValue]:
    """For a program, which sets its own `env`: {A: [1, 2]} is short for {A: '{A}'} with axis A."""
    if not isinstance(env.value, Mapping) or not (lists := _lists(env)):
        return {}
    axes = _variables(ConfigValue(lists, env.location), taken)
    return axes | {"env": ConfigValue({**env.value, **{x: f"{{{x}}}" for x in axes}}, env.location)}


def for_members(shared: Mapping[str, ConfigValue]) -> dict[str, ConfigValue]:
    """The keys beside `together`, as its members' defaults. A condition is an axis of the whole."""
    found = {key: each for key, each in shared.items() if key not in KEYS}
    if env := shared.get("env"):
        plain = {name: x for name, x in env.mapping().items() if name not in _lists(env)}
        found["env"] = ConfigValue(plain, env.location)
    return found


def refuse_gpu_settings(given: Mapping[str, ConfigValue]) -> None:
    for key in _OF_A_GPU:
        if key in given and given[key].location[0] != "defaults":
            raise given[key].error("this is a setting of a GPU; add `device: gpu`")


def refuse_thread_limits(env: ConfigValue) -> None:
    """A program does not inherit these from the process that starts it."""
    if limit := _thread_limit(env):
        raise env.child(limit).error("put this in the `env` of the member that is a program")


def warn_of_thread_limits(env: ConfigValue, experiment: str) -> None:
    if limit := _thread_limit(env):
        log.warning(f"{experiment}: {limit} does not limit a built-in load; set `threads:`.")


def _thread_limit(env: ConfigValue) -> str:
    """One that would reach a built-in load, if there is any."""
    names = _lists(env) if env.location[0] == "defaults" else env.mapping()
    return min(THREAD_LIMITS.intersection(names), default="")


def _lists(env: ConfigValue) -> dict[str, object]:
    return {name: value for name, value in env.mapping().items() if isinstance(value, list)}


def _variables(env: ConfigValue, taken: Collection[str]) -> dict[str, ConfigValue]:
    for name in env.mapping():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise env.child(name).error("a variable's name has only letters, digits and _")
        if name in taken:
            raise env.child(name).error(f"the experiment has a key '{name}' too; rename one")
    return {name: env.child(name) for name in env.mapping()}


def _values(name: str, given: ConfigValue) -> list[float | str]:
    """The distinct values of one setting or variable."""
    values: list[float | str] = []
    for item in given.items():
        if item.value is None:
            raise item.error("has no value; give one, or remove the key")
        if isinstance(item.value, list | dict) or "\0" in str(item.value):
            raise item.error("expected a value or a list of values")
        if name in UNITS:
            if ".." in str(item.value):
                raise item.error("a range doubles at each step; list the values instead")
            try:
                values.append((watts if UNITS[name] == "W" else hertz)(item.value))
            except ValueError as error:
                raise item.error(str(error)) from error
        else:
            values += map(str, expand_range(item) if item is not given else [item.value])
    return list(dict.fromkeys(values))
