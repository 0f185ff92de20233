"""How a campaign was measured, in paragraphs that a paper can take. It states only what ran."""

from collections.abc import Iterator

import pandas as pd

from heatsoak.config.acceptance import Accept
from heatsoak.report import coverage
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables
from heatsoak.verdicts.accept.verdicts import Verdicts
from heatsoak.verdicts.compare import comparison

_MANY_MISSED = 0.05  # of the sampler's ticks
_SETTINGS = {"timer": "Timers", "prepare": "Untimed preparation", "library": "Libraries"}
_INTERVALS = {
    "Student's t": "for two to five repeats it is Student's t interval of their logarithms, which "
    "assumes log-normal noise",
    "order statistics": "for six or more repeats it comes from order statistics, and assumes no "
    "distribution",
    "none: one repeat": "a single repeat has none",
}


def paragraphs(tables: Tables, verdicts: Verdicts, rules: Accept, compared: bool) -> list[str]:
    ok = tables.runs[tables.runs["status"] == "ok"]
    if ok.empty:
        return ["Nothing was measured."]
    measuring = [*_runs(ok), *_timing(tables, ok), *_sensors(tables, ok)]
    sentences = []
    used = set(tables.statistics["ci_method"].unique())
    methods = [text for name, text in _INTERVALS.items() if name in used]
    if methods and (tables.statistics["n"] > 1).any():
        sentences.append(
            "Each result is the median over a device's repeats, with a 95% interval: "
            f"{'; '.join(methods)}."
        )
    if verdicts.checks["worse"].notna().any():
        sentences.append(
            "Each device's median is compared with the median of devices of its model that "
            "did the same work, or with the median of a clearly faster group if it has at "
            f"least a quarter of them. It fails if it is over {100 * rules.gross_deviation:g}% "
            f"worse, or over {100 * rules.fail_deviation:g}% worse and beyond the fleet's "
            "noise, with a Bonferroni correction for the number of results. Otherwise it is "
            f"suspect if it is over {100 * rules.fail_deviation:g}% worse, or over "
            f"{100 * rules.suspect_deviation:g}% worse and {rules.z_score:g} robust standard "
            "deviations away."
        )
    if compared:
        sentences.append(comparison.METHODS)
    return [" ".join(each) for each in (measuring, [*_workloads(tables, ok)], sentences) if each]


def _values(runs: pd.DataFrame, column: str) -> list[str]:
    return [str(x) for x in runs[column].dropna().unique() if x != ""] if column in runs else []


def _durations(runs: pd.DataFrame, column: str) -> str:
    seconds = pd.to_numeric(runs[column]).dropna()
    return display.span(seconds, lambda end: display.quantity(end, "s")) if len(seconds) else ""


def _runs(ok: pd.DataFrame) -> Iterator[str]:
    models = (
        ok[(ok["model"] != "") & ok["kind"].isin(["cpu", "gpu"])]
        .drop_duplicates(DEVICE)["model"]
        .value_counts()
    )
    hardware = display.listing(f"{count} x {model}" for model, count in models.items())
    where = display.plural(len(coverage.hosts(ok)), "host") + (
        f" with {hardware}" if hardware else ""
    )
    version, own = display.listing(ok["heatsoak"].unique()), ok[ok["started"].notna()]
    if len(own) < len(ok):
        yield (
            f"Of {display.plural(len(ok), 'result')} on {where}, heatsoak {version} imported "
            f"{len(ok) - len(own)} from other tools' logs; these keep those tools' methods."
        )
    if own.empty:
        return
    days = display.span(own["started"], lambda started: started[:10])
    times = display.span(own.groupby("point")["repeat"].nunique())
    yield f"Measurements were made with heatsoak {version} on {where} ({days}, UTC)."
    yield f"Each point was run {'once' if times == '1' else f'{times} times'}."


def _workloads(tables: Tables, ok: pd.DataFrame) -> Iterator[str]:
    """What each workload declares of its method. Imported logs keep their own tools' methods."""
    declared = {x: tables.declarations[x] for x in ok["workload"][ok["started"].notna()].unique()}
    checked = [
        name
        for name, each in declared.items()
        if each.stepped and any(metric.unit.endswith("/s") for metric in each.metrics.values())
    ]
    if checked:
        yield f"The results of {display.listing(checked, 12)} were checked against a reference."
    text = " ".join(each.methods for each in declared.values())
    yield from filter(None, dict.fromkeys(display.sentences(text)))


def _timing(tables: Tables, ok: pd.DataFrame) -> Iterator[str]:
    """Of stepped loads only, since a user's program may have axes of the same names."""
    own = ok[ok["started"].notna() & ok["workload"].isin(tables.stepped_workloads)]
    figures = tables.results[["run", "elapsed_s"]]
    if duration := _durations(figures[figures["run"].isin(own.index)], "elapsed_s"):
        yield (f"Timed loads were measured for {duration}; no result includes the set-up.")
    if "warmup" in own and len(warmed := own[pd.to_numeric(own["warmup"]) > 0]):
        loads = display.listing(warmed["workload"].unique())
        yield f"A warm-up of {_durations(warmed, 'warmup')} came first for {loads}."
    for column, name in _SETTINGS.items():
        if (values := _values(own, column)) and values != ["none"]:
            yield f"{name}: {display.listing(values)}."


def _sensors(tables: Tables, ok: pd.DataFrame) -> Iterator[str]:
    if interval := _durations(ok, "sampling_interval_s"):
        yield f"A separate process read the sensors every {interval}."
        made, missed = ok.drop_duplicates("record")[["sampler_ticks", "missed_ticks"]].sum()
        if missed > _MANY_MISSED * (made + missed):
            yield f"It missed {display.percent(missed / (made + missed))} of its readings."
        energy, columns = tables.energy, ["source", "scope"]
        metered = energy[columns][energy["energy"].notna() & (energy["domain"] != "total")]
        pairs = display.tuples(metered.drop_duplicates(), columns)
        sources = [f"{source} ({scope})" for source, scope in pairs]
        if sources:
            yield f"Energy comes from {display.listing(sources)}."
        else:
            yield "No energy could be measured."
