"""Code that has never run on a vendor's GPUs may be wrong itself.

So its failure counts against a device only if a second device of that model gets the same work
right. Until then it counts against the software, and is no pass.
"""

import pandas as pd

from heatsoak.store.facts import Facts
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables, asked, fact
from heatsoak.tables.gpu_models import UNPROVEN_VENDORS

DOUBT = (
    "heatsoak's loads have never run on this vendor's GPUs. No second device of this model "
    "got a correct result, so the software may be at fault"
)
_WORK = ["model", "work", "heatsoak"]
_COLUMNS = [*DEVICE, "model", "vendor", "case", "heatsoak", "workload", "status", "record"]


def of(runs: pd.DataFrame) -> "pd.Series[bool]":
    """Whether each row is of such a vendor's GPUs."""
    return runs.reindex(columns=["vendor"])["vendor"].isin(UNPROVEN_VENDORS)


def failures(tables: Tables) -> pd.DataFrame:
    """Each failed attempt of such a load. It is `confirmed` if a second device got it right."""
    own = [x[of(x)].reindex(columns=_COLUMNS) for x in (tables.runs, tables.attempts)]
    rows = pd.concat([x.astype(object) for x in own], ignore_index=True).fillna("")
    programs = [name for name, declared in tables.declarations.items() if not declared.stepped]
    rows = rows[~rows["workload"].isin(programs)].assign(work=rows["case"].map(asked))
    failed = rows[rows["status"] == "failed"]
    # A device that failed too is no evidence, even if it later succeeded with a newer ROCm.
    right = set(display.tuples(rows[rows["status"] == "ok"], [*_WORK, *DEVICE]))
    right -= set(display.tuples(failed, [*_WORK, *DEVICE]))
    proven = {each[: len(_WORK)] for each in right}
    return failed.assign(confirmed=[each in proven for each in display.tuples(failed, _WORK)])


def doubtful(tables: Tables) -> set[tuple[str, str, str]]:
    """The host, device and case of each failure that is not confirmed."""
    rows = failures(tables)
    return set(display.tuples(rows[~rows["confirmed"].astype(bool)], [*DEVICE, "case"]))


def doubtful_errors(tables: Tables) -> "pd.Series[bool]":
    """For each row of `errors`, whether it is a wrong result that is not confirmed."""
    errors, rows = tables.errors, failures(tables)
    known = dict(zip(display.tuples(rows, [*DEVICE, "record"]), rows["confirmed"], strict=True))
    listed = {name for x in (tables.runs, tables.attempts) for name in x.get("record", ())}
    facts = fact(tables.devices, Facts.vendor)
    # The records of an experiment that was removed have errors, and no runs.
    devices = set(display.tuples(tables.runs[of(tables.runs)], DEVICE))
    devices |= set(display.tuples(facts[facts["value"].isin(UNPROVEN_VENDORS)], DEVICE))
    doubted = [
        not known.get((*device, record), record in listed or tuple(device) not in devices)
        for *device, record in display.tuples(errors, [*DEVICE, "record"])
    ]
    return pd.Series(doubted, errors.index, bool) & (errors["error"] == "wrong_values")


def never_exchanged(tables: Tables) -> set[str]:
    """The cases of messages between such GPUs in which no pair was sound."""
    runs, pairs = tables.runs[of(tables.runs)], tables.pairs
    if runs.empty or pairs.empty:
        return set()
    work = runs["case"].map(asked)
    sound = work[work.index.isin(pairs.loc[pairs["status"] == "ok", "run"])]
    return set(runs.loc[~work.isin(sound), "case"])
