"""The results that each of the config's floors applies to."""

import math
from contextlib import suppress

import numpy as np
import pandas as pd

from heatsoak import units
from heatsoak.config.acceptance import Floor
from heatsoak.config.models import hertz, watts
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display
from heatsoak.tables.frames import detail


def apply(
    rows: pd.DataFrame, floors: list[Floor], runs: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """Measurements with a `floor` and a `ceiling`, and a sentence for each floor left unused."""
    low, high, unused = np.full(len(rows), np.nan), np.full(len(rows), np.nan), []
    limits = detail(runs, Outcome.limited_by).dropna().map(str.split)
    for floor in floors:
        applies = _matches(rows, floor)
        if len(limits) and not floor.experiment:
            # A run that is slow on purpose needs a floor that names its experiment or its setting.
            applies &= ~rows["run"].isin(limits.index[limits.map(set(floor.where).isdisjoint)])
        given = floor.model_dump(exclude_defaults=True, exclude={"where"}) | floor.where
        if not applies.any():
            unused.append(f"A floor applies to no result ({display.setting(given)}).")
        for unit in rows.loc[applies, "unit"].unique():
            alike = applies & (rows["unit"] == unit)
            try:
                least, most = _converted(floor.min, unit), _converted(floor.max, unit)
            except ValueError as error:
                unused.append(f"A floor was not applied ({display.setting(given)}): {error}.")
            else:
                low = np.fmax(low, np.where(alike, least, np.nan))
                high = np.fmin(high, np.where(alike, most, np.nan))
    return rows.assign(floor=low, ceiling=high), unused


def _matches(rows: pd.DataFrame, floor: Floor) -> "pd.Series[bool]":
    applies = rows["metric"].str.lower() == floor.metric.lower()
    if floor.experiment:
        applies &= rows["experiment"] == floor.experiment
    if floor.model:
        applies &= rows["model"].str.contains(floor.model, case=False, regex=False)
    for axis, wanted in floor.where.items():
        column = rows.get(f"param_{axis}", rows.get(axis, pd.Series("", rows.index)))
        applies &= column.isin([each for each in column.unique() if _same(each, wanted)])
    return applies


def _same(value: object, typed: object) -> bool:
    """Whether the config's text, such as FP64, 1e6, 4GiB or 30s, stands for a table's value."""
    text = display.level(value).lower()
    for parse in (units.size_bytes, units.seconds, units.share, watts, hertz):
        with suppress(ValueError):
            return text == display.level(parse(typed))
    return str(typed).lower() in (text, text.partition(":")[0])


def _converted(limit: float | str | None, unit: str) -> float:
    """A bound in its results' unit. NaN if there is none; ValueError if it cannot be known."""
    if limit is None:
        return math.nan
    number, typed = units.read_limit(limit)
    own = units.read_unit(unit)
    if isinstance(limit, str) and own and own.kind and typed.kind in ("", own.kind):
        return number * typed.scale / own.scale
    # Beside a unit such as Gbit/s, 100G may mean 100 of it, or 100 billion.
    prefixed = typed.scale != 1 and unit.startswith(tuple("kKMGTP"))
    if unit and (typed.kind or prefixed):
        raise ValueError(f"the results are in {unit}, so write it as a plain number of {unit}")
    return number * typed.scale
