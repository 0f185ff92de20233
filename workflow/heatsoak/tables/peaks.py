"""A result as a share of its device's peak, and of what a sound device gives. See docs/peaks.md."""

import math
from collections.abc import Callable, Mapping

from heatsoak.store.declaration import LINK_SHARE, Metric
from heatsoak.store.facts import Facts
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.store.records import Record
from heatsoak.tables import gpu_models

SHARE_OF_PEAK = "share_of_peak"
SHARE_PER_CLOCK = "share_per_clock"
SHARE_OF_EXPECTED = "share_of_expected"

# Shares of the peak for a model that was never measured. They are low on purpose.
_ASSUMED = {"arithmetic": 0.70, "memory": 0.80, "link": 0.75}
# Below this order, the last tiles of a product can leave most SMs idle for 6% of the time.
_LARGE_ORDER, _SMALLER_ORDER_SHARE = 12288, 0.95
_LARGEST_CACHE_BYTES = 128 * 2**20
# In sizes of the cache: the data that it cannot serve, and the data that hides a kernel's start.
_OUT_OF_CACHE, _FAR_OUT_OF_CACHE = 3, 16
_SHORTEST_S, _MOST_CLOCK_ERROR, _MOST_PER_CLOCK = 0.5, 0.03, 1.05


class _Unknown(Exception):
    """Why a share cannot be given."""


def figures(record: Record, outcome: Outcome, sensed: Mapping[str, float]) -> list[Figure]:
    """The shares of the first result that has a ceiling. `sensed` is the run's telemetry."""
    declared = record.declaration.metrics if record.declaration.stepped else {}
    for figure in outcome.figures:
        metric = declared.get(figure.metric)
        if metric and metric.ceiling and figure.value is not None:
            return _Shares(record, outcome, sensed, figure, metric).figures()
    return []


class _Shares:
    def __init__(
        self,
        record: Record,
        outcome: Outcome,
        sensed: Mapping[str, float],
        result: Figure,
        metric: Metric,
    ) -> None:
        self._outcome, self._sensed, self._metric = outcome, sensed, metric
        self._rate, self._step_work = result.value or 0.0, outcome.work.get(result.metric, 0.0)
        self._facts = record.facts_of(outcome.device_id)
        self._model = gpu_models.find(outcome.model, self._facts.chip or "")
        self._cache_bytes = self._model.cache_bytes if self._model else _LARGEST_CACHE_BYTES
        axes = record.params | outcome.columns
        self._dtype, self._size = str(axes.get("dtype")), axes.get("size")

    def figures(self) -> list[Figure]:
        found = [_figure(SHARE_OF_PEAK, self._of_peak)]
        if self._outcome.on_gpu and self._metric.ceiling == "arithmetic":
            found.append(_figure(SHARE_PER_CLOCK, self._per_clock))
        if self._outcome.on_gpu and self._metric.near_ceiling:
            assumed = self._metric.ceiling != "link" and self._measured_share() is None
            note = "the expected value is low on purpose, because this model was never measured"
            if self._outcome.vendor in gpu_models.UNPROVEN_VENDORS:
                note = "no sound GPU of this model was ever measured"
            found.append(_figure(SHARE_OF_EXPECTED, self._of_expected, note if assumed else ""))
        return found

    def _of_peak(self) -> float:
        if not self._outcome.on_gpu:
            raise _Unknown("a CPU's peak is not known for certain")
        if self._metric.ceiling == "link":
            return self._of_link()
        if self._metric.ceiling == "arithmetic":
            return self._rate / self._flop_per_clock() / self._fact(self._known_model().clock_fact)
        self._require_whole_gpu()
        known = self._model.bytes_per_memory_clock if self._model else 0
        clock = self._fact(Facts.memory_clock_max.name)
        bus_rate = clock * (known or 2 * self._fact(Facts.memory_bus_width.name) / 8)
        passes = 2 if self._metric.ceiling == "copy" else 1
        share = passes * self._rate / bus_rate
        if share > 1 or passes * self._step_work < _OUT_OF_CACHE * self._cache_bytes:
            raise _Unknown(
                "the data may have come from a cache, so the memory's peak does not apply"
            )
        return share

    def _of_link(self) -> float:
        stated = next((x for x in self._outcome.figures if x.metric == LINK_SHARE), None)
        if stated is None or stated.value is None:
            raise _Unknown(stated.note if stated else "the peak of its route is not known")
        return stated.value

    def _per_clock(self) -> float:
        flop_per_clock = self._flop_per_clock()
        if not (clock := self._sensed.get("clock")):
            raise _Unknown("the clock was not read during the run")
        return self._rate / flop_per_clock / clock

    def _of_expected(self) -> float:
        ceiling, sizes = str(self._metric.ceiling), self._metric.near_ceiling
        share = self._per_clock() if ceiling == "arithmetic" else self._of_peak()
        if sizes and not (isinstance(self._size, int) and self._size in sizes):
            raise _Unknown(f"only {sizes} comes close to the peak")
        expected = self._measured_share() or _ASSUMED[ceiling]
        if ceiling == "link":
            return share / expected
        window = self._outcome.window
        if not window or window.end - window.start < _SHORTEST_S:
            raise _Unknown(f"it was measured for less than {_SHORTEST_S} s")
        if ceiling == "memory":
            self._known_model()
            if self._step_work < _FAR_OUT_OF_CACHE * self._cache_bytes:
                raise _Unknown(f"its data is less than {_FAR_OUT_OF_CACHE} times the cache")
            return share / expected
        if self._sensed.get("clock_error", math.inf) > _MOST_CLOCK_ERROR:
            raise _Unknown("the clock was read too few times to know its mean")
        if share > _MOST_PER_CLOCK:
            raise _Unknown("it did more work than is possible at the measured clock")
        large = isinstance(self._size, int) and self._size >= _LARGE_ORDER
        return share / (expected if large else expected * _SMALLER_ORDER_SHARE)

    def _measured_share(self) -> float | None:
        key = self._dtype if self._metric.ceiling == "arithmetic" else str(self._metric.ceiling)
        return self._model.measured.get(key) if self._model else None

    def _flop_per_clock(self) -> float:
        self._require_whole_gpu()
        model = self._known_model()
        if self._dtype not in model.flop_per_clock:
            raise _Unknown(f"its peak in {self._dtype} is not known for certain")
        return model.flop_per_clock[self._dtype] * self._fact(model.cores_fact) / model.cores_per_sm

    def _known_model(self) -> gpu_models.GpuModel:
        if not self._model:
            raise _Unknown(f"the peak of the {self._outcome.model} is not known for certain")
        return self._model

    def _require_whole_gpu(self) -> None:
        if self._facts.parent or self._facts.mig or self._facts.vgpu:
            raise _Unknown("the peak of a MIG slice or a virtual GPU is not known for certain")
        if self._facts.is_partition:
            raise _Unknown("the peak of a partition of a GPU is not known for certain")

    def _fact(self, name: str) -> float:
        value = self._facts.stored.get(name)
        if not (isinstance(value, int | float) and value > 0):
            raise _Unknown(f"its peak is not known, because the GPU does not report {name}")
        return value


def _figure(metric: str, share: Callable[[], float], note: str = "") -> Figure:
    try:
        return Figure(metric, share(), "1", note=note)
    except _Unknown as reason:
        return Figure(metric, None, "1", note=str(reason))
