"""Where a point runs."""

from dataclasses import dataclass
from typing import Any

from ClusterShell.NodeSet import NodeSet

from heatsoak.config.models import Target


@dataclass(frozen=True)
class Placement:
    """Where points run: this host, any node of a kind, one named node, or a group."""

    identity: dict[str, Any]
    has_gpus: bool
    target: str = ""
    settings: Target | None = None
    """None for this host."""
    node: str = ""
    obstacle: str = ""
    """Why nothing can be measured there, if so."""
    unasked_gpus: str = ""
    """If it has GPUs that its target does not ask for: why their runs are not measured."""
    node_count: int = 1
    """How many nodes a run spans."""
    nodes: tuple[str, ...] = ()
    """Which those are, if the target lists its nodes."""

    @property
    def is_group(self) -> bool:
        return not self.node and max(self.node_count, len(self.nodes)) > 1

    @property
    def host(self) -> str:
        """A host list for a group. Empty if any node of a kind will do."""
        return self.node or str(NodeSet.fromlist(self.nodes)) or self.identity.get("host", "")
