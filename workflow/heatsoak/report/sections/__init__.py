"""A workload's own plots and tables: NAME.py describes the experiments of the workload NAME.

Such a file offers `describe(experiment: Experiment) -> Section | None`. If it sets
`AS_MEMBER = True`, it also describes experiments that run its workload together with others.

Write sentences, captions and cells as plain text, because the page escapes them. In a plot, pass
whatever a user or a program named through `style.text`.
"""

import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

from heatsoak.report.section import Section
from heatsoak.store.outcomes import Outcome
from heatsoak.tables.frames import Experiment, detail


def find(experiment: Experiment) -> Iterator[Section]:
    members = set(detail(experiment.runs, Outcome.member_workload).dropna())
    for name in (module.name for module in pkgutil.iter_modules(__path__)):
        if name != experiment.workload and name not in members:
            continue
        module = import_module(f"{__name__}.{name}")
        is_own = name == experiment.workload
        wanted = is_own or getattr(module, "AS_MEMBER", False)
        if wanted and (section := module.describe(experiment)):
            yield section if is_own else replace(section, replaces_plot=False)
