"""The config's sections. Each workload's own keys are in its file under `workloads`."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

from ClusterShell.NodeSet import NodeSet, NodeSetException
from pydantic import AfterValidator, BeforeValidator, Field

from heatsoak import units
from heatsoak.config import sbatch_flags, yaml_source
from heatsoak.config.acceptance import Accept, Plots, Share, as_list
from heatsoak.config.validation import ConfigValue, located
from heatsoak.config.yaml_source import ConfigError, Location
from heatsoak.errors import HeatsoakError, suggest
from heatsoak.store.repeats import StopRule
from heatsoak.workloads.fields import AnyCase, Bytes, Count, Duration, Model, Seconds, word_or_count

DEFAULT_PATH = Path("config/config.yaml")
MOST_NODES = MOST_REPEATS = 100_000


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise ValueError(
            f"'{name:.100}' must name one folder in results/; use up to 100 letters, digits and "
            "any of . _ + - after a letter or digit, as in driver-570.10"
        )
    return name


def hosts(pattern: str) -> list[str]:
    """The names in a host list such as 'nid[001-128],login1'."""
    # Checked first: ClusterShell would expand a range of any length, and look up an @group.
    spans = re.findall(r"(\d+)-(\d+)(?=[^\[]*\])", pattern)
    if any(int(last) - int(first) > MOST_NODES for first, last in spans):
        raise ValueError(f"'{pattern}' names more than {MOST_NODES:,} hosts")
    try:
        if not re.fullmatch(r"\w[\w.,\[\] -]*", pattern):
            raise NodeSetException
        names = NodeSet(",".join(pattern.replace(",", " ").split()))
    except NodeSetException as error:
        raise ValueError(
            f"'{pattern}' is not a host list; write it like nid[001-128],gpu7"
        ) from error
    if len(names) > MOST_NODES:
        raise ValueError(f"'{pattern}' names more than {MOST_NODES:,} hosts")
    return list(names)


@cache
def members(host: str) -> list[str]:
    """The nodes of a group, whose `host` is a host list. Any other name stands for itself."""
    with suppress(ValueError):
        if ("[" in host or "," in host) and " " not in host:
            return hosts(host)
    return [host]


def _host_list(value: object) -> str:
    pattern = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return "all" if pattern.lower() == "all" else str(NodeSet.fromlist(hosts(pattern)))


def _module_names(value: object) -> list[str]:
    lines = value if isinstance(value, list | tuple) else str(value).splitlines()
    return [name for x in lines for name in re.sub(r"^\s*module\s+load\b", "", str(x)).split()]


def _with_unit(value: object) -> object:
    """For Slurm's settings, where a bare number would count MiB or minutes."""
    if re.fullmatch(r"[\d._]+", str(value).strip()):
        raise ValueError(f"'{value}' needs a unit, as in 64GiB or 90min")
    return value


def _memory(value: object) -> object:
    # Slurm's own way to write it, as in 64G, counts powers of 1024.
    return re.sub(r"(?<=[\d ][kmgt])$", "ib", str(value).strip().lower())


def _degrees(value: object) -> object:
    return re.sub(r"\s*°?[cC]$", "", value) if isinstance(value, str) else value


def watts(value: object) -> float:
    number, unit = units.split(value, "400W")
    if not (
        unit in ("", "w", "kw") and 1 <= (power := number * (1000 if unit == "kw" else 1)) < 1e5
    ):
        raise ValueError(f"'{value}' is not a power limit; write it like 400W")
    return float(round(power, 3))


def hertz(value: object) -> float:
    number, unit = units.split(value, "1410MHz")
    mhz = number * {"mhz": 1, "ghz": 1000}.get(unit, 0)
    if not 10 <= mhz < 100_000 or mhz % 1:
        raise ValueError(f"'{value}' is not a clock in whole MHz; write it like 1410MHz or 2.4GHz")
    return int(mhz) * 1e6


def _site_command(known: tuple[str, ...], command: "SiteCommand") -> "SiteCommand":
    for line in filter(None, (command.set, command.reset)):
        if not shlex.split(line):
            raise ValueError("names no program")
        if unknown := set(re.findall(r"\{(\w+)\}", line)) - set(known):
            raise ValueError(f"unknown placeholder {{{min(unknown)}}}; {suggest('', known)}")
    if not command.reset and "watts" not in known:
        raise ValueError("needs `reset:`, the command that unlocks the clock")
    return command


Name = Annotated[str, AfterValidator(_folder_name)]
HostList = Annotated[str, BeforeValidator(_host_list, json_schema_input_type=list[str])]
Word = Annotated[str, Field(pattern=r"^[\w.,:+-]+$")]


class Sampling(Model):
    """How the sensors are read during every run."""

    interval: Annotated[Duration, Field(ge=0.001, le=3600)] = 0.1
    """The time between two readings, from 1 ms to 1 h."""


