"""How close a burn came to each device's power limit, what held it back, and whether it faded."""

from heatsoak.report.section import Section, Table
from heatsoak.tables import display
from heatsoak.tables.frames import Experiment
from heatsoak.tables.telemetry import THROTTLES

AS_MEMBER = True
_FADED = 0.95
_KEYS = ["point", "host", "device_id", "label", "device_name", "dtype"]


def describe(experiment: Experiment) -> Section | None:
    if (burns := experiment.values("sustained")).empty:
        return None
    runs = experiment.runs.loc[burns.index, _KEYS]
    for metric in ("flops", "sustained", "power"):
        runs[metric] = experiment.values(metric)
    runs["share_at_work"] = experiment.values("share_at_work")
    runs = runs.join(experiment.telemetry[["power_limit", "peak_temperature", *THROTTLES]])
    runs.insert(len(_KEYS) + 3, "share_of_limit", runs["power"] / runs["power_limit"])
    groups = runs.groupby(_KEYS, sort=False)
    # Every repeat's throttling counts, and the highest temperature.
    how = dict.fromkeys(runs.columns.drop(_KEYS), "median") | dict.fromkeys(THROTTLES, "mean")
    rows = groups.agg(how | {"peak_temperature": "max"}).reset_index()
    rows = rows.sort_values(["sustained", "share_of_limit"], kind="stable")

    section = Section(files={"burns": rows})
    if len(shares := rows["share_at_work"].dropna()):
        section.sentences.append(
            f"Below full load, the burn worked for {display.span(shares, display.percent)} of the "
            "time. Its rates are means over work and rest, and are not judged."
        )
    full = rows[rows["share_at_work"].isna()]
    for column, subject in (
        ("share_of_limit", "The burn drew {} of the power limit."),
        ("sustained", "Its last quarter ran at {} of the rate of its first 2 s."),
    ):
        if len(known := full[column].dropna()):
            section.sentences.append(subject.format(display.span(known, display.percent)))
    for cause in (cause for cause in THROTTLES if rows[cause].max() > 0):
        normal = ", which is normal in a burn" if cause == "power_cap" else ""
        section.sentences.append(
            f"The {cause.replace('_', ' ')} held the clock down for up to "
            f"{display.percent(rows[cause].max())} of the time{normal}."
        )
    if len(faded := full[full["sustained"] < _FADED]):
        section.findings.append(
            f"In {experiment.name}, {display.listing(faded['device_name'])} ended below "
            f"{_FADED:.0%} of the first seconds' rate."
        )
    units = {"flops": "FLOP/s", "power": "W", "power_limit": "W", "peak_temperature": "degC"}
    units |= dict.fromkeys(["sustained", "share_of_limit", "share_at_work", *THROTTLES], "share")
    caption = "Each device's burn, and the share of the time that each cause throttled it"
    shown = rows.drop(columns=["point", "host", "device_id"]).dropna(axis=1, how="all")
    section.tables.append(Table(caption, shown, units))
    return section
