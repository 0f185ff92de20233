"""Which of a host's devices a job can reach. Records keep it among the node's facts."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self

from pydantic import TypeAdapter

from heatsoak.devices import gpus, inventory, vendors
from heatsoak.host.cpus import Topology, format_list
from heatsoak.store.outcomes import Scalar


@dataclass(frozen=True)
class Reach:
    cpus_not_allowed: str = ""
    """Those that taskset, a job or a container keeps from it."""
    gpus_attached: int = 0
    gpus_permitted: int = 0
    gpus_without_driver: str = ""
    """Their PCI addresses, with spaces between them."""
    gpu_masks: str = ""
    """The names of the variables such as CUDA_VISIBLE_DEVICES that are set."""
    gpu_vendor: str = ""
    """Whose GPUs its loads run on."""

    @classmethod
    def here(cls) -> Self:
        topology = Topology()
        not_allowed = set(topology.online) - topology.allowed
        return cls(
            format_list(not_allowed) if not_allowed else "",
            len(gpus.attached()),
            inventory.permitted(),
            " ".join(inventory.without_driver()),
            ", ".join(gpus.masks()),
            vendors.current().name if gpus.attached() else "",
        )

    @classmethod
    def from_facts(cls, facts: Mapping[str, Scalar]) -> Self:
        return TypeAdapter(cls).validate_python(facts)

    def as_facts(self) -> dict[str, Scalar]:
        return {key: value for key, value in asdict(self).items() if value}
