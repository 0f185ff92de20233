"""One workload's keys as axes: lists and ranges of normalised values."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from difflib import get_close_matches
from functools import cache
from itertools import product
from math import prod
from typing import Annotated, Any

from pydantic import TypeAdapter

from heatsoak import units, workloads
from heatsoak.config.validation import ConfigValue, located
from heatsoak.config.yaml_source import ConfigError, Location
from heatsoak.errors import suggest
from heatsoak.workloads.base import Workload

MOST_POINTS = 1_000_000


def workload_model(entry: ConfigValue) -> type[Workload]:
    keys, names = {key.lower(): key for key in entry.mapping()}, workloads.names()
    if "workload" not in keys or (given := entry.child(keys["workload"])).value is None:
        for key in sorted(keys.keys() - {"workload"}):
            if close := get_close_matches(key, ["workload", "together"], n=1):
                raise entry.child(keys[key]).error(f"unknown key; did you mean '{close[0]}'?")
        raise entry.error(f"needs a `workload:`; {suggest('', names)}")
    if (name := str(given.value).lower()) not in names:
        several = isinstance(given.value, list)
        hint = "give each its own experiment" if several else suggest(name, names)
        raise given.error(f"unknown workload '{given.value}'; {hint}")
    return workloads.model(name)


class Axes:
    def __init__(
        self, model: type[Workload], given: dict[str, ConfigValue], at: Location, has_gpus: bool
    ) -> None:
        self._model, self._given, self._location = model, given, at
        self._all_devices = ["cpu", "gpu"] if has_gpus else ["cpu"]
        self.values = {key: self.normalise(key, each) for key, each in given.items()}
        self.keys = list(dict.fromkeys([*model.model_fields, *given]))

    def __len__(self) -> int:
        return min(prod(map(len, self.values.values())), 10**15)

    def normalise(self, key: str, given: ConfigValue) -> list[Any]:
        """The distinct values of an axis, with ranges and `device: all` spelled out."""
        if key in self._model.whole:
            return [self._validate(key, given.value, given.location)]
        values: dict[Any, None] = {}
        for item in given.items():
            if isinstance(item.value, list | dict):
                raise item.error("expected a value or a list of values")
            for text in expand_range(item):
                value = self._validate(key, text, item.location)
                is_all = (key, value) == ("device", "all") and key in self._model.model_fields
                values |= dict.fromkeys(self._all_devices if is_all else [value])
        return list(values)

    def only(self, key: str, value: object) -> bool:
        """Whether every cell has this value."""
        field = self._model.model_fields.get(key)
        return self.values.get(key, [field and field.default]) == [value]

    def exclusion(self, entries: Mapping[str, ConfigValue]) -> dict[str, list[Any]]:
        found = {key: self.normalise(key, given) for key, given in entries.items()}
        if "gpu" in found.get("device", ()):
            found["device"] += [x for x in self.values.get("device", ()) if x.startswith("gpu:")]
        return found

    def cells(self, exclusions: list[dict[str, list[Any]]]) -> Iterator[Workload]:
        defaults = {key: field.default for key, field in self._model.model_fields.items()}
        implied = self._model.implied(self.values)

        def excluded(cell: Mapping[str, Any]) -> bool:
            return any(all(cell.get(key) in rule[key] for key in rule) for rule in exclusions)

        for combination in product(*self.values.values()):
            cell = dict(zip(self.values, combination, strict=True))
            # Match the typed values before validating them, since an excluded cell may be invalid.
            # Then match the values that the tables would show.
            if not excluded(defaults | cell):
                workload = self._build(implied | cell)
                if not (exclusions and excluded(workload.params())):
                    yield workload

    def _build(self, cell: dict[str, Any]) -> Workload:
        try:
            with located(self._location, self._model):
                return self._model.model_validate(cell)
        except ConfigError as error:
            # A check across several keys has no line, so use that of the key it names first.
            first = error.message.split()[0].strip("`:")
            if error.location == self._location and first in self._given:
                raise self._given[first].error(error.message) from error
            raise

    def _validate(self, key: str, value: Any, location: Location) -> Any:
        if value is None:
            raise ConfigError(location, "has no value; give one, or remove the key")
        if key not in self._model.model_fields:
            return value
        with located(location, self._model.model_fields[key].annotation):
            return _adapter(self._model, key).validate_python(value)


@cache
def _adapter(model: type[Workload], key: str) -> TypeAdapter[Any]:
    field = model.model_fields[key]
    parts = (field.annotation, *field.metadata)
    annotation: Any = Annotated[parts] if field.metadata else field.annotation
    return TypeAdapter(annotation)


def expand_range(item: ConfigValue) -> list[Any]:
    """'256B..1KiB' as 256B, 512B and 1024B. Any other value, such as '../data', stays whole."""
    if ".." not in (text := str(item.value).strip().lower()):
        return [item.value]
    if word := re.fullmatch(r"\d[^/]*\.\.\s*(all|auto)", text):
        example = "[1..64, all]" if word[1] == "all" else "[32KiB..1GiB, auto]"
        raise item.error(
            f"a range must end at a number, because only the node knows what '{word[1]}' is; "
            f"list it next to the range, as in {example}"
        )
    ends = re.fullmatch(r"(-?\d[^/]*?)\s*\.\.\s*(-?\d[^/]*)", text)
    try:
        (low, low_unit), (high, high_unit) = map(units.split, ends.groups() if ends else ())
    except ValueError:
        return [item.value]
    for unit, factors in (("", {}), ("B", units.BYTES), ("s", units.SECONDS)):
        scale = {"": Decimal(1)} | factors
        if low_unit in scale and high_unit in scale and bool(low_unit) == bool(high_unit):
            low, high = low * scale[low_unit], high * scale[high_unit]
            if not 0 < low <= high:
                raise item.error(
                    "a range doubles at each step, so it must start above 0 and go up, as in 1..64"
                )
            steps = int(high / low).bit_length()
            return [f"{(low * 2**step).normalize():f}{unit}" for step in range(steps)]
    raise item.error("give both ends of a range the same kind of unit: 256B..1GiB")
