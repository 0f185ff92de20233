"""Sizes as the config gave them: 48KiB stays 48 KiB, although the tables count elements."""

import pandas as pd

from heatsoak.tables.frames import Experiment


def _element_bytes(experiment: Experiment) -> dict[str, int]:
    every = experiment.tables.element_bytes
    return {point: size for (name, point), size in every.items() if name == experiment.name}


def as_typed(experiment: Experiment, rows: pd.DataFrame) -> pd.DataFrame:
    if not (element_bytes := _element_bytes(experiment)):
        return rows
    return rows.assign(size=rows["size"] * rows["point"].map(element_bytes))


def units(experiment: Experiment) -> dict[str, str]:
    """Of the axes of rows that went through `as_typed`."""
    return experiment.units | ({"size": "B"} if _element_bytes(experiment) else {})