class Slurm(Model):
    """How jobs are [submitted to Slurm](../docs/slurm.md). A target may override any of these
    keys."""

    partition: Word | None = None
    """The partition. By default, the cluster's default partition."""
    constraint: str | None = None
    """Features that a node must have, as for `sbatch --constraint`."""
    gpus: Annotated[int, Field(ge=0), BeforeValidator(units.count)] = 0
    """The number of GPUs per node. Slurm may hide the GPUs from a job that does not request
    them."""
    gpu_type: Word | None = None
    """Slurm's type of these GPUs. If `sinfo -o %G` shows `gpu:h100:4`, the type is `h100`."""
    memory: Annotated[Bytes, BeforeValidator(_memory), BeforeValidator(_with_unit)] | None = None
    """The memory to request per node. By default, all memory of the target's smallest node."""
    time_limit: Annotated[Duration, Field(ge=60), BeforeValidator(_with_unit)] | None = None
    """The longest time to request for one job. The partition's limit also applies."""
    max_wait: Duration | None = None
    """If a job is still queued after this time, it is cancelled. Its runs are `not_measured`."""
    account: Word | None = None
    """As for `sbatch --account`."""
    qos: Word | None = None
    """As for `sbatch --qos`."""
    reservation: Word | None = None
    """As for `sbatch --reservation`."""
    sbatch: tuple[Annotated[str, AfterValidator(sbatch_flags.checked)], ...] = ()
    """More flags for `sbatch`, as in `["--switches=1"]`."""
    modules: Annotated[tuple[str, ...], BeforeValidator(_module_names)] = ()
    """The environment modules to load on the node before it is measured."""
    launcher: str = "srun"
    """The program that starts ranks: `srun` or `mpirun`. You may add flags."""


class Target(Slurm):
    """Each target has a name, and says where to measure. Without `nodes`, it means any one node
    that meets its other keys."""

    nodes: HostList | None = None
    """Measure each of these nodes, in one job per node. Write a host list such as `"nid[001-128]"`.
    `all` means every node of the partition that meets the constraint."""


def _not_too_many(repeats: int | str) -> int | str:
    if isinstance(repeats, int) and repeats > MOST_REPEATS:
        raise ValueError(f"must be {MOST_REPEATS:,} or fewer, not {repeats:,}")
    return repeats


class Options(Model):
    """Every experiment accepts these keys, in addition to the keys of its workload. They are not
    axes."""

    repeats: Annotated[
        int | Literal["auto"], word_or_count("auto"), AfterValidator(_not_too_many)
    ] = 3
    """How many times to measure each point. If you raise it, only the extra runs are made. With
    `auto`, a point is [repeated until it is precise](../docs/repeats.md)."""
    repeat_precision: Annotated[Share, Field(gt=0)] = 0.01
    """For `repeats: auto`. Both ends of the 95% interval must be this close to the median."""
    min_repeats: Annotated[Count, Field(le=1000)] = 4
    """For `repeats: auto`, the smallest number of repeats. A point cannot count as precise before
    its fourth repeat."""
    max_repeats: Annotated[Count, Field(le=1000)] = 30
    """For `repeats: auto`, the largest number of repeats. It overrides `min_repeats`."""
    optional: bool = False
    """If the host lacks the device, the run is skipped and does not fail."""
    timeout: Duration | None = None
    """A run fails if it takes longer than this. The default is generous, and depends on the
    workload and the size."""
    cooldown: Seconds = 0.0
    """The pause before each run, except the first run of a job."""
    max_temperature: Annotated[float, Field(gt=0, lt=200), BeforeValidator(_degrees)] | None = None
    """In °C. If a loaded device gets hotter, the run ends and fails."""
    sync: bool = False
    """Start each run on all healthy `nodes` of the target at the same moment, in one job."""
    profiler: Annotated[Literal["likwid", "perf"], AnyCase] = "likwid"
    """The tool that reads `counters`. If you set it without `counters`, they are `available`."""

    @property
    def most_repeats(self) -> int:
        return self.max_repeats if self.repeats == "auto" else self.repeats

    @property
    def stop_rule(self) -> StopRule | None:
        if self.repeats != "auto":
            return None
        least = min(self.min_repeats, self.max_repeats)
        return StopRule(least, self.max_repeats, self.repeat_precision)


class Conditions(Model):
    """Every workload accepts these axes. heatsoak sets each one before a run, checks it, and
    restores it afterwards. See [conditions](../docs/conditions.md)."""

    power_limit: Annotated[float, BeforeValidator(watts)] | None = None
    """The power limit of each GPU that the run loads, such as `400W`."""
    gpu_clock: Annotated[float, BeforeValidator(hertz)] | None = None
    """The clock of each GPU that the run loads, such as `1410MHz`."""
    cpu_clock: Annotated[float, BeforeValidator(hertz)] | None = None
    """The clock of the run's CPUs, such as `2.4GHz`."""
    env: dict[str, str | list[str]] = Field(default_factory=dict)
    """Environment variables for the workload. A list of values is an axis, and its column has the
    variable's name. The value of a secret such as `HF_TOKEN` is never stored."""


class SiteCommand(Model):
    """Each command line is split into words, and then its placeholders are filled in. No shell runs
    it."""

    set: Annotated[str, Field(min_length=1)]
    """The command that changes the setting."""
    reset: str = ""
    """The command that undoes the change. A clock requires it. Without it, a power limit is
    restored by `set`, with the earlier watts."""


