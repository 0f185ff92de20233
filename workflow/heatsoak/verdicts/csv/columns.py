"""The role of each column of a CSV file, and a check of the columns that have none."""

import re
import shlex
from collections.abc import Iterable

import pandas as pd

from heatsoak.errors import HeatsoakError, suggest
from heatsoak.tables import display, telemetry
from heatsoak.tables.frames import DEVICE
from heatsoak.verdicts import metric_names
from heatsoak.verdicts.csv import reader

Roles = dict[str, list[str]]
"""The names of the file's columns that have each role."""
POINT = ["point", "case", "experiment", "kernel", "workload", "size", "dtype"]
TEXT = [*DEVICE, "peer", "metric", *POINT, "model", "unit", "better", "status"]
_ROLES = [*TEXT, "value", *telemetry.COLUMNS, "ignore"]
WHEN = ["campaign", "started"]
"""The roles that only `history` uses."""
_PLACE = re.compile(
    r"(.*_)?(host|node|rack|cabinet|chassis|slot|uuid|serial)(_?id|_?name|_number)?"
)
_DEVICE = re.compile(r"(dev|device|gpu)(_?id|_name|_index)?")  # an index, or a model's name
_REMARK = re.compile(
    r"((run|job)_?)?id|run|job|reps?|repeat|trial|iteration|ts|timestamp|date|started"
    r"|notes?|comments?|remarks?"
)
_SUCCESS_NAME = (
    r"(.*_)?(ok|pass|passed|success|valid|correct|verified|status|result|verdict|outcome"
    r"|health)"
)
_FAILURE_NAME = (
    r"(.*_)?(failed|failures|mismatches|errors?(_count)?|xid|(un)?corrected|rc"
    r"|(exit|return|error)_?(code|status))|((gpu|ecc|hardware)_)?faults"
)
_FAILURE = (
    r"(?is)(fail|error|timeout|timed.out|crash|abort|cancel|skip|wrong|invalid|not.(meas|ok|pass)"
    r"|out.of.memory|killed).*|bad|nok|faulty|dead|oom"
    r"|.*[\W_](?<!\b0 )(?<!no )(failed(?![:=] *0\b)|fail$).*"
)
SUCCESS = ("ok", "pass", "passed", "success", "done", "completed")
_NO_FAILURE = {
    *(*SUCCESS, *reader.BLANK, "1", "1.0", "true", "yes", "y", "good", "healthy", "normal"),
    *("valid", "correct", "successful", "succeeded", "complete", "finished"),
    *("up", "active", "enabled"),
}


def roles(options: Iterable[str], further: Iterable[str] = ()) -> Roles:
    """From the values of `--column`."""
    found: Roles = {}
    known = [*_ROLES, *further]
    for option in options:
        role, _, name = (part.strip() for part in option.partition("="))
        if not name:
            raise HeatsoakError(f"--column {option}: write it as ROLE=NAME, like host=node")
        if role not in known:
            raise HeatsoakError(
                f"--column {option}: '{role}' is not a role; {suggest(role, known)}"
            )
        found.setdefault(role, []).append(reader.key(name))
    return found


def directions(options: Iterable[str]) -> dict[str, str]:
    """By metric, from the values of `--better`."""
    found = {}
    for option in options:
        metric, _, way = (part.strip() for part in option.lower().rpartition("="))
        if not metric or way not in ("lower", "higher", "none"):
            raise HeatsoakError(f"--better {option}: write it as METRIC=lower, higher or none")
        found[reader.key(metric)] = way
    return found


def required(given: Roles) -> list[str]:
    """The names that the header must have."""
    usual = DEVICE if "value" in given else [*DEVICE, "metric", "value"]
    named = [name for role, names in given.items() if role != "ignore" for name in names]
    return [role for role in usual if role not in given] + named


def complete(given: Roles, file: reader.CsvFile) -> Roles:
    """Add the columns that are named for a role, unless they were given another."""
    free = set(file.cells).difference(*given.values())
    found = {"unit": ["units"]} if "units" in free else {}
    found |= {name: [name] for name in free if name in _ROLES}
    return found | given | {"point": found.get("point", []) + given.get("point", [])}


def check_unused(file: reader.CsvFile, used: Roles, rows: pd.DataFrame) -> None:
    """Stop at a column that has no role and would change the answer."""
    for name in file.cells.columns.difference([x for own in used.values() for x in own], False):
        levels, option = file.cells[name].drop_duplicates(), shlex.quote(name)
        ignore = f"or --column ignore={option}"
        if len(failures := levels[_may_be_a_failure(name, levels)]):
            raise file.error(
                line := failures.index[0],
                f"{name} is '{display.one_line(levels[line], 40)}', which may say how the run "
                f"ended; pass --column status={option}, {ignore}",
            )
        if len(levels) == 1 or _REMARK.fullmatch(name) or metric_names.is_sensor(name):
            continue
        own = rows.assign(level=file.cells[name][rows["line"]].to_numpy())
        if name == "campaign" and _varies_on_a_device(own):
            raise HeatsoakError(
                f"{file.path} holds several campaigns; give it to `heatsoak history`, {ignore}"
            )
        if _PLACE.fullmatch(name) or _DEVICE.fullmatch(name):
            if _varies_on_a_device(own[~own["uuid"]]):
                raise HeatsoakError(
                    f"{file.path}: rows of one device differ in {name}, so they may be several "
                    f"devices; add --column host={option} or --column device_id={option}, {ignore}"
                )
            if _PLACE.fullmatch(name) or levels.str.isdigit().all():
                continue  # a slow rack is a finding, not another kind of work
        if _splits_the_values(own):
            raise HeatsoakError(
                f"{file.path}: the values differ with the column {name}; pass --column "
                f"point={option} if it names the work, --column model={option} if it names the "
                f"hardware, {ignore}"
            )


def _varies_on_a_device(rows: pd.DataFrame) -> bool:
    return bool((rows.groupby([*DEVICE, "case", "metric"])["level"].nunique() > 1).any())


def _may_be_a_failure(name: str, levels: "pd.Series[str]") -> "pd.Series[bool]":
    """For each distinct value of a column."""
    no = levels.str.lower().isin(["0", "false", "no"])
    if re.fullmatch(_FAILURE_NAME, name):
        return ~no & ~levels.str.lower().isin(["0.0", *reader.BLANK])
    failed = levels.str.fullmatch(_FAILURE)
    if re.fullmatch(_SUCCESS_NAME, name) and not failed.any():
        return ~levels.str.lower().isin(_NO_FAILURE) | (levels != levels.iloc[0])
    return failed


def _splits_the_values(rows: pd.DataFrame) -> bool:
    """Whether the `level` column sorts a point's rows into classes with medians over 5% apart."""
    point = ["model", "case", "metric"]
    medians = rows.groupby([*point, "level"])["value"].median().groupby(point)
    pairs = rows.drop_duplicates([*point, *DEVICE, "level"]).groupby(point).size()
    # A word for each device is an id. A number for most devices is another measurement.
    numeric = pd.to_numeric(rows["level"].drop_duplicates(), errors="coerce").notna().any()
    few_levels = medians.size() <= (pairs / 2 if numeric else pairs - 1).clip(lower=2)
    return bool((few_levels & (medians.max() > 1.05 * medians.min())).any())
