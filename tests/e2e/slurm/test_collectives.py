"""Collectives over shaped links, under the real Slurm and MPI."""

import pytest
from support.wired_cluster import MPI_ENV, RATE_MBIT

pytestmark = pytest.mark.slurm
LINK = RATE_MBIT * 1e6 / 8 * 1448 / 1514
"""In B/s. A frame of 1514 bytes holds 1448 of TCP's payload."""
CONFIG = """
defaults: {repeats: 1, duration: 1s, warmup: 0}
plots: {timelines: 0}
targets:
  rack: {nodes: "cpu[1-2],gpu1", gpus: 0}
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
    project = wired_site.project(CONFIG)
    project.env |= MPI_ENV
    project.snakemake("--profile", "slurm")
    rows = project.table("measurements").query("metric == 'bus_bandwidth'")
    assert sorted(rows["host"]) == ["cpu[1-2]"] * 2 + ["cpu[1-2],gpu1"]
    assert rows.query("op == 'broadcast'")["value"].item() == pytest.approx(LINK, rel=0.05)
    # Where both ends send, MPI's handshakes wait behind the data, and the ends may take turns.
    assert rows["value"].between(0.4 * LINK, 1.05 * LINK).all()
