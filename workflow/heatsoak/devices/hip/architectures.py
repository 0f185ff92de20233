"""What HIP does not tell about the GPUs that the loads run on.

They go by name, since an MI250X states the compute capability of an H100.
"""

from typing import NamedTuple

# By PCI device id, since boards have names such as "AMD INSTINCT MI200 (MCM) OAM LC MBA HPE C2".
MI100, MI210, MI250 = ("0x7388", "0x738c", "0x738e"), ("0x740f",), ("0x7408", "0x740c")
MI300A, MI300X = ("0x74a0",), ("0x74a1",)
# The highest clocks of the cores and the memory in MHz, from which AMD's published peaks follow.
HIGHEST_CLOCKS = dict.fromkeys(MI210 + MI250, (1700, 1600))
HIGHEST_CLOCKS |= dict.fromkeys(MI300A + MI300X, (2100, 1300))


class Architecture(NamedTuple):
    kernel_version: int
    """Its `gfx_target_version` in sysfs."""
    cache_bytes: int
    tensor_types: frozenset[str]
    dies: dict[int, str]
    """By the id that `__smid` gives a CU."""


ARCHITECTURES = {
    # MI210, MI250 and MI250X.
    "gfx90a": Architecture(90010, 8 * 2**20, frozenset({"fp16", "int8", "bf16", "fp64"}), {}),
    # MI300A and MI300X. HIP states the L2 cache of one die, 4 MiB. There are up to eight dies, and
    # behind them 256 MiB of Infinity Cache.
    "gfx942": Architecture(
        90402,
        (8 * 4 + 256) * 2**20,
        frozenset({"fp16", "int8", "bf16", "tf32", "fp64", "fp8"}),
        {cu: f"die {cu // 64}" for cu in range(8 * 64)},
    ),
}
