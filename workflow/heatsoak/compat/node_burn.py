"""node-burn's flags as config entries, and records as its result lines."""

import socket
from collections.abc import Iterator
from typing import Any

from heatsoak.errors import HeatsoakError, suggest
from heatsoak.host import own_rank
from heatsoak.store.outcomes import Outcome
from heatsoak.store.records import Record
from heatsoak.units import show

_SIZES = {"gemm": "4000", "stream": "500000000", "burn": ""}
_ON_CPU = dict.fromkeys(["tf32", "fp16", "bf16", "fp8"], "fp32")
# node-burn's names for Cray's energy counters, in its order.
_DOMAINS = {"node": "total", "node:cpu": "cpu"} | {
    f"node:{theirs}{number}": f"{ours}{number}"
    for theirs, ours in (("accel", "gpu"), ("cpu", "cpu"))
    for number in range(4)
}


def loads(gpu: str, cpu: str, gpu_device: str, dtype: str | None) -> list[dict[str, Any]]:
    """A config entry for each of the flags --gpu and --cpu that names a kind."""
    on_gpu, on_cpu = {"device": gpu_device}, {"device": "cpu"}
    if dtype:  # for both devices, as node-burn's build option is
        on_gpu["dtype"], on_cpu["dtype"] = dtype, _ON_CPU.get(dtype.lower(), dtype)
    found = [*_load("--gpu", gpu, on_gpu), *_load("--cpu", cpu, on_cpu)]
    if not found:
        raise HeatsoakError("there is nothing to burn; give --gpu or --cpu a kind, as in -ggemm")
    return found


def _load(flag: str, text: str, keys: dict[str, Any]) -> list[dict[str, Any]]:
    kind, _, number = (word.strip() for word in text.lower().partition(","))
    if kind in ("", "none"):
        return []
    if kind not in _SIZES:
        raise HeatsoakError(f"{flag}: unknown kind '{kind}'; {suggest(kind, ['none', *_SIZES])}")
    amount = {"memory": number or 0} if kind == "burn" else {"size": number or _SIZES[kind]}
    return [{"workload": kind, **keys, **amount}]


def lines(record: Record, kinds: dict[str, str], batch: bool) -> Iterator[str]:
    """Exactly node-burn's lines. Without `batch`, a line of sensor readings follows each."""
    from heatsoak.tables import energy

    host, good = socket.gethostname(), [x for x in record.outcomes if x.status == "ok"]
    for outcome in good:
        yield f"{host}:{outcome.device[:3]} {_result(record, outcome, kinds[outcome.device[:3]])}"
        if not batch:
            found = {x.metric: x.value for x in energy.figures(record, outcome)}
            limit = record.facts_of(outcome.device_id).power_limit
            dtype = (record.params | outcome.columns)["dtype"]
            notes = [outcome.model, str(dtype), "results verified"]
            card = energy.of_card(record, outcome)
            if watts := card.power if card else found.get("power"):
                drawn = show(watts, "W") + (f" of {limit:g} W" if limit else "")
                notes.append(drawn + energy.beyond(record, outcome))
            yield f"  {', '.join(filter(None, notes))}"
    # The counters are the node's, so one rank speaks for it.
    if good and own_rank.first_on_node():
        watts_of = {x.domain: x.power for x in energy.energy(record) if x.phase == "measure"}
        known = [
            f"{y} {watts_of[x]:.0f}" for x, y in _DOMAINS.items() if watts_of.get(x) is not None
        ]
        if known:
            yield f"{host}:power [{', '.join(known)}]"


def _result(record: Record, outcome: Outcome, kind: str) -> str:
    from heatsoak.workloads.gemm.precisions import PRECISIONS

    measured, rate = outcome.batches[-1], (outcome.figures[0].value or 0) / 1e9
    unit = "GB/s" if kind == "stream" else "GFlops"
    line = f"{sum(measured.steps):6d} iterations, {rate:8.2f} {unit}, "
    line += f"{sum(measured.elapsed_s):8.1f} seconds"
    if kind == "stream":
        return line
    axes: dict[str, Any] = record.params | outcome.columns
    inputs, output, *_ = PRECISIONS[axes["dtype"]]
    footprint = outcome.memory_bytes or (2 * inputs + output) * axes["size"] ** 2
    return f"{line}, {footprint / 1e9:8.3f} Gbytes"
