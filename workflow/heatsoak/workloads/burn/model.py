"""A load that draws as much power as a device can."""

import math
from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from heatsoak import units
from heatsoak.devices.gpus import Gpu
from heatsoak.host.cpus import Topology
from heatsoak.store.declaration import Axis, Declaration, Metric
from heatsoak.workloads.base import DeviceWorkload, Load
from heatsoak.workloads.burn.level import NOTE, AtLevel
from heatsoak.workloads.fields import AnyCase


def _fraction(value: object) -> float:
    """NaN if it has another unit than %."""
    text = str(value).strip()
    number, unit = units.split(text.removesuffix("%"))
    return math.nan if unit else float(number / 100 if text.endswith("%") else number)


def _share(value: object) -> float:
    if not 0 <= (share := _fraction(value)) <= 0.95:
        raise ValueError(
            f"'{value}' is not a share of the free memory; write 0% to 95%, or 0 to 0.95"
        )
    return share


def _level(value: object) -> float:
    if not 0.05 <= (level := _fraction(value)) <= 1:
        raise ValueError(f"'{value}' is not a level; write 5% to 100%, or 0.05 to 1")
    return level


class Burn(DeviceWorkload):
    """Makes a device draw [as much power as possible](../docs/burns.md#burn), and checks every
    result. A GPU multiplies matrices. A CPU does 12 flop on each byte that it reads from memory.
    The inputs change during the run, and `sdc` runs now and then. The metrics are `flops` and
    `sustained`. `sustained` is the rate of the last quarter, divided by that of the first 2 s."""

    name = "burn"
    declares = Declaration(
        metrics={
            "flops": Metric("FLOP/s", ceiling="arithmetic"),
            "bandwidth": Metric("B/s", ceiling="memory"),
            "sustained": Metric("1", None),
        },
        methods="A burn checks the result of every step.",
    )

    dtype: Annotated[Literal["auto", "fp64", "fp32", "tf32", "fp16", "bf16", "fp8"], AnyCase] = (
        "auto"
    )
    """With `auto`, a GPU tries each type briefly, and keeps the one that draws the most power. A
    CPU always uses fp64."""
    memory: Annotated[float, BeforeValidator(_share)] = 0.0
    """The share of the free memory to fill and check, from `0%` to `95%`. With 0, the data is just
    too large for the caches."""
    level: Annotated[float, BeforeValidator(_level)] = 1.0
    """The share of the time that the device works, from `5%` to `100%`. It rests for the remainder
    of every 10 ms. Below 100%, the rates are means over work and rest, and are not judged."""

    @model_validator(mode="after")
    def _cpu_has_one_type(self) -> Self:
        if self.device == "cpu":
            self.__dict__.update(dtype="fp64")
        return self

    def declaration(self) -> Declaration:
        full = super().declaration()
        if self.level == 1:
            return full
        means = {name: Metric(x.unit, None, note=NOTE) for name, x in full.metrics.items()}
        return replace(
            full,
            metrics=means | {"share_at_work": Metric("1", None)},
            axes=full.axes | {"level": Axis("share")},
            methods=f"{full.methods} Below full load, it rests for a part of every 10 ms.",
        )

    def expected_s(self) -> float:
        trials_s = 4 if self.dtype == "auto" else 0
        return super().expected_s() + trials_s

    def timeout_s(self) -> float:
        # A few cores may have to fill a terabyte.
        return super().timeout_s() + (1800 * self.memory if self.device == "cpu" else 0)

    def on_cpu(self, cpus: tuple[int, ...], topology: Topology, stack: ExitStack) -> Load:
        from heatsoak.workloads.burn.cpu import CpuBurn

        return self._at_level(CpuBurn(self.memory, cpus, topology, stack))

    def on_gpu(self, gpu: Gpu, stack: ExitStack) -> Load:
        from heatsoak.workloads.burn.gpu import GpuBurn

        return self._at_level(GpuBurn(self.dtype, self.memory, gpu, stack))

    def _at_level(self, load: Load) -> Load:
        return load if self.level == 1 else AtLevel(load, self.level)
