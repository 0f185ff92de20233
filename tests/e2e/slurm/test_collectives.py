"""Collectives over shaped links, under the real Slurm and MPI."""

import pytest
from support.wired_cluster import MPI_ENV, RATE_MBIT

pytestmark = pytest.mark.slurm
LINK = RATE_MBIT * 1e6 / 8 * 1448 / 1514
"""In B/s. A frame of 1514 bytes holds 1448 of TCP's payload."""
SETTINGS = """
defaults: {repeats: 1, duration: 1s, warmup: 0}
plots: {timelines: 0}
targets:
  rack: {nodes: "cpu[1-2],gpu1", gpus: 0}
"""
EXPERIMENTS = """
experiments:
  pair:
    workload: collective
    op: [all_reduce, broadcast]
    size: 4MiB
    node_count: 2
    ranks_per_node: 1
  whole: {workload: collective, op: all_gather, size: 6MiB, ranks_per_node: 1}
"""


def test_the_bus_bandwidth_is_bounded_by_the_links(wired_site):
    project = wired_site.project(SETTINGS + EXPERIMENTS)
    project.env |= MPI_ENV
    project.snakemake("--profile", "slurm")
    rows = project.table("measurements").query("metric == 'bus_bandwidth'")
    assert sorted(rows["host"]) == ["cpu[1-2]"] * 2 + ["cpu[1-2],gpu1"]
    assert 0.8 < rows.query("op == 'broadcast'")["value"].item() / LINK < 1.03
    # Where both ends send, MPI's handshakes wait behind the data, and the ends may take turns.
    assert rows["value"].between(0.3 * LINK, 1.05 * LINK).all()


def test_a_group_runs_beside_other_loads_and_never_passes_for_a_drained_node(wired_site):
    wired_site.set_node("gpu1", "drain")
    project = wired_site.project(
        f"""{SETTINGS}
experiments:
  busy:
    solo: false
    together:
      - {{workload: collective, size: 1MiB, ranks_per_node: 1}}
      - {{workload: gemm, device: cpu, size: 256, threads: 1}}
accept: {{floors: [{{metric: bus_bandwidth, min: 1 MB/s}}, {{metric: flops, min: 1M}}]}}
"""
    )
    project.env |= MPI_ENV
    project.snakemake("--profile", "slurm", ok=False)
    rows = project.table("measurements").query("metric in ['bus_bandwidth', 'flops']")
    assert dict(zip(rows.host, rows.metric, strict=True)) == {
        "cpu[1-2]": "bus_bandwidth",
        "cpu1": "flops",
        "cpu2": "flops",
    }
    said = project.heatsoak("accept", project.results(), ok=False)
    assert "The group cpu[1-2],gpu1 not measured" in said
    assert "not judged" not in said

    wired_site.set_node("gpu1", "resume")
    project.snakemake("--profile", "slurm", "--config", "redo=retest")
    rows = project.table("measurements").query("metric == 'bus_bandwidth'")
    assert rows["host"].tolist() == ["cpu[1-2],gpu1"]


def test_a_dead_link_fails_a_collective_and_condemns_no_node(wired_site):
    wired_site.slurm.cut_path("cpu1", "gpu1")
    keys = "op: all_to_all, size: 1KiB, ranks_per_node: 1"
    project = wired_site.project(f"{SETTINGS}experiments: {{e: {{workload: collective, {keys}}}}}")
    project.env |= MPI_ENV
    project.snakemake("--profile", "slurm", ok=False)
    said = project.heatsoak("accept", project.results(), ok=False)
    assert "The group cpu[1-2],gpu1 not measured" in said
    assert "`network`" in said
    assert "Drain" not in said
