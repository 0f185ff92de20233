"""Workloads, sensors and importers by name: the built-in ones, and those that plug-ins add.

The planner loads the plug-ins. A job names them in an environment variable, so that each of its
processes loads the same ones when it first needs them.
"""

import json
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, NamedTuple

from heatsoak.errors import HeatsoakError, Unavailable

GROUP = "heatsoak.plugins"
VARIABLE = "HEATSOAK_PLUGINS"


@dataclass(frozen=True)
class Plugin:
    source: str
    """A file's absolute path, or the name of an installed module."""
    digest: str
    """Of the file, or of every file in the module's package."""
    kinds: tuple[str, ...] = ()
    """What it adds. A process imports only the plug-ins of the kind that it needs."""


class Registry(dict[str, Any]):
    """A value is the class or function itself, or 'module:name' to import it on first use."""

    def __init__(self, kind: str, built_in: dict[str, str]) -> None:
        super().__init__(built_in)
        self.kind = kind
        self.plugins: dict[str, Plugin] = {}
        """By name, where each entry that is not built in comes from."""
        self.complete = False

    def names(self) -> list[str]:
        if not self.complete:
            _load_for(self)
        return list(self)

    def resolve(self, name: str) -> Any:
        if name not in self and name not in self.names():
            raise HeatsoakError(f"no plug-in here adds the {self.kind} '{name}'")
        return resolve_name(self[name]) if isinstance(self[name], str) else self[name]

    def register(self, name: str, target: Any) -> None:
        """For the decorators of `heatsoak.api`. It takes effect when its plug-in is loaded."""
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
            raise HeatsoakError(
                f"'{name}' is not a valid name; use lower-case letters, digits, _ and -"
            )
        caller = traceback.extract_stack(limit=3)[0]
        _registered.append(_Entry(self, name, target, f"{caller.filename}:{caller.lineno}"))


class _Entry(NamedTuple):
    registry: Registry
    name: str
    target: Any
    origin: str


WORKLOADS = Registry(
    "workload",
    {
        "gemm": "heatsoak.workloads.gemm.model:Gemm",
        "stream": "heatsoak.workloads.stream.model:Stream",
        "burn": "heatsoak.workloads.burn.model:Burn",
        "pulse": "heatsoak.workloads.pulse.model:Pulse",
        "memtest": "heatsoak.workloads.memtest.model:Memtest",
        "sdc": "heatsoak.workloads.sdc.model:Sdc",
        "link": "heatsoak.workloads.link.model:Link",
        "network": "heatsoak.workloads.network.model:Network",
        "collective": "heatsoak.workloads.collective.model:Collective",
        "transfer": "heatsoak.workloads.transfer.model:Transfer",
        "calls": "heatsoak.workloads.calls.model:Calls",
        "command": "heatsoak.workloads.command.model:Command",
        "doctor": "heatsoak.workloads.doctor.model:Doctor",
        "together": "heatsoak.workloads.together.model:Together",
    },
)
# Where two sensors measure the same energy, totals take the earlier one.
_SENSORS = (
    "cpu",
    "rapl",
    "hwmon",
    "residency",
    "turbostat",
    "nvidia",
    "amd",
    "intel",
    "cray",
    "ports",
)
SENSORS = Registry("sensor", {x: f"heatsoak.sampling.sensors.{x}:find" for x in _SENSORS})
_IMPORTERS = ("likwid", "node_burn", "comm_scope", "stream", "printed_tables")
IMPORTERS = Registry("importer", {x: f"heatsoak.compat.importers.{x}:runs" for x in _IMPORTERS})
_REGISTRIES = (WORKLOADS, SENSORS, IMPORTERS)
_registered: list[_Entry] = []
_code_paths: set[Path] = set()
"""The files and package folders of the plug-ins that this process has imported."""


def load(files: Iterable[Path]) -> list[Plugin]:
    """Load the installed plug-ins and these files, in place of any that were loaded before."""
    sources = dict.fromkeys([*_installed(), *(str(file.resolve()) for file in files)])
    plugins = [Plugin(source, _digest(source)) for source in sources]
    _reset(complete=True)
    return [_add(plugin, _REGISTRIES) for plugin in plugins]


def export(plugins: Iterable[Plugin]) -> None:
    """Make these the plug-ins of this process and of those that it starts."""
    os.environ[VARIABLE] = json.dumps([asdict(plugin) for plugin in plugins])
    _reset(complete=False)


def check_unchanged(plugins: Iterable[Plugin]) -> None:
    for plugin in plugins:
        if _digest(plugin.source) != plugin.digest:
            raise _changed(plugin)


