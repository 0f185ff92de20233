"""The config's sections. Each workload's own keys are in its file under `workloads`."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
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
        raise ValueError(f"'{pattern}' names over {MOST_NODES:,} hosts")
    try:
        if not re.fullmatch(r"\w[\w.,\[\] -]*", pattern):
            raise NodeSetException
        names = NodeSet(",".join(pattern.replace(",", " ").split()))
    except NodeSetException as error:
        raise ValueError(f"'{pattern}' is no host list; write it like nid[001-128],gpu7") from error
    if len(names) > MOST_NODES:
        raise ValueError(f"'{pattern}' names over {MOST_NODES:,} hosts")
    return list(names)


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
        raise ValueError(f"'{value}' is no power limit; write it like 400W")
    return float(round(power, 3))


def hertz(value: object) -> float:
    number, unit = units.split(value, "1410MHz")
    mhz = number * {"mhz": 1, "ghz": 1000}.get(unit, 0)
    if not 10 <= mhz < 100_000 or mhz % 1:
        raise ValueError(f"'{value}' is no clock in whole MHz; write it like 1410MHz or 2.4GHz")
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
    """How sensors are read during every run."""

    interval: Annotated[Duration, Field(ge=0.001, le=3600)] = 0.1
    """The time between readings, from 1 ms."""


class Slurm(Model):
    """How jobs are submitted. A target may override any of it."""

    partition: Word | None = None
    """Without one, the cluster's default."""
    constraint: str | None = None
    """Features that a node must have, as for `sbatch --constraint`."""
    gpus: Annotated[int, Field(ge=0), BeforeValidator(units.count)] = 0
    """GPUs per node. Slurm may show a job none unless it asks."""
    gpu_type: Word | None = None
    """Which of Slurm's types they must be, such as the `h100` of `gpu:h100:4` in `sinfo -o %G`."""
    memory: Annotated[Bytes, BeforeValidator(_memory), BeforeValidator(_with_unit)] | None = None
    """Memory per node. Without it, all that the target's smallest node has."""
    time_limit: Annotated[Duration, Field(ge=60), BeforeValidator(_with_unit)] | None = None
    """The longest job to ask for, if that is less than the partition's limit."""
    max_wait: Duration | None = None
    """A job that is still queued after this long is dropped, and its runs are `not_measured`."""
    account: Word | None = None
    """As for `sbatch --account`."""
    qos: Word | None = None
    """As for `sbatch --qos`."""
    reservation: Word | None = None
    """As for `sbatch --reservation`."""
    sbatch: tuple[Annotated[str, AfterValidator(sbatch_flags.checked)], ...] = ()
    """Further flags for `sbatch`, as in `["--switches=1"]`."""
    modules: Annotated[tuple[str, ...], BeforeValidator(_module_names)] = ()
    """Environment modules to load on the node before measuring."""
    launcher: str = "srun"
    """What starts ranks: `srun` or `mpirun`, with any flags of its own."""


class Target(Slurm):
    """A kind of Slurm node or, with `nodes`, each node of a list."""

    nodes: HostList | None = None
    """A host list such as `"nid[001-128]"`, or `all` for every node of the partition that meets
    the constraint. Each node gets one allocation for all its experiments."""


def _not_too_many(repeats: int | str) -> int | str:
    if isinstance(repeats, int) and repeats > MOST_REPEATS:
        raise ValueError(f"must be {MOST_REPEATS:,} or fewer, not {repeats:,}")
    return repeats


