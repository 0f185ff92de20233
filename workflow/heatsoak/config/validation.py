"""Config values with their locations, and errors that say what to write instead."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from heatsoak.config.yaml_source import ConfigError, Location
from heatsoak.errors import suggest


@dataclass(frozen=True)
class ConfigValue:
    """A value, and where in the config it was written."""

    value: Any
    location: Location

    def error(self, message: str) -> ConfigError:
        return ConfigError(self.location, message)

    def child(self, key: str | int) -> "ConfigValue":
        return ConfigValue(self.value[key], (*self.location, key))

    def items(self) -> list["ConfigValue"]:
        """A list's items, or the one value."""
        if self.value == []:
            raise self.error("the list is empty; give a value, or remove the key")
        is_list = isinstance(self.value, list)
        return [*map(self.child, range(len(self.value)))] if is_list else [self]

    def mapping(self) -> Mapping[str, Any]:
        if not isinstance(self.value, Mapping):
            raise self.error("expected keys and values here, as in {key: value}")
        return self.value

    def entries(self, known: Collection[str]) -> dict[str, "ConfigValue"]:
        """A mapping's entries under their known names, whatever their letter case."""
        found = {}
        for key in self.mapping():
            name = key if key in known else key.lower()
            if name not in known:
                raise self.child(key).error(f"unknown key; {suggest(key, known)}")
            if name in found:
                raise self.child(key).error(f"duplicate key '{name}'; remove one")
            found[name] = self.child(key)
        return found


@contextmanager
def located(location: Location, model: Any = None) -> Iterator[None]:
    """Turn a ValidationError about the value at `location` into a ConfigError."""
    try:
        yield
    except ValidationError as error:
        # A misspelt key is the likelier cause of a missing one.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        kind, value, inner = first["type"], first["input"], first["loc"]
        if kind == "extra_forbidden":
            message = f"unknown key; {suggest(inner[-1], _fields(model, inner[:-1]))}"
        elif kind == "missing":
            message = "this key is required"
        elif value is None:
            message = "has no value; give one, or remove the key"
        elif kind == "literal_error":
            choices = first["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            message = f"unknown value '{value}'; {suggest(value, choices)}"
        elif kind in ("model_type", "dict_type"):
            message = "expected keys and values here, as in {key: value}"
        elif kind == "string_pattern_mismatch":
            message = (
                f"'{value:.60}' is not a valid name; use letters, digits and any of _ . , : + -"
            )
        elif kind == "bool_parsing":
            message = f"must be true or false, not {value!r:.60}"
        elif kind == "value_error":
            message = first["msg"].removeprefix("Value error, ")
        else:
            message = f"{first['msg'].replace('Input should', 'must')}, not {value!r:.60}"
        raise ConfigError((*location, *(x for x in inner if x != "[key]")), message) from error


def _fields(annotation: Any, path: Location) -> list[str]:
    """The keys of the model that `path` leads to."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [name for inner in get_args(annotation) for name in _fields(inner, path)]
    for depth, part in enumerate(path):
        if part in annotation.model_fields:
            return _fields(annotation.model_fields[str(part)].annotation, path[depth + 1 :])
    return list(annotation.model_fields)
