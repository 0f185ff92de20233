"""Faults planted in shaped links, from the config to the verdict."""

import csv
from itertools import permutations
from statistics import median

import pytest
import yaml
from support.cluster import NODES, wait_for
from support.wired_cluster import MPI_ENV, RATE_MBIT

pytestmark = pytest.mark.slurm
PAIRS = set(permutations(NODES, 2))
MILD = ("pass", "suspect")
KEYS = {"size": "1MiB", "duration": "200ms", "link_timeout": "3s", "repeats": 1}


def payload_rate(mbit):
    """In B/s. A frame of 1514 bytes holds 1448 of TCP's payload."""
    return mbit * 1e6 / 8 * 1448 / 1514


def configured(site, **keys):
    """The shipped example, on the nodes and the rate of this cluster."""
    project = site.project()
    config = yaml.safe_load(
        (project.folder / "config/examples/network-acceptance.yaml").read_text()
    )
    config |= {"campaign": "baseline", "plots": {"timelines": 0}}
    config["targets"]["delivery"] = {"nodes": ",".join(NODES), "gpus": 0}
    config["experiments"]["pairs"] |= KEYS | keys
    rate, latency = config["accept"]["floors"]
    rate["min"], latency["max"] = "1 MB/s", "1 s"
    config["accept"]["floors"] = [rate, latency] if "measure" in keys else [rate]
    project.configure(yaml.safe_dump(config))
    project.env |= MPI_ENV
    return project


def measure(site, **keys):
    project = configured(site, **keys)
    project.snakemake("--profile", "slurm")
    return project


def results(project, metric):
    rows = project.table("measurements").query("metric == @metric").dropna(subset="value")
    return dict(zip(zip(rows.host, rows.peer, strict=True), rows.value, strict=True))


def assert_rates(project, mbit):
    """Each pair has its shaped rate, and a pair with 0 has no figure."""
    shaped = dict.fromkeys(PAIRS, RATE_MBIT) | mbit
    expected = {pair: payload_rate(rate) for pair, rate in shaped.items() if rate}
    found = results(project, "bandwidth")
    assert found.keys() == expected.keys()
    shares = [found[pair] / expected[pair] for pair in expected]
    # A busy host only slows a link, so the best pair shows how exact the figures are.
    assert max(shares) == pytest.approx(1, abs=0.03), found
    assert median(shares) > 0.85, found
    assert min(shares) > 0.6, found


def failures(project):
    """All that `accept` refuses, as (host, peer, action), and its text."""
    table = project.heatsoak("accept", project.results(), "--csv", ok=False).splitlines()
    rows = csv.DictReader(line for line in table if line.count(",") > 10)
    found = {(x["host"], x["peer"], x["action"]) for x in rows if x["verdict"] not in MILD}
    return found, project.heatsoak("accept", project.results(), ok=False)


def test_an_even_network_passes(wired_site):
    # The latency of a short message would show the load on this host, and not the link.
    project = measure(wired_site, measure=["latency", "bandwidth"])
    assert_rates(project, {})
    one_way_s = dict.fromkeys(PAIRS, 2**20 / payload_rate(RATE_MBIT))
    assert results(project, "latency") == pytest.approx(one_way_s, rel=0.25)
    assert "4 of 4 measured" in project.heatsoak("accept", project.results())


def test_a_slow_sender_is_drained_and_a_slow_path_is_named(wired_site):
    wired_site.slurm.slow_sender("cpu2", 100)
    wired_site.slurm.slow_path("gpu1", "cpu1", 50)
    project = measure(wired_site)
    assert_rates(project, {x: 100 for x in PAIRS if x[0] == "cpu2"} | {("gpu1", "cpu1"): 50})
    found, said = failures(project)
    assert found == {("cpu2", "", "drain"), ("gpu1", "cpu1", "inspect")}, said
    assert "as a sender, it is slow" in said
    assert "Drain: cpu2\n" in said


def test_a_dead_path_is_named_and_a_slow_receiver_is_drained(wired_site):
    wired_site.slurm.cut_path("cpu1", "gpu1")
    wired_site.slurm.slow_receiver("gpu2", 100)
    project = measure(wired_site)
    dead = {("cpu1", "gpu1"): 0, ("gpu1", "cpu1"): 0}
    assert_rates(project, {x: 100 for x in PAIRS if x[1] == "gpu2"} | dead)
    found, said = failures(project)
    assert found == {("gpu2", "", "drain"), *((*pair, "inspect") for pair in dead)}, said
    assert "as a receiver, it is slow" in said
    assert "a dead path" in said


def test_an_unplugged_node_is_drained(wired_site):
    wired_site.slurm.unplug("cpu1")
    project = measure(wired_site)
    assert_rates(project, {x: 0 for x in PAIRS if "cpu1" in x})
    found, said = failures(project)
    assert found == {("cpu1", "", "drain")}, said


@pytest.mark.parametrize(("dead", "slurm_knows"), [("cpu1", True), ("gpu1", False)])
def test_a_node_that_dies_is_named_and_the_rest_are_measured(wired_site, dead, slurm_knows):
    """cpu1 leads the job. It notices the death of another node long before Slurm does."""
    project = configured(wired_site)
    counter = "ip", "netns", "exec", dead, "cat", "/sys/class/net/fabric/statistics/tx_bytes"
    with project.running("--profile", "slurm") as snakemake:
        wait_for(lambda: int(wired_site.run(*counter)) > 2**22, "the first round")
        wired_site.slurm.power_off(dead)
        if not slurm_knows:
            wait_for(project.records, "the job to give up", 200)
        wired_site.set_node(dead, "down")
        snakemake.finish(ok=False)
    found, said = failures(project)
    assert found == {(node, "", "retest") for node in NODES}, said
    assert all(dead in reason for reason in project.table("runs").reason)

    project.snakemake("--profile", "slurm", ok=False)
    assert results(project, "bandwidth").keys() == {x for x in PAIRS if dead not in x}
    found, said = failures(project)
    assert found == {(dead, "", "retest")}, said
    assert dead in project.table("attempts").reason[0], "a retry must not hide a dead node"
