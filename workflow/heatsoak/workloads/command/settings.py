"""The settings of a user's program: its command line, its files and its secrets."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    model_serializer,
    model_validator,
)

from heatsoak.errors import HeatsoakError
from heatsoak.host import conda, job_secrets
from heatsoak.host.program_files import File, Search, sha256
from heatsoak.store import redaction
from heatsoak.store.declaration import Metric
from heatsoak.store.work import Files
from heatsoak.workloads.base import NodeCount, Span, Workload
from heatsoak.workloads.command import pipes
from heatsoak.workloads.command.readers import READERS
from heatsoak.workloads.fields import AnyCase, Count, Cpus, Model

# Other braces, as in JSON, awk's {print $1} or a shell's ${HOME}, are the program's own.
_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w-]*\})\}|(?<!\$)\{([A-Za-z_][\w-]*)\}")
_LAUNCHERS = ("srun", "mpirun", "mpiexec")


def _pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return pattern


def _one_group(pattern: str) -> str:
    if re.compile(_pattern(pattern)).groups != 1:
        raise ValueError(r"needs one (group), around the number, as in 'rate: (\S+)'")
    return pattern


def _splittable(line: str) -> str:
    try:
        words = _words(line)
    except ValueError as error:
        raise ValueError(f"cannot be split into words: {str(error).lower()}") from error
    if not words or not words[0]:
        raise ValueError("names no program")
    if re.match(r"\w+=", words[0]):
        raise ValueError(f"`run` uses no shell, so put {words[0]} under `env:`")
    pipes.check(words)
    return line


class PrintedMetric(Model):
    """A number in the program's output."""

    pattern: Annotated[str, AfterValidator(_one_group)]
    """A regular expression with one group, around the number. The last match counts."""
    unit: str = ""
    """The unit to show beside the number. The number is not converted."""
    better: Annotated[Literal["higher", "lower"], AnyCase] | None = None
    """`higher` or `lower`. Without it, `heatsoak accept` and `compare` do not judge this metric."""
    work: bool = False
    """Whether the number counts work, such as steps. The report then shows joules per unit."""


def _reader_or(value: object) -> object:
    if isinstance(value, Mapping):
        if {"time", "wall_time"} <= value.keys():
            raise ValueError("heatsoak's own timing needs `time` or `wall_time`; rename one")
        # Validated here, since pydantic's error for a union names all of its branches.
        return _PATTERNS.validate_python(
            {name: {"pattern": x} if isinstance(x, str) else x for name, x in value.items()}
        )
    if (name := str(value).strip().lower()) not in READERS:
        names = ", ".join(f"`{each}`" for each in READERS)
        raise ValueError(rf"expected {names}, or patterns as in {{rate: 'rate: (\S+)'}}")
    return name


_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Patterns = Annotated[
    tuple[Annotated[str, Field(min_length=1), AfterValidator(_pattern)], ...], _ONE_OR_MORE
]
_PATTERNS = TypeAdapter(dict[str, PrintedMetric], config=ConfigDict(defer_build=True))
_CPUS: TypeAdapter[str] = TypeAdapter(Cpus, config=ConfigDict(defer_build=True))


class Handover(Model):
    """What the process that freezes a command tells the one that thaws it."""

    digests: Files | None = None
    """Of its files, as they were when it was planned."""
    secrets_variable: str = ""
    """The environment variable that holds what its fields hide."""
    launch: tuple[str, ...] = ()
    """The arguments to start instead of its own, such as a profiler's."""


_HANDOVER = "#handover"
"""Its key in a frozen command. It is no field, since a user's axis may have any plain name."""