def _taking(*placeholders: str) -> AfterValidator:
    return AfterValidator(partial(_site_command, placeholders))


class SiteCommands(Model):
    """Your site's commands for a [condition](../docs/conditions.md#permission) that you may not set
    directly. A command for GPUs runs once for each GPU."""

    power_limit: Annotated[SiteCommand, _taking("uuid", "pci_address", "watts")] | None = None
    """Its commands may use `{uuid}`, `{pci_address}` and `{watts}`."""
    gpu_clock: Annotated[SiteCommand, _taking("uuid", "pci_address", "mhz")] | None = None
    """Its commands may use `{uuid}`, `{pci_address}` and `{mhz}`."""
    cpu_clock: Annotated[SiteCommand, _taking("cpus", "mhz", "khz")] | None = None
    """Its commands may use `{cpus}`, `{mhz}` and `{khz}`. `{cpus}` is a list such as 0-7,16."""


MATRIX_KEYS = {
    "target": "The target to measure on, or a list of targets. By default, every target.",
    "exclude": "Combinations to leave out, as a list of mappings. A combination is left out if it "
    "matches all keys of one mapping. A value may be a list or a range.",
    "counters": "For a CPU workload: the likwid groups or perf events to "
    "[count](../docs/counters.md), or `available`. Each entry is counted in a separate run. "
    "The speed is measured without the profiler.",
}
"""The keys of any experiment that, unlike `Options`, add or remove points."""


class Config(Model):
    """heatsoak ignores a key that starts with `x-`. You can use such a key for YAML anchors."""

    campaign: Name = "baseline"
    """The name of this set of results. They go to `results/CAMPAIGN/`. With a new name, everything
    is measured again."""
    experiments: dict[str, Any]
    """What to measure. Each [experiment](#experiments) has a name, and either a `workload` or a
    list of workloads under `together`."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """Default values for any key of an experiment, except `workload`. A default applies only to the
    experiments that accept that key."""
    plugins: Annotated[list[str], BeforeValidator(as_list)] = Field(default=[])
    """Python files that [add workloads, sensors and importers](../docs/extending.md). Their paths
    are relative to the project's folder."""
    sampling: Sampling = Sampling()
    """[How often the sensors are read](#sampling)."""
    slurm: Slurm = Slurm()
    """[How jobs are submitted](#slurm)."""
    targets: dict[str, Target] = Field(default_factory=dict)
    """[Where to measure under Slurm](#targets). Without targets, a job runs on any one node."""
    site_commands: SiteCommands = SiteCommands()
    """[Commands that set power limits and clocks](#site_commands)."""
    baseline: Name | None = None
    """The name of another campaign. The report compares this campaign with it."""
    plots: Plots = Plots()
    """[The layout of the plots](#plots)."""
    accept: Accept = Accept()
    """[The limits for verdicts](#accept)."""

    def target(self, name: str) -> Target:
        """With the `slurm` section filled in. The name '' stands for any one node."""
        own = self.targets[name] if name else Target()
        inherited = {key: value for key, value in self.slurm if key not in own.model_fields_set}
        return own.model_copy(update=inherited)

    def where(self, target: str, key: str) -> Location | None:
        """Where a target's setting is written, if anywhere."""
        if target and key in self.targets[target].model_fields_set:
            return ("targets", target, key)
        return ("slurm", key) if key in self.slurm.model_fields_set else None


def _check_names(config: Config) -> None:
    """Otherwise a floor for a misspelt experiment would be ignored."""
    named: dict[Location, str | None] = {}
    for index, floor in enumerate(config.accept.floors):
        named["accept", "floors", index, "experiment"] = floor.experiment
    named |= {("plots", "experiments", name): name for name in config.plots.experiments}
    for location, name in named.items():
        if name and name not in config.experiments:
            hint = suggest(name, config.experiments)
            raise ConfigError(location, f"unknown experiment '{name}'; {hint}")


@contextmanager
def loaded(path: Path, overrides: Mapping[str, Any]) -> Iterator[Config]:
    """The config with `--config` merged in. A ConfigError in the block gets its file and line."""
    data = yaml_source.override(yaml_source.read(path), overrides, "--config")
    try:
        given = {key: value for key, value in data.items() if not key.startswith("x-")}
        for key in given:
            if isinstance(given[key], Mapping) and key.lower() not in Config.model_fields:
                hint = f"{suggest(key, Config.model_fields)} (to hold an anchor, name it x-{key})"
                raise ConfigError((key,), f"unknown key; {hint}")
        sections = ConfigValue(given, ()).entries(Config.model_fields)
        # A section may be left empty, but `campaign=$UNSET` must not mean the default campaign.
        filled = {k: x.value for k, x in sections.items() if x.value is not None or k == "campaign"}
        with located((), Config):
            config = Config.model_validate(filled)
        _check_names(config)
        yield config
    except ConfigError as error:
        where = yaml_source.origin(data, error.location, f"{path}:1")
        raise HeatsoakError(f"{where}: {error}") from error
