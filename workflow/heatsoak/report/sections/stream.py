"""Whether a bandwidth is that of the memory or of a cache."""

import pandas as pd

from heatsoak.report import headlines
from heatsoak.report.section import Section
from heatsoak.tables import gpu_models, peaks
from heatsoak.tables.frames import Experiment


def describe(experiment: Experiment) -> Section:
    rows, section = headlines.main_rows(experiment), Section()
    rows = rows.assign(place=rows["run"].map(_places(experiment)))
    for _, own in rows.groupby(["model", *rows.columns.intersection(["dtype"])], dropna=False):
        cached, beyond = own[own["place"] == "cache"], own[own["place"] != "cache"]
        if len(beyond):
            # A cache still serves a part of a size that is just too large for it.
            largest = beyond[~(beyond["size"].astype(float) < beyond["size"].astype(float).max())]
            name = "memory bandwidth" if (largest["place"] == "memory").all() else ""
            section.headlines.append(headlines.best(experiment, largest, name))
        if len(cached):
            section.headlines.append(headlines.best(experiment, cached, "cache bandwidth"))
    if (rows["place"] == "cache").any():
        section.sentences.append(
            "Arrays that fit in a cache give the cache's bandwidth. Only a size far beyond the "
            "caches, such as auto, gives the memory's."
        )
    return section


def _places(experiment: Experiment) -> "pd.Series[str]":
    """By run: `cache`, `memory`, or nothing if it is not known."""
    runs = experiment.runs.reindex(columns=["model", "stores"])
    models = {name: gpu_models.find(name) for name in runs["model"].unique()}
    cache = runs["model"].map({name: x.cache_bytes for name, x in models.items() if x})
    pass_bytes = (experiment.values("bandwidth") * experiment.values("time")).reindex(runs.index)
    # A GPU's run gets a share of the memory's peak only if no cache can have served it.
    has_share = experiment.values(peaks.SHARE_OF_PEAK).reindex(runs.index).notna()
    places = pd.Series("", runs.index)
    places[(runs["stores"] == "cached") | (pass_bytes <= cache)] = "cache"
    places[(runs["stores"] == "non-temporal") | has_share] = "memory"
    return places
