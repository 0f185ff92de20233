"""`heatsoak doctor`, on the nodes where a job would run."""

import json
import sys
import time
from subprocess import PIPE

from heatsoak.errors import HeatsoakError
from heatsoak.host.cpus import Topology
from heatsoak.host.processes import contained, describe_exit
from heatsoak.store.declaration import Declaration
from heatsoak.store.outcomes import Outcome
from heatsoak.workloads.base import Lane, Load, Pace, Workload


class Doctor(Workload):
    """Lists [what you can measure](../docs/counters.md#what-can-i-measure-here) on each target, and
    why the rest does not work. It has no metric."""

    name = "doctor"
    declares = Declaration(
        methods="The doctor lists what can be measured, and measures nothing.",
        tests_hardware=False,
        stepped=False,
    )
    ignores = frozenset({"device", "duration", "warmup"})

    def pace(self) -> Pace:
        return Pace(warmup_s=0, duration_s=0, batch_s=0)

    def expected_s(self) -> float:
        return 30.0

    def timeout_s(self) -> float:
        return 900.0

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        return [[Lane("", "", "", lambda _: _DoctorLoad())]]


class _DoctorLoad(Load):
    _answer = b""
    _checks = ""

    def run(self, steps: int) -> float:
        # A process of its own opens drivers afresh, and leaves the worker as it was.
        start = time.monotonic()
        command = [sys.executable, "-P", "-m", "heatsoak", "doctor", "--json"]
        with contained(command, stdout=PIPE) as process:
            self._answer = process.communicate()[0]
        if process.returncode:
            raise HeatsoakError(f"heatsoak doctor {describe_exit(process.returncode)}")
        return time.monotonic() - start

    def verify(self) -> None:
        self._checks = json.dumps(json.loads(self._answer)["checks"], ensure_ascii=False)

    def describe(self, outcome: Outcome) -> None:
        # Its time is not a result, so warnings about other load on the host do not apply.
        outcome.figures, outcome.window, outcome.warnings = [], None, []
        if self._checks:
            outcome.details["checks"] = self._checks
