"""The parts of the column `case` that only the whole campaign shows. See `store/work.py`.

In each table here, the first `count` rows are current, and the rest are earlier attempts.
"""

import json
from collections import defaultdict

import numpy as np
import pandas as pd

from heatsoak.store import work
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, asked


def add_programs(rows: pd.DataFrame, count: int) -> None:
    """Complete each case with its program, less the files that only some of its runs found."""
    own = rows.loc[rows["program"] != "{}", ["case", "program", "status"]]
    keys = ["case", "program"]
    programs = defaultdict(list)
    for case, text in set(display.tuples(own[(own.index < count) & (own["status"] == "ok")], keys)):
        programs[case].append(json.loads(text))
    shared = {case: work.shared_names(each) for case, each in programs.items()}
    cases = {}
    for case, text in set(display.tuples(own, keys)):
        program = json.loads(text)
        names = program.keys() & shared.get(case, program)
        cases[case, text] = work.with_program(case, {x: program[x] for x in sorted(names)})
    rows.loc[own.index, "case"] = np.array([cases[x] for x in display.tuples(own, keys)], object)


def separate_points(rows: pd.DataFrame, count: int) -> None:
    """Give two points of one device different cases, by their experiment, target or id.

    They are never repeats: their targets may load other modules, or an old record may omit a
    condition.
    """
    first = rows[:count].drop_duplicates("point").set_index("point", drop=False)
    ok = rows.index[:count][rows["status"][:count] == "ok"]
    for column in ("experiment", "target", "point"):
        points = rows.loc[ok, [*DEVICE, "case", "point"]].drop_duplicates()
        if (points := points[points.duplicated([*DEVICE, "case"], keep=False)]).empty:
            return
        marks = first[column].to_dict()  # two experiments may share a point
        found = points.assign(point=points["point"].map(marks)).drop_duplicates()
        found = found[found.duplicated([*DEVICE, "case"])]
        # Mark an experiment or a target on all hosts, so that they stay peers. A point has one.
        clashes = {(host, asked(case)) for host, case in display.tuples(found, ["host", "case"])}
        cases = {case for _, case in clashes if column != "point"}
        marked = [
            work.marked(case, marks[point])
            if (host, asked(case)) in clashes or asked(case) in cases
            else case
            for host, case, point in display.tuples(rows, ["host", "case", "point"])
        ]
        rows["case"] = pd.Series(marked, dtype=object)