class CommandSettings(Workload):
    """The keys of `command`, and the arguments, environment and files that follow from them."""

    model_config = ConfigDict(extra="allow")

    run: Annotated[str, AfterValidator(_splittable)]
    """The command line. It is split into words, and then each `{name}` is filled in. No shell runs
    it."""
    env: dict[Annotated[str, Field(pattern=r"^[^=]+$")], str] = Field(default_factory=dict)
    """Environment variables to set. The value of a secret such as `HF_TOKEN` is never stored."""
    inputs: Annotated[tuple[str, ...], _ONE_OR_MORE] = ()
    """More files that affect the result. If one changes, the program is measured again. You do not
    need to list the files that `run` names."""
    conda: str = ""
    """The conda environment to run in. Name its folder, or a .yaml file to create it from."""
    metrics: Annotated[
        dict[str, PrintedMetric] | Literal["stream", "osu", "nccl-tests", "hpl"],
        BeforeValidator(_reader_or),
    ] = Field(default_factory=dict)
    """The numbers to read from the output, each with a name. For a known program, write `stream`,
    `osu`, `nccl-tests` or `hpl` instead."""
    expect: Patterns = ()
    """A regular expression, or a list of them. The run fails unless the output matches all."""
    reject: Patterns = ()
    """A regular expression, or a list of them. The run fails if the output matches any."""
    markers: bool | None = None
    """Whether the program marks regions for likwid. By default, heatsoak looks for marker calls in
    the program's files."""
    node_count: NodeCount | None = None
    """Under Slurm, the number of nodes for one run. The program starts once, and every node is
    sampled."""
    ranks_per_node: Annotated[Count, Field(le=10_000)] | None = None
    """The number of ranks that heatsoak starts on each node. Without it, `run` may call `srun`
    itself."""
    _handover: Handover = Handover()

    @classmethod
    def free_axes(cls, entry: Mapping[str, Any]) -> set[str]:
        texts = [value for key, value in entry.items() if key.lower() in ("run", "env", "inputs")]
        return {"cpus", *_names(texts)} - {"workload", *cls.model_fields}

    @model_validator(mode="after")
    def _fillable(self) -> Self:
        given, used = self._extra, self._used
        for name in sorted(used - given.keys()):
            key = next(x for x in ("run", "env", "inputs") if name in _names(getattr(self, x)))
            fields = type(self).model_fields.keys() - {"node_count", "ranks_per_node"}
            taken = name in ("workload", *fields)
            fix = "call the axis something else" if taken else f"add `{name}:` with its values"
            raise ValueError(f"`{key}` uses {{{name}}}; {fix}, or write {{{{{name}}}}} for braces")
        for name in given.keys() - used:
            # Drop it, or an axis that one `run` line uses would multiply the other lines too.
            value = given.pop(name)
            if name == "cpus" and (cpus := _CPUS.validate_python(value)) != "all":
                given[name] = cpus
        if any(
            "\0" in text
            for text in map(str, [self.run, *self.env.values(), *self.inputs, *given.values()])
        ):
            raise ValueError("`run` cannot pass a NUL character to a program")
        return self

    @model_validator(mode="after")
    def _launched_once(self) -> Self:
        if self.ranks_per_node and (first := Path(_words(self.run)[0]).name) in _LAUNCHERS:
            raise ValueError(
                f"`ranks_per_node` would start {first} once for each rank; remove one of the two"
            )
        if (self.node_count or 1) > 1 and "cpus" in self._extra.keys() - self._used:
            raise ValueError("`node_count` takes whole nodes, so `cpus` cannot confine it")
        return self

    def node_span(self) -> Span | None:
        if not (self.node_count or self.ranks_per_node):
            return None
        return Span(self.node_count or 1, each_alone=not self.node_count)

    @model_validator(mode="wrap")
    @classmethod
    def _take_handover(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(values, Mapping):
            return validate(values)
        command = validate({key: value for key, value in values.items() if key != _HANDOVER})
        if _HANDOVER in values:
            command._handover = Handover.model_validate(values[_HANDOVER])
        if not command.secrets():
            command._hide_secrets()
        return command

    def _hand_over(self, **changes: object) -> None:
        self._handover = self._handover.model_copy(update=changes)

    def _hide_secrets(self) -> None:
        """Move secrets to the environment, which jobs inherit, and out of ids and tables."""
        given = self._extra
        run, env = redaction.hide_line(self.run)[0], redaction.hide_variables(self.env)[0]
        shown = _used_in(run, *env.values(), *self.inputs)
        axes = {
            name: given[name]
            for name in sorted(self._used)
            if name not in shown
            or redaction.is_secret(name, given[name])
            or redaction.hide_words([str(given[name])])[1]
        }
        if axes or run != self.run or env != self.env:
            text = json.dumps({"run": self.run, "env": self.env, "axes": axes})
            self._hand_over(secrets_variable=job_secrets.keep(text))
            for name in axes:
                hidden, found = redaction.hide_words([str(given.pop(name))])
                if name in shown:
                    given[name] = hidden[0] if found else redaction.HIDDEN
            self.__dict__.update(run=run, env=env)

    def secrets(self) -> list[str]:
        return [variable] if (variable := self._handover.secrets_variable) else []

    def revealed(self) -> tuple[Self, list[str]]:
        """The command as it was typed, which must not be stored, and its secrets."""
        if not (variable := self._handover.secrets_variable):
            return self, []
        typed = json.loads(job_secrets.fetch(variable))
        axes = typed.pop("axes")
        command = self.model_copy(update=typed | axes)
        command._hand_over(secrets_variable="")
        secrets = redaction.hide_words(command.arguments)[1]
        secrets += redaction.hide_variables({name: str(x) for name, x in axes.items()})[1]
        return command, secrets

    @property
    def _extra(self) -> dict[str, Any]:
        assert self.model_extra is not None
        return self.model_extra

    @property
    def _used(self) -> set[str]:
        """The axes of its own that it uses."""
        counts = self._counts.keys() - self._extra.keys()
        return _used_in(self.run, *self.env.values(), *self.inputs) - counts

    @property
    def _counts(self) -> dict[str, int]:
        """The placeholders that follow from its nodes and ranks."""
        counts: dict[str, int] = {}
        nodes = self.node_count or 1
        if self.node_span():
            counts |= {"node_count": nodes, "nodes": nodes}
        if self.ranks_per_node:
            counts |= {"ranks_per_node": self.ranks_per_node, "ranks": nodes * self.ranks_per_node}
        return counts

    def _fill(self, text: str) -> str:
        if "{" not in text:
            return text
        values = self._counts | self._extra
        return _PLACEHOLDER.sub(lambda match: match[1] or str(values[match[2]]), text)

    @property
    def printed_metrics(self) -> dict[str, Metric]:
        if isinstance(self.metrics, str):
            return READERS[self.metrics].metrics
        return {name: Metric(x.unit, x.better) for name, x in self.metrics.items()}

    @property
    def wall_metric(self) -> str:
        """The name of the time from its start to its exit."""
        return "wall_time" if "time" in self.printed_metrics else "time"

    @property
    def arguments(self) -> list[str]:
        command = self.revealed()[0]
        return pipes.with_pipefail([command._fill(word) for word in _words(command.run)])

    @property
    def launch(self) -> list[str]:
        return list(self._handover.launch or self.arguments)

    def launched_as(self, arguments: list[str]) -> Self:
        command = self.model_copy()
        command._hand_over(launch=tuple(arguments))
        return command

    @property
    def environment(self) -> dict[str, str]:
        command = self.revealed()[0]
        return {key: command._fill(value) for key, value in command.env.items()}

    @property
    def files(self) -> list[str]:
        program = self._fill(_words(self.run)[0])
        inputs = [self._fill(path) for path in self.inputs]
        inputs += [self.conda] if conda.is_file(self.conda) else []
        return [*inputs, program] if "/" in program else inputs

    @property
    def file_words(self) -> list[str]:
        """The words that may name its files."""
        # `Search` finds the preloaded libraries itself, and leaves out the system's.
        implied = [self._fill(x) for name, x in self.env.items() if name != "LD_PRELOAD"]
        implied += ["HPL.dat"] if self.metrics == "hpl" else []
        return [*self.arguments, *self.files, *filter(File.at, implied)]

    @property
    def conda_prefix(self) -> Path | None:
        if conda.is_file(self.conda):
            return conda.FOLDER / self.digests[self.conda][:16]
        return Path(self.conda).expanduser() if self.conda else None

    @property
    def search_variables(self) -> dict[str, str]:
        """Those that decide which files its words stand for."""
        prefix = self.conda_prefix
        return ({"PATH": conda.search_path(prefix)} if prefix else {}) | self.environment

    @cached_property
    def digests(self) -> dict[str, str]:
        """As planned, if this is a job's copy. Otherwise as the files are now.

        The digest of a missing file is empty, since a rule may be about to make it.
        """
        if self._handover.digests is not None:
            return self._handover.digests
        program = self._fill(_words(self.run)[0])
        # A program outside the project may be installed on the compute nodes alone.
        elsewhere = program.startswith("/") and not os.access(program, os.F_OK)
        needed = (path for path in self.files if not (elsewhere and path == program))
        return {path: _digest(path) if os.path.lexists(path) else "" for path in needed}

    def program(self, search: Search) -> Files:
        search.missing.update(path for path, digest in self.digests.items() if not digest)
        files = search.digests(self.file_words, self.search_variables)
        if not (prefix := self.conda_prefix):
            return files
        if not conda.is_file(self.conda):
            search.paths.add(str(prefix))
            if not (prefix.is_absolute() or prefix.exists()):
                search.missing.add(self.conda)
        elif self.digests[self.conda]:
            search.paths.add(str(conda.marker(prefix)))
            search.conda_files[prefix] = self.conda
        return files | conda.packages(prefix)

    def check_files(self) -> None:
        for path, planned in self.digests.items():
            if _digest(path) != planned:
                raise HeatsoakError(f"{path} is not the file that was planned; run snakemake again")

    @model_serializer(mode="wrap")
    def _with_handover(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        if info.mode != "json":
            return dump(self)
        handover = self._handover.model_dump(mode="json") | {"digests": self.digests}
        return dump(self) | {_HANDOVER: handover}


def _names(value: object) -> set[str]:
    """The placeholders in a text, or in any text within lists and mappings."""
    if isinstance(value, str):
        return {match[2] for match in _PLACEHOLDER.finditer(value) if match[2]}
    inner = list(value.values()) if isinstance(value, Mapping) else value
    return set().union(*map(_names, inner)) if isinstance(inner, list | tuple) else set()


@lru_cache(maxsize=64)
def _used_in(*texts: str) -> set[str]:
    return _names(texts)


_words = lru_cache(maxsize=64)(shlex.split)


def _digest(path: str) -> str:
    try:
        Path(path).stat()
        if not (file := File.at(path)):
            raise HeatsoakError(f"{path} is not a plain file; name each file by itself")
        return sha256(file)
    except OSError as error:
        raise HeatsoakError(
            f"cannot read {path}: {error.strerror} (paths start from the project's folder)"
        ) from error
