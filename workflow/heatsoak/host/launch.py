"""Starting ranks with srun or mpirun: for a `sync` job, a user's program or a group's load."""

import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ClusterShell.NodeSet import NodeSet, expand

from heatsoak.errors import Unavailable
from heatsoak.host import allocation
from heatsoak.host.fingerprint import hostname

NODE_STEP = "heatsoak-nodes"
"""The name of the step that samples a job's other nodes, and lasts as long as the job."""
_CANCEL_S = 60
# Open MPI puts each message between rows of 74 dashes.
_LAUNCHERS_WORDS = re.compile(
    r"^(srun|slurmstepd[\w.-]*): .*|^-{74}\n(?:.*\n){1,40}?-{74}$", re.MULTILINE
)


@dataclass(frozen=True)
class Launcher:
    line: str = ""
    """A target's `launcher`, with any flags of its own. Empty for mpirun on the local host."""
    nodes: tuple[str, ...] = ()

    def command(
        self,
        per_node: int,
        environment: Mapping[str, str],
        *,
        mpi: bool = True,
        program: bool = False,
    ) -> tuple[list[str], dict[str, str]]:
        """The words to put before a rank's, and their environment. The user's flags come last.

        Each rank may use all CPUs of its node, and goes on if another fails. But srun gives the
        ranks of a user's `program` equal shares, and ends them all at the first failure.
        """
        name, *flags = shlex.split(self.line or "mpirun")
        if not mpi and Path(name).name != "srun":
            name, flags = "srun", []
        if not shutil.which(name, path=environment.get("PATH")):
            reason = f"the launcher {name} is not on the PATH; add its module"
            raise Unavailable(reason, needs=f"program:{name}")
        count, ranks = len(self.nodes), len(self.nodes) * per_node
        nodes = str(NodeSet.fromlist(self.nodes))
        if Path(name).name == "srun":
            own = [f"--nodelist={nodes}", f"--nodes={count}", f"--ntasks={ranks}"]
            own += [f"--ntasks-per-node={per_node}", "--overlap", "--wait=0"]
            own += [f"--kill-on-bad-exit={program:d}", *_srun_cpus(per_node, program)]
            own += _srun_mpi() if mpi else []
            return [name, *own, *flags, *([] if mpi else ["--mpi=none"])], dict(environment)
        own = ["-n", str(ranks), *_mpirun_cpus(name, flags, environment)]
        # mpirun takes its nodes from Slurm's variables, even if a local run is inside a job.
        if self.line:
            slots = {"NODELIST": nodes, "NNODES": count, "TASKS_PER_NODE": f"{per_node}(x{count})"}
            variables = {**environment, **{f"SLURM_{key}": str(x) for key, x in slots.items()}}
        else:
            variables = {k: x for k, x in environment.items() if not k.startswith("SLURM_")}
        return [name, *own, *flags], variables


_current = Launcher()


def use(line: str, node_count: int) -> None:
    """Called by the worker before each run."""
    global _current
    _current = Launcher(line, allocated_nodes() if node_count > 1 else (hostname(),))


def current() -> Launcher:
    """How this run starts ranks."""
    return _current if _current.nodes else Launcher("", (hostname(),))


def allocated_nodes() -> tuple[str, ...]:
    return tuple(expand(os.environ.get("SLURM_JOB_NODELIST", "")))


def _srun_cpus(per_node: int, program: bool) -> list[str]:
    share = min(allocation.cpus_per_node(), default=0) // per_node
    return [f"--cpus-per-task={share}"] if program and share else ["--cpu-bind=none"]


def _srun_mpi() -> list[str]:
    settings = _output(["scontrol", "show", "config"])
    return ["--mpi=pmix"] if re.search(r"^MpiDefault\s*= *(none|\(null\))", settings, re.M) else []


def _mpirun_cpus(name: str, flags: list[str], environment: Mapping[str, str]) -> list[str]:
    """The flags that keep mpirun from binding each rank to one core or socket."""
    if any(re.match("--?bind-to", flag) for flag in flags):  # Open MPI 5 refuses a second one
        return []
    version = _output([name, "--version"], environment)
    if re.search(r"Open MPI|OpenRTE|PRRTE", version):
        # By itself it allows a rank for each core, and none for a core's second thread.
        more = [] if any("oversubscribe" in flag.lower() for flag in flags) else ["--oversubscribe"]
        return ["--bind-to", "none", *more]
    return ["-bind-to", "none"] if "HYDRA" in version else []


def cancel_steps() -> None:
    """End the ranks that a run has left in this Slurm job. They outlive an srun that is killed."""
    job, deadline = os.environ.get("SLURM_JOB_ID", ""), time.monotonic() + _CANCEL_S
    while job and time.monotonic() < deadline:
        listed = _output(["squeue", "--steps", "--noheader", f"--jobs={job}", "--format=%i %j"])
        steps = re.findall(rf"^({job}\.\d+) (?!{NODE_STEP}$)", listed, re.MULTILINE)
        if not steps:
            return
        _output(["scancel", "--signal=KILL", *steps])
        time.sleep(0.5)


def last_words(output: str) -> str:
    """The last line that a failed program printed, and the launcher's line on its first failure.

    A launcher has much to say afterwards, mostly about the ranks that it then killed.
    """
    own = _LAUNCHERS_WORDS.sub("", output).splitlines()
    lines = [next((x.strip()[-200:] for x in reversed(own) if re.search(r"[^\W_]", x)), "")]
    if first := re.search(r"^srun: error: (.+)", output, re.MULTILINE):
        lines.append(f"srun: {first[1][:200]}")
    return "; ".join(filter(None, lines)) or summary(output)


def summary(output: str) -> str:
    """The start of what a launcher printed, without its rows of dashes."""
    return " ".join(re.sub(r"-{4,}", "", output).split())[:300]


def _output(words: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(words, input=b"", capture_output=True, check=False, env=environment)
    return done.stdout.decode(errors="replace")
