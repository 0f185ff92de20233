"""A square wave of power."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from heatsoak import units
from heatsoak.devices.gpus import Gpu
from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Axis, Declaration, Metric
from heatsoak.workloads.base import DeviceWorkload, Lane, Load, Pace
from heatsoak.workloads.fields import AnyCase, Duration

if TYPE_CHECKING:
    from heatsoak.workloads.pulse.wave import Wave

Whole = Annotated[int, Field(ge=0), BeforeValidator(units.count)]


class Pulse(DeviceWorkload):
    """[Switches between full load and rest](../docs/burns.md#pulse) on a fixed schedule. If many
    nodes pulse together, they stress the site's power supply. The metric `flops` covers the up
    phases. `edge_error` is how late a switch came, as the 99th percentile."""

    name = "pulse"
    declares = Declaration(
        metrics={
            "flops": Metric("FLOP/s", note="within up phases"),
            **dict.fromkeys(["edge_error", "worst_edge_error", "drift"], Metric("s", None)),
        },
        axes={"up": Axis("s"), "down": Axis("s")},
        methods="Pulses follow an absolute schedule, and their rate counts only the up phases.",
        pulsed=True,
    )

    up: Duration = 1.0
    """The length of each full load, from 1 ms to a day."""
    down: Duration = 1.0
    """The length of each rest, from 1 ms to a day."""
    level: Annotated[Literal["idle", "low", "medium"], AnyCase] = "idle"
    """The load in a down phase. These mean no load, 1/16 of full load, and 1/4 of full load."""
    cores: Whole = 0
    """With a GPU: the number of CPU cores that work in the up phases, and sleep in the others."""
    dropouts: bool = False
    """Add random idle periods of 1 to 4 s. About half of all 6 s periods get one."""
    seed: Whole = 0
    """The random seed of the dropouts. They are the same on every device and in every repeat."""

    @model_validator(mode="after")
    def _playable(self) -> Self:
        for key, seconds in (("up", self.up), ("down", self.down)):
            if not 1e-3 <= seconds <= 86400:
                raise ValueError(f"{key} is {units.show_seconds(seconds)}; give 1 ms to a day")
        if self.up + self.down > self.duration + 1e-9:
            raise ValueError(
                f"one period, {units.show_seconds(self.up + self.down)}, is longer than the "
                f"duration, {units.show_seconds(self.duration)}"
            )
        if self.device == "cpu":  # `threads` says how many
            self.__dict__.update(cores=0)
        return self

    def pace(self) -> Pace:
        return Pace(self.warmup, self.duration, batch_s=0)

    def cpu_request(self) -> tuple[str, int | None] | None:
        return ("all", self.cores) if self.cores else super().cpu_request()

    def rounds(self, topology: Topology) -> list[list[Lane]]:
        if not self.cores:
            return super().rounds(topology)
        followers = {"device": "cpu", "threads": self.cores, "level": "idle"}
        parts = (self.model_copy(update={"cores": 0, **each}) for each in ({}, followers))
        return [[lane for part in parts for lane in part.rounds(topology)[0]]]

    def wave(self) -> "Wave":
        from heatsoak.workloads.pulse.wave import LEVELS, Wave

        seed = self.seed if self.dropouts else None
        return Wave(round(self.up * 1e9), round(self.down * 1e9), LEVELS[self.level], seed)

    def on_cpu(self, cpus: tuple[int, ...], topology: Topology, stack: ExitStack) -> Load:
        from heatsoak.workloads.pulse.cpu import CpuPulses

        return CpuPulses(self.wave(), cpus, topology, stack)

    def on_gpu(self, gpu: Gpu, stack: ExitStack) -> Load:
        from heatsoak.workloads.pulse.gpu import GpuPulses

        return GpuPulses(self.wave(), gpu, stack)
