"""NVIDIA GPUs, through NVML. A GPU is known by its UUID; a MIG slice is read through its parent."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml as nvml

from heatsoak.devices.cuda.files import attached
from heatsoak.devices.cuda.nvml import start
from heatsoak.devices.pcie import TRANSFER_RATES
from heatsoak.errors import Unavailable
from heatsoak.sampling.sensors import nvidia_activity, pcie_errors
from heatsoak.sampling.sensors.base import (
    SLOW_S,
    NoReading,
    Probe,
    Rate,
    Sensor,
    Stamped,
    Value,
    known,
    single,
    succeeds,
    unreadable_gpu,
)
from heatsoak.sampling.sensors.quantities import channel
from heatsoak.store.facts import Facts
from heatsoak.store.outcomes import T
from heatsoak.store.traces import module_of

UPDATE_S = 0.1  # how often the driver renews instant power and the energy counter
BUFFER_STEP_S = 0.02
_ALL_LINKS = 0xFFFFFFFF
_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t
_NVLINK_ERRORS = {
    "nvlink_replays": nvml.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    "nvlink_crc_errors": nvml.NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
    "nvlink_recoveries": nvml.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
}
# Before Hopper, the same counts are totals over all links.
_NVLINK_TOTALS = (
    nvml.NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
    nvml.NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
    nvml.NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
)
_ARCHITECTURES = (
    "Kepler",
    "Maxwell",
    "Pascal",
    "Volta",
    "Turing",
    "Ampere",
    "Ada",
    "Hopper",
    "Blackwell",
)


def find(root: Path) -> Iterator[Sensor]:
    try:
        start()
    except nvml.NVMLError as error:
        if not (present := attached(root)):
            raise Unavailable(f"NVML does not start: {error}") from error
        reason = f"failed: NVML does not start: {error}"
        yield from (unreadable_gpu(name, "NVML", reason) for name in present)
        return
    gpus, count = [], nvml.nvmlDeviceGetCount()
    for index in range(count):
        try:
            gpus.append(_Gpu(nvml.nvmlDeviceGetHandleByIndex(index)))
        except nvml.NVMLError as error:  # a lost GPU, or another job's
            yield unreadable_gpu(f"nvml:{index}", "NVML", _explain(error.value))
    ordinals = _cuda_order(gpus, os.environ) if len(gpus) == count else None
    for gpu in gpus:
        hidden = ordinals is not None and gpu not in ordinals
        names = {gpu.uuid, *gpu.slices} | (set() if hidden else {"gpu"})
        names |= {f"gpu:{place}" for place, each in enumerate(ordinals or []) if each is gpu}
        facts = {gpu.uuid: gpu.facts().stored}
        for each in gpu.slices:
            part = _of_nvidia()
            part.parent, facts[each] = gpu.uuid, part.stored
        yield Sensor([*gpu.power(), *gpu.state(), *gpu.errors()], facts, frozenset(names), hidden)
        aer = pcie_errors.probe(root, gpu.uuid, gpu.address)
        slow = [gpu.activity(), gpu.pcie_traffic(), gpu.nvlink_errors(), aer]
        yield Sensor(slow, {}, frozenset(names), hidden)


def visible(environment: Mapping[str, str]) -> list[str]:
    """The UUIDs of the GPUs that CUDA shows a process. Empty if only CUDA could tell."""
    try:
        indices = range(start().nvmlDeviceGetCount())
        gpus = [_Gpu(nvml.nvmlDeviceGetHandleByIndex(index)) for index in indices]
    except nvml.NVMLError:
        return []
    return [gpu.uuid for gpu in _cuda_order(gpus, environment) or ()]


def _cuda_order(gpus: Sequence["_Gpu"], environment: Mapping[str, str]) -> list["_Gpu"] | None:
    """The GPUs as CUDA numbers them, or None if only CUDA could tell."""
    by_address = sorted(gpus, key=lambda gpu: gpu.address)
    # By default CUDA puts the fastest first, and keeps equal GPUs in the order of the bus.
    ordered = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    ordered |= len({gpu.model for gpu in gpus}) == 1
    mask = environment.get("CUDA_VISIBLE_DEVICES")
    if mask is None:
        return by_address if ordered else None
    visible = []
    for word in (word.strip() for word in mask.split(",")):
        if word.isdecimal() and not ordered:
            return None
        if word.isdecimal():
            matches = by_address[int(word) :][:1]
        else:
            prefix = word.removeprefix("MIG-").partition("/")[0] if "/" in word else word
            matches = [g for g in gpus if any(n.startswith(prefix) for n in (g.uuid, *g.slices))]
        if not word or len(matches) != 1:
            break  # CUDA stops at the first entry that does not name exactly one device
        visible += matches
    return visible


def _of_nvidia() -> Facts:
    facts = Facts()
    facts.kind, facts.vendor = "gpu", "NVIDIA"
    return facts


def _explain(status: int) -> str:
    kinds = {
        nvml.NVML_ERROR_NOT_SUPPORTED: "unsupported",
        nvml.NVML_ERROR_NO_PERMISSION: "forbidden",
    }
    return f"{kinds.get(status, 'failed')}: NVML says {nvml.NVMLError(status)}"


class _Gpu:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.uuid: str = nvml.nvmlDeviceGetUUID(handle)
        self.model: str = nvml.nvmlDeviceGetName(handle)
        self.address = ""
        self.slices: list[str] = []
        with suppress(nvml.NVMLError):
            self.address = nvml.nvmlDeviceGetPciInfo(handle).busId.lower()[-12:]
        with suppress(nvml.NVMLError):
            for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
                with suppress(nvml.NVMLError):  # the slots need not be filled in order
                    part = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
                    self.slices.append(nvml.nvmlDeviceGetUUID(part))

    def get(self, name: str, *arguments: object) -> Any:
        """The answer of `nvmlDeviceGet<name>`."""
        # The binding may be older or newer than this call.
        if not (call := getattr(nvml, f"nvmlDeviceGet{name}", None)):
            raise NoReading(_explain(nvml.NVML_ERROR_FUNCTION_NOT_FOUND))
        try:
            return call(self.handle, *arguments)
        except nvml.NVMLError as error:
            raise NoReading(_explain(error.value)) from error

    def probe(
        self,
        quantities: str,
        name: str,
        *arguments: int,
        convert: Callable[[Any], Sequence[Value]] = lambda value: (value,),
        period_s: float = 0.0,
        shortest_run_s: float = 0.0,
        device_id: str = "",
        **more: Any,
    ) -> Probe:
        source = f"nvmlDeviceGet{name}"
        channels = [channel(device_id or self.uuid, q, source, **more) for q in quantities.split()]
        return Probe(
            channels,
            lambda: convert(self.get(name, *arguments)),
            period_s,
            shortest_run_s=shortest_run_s,
        )

    def field(self, field: int, scope: int = 0) -> float:
        (answer,) = self.get("FieldValues", [(field, scope)])
        # The call succeeds even if the field does not.
        if status := answer.nvmlReturn:
            raise NoReading(_explain(status))
        return float(getattr(answer.value, _MEMBERS[answer.valueType]))

    def power(self) -> Iterator[Probe]:
        instant, average = nvml.NVML_FI_DEV_POWER_INSTANT, nvml.NVML_FI_DEV_POWER_AVERAGE

        def watts(device_id: str, quantity: str, field: int, scope: int, **more: Any) -> Probe:
            source = "NVML instant power" if field == instant else "NVML 1 s mean power"
            return single(
                channel(device_id, quantity, source, update_s=UPDATE_S, **more),
                lambda: 1e-3 * self.field(field, scope),
                period_s=UPDATE_S if field == instant else SLOW_S,
            )

        if buffered := succeeds(self.get, "Samples", nvml.NVML_TOTAL_POWER_SAMPLES, 0):
            yield self.buffer()
            yield watts(self.uuid, "power_instant", instant, 0, part="gpu")
        elif not succeeds(self.field, instant) and self.usage_is_instant():
            yield self.probe("power", "PowerUsage", convert=_milli, part="gpu", update_s=UPDATE_S)
        else:
            yield watts(self.uuid, "power", instant, 0, part="gpu")
        yield watts(self.uuid, "power_average", average, 0)

        counted = {"device_id": self.uuid, "part": "gpu"}
        if succeeds(self.field, average, nvml.NVML_POWER_SCOPE_MODULE):
            # On Grace Hopper the counter covers the whole module, CPU and memory included. Later
            # modules hold two GPUs that both report the total, so those are not added to sums.
            module, part = module_of(self.uuid), "module" if "GH200" in self.model else ""
            counted = {"device_id": module, "part": part} if part else counted
            yield watts(module, "power", instant, nvml.NVML_POWER_SCOPE_MODULE, part=part)
            yield watts(module, "power_average", average, nvml.NVML_POWER_SCOPE_MODULE)
        # One read takes milliseconds of CPU time, as much as a second of everything else.
        yield self.probe(
            "energy",
            "TotalEnergyConsumption",
            convert=_milli,
            period_s=30.0 if buffered else SLOW_S,
            shortest_run_s=UPDATE_S,
            update_s=UPDATE_S,
            **counted,
        )
        yield self.probe("power_limit", "EnforcedPowerLimit", convert=_milli, period_s=SLOW_S)

    def usage_is_instant(self) -> bool:
        """After the GA100 chip of the A100 and A30, `PowerUsage` is a mean over a second."""
        is_ga100 = {"A100", "A30"} & set(self.model.replace("-", " ").split())
        if is_ga100 or not succeeds(self.get, "Architecture"):
            return True
        return bool(self.get("Architecture") < nvml.NVML_DEVICE_ARCH_AMPERE)

    def buffer(self) -> Probe:
        """The driver's own power samples, of which it keeps the last 2.4 s."""
        power_samples, seen_us = nvml.NVML_TOTAL_POWER_SAMPLES, 0

        def read() -> list[Stamped]:
            nonlocal seen_us
            wall_s, now = time.time(), time.monotonic()
            # After the wall clock is set back, new samples are older than those already seen.
            since_us = seen_us if seen_us < (wall_s + 1) * 1e6 else 0
            try:
                kind, samples = nvml.nvmlDeviceGetSamples(self.handle, power_samples, since_us)
            except nvml.NVMLError as error:
                empty = error.value == nvml.NVML_ERROR_NOT_FOUND
                return [] if empty else [(0, now, _explain(error.value))]
            new = sorted((s.timeStamp, getattr(s.sampleValue, _MEMBERS[kind])) for s in samples)
            new = [(us, mw) for us, mw in new if since_us < us < (wall_s + 1) * 1e6]
            seen_us = new[-1][0] if new else since_us
            return [(0, now + (us / 1e6 - wall_s), mw / 1e3) for us, mw in new]

        step = {"period_s": BUFFER_STEP_S, "update_s": BUFFER_STEP_S}
        power = channel(self.uuid, "power", "NVML sample buffer", part="gpu", **step)
        return Probe([power], read, SLOW_S, longest_s=SLOW_S, stamped=True)

    def state(self) -> Iterator[Probe]:
        def newest(name: str, older: str, *arguments: int) -> str:
            return name if succeeds(self.get, name, *arguments) else older

        def clock(quantity: str, kind: int, period_s: float) -> Probe:
            return self.probe(quantity, "ClockInfo", kind, convert=_mega, period_s=period_s)

        heat = newest("TemperatureV", "Temperature", nvml.NVML_TEMPERATURE_GPU)
        reasons = newest("CurrentClocksEventReasons", "CurrentClocksThrottleReasons")
        yield self.probe(
            "utilization memory_utilization",
            "UtilizationRates",
            convert=lambda rates: (rates.gpu, rates.memory),
        )
        yield clock("clock", nvml.NVML_CLOCK_GRAPHICS, 0.0)
        yield clock("memory_clock", nvml.NVML_CLOCK_MEM, SLOW_S)
        yield self.probe("temperature", heat, nvml.NVML_TEMPERATURE_GPU)
        yield self.probe("throttle_reasons", reasons)
        yield self.probe(
            "memory_used memory_free",
            "MemoryInfo",
            convert=lambda info: (info.used, info.free),
            period_s=0.5,
        )
        yield clock("sm_clock", nvml.NVML_CLOCK_SM, SLOW_S)
        yield self.probe("performance_state", "PerformanceState", period_s=SLOW_S)
        yield self.probe(
            "auto_boost", "AutoBoostedClocksEnabled", convert=lambda on: on[:1], period_s=SLOW_S
        )
        yield self.probe("fan_speed", "FanSpeed", period_s=SLOW_S)
        yield self.probe("pcie_width", "CurrPcieLinkWidth", period_s=SLOW_S)
        yield self.probe(
            "pcie_generation pcie_transfer_rate",
            "CurrPcieLinkGeneration",
            convert=lambda generation: (generation, TRANSFER_RATES.get(generation)),
            period_s=SLOW_S,
        )
        yield single(
            channel(self.uuid, "memory_temperature", "NVML field MEMORY_TEMP"),
            lambda: self.field(nvml.NVML_FI_DEV_MEMORY_TEMP) or "unsupported: NVML gives 0",
            period_s=SLOW_S,
        )
        yield self.nvlink("nvlink_tx", nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX)
        yield self.nvlink("nvlink_rx", nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX)

    def nvlink(self, quantity: str, field: int) -> Probe:
        rate = Rate(1024)  # the field counts KiB
        found = channel(self.uuid, quantity, "NVML field NVLINK_THROUGHPUT_DATA")
        return single(
            found, lambda: rate(self.field(field, _ALL_LINKS)), period_s=2.0, shortest_run_s=1.0
        )

    def nvlinks(self) -> list[bool]:
        """Whether each link is up."""
        links = range(int(self.field(nvml.NVML_FI_DEV_NVLINK_LINK_COUNT)))
        return [succeeds(self.get, "NvLinkState", n) and self.get("NvLinkState", n) for n in links]

    def nvlink_errors(self) -> Probe:
        links: list[int] = []
        with suppress(NoReading):
            links = [link for link, up in enumerate(self.nvlinks()) if up]

        def read() -> list[float]:
            if not links:
                raise NoReading("unsupported: no NVLink is up")
            if not succeeds(self.field, nvml.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, links[0]):
                return [self.field(total) for total in _NVLINK_TOTALS]
            return [sum(self.field(x, link) for link in links) for x in _NVLINK_ERRORS.values()]

        channels = [channel(self.uuid, each, "NVML fields NVLINK_ERROR") for each in _NVLINK_ERRORS]
        return Probe(channels, read, period_s=60.0, shortest_run_s=2.0)

    def activity(self) -> Probe:
        activity = nvidia_activity.Activity(self.handle)

        def read() -> list[Value]:
            try:
                return activity.read()
            except nvml.NVMLError as error:
                raise NoReading(_explain(error.value)) from error

        channels = [channel(self.uuid, each, "NVML GPM") for each in nvidia_activity.METRICS]
        return Probe(channels, read, SLOW_S)

    def pcie_traffic(self) -> Probe:
        """NVML blocks for 20 ms to count each direction, so this probe gets its own thread."""
        directions = nvml.NVML_PCIE_UTIL_TX_BYTES, nvml.NVML_PCIE_UTIL_RX_BYTES
        return self.probe(
            "pcie_tx pcie_rx",
            "PcieThroughput",
            directions[0],
            convert=lambda kib: (kib * 1024, self.get("PcieThroughput", directions[1]) * 1024),
            period_s=5.0,
            shortest_run_s=2.0,
        )

    def errors(self) -> Iterator[Probe]:
        for quantity, kind in (
            ("ecc_corrected", nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
            ("ecc_uncorrected", nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        ):
            yield self.probe(quantity, "TotalEccErrors", kind, nvml.NVML_VOLATILE_ECC, period_s=10)
        if self.retires_pages():
            yield self.probe("remap_pending", "RetiredPagesPendingStatus", period_s=10)
            retired = channel(self.uuid, "retired_pages", "NVML fields RETIRED")
            yield single(retired, self.retired_pages, period_s=10)
        else:
            yield self.probe(
                "remapped_rows remap_pending remap_failed",
                "RemappedRows",
                convert=lambda rows: (rows[0] + rows[1], bool(rows[2]), bool(rows[3])),
                period_s=10,
            )
        yield self.probe("pcie_replays", "PcieReplayCounter", period_s=10)
        yield self.xids()

    def retires_pages(self) -> bool:
        """Before Ampere, a GPU retires pages of faulty memory and remaps no rows."""
        return not succeeds(self.get, "RemappedRows") and succeeds(
            self.get, "RetiredPagesPendingStatus"
        )

    def retired_pages(self) -> int:
        causes = nvml.NVML_FI_DEV_RETIRED_SBE, nvml.NVML_FI_DEV_RETIRED_DBE
        return int(sum(map(self.field, causes)))

    def xids(self) -> Probe:
        events = None

        def read() -> list[Stamped]:
            nonlocal events
            found: list[Stamped] = []
            try:
                if events is None:
                    fresh = nvml.nvmlEventSetCreate()
                    nvml.nvmlDeviceRegisterEvents(
                        self.handle, nvml.nvmlEventTypeXidCriticalError, fresh
                    )
                    events = fresh
                for _ in range(1000):  # a failing GPU can raise them without end
                    code = nvml.nvmlEventSetWait_v2(events, 0).eventData
                    found.append((0, time.monotonic(), code))
            except nvml.NVMLError as error:
                if error.value != nvml.NVML_ERROR_TIMEOUT:
                    found.append((0, time.monotonic(), _explain(error.value)))
            return found

        return Probe([channel(self.uuid, "xid", "NVML events")], read, SLOW_S, stamped=True)

    def facts(self) -> Facts:
        get = self.get

        def ask(call: Callable[[], T]) -> T | None:
            return known(call, Exception)  # the binding may lack a constant, or give less

        def clocks() -> list[int]:
            return sorted(get("SupportedGraphicsClocks", max(get("SupportedMemoryClocks"))))

        def architecture() -> str:
            code = get("Architecture")
            return dict(enumerate(_ARCHITECTURES, start=2)).get(code, f"NVML architecture {code}")

        def sm_count() -> int:
            capability = get("CudaComputeCapability")
            cores_per_sm = 64 if capability == (6, 0) or (7, 0) <= capability <= (8, 0) else 128
            return int(get("NumGpuCores") // cores_per_sm)

        def remap_pending() -> bool:
            if self.retires_pages():
                return bool(get("RetiredPagesPendingStatus"))
            return bool(get("RemappedRows")[2])

        def highest(clock: int) -> float | None:
            return ask(lambda: get("MaxClockInfo", clock) * 1e6)

        def hottest(threshold: int) -> float | None:
            return ask(lambda: get("TemperatureThreshold", threshold))

        uncorrected = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        facts = _of_nvidia()
        facts.model, facts.byte_order = self.model, "little"
        facts.architecture = ask(architecture)
        facts.compute_capability = ask(lambda: "{}.{}".format(*get("CudaComputeCapability")))
        facts.driver = ask(nvml.nvmlSystemGetDriverVersion)
        facts.vbios = ask(lambda: get("VbiosVersion"))
        facts.serial = ask(lambda: get("Serial"))
        facts.pci_address = self.address or None
        facts.cores = ask(lambda: get("NumGpuCores"))
        facts.sm_count = ask(sm_count)
        facts.vgpu = ask(
            lambda: get("VirtualizationMode") == nvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU
        )
        facts.nvlinks = ask(lambda: len(self.nvlinks()))
        facts.nvlinks_up = ask(lambda: sum(self.nvlinks()))
        facts.retired_pages = ask(lambda: self.retired_pages() if self.retires_pages() else None)
        facts.persistence_mode = ask(lambda: bool(get("PersistenceMode")))
        facts.ecc = ask(lambda: bool(get("EccMode")[0]))
        facts.ecc_uncorrected_at_start = ask(lambda: get("TotalEccErrors", *uncorrected))
        facts.remap_pending = ask(remap_pending)
        facts.remap_failed = ask(lambda: bool(get("RemappedRows")[3]))
        facts.mig = ask(lambda: bool(get("MigMode")[0]))
        facts.turbo = ask(lambda: bool(get("AdaptiveClockInfoStatus")))
        facts.clock_min = ask(lambda: clocks()[0] * 1e6)
        facts.clock_max = highest(nvml.NVML_CLOCK_GRAPHICS)
        facts.sm_clock_max = highest(nvml.NVML_CLOCK_SM)
        facts.memory_clock_min = ask(lambda: min(get("SupportedMemoryClocks")) * 1e6)
        facts.memory_clock_max = highest(nvml.NVML_CLOCK_MEM)
        facts.clocks_mhz = ask(lambda: " ".join(map(str, clocks())))
        facts.memory_clocks_mhz = ask(
            lambda: " ".join(map(str, sorted(get("SupportedMemoryClocks"))))
        )
        facts.power_limit = ask(lambda: get("EnforcedPowerLimit") / 1e3)
        facts.power_management_limit = ask(lambda: get("PowerManagementLimit") / 1e3)
        facts.power_default_limit = ask(lambda: get("PowerManagementDefaultLimit") / 1e3)
        facts.power_management = ask(lambda: bool(get("PowerManagementMode")))
        facts.memory_total = ask(lambda: get("MemoryInfo").total)
        facts.memory_bus_width = ask(lambda: get("MemoryBusWidth"))
        facts.pcie_max_generation = ask(lambda: get("MaxPcieLinkGeneration"))
        facts.pcie_max_width = ask(lambda: get("MaxPcieLinkWidth"))
        facts.pcie_max_transfer_rate = ask(lambda: TRANSFER_RATES.get(get("PcieLinkMaxSpeed")))
        facts.fans = ask(lambda: get("NumFans"))
        facts.fan_speed_min = ask(lambda: get("MinMaxFanSpeed")[0])
        facts.fan_speed_max = ask(lambda: get("MinMaxFanSpeed")[1])
        facts.temperature_max = hottest(nvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX)
        facts.memory_temperature_max = hottest(nvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX)
        return facts


def _milli(value: int) -> Sequence[Value]:
    return (value / 1e3,)


def _mega(value: int) -> Sequence[Value]:
    return (value * 1e6,)
