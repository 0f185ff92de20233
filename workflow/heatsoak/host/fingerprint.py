"""The settings and software of a host that can change a result. Sensors add each device's."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

from heatsoak.host.cpus import Topology, format_list
from heatsoak.host.inventory import inventory, text
from heatsoak.store.facts import Facts
from heatsoak.store.outcomes import Scalar
from heatsoak.store.software import Software

_LIBRARIES = ("numpy", "scipy", "numba", "cupy-cuda12x", "cupy-cuda13x")


def hostname() -> str:
    """The node's name as Slurm knows it, which need not be its host name."""
    return os.environ.get("SLURMD_NODENAME") or platform.node()


def software(root: Path = Path("/")) -> Software:
    """As a run would record it now. For planning, so it loads no GPU library."""
    stated = "".join(path.read_text() for path in root.glob("proc/driver/nvidia/version"))
    driver = re.search(r"^NVRM version:.*? (\d{3,}(?:\.\d+)+) ", stated, re.MULTILINE)
    gpu = Facts()
    gpu.driver = driver[1] if driver else None
    return Software.of({"node": _system().stored, "gpu": gpu.stored}, {})


def _system() -> Facts:
    facts = Facts()
    facts.kernel, facts.modules = platform.release(), os.environ.get("LOADEDMODULES")
    return facts


def fingerprint(root: Path = Path("/")) -> dict[str, Scalar]:
    facts = _system()
    facts.machine, facts.python = platform.machine(), platform.python_version()
    facts.allowed_cpus = format_list(Topology(root).allowed)
    facts.stored |= inventory(root).stored
    facts.huge_pages = text(root / "sys/kernel/mm/transparent_hugepage/enabled")
    facts.numa_balancing = text(root / "proc/sys/kernel/numa_balancing")
    facts.smt = text(root / "sys/devices/system/cpu/smt/control")
    for name in _LIBRARIES:
        facts.stored[name] = next((x.version for x in metadata.distributions(name=name)), None)
    return {key: value for key, value in facts.stored.items() if value}