class Options(Model):
    """What any experiment may set, beside its workload's keys. These are not axes."""

    repeats: Annotated[
        int | Literal["auto"], word_or_count("auto"), AfterValidator(_not_too_many)
    ] = 3
    """Runs of each point. Raising it measures only the extra ones. With `auto`, a point is
    [repeated until it is precise](../docs/repeats.md)."""
    repeat_precision: Annotated[Share, Field(gt=0)] = 0.01
    """For `repeats: auto`: how far the 95% interval may reach from the median."""
    min_repeats: Annotated[Count, Field(le=1000)] = 4
    """For `repeats: auto`. No interval counts as precise before the fourth repeat."""
    max_repeats: Annotated[Count, Field(le=1000)] = 30
    """For `repeats: auto`. It overrides `min_repeats`."""
    optional: bool = False
    """If the host lacks the device, skip the run instead of failing it."""
    timeout: Duration | None = None
    """When a run counts as hung. Without it, a generous time that suits the workload and size."""
    cooldown: Seconds = 0.0
    """Rest before each run but a job's first."""
    max_temperature: Annotated[float, Field(gt=0, lt=200), BeforeValidator(_degrees)] | None = None
    """End the load and fail the run if a loaded device passes this many °C."""
    sync: bool = False
    """Run on all healthy `nodes` of the target in one allocation, beginning together."""
    profiler: Annotated[Literal["likwid", "perf"], AnyCase] = "likwid"
    """What reads `counters`. An experiment that names one and no counters gets `available`."""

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
    """Axes of any workload. Each is applied, read back and restored for each run; see
    [conditions](../docs/conditions.md)."""

    power_limit: Annotated[float, BeforeValidator(watts)] | None = None
    """The power limit of each GPU that the run loads, such as `400W`."""
    gpu_clock: Annotated[float, BeforeValidator(hertz)] | None = None
    """The clock of each GPU that the run loads, such as `1410MHz`."""
    cpu_clock: Annotated[float, BeforeValidator(hertz)] | None = None
    """The clock of the run's CPUs, such as `2.4GHz`."""
    env: dict[str, str | list[str]] = Field(default_factory=dict)
    """Environment variables for the load. A list is an axis, in a column of the variable's name.
    The value of one such as HF_TOKEN is never stored."""


class SiteCommand(Model):
    """A command line is split into words, and then filled in. No shell is involved."""

    set: Annotated[str, Field(min_length=1)]
    """Changes the setting."""
    reset: str = ""
    """Undoes that. Without it, a power limit is undone by `set` with the earlier watts."""


def _taking(*placeholders: str) -> AfterValidator:
    return AfterValidator(partial(_site_command, placeholders))


class SiteCommands(Model):
    """A site's own commands, for a [condition](../docs/conditions.md#permission) that the user
    may not set directly. Those for a GPU run once for each."""

    power_limit: Annotated[SiteCommand, _taking("uuid", "pci_address", "watts")] | None = None
    """May use `{uuid}`, `{pci_address}` and `{watts}`."""
    gpu_clock: Annotated[SiteCommand, _taking("uuid", "pci_address", "mhz")] | None = None
    """May use `{uuid}`, `{pci_address}` and `{mhz}`."""
    cpu_clock: Annotated[SiteCommand, _taking("cpus", "mhz", "khz")] | None = None
    """May use `{cpus}`, a list such as 0-7,16, and `{mhz}` or `{khz}`."""


MATRIX_KEYS = {
    "target": "The target, or a list of them, to measure on. Without it, every target.",
    "exclude": "Cells to leave out: a list of mappings, each of which drops the cells that match "
    "all its keys. A value may be a list or a range.",
    "counters": "For a CPU load: likwid groups or perf events, or `available`. Each is profiled "
    "in a run of its own, apart from the run that gives the speed.",
}
"""The keys of any experiment that, unlike `Options`, add or remove points."""


class Config(Model):
    """A key that starts with `x-` is ignored, and can hold YAML anchors."""

    campaign: Name = "baseline"
    """Results go to `results/CAMPAIGN/`. A new name measures afresh."""
    experiments: dict[str, Any]
    """By name. Each has a `workload`, or a list of them under `together`."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """Any key of an experiment but `workload`, for each that has the key and does not set it."""
    plugins: Annotated[list[str], BeforeValidator(as_list)] = Field(default=[])
    """Python files, relative to the project's folder, that
    [add workloads, sensors and importers](../docs/extending.md)."""
    sampling: Sampling = Sampling()
    """See below."""
    slurm: Slurm = Slurm()
    """See below."""
    targets: dict[str, Target] = Field(default_factory=dict)
    """By name, where to measure under Slurm. Without any, on any one node."""
    site_commands: SiteCommands = SiteCommands()
    """See below."""
    baseline: Name | None = None
    """Another campaign, which the report compares this one with."""
    plots: Plots = Plots()
    """See below."""
    accept: Accept = Accept()
    """See below."""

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
