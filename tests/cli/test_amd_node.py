"""The one-shot commands on a node of stand-in AMD GPUs, with the real worker and sampler."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from fakes import hip as stand_in
from fakes.smi import kernel_files
from support.commands import heatsoak

from heatsoak.cli import check
from heatsoak.devices.hip import masks

TESTS = Path(__file__).parents[1]
COVERS = {"MI250X": " W for its whole card", "MI300A": " W with its CPU", "MI300X": " W"}
WATTS = pytest.approx(500, rel=0.15)
"""The stand-in's energy counter follows the real clock, and a read may come late."""


@pytest.fixture(params=COVERS)
def model(request, hip, cpu_kernels, tree, monkeypatch):
    """Four GPUs, of which a mask hides the first."""
    node = getattr(stand_in, request.param) | {"gpus": 4, "memory_bytes": 2**30}
    vars(hip).update(node)
    root, nodes = tree(kernel_files(4)), masks.nodes
    monkeypatch.setattr(masks, "nodes", lambda _: nodes(root))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("PYTHONPATH", f"{TESTS}/fakes/amd_node:{TESTS}", prepend=os.pathsep)
    described = node | {"root": str(root), "kernels": cpu_kernels._name}
    monkeypatch.setenv("AMD_NODE", json.dumps(described))
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "3,2,1")
    return request.param


def printed(line):
    status, out, err = heatsoak(*line.split())
    assert status == 0, out + err
    return out.splitlines()


def watts(before, line):
    return float(re.search(rf"{before} (\d+) W", line)[1])


def test_burn(model):
    _, note = printed("burn -ggemm,256 -d0.5")
    assert watts(f"^  AMD Instinct {model}, fp64, results verified,", note) == WATTS
    assert note.endswith(COVERS[model])


def test_pulse(model):
    (line,) = printed("pulse -u 0.1 -d 0.1 -t 0.5")
    assert "edges, 99% within 1 µs" in line
    assert watts("peak", line) == WATTS
    assert line.endswith(COVERS[model])


def test_transfer(model):
    names = "(hipMemcpyAsync_PinnedToGPU|mapped_GPURdHost)/0/2/log2.N.:12/"
    _, *rows = printed(f"transfer --benchmark_filter={names}")
    assert [row.split()[3:5] for row in rows] == [["50", "GB/s"]] * 2


def test_sample(model, tmp_path):
    command = [sys.executable, "-m", "heatsoak", "sample", "--idle=0", "--out", tmp_path / "out"]
    said = subprocess.run([*command, "--", "sleep", "0.4"], capture_output=True, text=True).stderr
    (total,) = (
        line.split(" (")[0].split() for line in said.splitlines() if line.startswith("  total =")
    )
    expected = {
        "MI250X": {"card:amd-0", "card:amd-2"},
        "MI300A": {f"module:amd-{n}" for n in range(4)},  # the hidden one holds CPU cores too
        "MI300X": {"amd-1", "amd-2", "amd-3"},
    }
    assert set(total[2::2]) == expected[model]


def test_check(model, tmp_path, monkeypatch):
    """The stand-in's rates are far from any peak, so small sizes leave the verdict to peers."""
    config, small = yaml.safe_load(check.EXAMPLE.read_text()), {"duration": "10ms", "warmup": 0}
    sizes = {
        "gemm": {"size": 256},
        "burn": {"memory": "50%"},
        "memtest": {"memory": "0.05%"},
    }
    config["experiments"] = {
        name: entry
        | (small | sizes.get(entry["workload"], {}) if "device" in entry else {"size": "64KiB"})
        for name, entry in config["experiments"].items()
        if entry.get("device") != "cpu"
    }
    monkeypatch.setattr(check, "EXAMPLE", tmp_path / "small.yaml")
    check.EXAMPLE.write_text(yaml.safe_dump(config))
    lines = [" ".join(line.split()) for line in printed("check --local")]
    for name in config["experiments"]:
        assert [x for x in lines if x.startswith(f"pass {name} gpu 0, gpu 1, gpu 2")], name
    assert "the driver shows 3 of the 4 GPUs; ROCR_VISIBLE_DEVICES is set" in "\n".join(lines)
    assert lines[-1].endswith("sound? Yes.")
