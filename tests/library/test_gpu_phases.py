"""A phase around work on a real GPU. Each case has a process of its own, without a context."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.nvidia]

LIBRARIES = {
    "torch": """
import torch
def matrix():
    return torch.randn(8192, 8192, device="cuda")
def wait():
    torch.cuda.synchronize()
def side_stream():
    return torch.cuda.stream(torch.cuda.Stream())
def replay(work):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    graph.replay()
""",
    "cupy": """
import cupy
def matrix():
    return cupy.arange(8192**2, dtype="float32").reshape(8192, 8192) % 7 / 7
def wait():
    cupy.cuda.runtime.deviceSynchronize()
def side_stream():
    return cupy.cuda.Stream(non_blocking=True)
def replay(work):
    with side_stream() as stream:
        stream.begin_capture()
        work()
        stream.end_capture().launch()
        stream.synchronize()
""",
}
START = """
import ctypes, json, time
from heatsoak import Sampler
"""


@pytest.fixture(params=LIBRARIES)
def run(request):
    """Runs a script with the library's calls, and gives what it prints as JSON."""
    if not find_spec(request.param):
        pytest.skip(f"needs {request.param}")

    def script(text):
        command = [sys.executable, "-c", START + LIBRARIES[request.param] + text]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    return script


def test_a_phase_holds_the_time_and_energy_of_its_own_products(run):
    phases = run("""
a = matrix()
def products():
    for _ in range(30):
        a @ a
products()
wait()
with Sampler(devices="gpu:0", idle=0) as sampler:
    with sampler.phase("waited"):
        products()
        wait()
    with sampler.phase("queued"):
        products()
    with sampler.phase("side stream"), side_stream():
        products()
    products()
    with sampler.phase("rest"):
        time.sleep(0.5)
rows = sampler.energy().query("domain == 'total'").eval("seconds = end - start")
print(rows.set_index("phase").to_json(orient="index"))
""")
    for name in ("queued", "side stream"):
        for figure in ("seconds", "energy"):
            assert phases[name][figure] == pytest.approx(phases["waited"][figure], rel=0.25)
    assert phases["rest"]["power"] < phases["queued"]["power"] / 2


def test_a_phase_opens_no_context(run):
    active = run("""
cuda = ctypes.CDLL("libcuda.so.1")
with Sampler(idle=0) as sampler:
    with sampler.phase("before cuInit"):
        pass
    cuda.cuInit(0)
    with sampler.phase("after cuInit"):
        pass
flags, active = ctypes.c_uint(), ctypes.c_int(-1)
cuda.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
print(active.value)
""")
    assert active == 0


def test_a_phase_within_a_capture_leaves_the_graph_whole(run):
    value = run("""
a = matrix()
a *= 0
a += 1
wait()
def work():
    global a
    with sampler.phase("captured"):
        a += 1
with Sampler(idle=0) as sampler:
    replay(work)
print(float(a[0, 0]))
""")
    assert value == 2