@contextmanager
def located_errors() -> Iterator[None]:
    """Turn an exception in a plug-in's code into an error that names the file and the line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if not _place(error) or isinstance(error, Unavailable):
            raise
        raise HeatsoakError(describe(error)) from error


def describe(error: BaseException) -> str:
    """Its text, after the file and the line if it came from a plug-in's code."""
    kind = "" if isinstance(error, HeatsoakError) else type(error).__name__
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return ": ".join(filter(None, [_place(error), kind, text]))


def _place(error: BaseException) -> str:
    places = [(x.filename, x.lineno) for x in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno or 1))
    own = [x for x in places if any(map(Path(x[0]).is_relative_to, _code_paths))]
    return f"{own[-1][0]}:{own[-1][1]}" if own else ""


def _reset(*, complete: bool) -> None:
    for registry in _REGISTRIES:
        for name in registry.plugins:
            del registry[name]
        registry.plugins, registry.complete = {}, complete


def _load_for(registry: Registry) -> None:
    """In a job, the plug-ins that it names. Elsewhere, the installed ones."""
    if VARIABLE in os.environ:
        exported = [Plugin(**each) for each in json.loads(os.environ[VARIABLE])]
        plugins = [plugin for plugin in exported if registry.kind in plugin.kinds]
    else:
        plugins = [Plugin(source, _digest(source)) for source in _installed()]
    for plugin in plugins:
        _add(plugin, [registry])
    registry.complete = True


def _installed() -> list[str]:
    from importlib.metadata import entry_points  # slow to import, and a job does not need it

    return sorted({entry.module for entry in entry_points(group=GROUP)})


def _add(plugin: Plugin, registries: Iterable[Registry]) -> Plugin:
    package = _import(plugin).partition(".")[0]
    entries = [x for x in _registered if x.target.__module__.partition(".")[0] == package]
    if not entries:
        raise HeatsoakError(
            f"{plugin.source}:1: this plug-in adds nothing; mark a class with @api.workload, or a "
            "function with @api.sensor or @api.importer"
        )
    plugin = replace(plugin, kinds=tuple(sorted({entry.registry.kind for entry in entries})))
    for registry in registries:
        for _, name, target, origin in (x for x in entries if x.registry is registry):
            if registry.setdefault(name, target) is not target:
                owner = registry.plugins[name].source if name in registry.plugins else "heatsoak"
                raise HeatsoakError(
                    f"{origin}: {owner} already has a {registry.kind} named '{name}'; rename it"
                )
            registry.plugins[name] = plugin
    return plugin


def _import(plugin: Plugin) -> str:
    """Run its code, unless this process has done so already. Returns its module's name."""
    _code_paths.update(_paths(plugin.source))
    if not (path := Path(plugin.source)).is_absolute():
        check_unchanged([plugin])
        with located_errors():
            return import_module(plugin.source).__name__
    name = f"heatsoak_plugin_{plugin.digest}"
    if name not in sys.modules:
        # The bytes that are checked are the bytes that run, and no stale .pyc can stand in.
        if _hash([code := path.read_bytes()]) != plugin.digest:
            raise _changed(plugin)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = plugin.source
        try:
            with located_errors():
                exec(compile(code, path, "exec"), vars(module))
        except HeatsoakError:
            del sys.modules[name]
            raise
    return name


def _paths(source: str) -> list[Path]:
    """The plug-in's file, or the folders of its package."""
    if Path(source).is_absolute():
        return [Path(source)]
    if not (spec := find_spec(source.partition(".")[0])):
        raise HeatsoakError(f"the plug-in {source} of the group {GROUP} is not installed")
    return [Path(each) for each in spec.submodule_search_locations or [str(spec.origin)]]


def _digest(source: str) -> str:
    files = []
    for path in _paths(source):
        files += sorted(filter(_is_content, path.rglob("[!.]*"))) if path.is_dir() else [path]
    try:
        return _hash(file.read_bytes() for file in files)
    except OSError as error:
        raise HeatsoakError(
            f"cannot read the plug-in {error.filename}: {error.strerror}"
        ) from error


def _is_content(path: Path) -> bool:
    return path.is_file() and path.parent.name != "__pycache__"


def _hash(contents: Iterable[bytes]) -> str:
    from hashlib import sha256  # OpenSSL takes 4 MiB, which a sampler without plug-ins can save

    return sha256(b"".join(sha256(each).digest() for each in contents)).hexdigest()[:16]


def _changed(plugin: Plugin) -> HeatsoakError:
    return HeatsoakError(f"the plug-in {plugin.source} changed after planning; run snakemake again")
