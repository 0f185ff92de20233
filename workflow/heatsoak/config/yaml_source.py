"""A config file as text, lists and mappings that remember their lines.

Scalars stay text until a model gives them a type. So YAML's guesses, which read `570.10` as
570.1, `no` as false and `010` as 8, never happen.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from heatsoak.errors import HeatsoakError

Location = tuple[str | int, ...]
MOST_VALUES = 2_000_000


class ConfigError(HeatsoakError):
    """An error at a location in the config, such as ('experiments', 'dgemm', 'size', 1)."""

    def __init__(self, location: Iterable[str | int], message: str) -> None:
        self.location, self.message = tuple(location), message
        keys = ".".join(part for part in self.location if isinstance(part, str))
        super().__init__(f"{keys}: {message}" if keys else message)


class _Located:
    def __init__(self) -> None:
        self.origins: dict[str | int, str] = {}
        """'FILE:LINE' for each key or index."""


class YamlMapping(_Located, dict[str, Any]): ...


class YamlList(_Located, list[Any]): ...


def read(path: Path) -> YamlMapping:
    try:
        text = path.read_bytes()
        root = yaml.compose(text, yaml.CSafeLoader)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        hint = "; `heatsoak init DIR` makes a project folder" if missing else ""
        raise HeatsoakError(f"{path}: cannot read the config: {error.strerror}{hint}") from error
    except yaml.MarkedYAMLError as error:
        line, opened = error.problem_mark.line + 1 if error.problem_mark else 1, error.context_mark
        context = f" {error.context} on line {opened.line + 1}" if opened else ""
        hint = "check brackets and quotes, and indent with spaces"
        if (at := text.find("\N{NO-BREAK SPACE}".encode())) >= 0:  # as pasted from a web page
            hint = (
                f"line {len(text[: at + 1].splitlines())} has a no-break space; replace it with "
                "a normal space"
            )
        problem = f"not valid YAML: {error.problem}{context}; {hint}"
        raise HeatsoakError(f"{path}:{line}: {problem}") from error
    except yaml.reader.ReaderError as error:
        line = text[: error.position].count(b"\n") + 1
        raise HeatsoakError(f"{path}:{line}: {error.reason}; save the file as UTF-8") from error
    if not isinstance(root, yaml.MappingNode):
        raise HeatsoakError(f"{path}:1: expected keys such as `campaign:` and `experiments:`")
    data: YamlMapping = _Builder(path).build(root)[0]
    return data


def overrides(entries: Iterable[str]) -> dict[str, Any]:
    """Parse the KEY=VALUE words of `--config`. Snakemake itself would read 570.10 as 570.1."""
    found: dict[str, Any] = {}
    for entry in entries:
        key, equals, text = entry.partition("=")
        if not equals:
            raise HeatsoakError(f"--config: '{entry}' is not KEY=VALUE")
        try:
            value = yaml.load(text, yaml.CBaseLoader)
        except yaml.YAMLError as error:
            raise HeatsoakError(f"--config: {key}: check the brackets and quotes") from error
        twice = isinstance(value, dict) and isinstance(found.get(key), dict)
        found[key] = found[key] | value if twice else value
    return found


def override(data: YamlMapping, values: Mapping[str, Any], origin: str) -> YamlMapping:
    """A copy of `data` with `values` merged in, key by key."""
    merged = YamlMapping()
    merged.update(data)
    merged.origins.update(data.origins)
    for key, value in values.items():
        if isinstance(value, Mapping) and isinstance(data.get(key), YamlMapping):
            merged[key] = override(data[key], value, origin)
        else:
            merged[key], merged.origins[key] = value, origin
    return merged


def origin(data: Any, location: Location, default: str) -> str:
    """'FILE:LINE' of the deepest part of `location` that was written down."""
    for part in location:
        origins = getattr(data, "origins", {})
        any_case = (each for each in origins if str(each).lower() == str(part).lower())
        if (key := part if part in origins else next(any_case, None)) is None:
            break
        default, data = origins[key], data[key]
    return default


class _Builder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._built: dict[int, tuple[Any, int] | None] = {}

    def build(self, node: yaml.Node, depth: int = 0) -> tuple[Any, int]:
        """The node's data, and how many values it holds once aliases are followed."""
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value, 1
        if id(node) not in self._built and depth < 50:
            self._built[id(node)] = None
            build = self._mapping if isinstance(node, yaml.MappingNode) else self._list
            self._built[id(node)] = build(node, depth + 1)
        if (built := self._built.get(id(node))) is None:
            raise self._error(node, "this contains itself, or is nested too deeply")
        if built[1] > MOST_VALUES:
            raise self._error(node, f"this has more than {MOST_VALUES:,} values")
        return built

    def _list(self, node: yaml.Node, depth: int) -> tuple[YamlList, int]:
        items, total = YamlList(), 1
        for child in node.value:
            value, size = self.build(child, depth)
            items.origins[len(items)] = self._at(child)
            items.append(value)
            total += size
        return items, total

    def _mapping(self, node: yaml.Node, depth: int) -> tuple[YamlMapping, int]:
        keys, inherited, total = YamlMapping(), [], 1
        for name, child in node.value:
            value, size = self.build(child, depth)
            total += size
            if not isinstance(name, yaml.ScalarNode):
                raise self._error(name, "put a value that starts with { in quotes")
            if name.tag.endswith(":merge"):
                inherited += value if isinstance(value, list) else [value]
            elif name.value in keys:
                first = f"first given at {keys.origins[name.value]}"
                raise self._error(name, f"duplicate key '{name.value}', {first}; remove one")
            else:
                keys[name.value], keys.origins[name.value] = value, self._at(name)
        for parent in inherited:
            if not isinstance(parent, YamlMapping):
                raise self._error(node, "<< takes an alias of a mapping, as in *base")
            for key in [key for key in parent if key not in keys]:
                keys[key], keys.origins[key] = parent[key], parent.origins[key]
        return keys, total

    def _error(self, node: yaml.Node, message: str) -> HeatsoakError:
        return HeatsoakError(f"{self._at(node)}: {message}")

    def _at(self, node: yaml.Node) -> str:
        return f"{self._path}:{node.start_mark.line + 1}"
