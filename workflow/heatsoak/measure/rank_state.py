"""Which rank of a synchronised job ended it.

Each rank writes its failure reason to a file in advance, in case it dies before it can. A launcher
may end all ranks when one dies, so these files tell the cause from its effects.
"""

from enum import StrEnum
from pathlib import Path

from ClusterShell.NodeSet import NodeSet


class Ending(StrEnum):
    """The likeliest cause comes first."""

    STOPPED = "stopped"
    DIED = "died"
    NEVER_STARTED = "never started"
    STUCK_JOINING = "did not finish starting MPI"
    LOST_TOUCH = "lost contact with another rank"
    TERMINATED = "was sent SIGTERM"
    FINISHED = ""


def write(path: Path, ending: Ending, detail: str = "") -> None:
    path.write_text(f"{ending}\n{detail}")


def blame(paths: dict[str, Path]) -> tuple[list[str], str]:
    """The nodes whose ranks ended the job, and how."""
    oldest_first = sorted(paths, key=lambda node: paths[node].stat().st_mtime_ns)
    states = {node: paths[node].read_text().partition("\n") for node in oldest_first}
    ending = min((Ending(each) for each, _, _ in states.values()), key=list(Ending).index)
    details = {node: detail for node, (each, _, detail) in states.items() if each == ending}
    if ending in (Ending.LOST_TOUCH, Ending.FINISHED):  # a link has two ends, so blame neither
        return [], "; ".join(list(dict.fromkeys(details.values()))[:3])
    if ending is Ending.TERMINATED:  # a person or Slurm sent it, so it is no node's fault
        return [], f"the rank on {next(iter(details))} {ending}"
    nodes = list(details)
    reason = f"the rank on {NodeSet.fromlist(nodes)} {ending}"
    return nodes, f"{reason}: {details[nodes[0]]}" if details[nodes[0]] else reason
