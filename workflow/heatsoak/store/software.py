"""What a run was made with. Drivers are not part of the work, but a median must not mix them."""

from typing import NamedTuple

from heatsoak.store.facts import Facts, HostFacts
from heatsoak.store.work import Files


class Software(NamedTuple):
    kernel: str
    """Empty if the run never reached a host."""
    modules: str
    drivers: list[str]
    """The versions of the GPUs' drivers."""
    program: Files

    @classmethod
    def of(cls, facts: HostFacts, program: Files) -> "Software":
        node = Facts.of(facts, "node")
        # The CPU's `driver` is its cpufreq driver, which has no version.
        drivers = {Facts.of(facts, device_id).driver for device_id in facts if device_id != "cpu"}
        versions = sorted(str(each) for each in drivers if each)
        return cls(node.kernel or "", node.modules or "none", versions, program)

    def change_to(self, newer: "Software") -> str:
        """In words, what differs. Empty if nothing does, as far as both are known."""
        if not (self.kernel and newer.kernel):
            return ""
        if self.drivers and not set(newer.drivers) <= set(self.drivers):
            return f"the driver went from {', '.join(self.drivers)} to {', '.join(newer.drivers)}"
        if self.kernel != newer.kernel:
            return f"the kernel went from {self.kernel} to {newer.kernel}"
        if self.modules != newer.modules:
            return f"the modules went from {self.modules} to {newer.modules}"
        for name, digest in self.program.items():
            if newer.program.get(name, digest) != digest:
                return f"{name} changed"
        return ""
