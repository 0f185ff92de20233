"""PyTorch as the audit's yardstick. It is imported only when it is used."""

import time
from functools import partial

from heatsoak.host.cpus import Topology
from heatsoak.workloads.gemm.model import Gemm

BATCH_S, SETTLE_S, TURN_S = 0.05, 0.07, 0.12
LONG_TURN_S = 1.0
"""At its power limit, a GPU's clock swings by 10% about once a second."""
WARMUP_S = 1.2
"""A GPU that was idle runs above its power limit for 0.8 s, and then 20% too slowly for 0.2 s."""


def gpu_properties():
    import torch

    return torch.cuda.get_device_properties(0)


def rate(run, steps, seconds):
    """Steps in a second, over batches of `steps`. `run` gives the seconds of each."""
    end, times_s = time.monotonic() + seconds, []
    while not times_s or time.monotonic() < end:
        times_s.append(run(steps))
    return steps * len(times_s) / sum(times_s)


def on_the_wall(step, wait, steps):
    start = time.monotonic()
    for _ in range(steps):
        step()
    wait()
    return time.monotonic() - start


def batch_steps(run):
    """How many steps fill a batch. Each trial times a step better than the last."""
    steps = 1
    run(steps)  # may compile or upload
    for _ in range(3):
        if (steps := max(1, round(BATCH_S * rate(run, steps, 0)))) == 1:
            break
    return steps


def replayed(step):
    """A function that times a number of replays of a graph, and the steps in that graph."""
    import torch

    torch.cuda.synchronize()
    step_s = min(on_the_wall(step, torch.cuda.synchronize, 1) for _ in range(2))
    steps = max(1, min(512, round(0.01 / step_s)))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(steps):
            step()
    return partial(on_the_wall, graph.replay, torch.cuda.synchronize), steps


def product(on_gpu, dtype, order):
    """On values that are uniform in (-1, 1) at the type's full precision."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = dtype == "tf32"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    where, padded = "cuda" if on_gpu else "cpu", order + -order % 16 * (dtype == "fp8")
    kinds = {"fp64": "float64", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}
    a, b = (
        torch.empty(padded, padded, dtype=torch.float64, device=where)
        .uniform_(-1, 1)
        .to(getattr(torch, kinds.get(dtype, "float32")))
        for _ in range(2)
    )
    c = torch.empty_like(a, dtype=torch.bfloat16 if dtype == "fp8" else a.dtype)
    if dtype == "fp8":
        one = torch.ones((), device=where)
        return partial(torch._scaled_mm, a, b.T, one, one, out_dtype=c.dtype, out=c)
    return partial(torch.mm, a, b, out=c)


def products_in_turns(device, dtype, order, turn_s):
    """The FLOP/s of heatsoak's `gemm`, as it times itself, and of PyTorch by the wall clock.

    They take turns without a pause, so both meet the same temperature. In the order ABBA a steady
    drift cancels, and each turn first lets the clock settle under its own kernel.
    """
    on_gpu = device != "cpu"
    step = product(on_gpu, dtype, order)  # its graph does not keep the matrices alive
    theirs, each = replayed(step) if on_gpu else (partial(on_the_wall, step, lambda: None), 1)
    ((lane,),) = Gemm(device=device, dtype=dtype, size=order).rounds(Topology())
    with lane.open() as load:
        steps = {run: batch_steps(run) for run in (load.run, theirs)}
        rate(theirs, steps[theirs], WARMUP_S)
        rates = dict.fromkeys(steps, 0.0)
        for run in (load.run, theirs, theirs, load.run):
            rate(run, steps[run], SETTLE_S)
            rates[run] += rate(run, steps[run], turn_s) / 2
    return 2 * order**3 * rates[load.run], 2 * order**3 * each * rates[theirs]


def rewriting_rate(size_bytes):
    """The B/s, read and written, at which it inverts every word of this much GPU memory."""
    import torch

    words = torch.randint(2**31, (size_bytes // 4,), dtype=torch.int32, device="cuda")
    # PyTorch loses 5% on a tensor of over 4 GiB, and more with 64-bit words.
    pieces = words.split(2**28)
    run, each = replayed(lambda: [piece.bitwise_not_() for piece in pieces])
    return 2 * size_bytes * each * rate(run, batch_steps(run), TURN_S)
