"""A user's own program."""

import re
import shlex
from typing import Any

from heatsoak.host.cpus import Topology, format_list
from heatsoak.store.declaration import Declaration, Metric
from heatsoak.store.outcomes import Outcome, Scalar
from heatsoak.workloads.base import Lane, Pace
from heatsoak.workloads.command.readers import READERS
from heatsoak.workloads.command.settings import CommandSettings


class Command(CommandSettings):
    """Runs [your own program](../docs/programs.md) in the project's folder, once per repeat. The
    metrics are `time`, and those under `metrics`. Any other key is an axis if `run`, `env` or
    `inputs` uses it as `{name}`. `cpus` limits the program to those CPUs, unless it is used as such
    an axis."""

    name = "command"
    ignores = frozenset({"device", "duration", "warmup"})
    whole = frozenset({"env", "inputs", "metrics", "expect", "reject"})

    def identity(self) -> dict[str, Any]:
        # Nested, since an axis may be called `version`.
        stated = self.model_dump(exclude=self.unstated())
        settings = {"files": self.digests, "settings": stated}
        return {"workload": self.name, "version": self.version, **settings}

    def params(self) -> dict[str, Scalar]:
        axes = {name: _column(x) for name, x in self._extra.items()}
        env = shlex.join(f"{key}={value}" for key, value in sorted(self.env.items()))
        settings = {"env": env, "inputs": shlex.join(self.inputs), "conda": self.conda}
        counts = {"node_count": self.node_count, "ranks_per_node": self.ranks_per_node}
        return {**axes, "run": self.run, **{key: x for key, x in (counts | settings).items() if x}}

    def declaration(self) -> Declaration:
        axes = READERS[self.metrics].axes if isinstance(self.metrics, str) else {}
        own = self.printed_metrics | {self.wall_metric: Metric("s", "lower")}
        methods = "A program is timed by the host's clock, from its start to its exit."
        return Declaration(own, axes, methods, stepped=False)

    def pace(self) -> Pace:
        return Pace(warmup_s=0, duration_s=0, batch_s=0)

    def expected_s(self) -> float:
        return 60.0

    def timeout_s(self) -> float:
        return 3600.0

    def cpu_request(self) -> tuple[str, None]:
        return "all" if "cpus" in self._used else self._extra.get("cpus", "all"), None

    def locate(self) -> str:
        from heatsoak.workloads.command.program import locate

        return locate(self)

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        from heatsoak.workloads.command.program import Program

        cpus = tuple(topology.select(self.cpu_request()[0]))
        details = {Outcome.cpu_list.name: format_list(cpus)}
        spans = bool(self.node_span())
        return [[Lane("", "", "", lambda _: Program(self), cpus, details=details, spans=spans)]]


def _column(typed: object) -> Scalar:
    """A number, unless its spelling would be lost, as with version 3.10 or case 007."""
    text = str(typed)
    if not re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.0|\.\d{0,14}[1-9])?([eE][+-]?\d\d?)?", text):
        return text
    return int(number) if (number := float(text)).is_integer() and abs(number) < 2**53 else number
