"""Whether a bandwidth is that of the memory or of a cache."""

import pandas as pd

from heatsoak.report import headlines
from heatsoak.report.section import Section
from heatsoak.store.facts import CACHES, Facts
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display, gpu_models, peaks
from heatsoak.tables.frames import Experiment, detail, fact


def describe(experiment: Experiment) -> Section:
    rows, section = headlines.main_rows(experiment), Section()
    rows = rows.assign(place=rows["run"].map(_places(experiment)))
    for _, own in rows.groupby(["model", *rows.columns.intersection(["dtype"])], dropna=False):
        cached, memory, unknown = (own[own["place"] == x] for x in ("cache", "memory", ""))
        if len(memory):
            section.headlines.append(
                headlines.best(experiment, _largest(memory), "memory bandwidth")
            )
        elif len(unknown):
            section.headlines.append(headlines.best(experiment, _largest(unknown)))
        if len(cached):
            section.headlines.append(headlines.best(experiment, cached, "cache bandwidth"))
    if (rows["place"] == "cache").any():
        section.sentences.append(
            "Arrays that fit in a cache give the cache's bandwidth. Only a size far beyond the "
            "caches, such as auto, gives the memory's."
        )
    return section


def _largest(rows: pd.DataFrame) -> pd.DataFrame:
    """Each kernel at its largest size. A cache still serves part of a size just above it."""
    sizes = rows["size"].astype(float)
    kernels = rows.reindex(columns=["kernel"])["kernel"]
    return rows[~(sizes < sizes.groupby(kernels, dropna=False).transform("max"))]


def _places(experiment: Experiment) -> "pd.Series[str]":
    """By run: `cache`, `memory`, or nothing if it is not known."""
    runs = experiment.runs.reindex(columns=["host", "device_id", "kind", "model"])
    stores = detail(experiment.runs, Outcome.stores)
    chips = dict(
        display.tuples(fact(experiment.tables.devices, Facts.chip), ["device_id", "value"])
    )
    gpus = [(name, chips.get(x, "")) for name, x in display.tuples(runs, ["model", "device_id"])]
    known = {gpu: x.cache_bytes for gpu in set(gpus) if (x := gpu_models.find(*gpu))}
    cache = pd.Series(map(known.get, gpus), runs.index, float)
    of_cpus = fact(experiment.tables.devices, *CACHES.values())
    largest = pd.to_numeric(of_cpus["value"], errors="coerce").groupby(of_cpus["host"]).max()
    cache = cache.mask(runs["kind"] == "cpu", runs["host"].map(largest))
    pass_bytes = (experiment.values("bandwidth") * experiment.values("time")).reindex(runs.index)
    # A GPU's run gets a share of the memory's peak only if no cache can have served it.
    has_share = experiment.values(peaks.SHARE_OF_PEAK).reindex(runs.index).notna()
    places = pd.Series("", runs.index)
    places[(stores == "cached") | (pass_bytes <= cache)] = "cache"
    places[(stores == "non-temporal") | has_share] = "memory"
    return places
