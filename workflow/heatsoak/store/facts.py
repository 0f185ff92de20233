"""What does not change during a job: each device's hardware and settings, and the node's."""

from collections.abc import Mapping
from typing import Self

from heatsoak.store.outcomes import Entry, Scalar, T

HostFacts = Mapping[str, Mapping[str, Scalar]]
"""As they are stored: by device_id, and then by name. A plug-in's sensor may add any."""


class Fact(Entry[T | None]):
    """Its name, type and unit are the same for every vendor. `frames.fact` gives its rows."""

    within = "stored"

    def __init__(self, unit: str = "", name: str = "") -> None:
        self.unit, self.name = unit, name


class Facts:
    """Those of one device, or of the node. Each is None where it is not known.

    They are stored in the order in which they are set. `devices.reach` adds to the node's.
    """

    __slots__ = ("stored",)

    def __init__(self, stored: dict[str, Scalar] | None = None) -> None:
        self.stored = {} if stored is None else stored

    @classmethod
    def of(cls, host: HostFacts, device_id: str) -> Self:
        """A copy, to read."""
        return cls(dict(host.get(device_id, {})))

    def __getitem__(self, fact: Fact[T]) -> T | None:
        """For a fact that is chosen at run time."""
        return fact.__get__(self, Facts)

    @property
    def is_partition(self) -> bool:
        return self.partition not in (None, WHOLE_GPU)

    # What it is
    kind = Fact[str]()
    model = Fact[str]()
    vendor = Fact[str]()
    vendor_id = Fact[str]()
    """As AMD's and Intel's own libraries give the vendor."""
    chip = Fact[str]()
    """An AMD GPU's PCI device id."""
    architecture = Fact[str]()
    compute_capability = Fact[str]()
    byte_order = Fact[str]()
    flags = Fact[str]()
    serial = Fact[str]()
    pci_address = Fact[str]()
    driver = Fact[str]()
    """A GPU driver's version, or the name of the CPU's cpufreq driver."""
    vbios = Fact[str]()
    microcode = Fact[str]()
    persistence_mode = Fact[bool]()

    # What it shares
    parent = Fact[str]()
    """The GPU that a MIG slice is part of."""
    mig = Fact[bool]()
    vgpu = Fact[bool]()
    partition = Fact[str]()
    power_domain = Fact[str]()
    """The device_id of the channels that have its power. Without it, they have its own."""
    shares_power = Fact[bool]()
    """Whether that domain includes other dies or partitions."""

    # What it computes with
    cores = Fact[int]()
    threads = Fact[int]()
    threads_per_core = Fact[int]()
    cores_per_socket = Fact[int]()
    sockets = Fact[int]()
    numa_nodes = Fact[int]()
    sm_count = Fact[int]()
    compute_units = Fact[int]()
    threads_per_eu = Fact[int]()
    eu_simd_width = Fact[int]()

    # Clocks. Those in MHz are the steps, with spaces between them.
    governor = Fact[str]()
    turbo = Fact[bool]()
    clock_min, clock_max = Fact[float]("Hz"), Fact[float]("Hz")
    memory_clock_min, memory_clock_max = Fact[float]("Hz"), Fact[float]("Hz")
    soc_clock_min, soc_clock_max = Fact[float]("Hz"), Fact[float]("Hz")
    sm_clock_max = Fact[float]("Hz")
    clocks_mhz, memory_clocks_mhz, soc_clocks_mhz = Fact[str](), Fact[str](), Fact[str]()

    # Power
    power_limit = Fact[float]("W")
    power_default_limit = Fact[float]("W")
    power_management_limit = Fact[float]("W")
    power_management = Fact[bool]()
    power_profiles = Fact[int]()

    # Memory, and its faults
    memory_total = Fact[int]("B")
    visible_memory_total = Fact[int]("B")
    swap_total = Fact[int]("B")
    memory_bus_width = Fact[int]("bits")
    memory_channels = Fact[int]()
    memory_location = Fact[str]()
    ecc = Fact[bool]()
    ecc_uncorrected_at_start = Fact[int]()
    remap_pending, remap_failed = Fact[bool](), Fact[bool]()
    retired_pages = Fact[int]()

    # Links
    pcie_max_generation = Fact[int]()
    pcie_min_width, pcie_max_width = Fact[int](), Fact[int]()
    pcie_min_transfer_rate, pcie_max_transfer_rate = Fact[float]("T/s"), Fact[float]("T/s")
    nvlinks, nvlinks_up = Fact[int](), Fact[int]()

    # Cooling
    fans = Fact[int]()
    fan_speed_min, fan_speed_max = Fact[int]("%"), Fact[int]("%")
    temperature_min, temperature_max = Fact[float]("degC"), Fact[float]("degC")
    memory_temperature_min, memory_temperature_max = Fact[float]("degC"), Fact[float]("degC")
    hotspot_temperature_min, hotspot_temperature_max = Fact[float]("degC"), Fact[float]("degC")
    global_temperature_max = Fact[float]("degC")
    hbm_0_temperature_min, hbm_0_temperature_max = Fact[float]("degC"), Fact[float]("degC")
    hbm_1_temperature_min, hbm_1_temperature_max = Fact[float]("degC"), Fact[float]("degC")
    hbm_2_temperature_min, hbm_2_temperature_max = Fact[float]("degC"), Fact[float]("degC")
    hbm_3_temperature_min, hbm_3_temperature_max = Fact[float]("degC"), Fact[float]("degC")

    # The node's software and settings
    kernel, modules, machine, python = Fact[str](), Fact[str](), Fact[str](), Fact[str]()
    allowed_cpus = Fact[str]()
    huge_pages, numa_balancing, smt = Fact[str](), Fact[str](), Fact[str]()

    # The node's inventory
    system, board, bios, bios_date = Fact[str](), Fact[str](), Fact[str](), Fact[str]()
    dimms, nics, rdma_firmware, nvme_firmware = Fact[str](), Fact[str](), Fact[str](), Fact[str]()


WHOLE_GPU = "SPX"
"""The `partition` of an AMD GPU that is not divided."""
CACHES = {
    level: Fact[int]("B", f"cache_{level}")
    for level in (f"L{number}{kind}" for number in range(1, 8) for kind in ("", "d", "i"))
}
"""The sizes of a CPU's caches, by a level such as L1d or L3."""
DECLARED = {x.name: x for x in (*vars(Facts).values(), *CACHES.values()) if isinstance(x, Fact)}


def sensed_device(host: HostFacts, device_id: str) -> str:
    """The device whose sensors cover this one: itself, or the parent of a MIG slice."""
    return Facts.of(host, device_id).parent or device_id
