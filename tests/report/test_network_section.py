"""The report of results between hosts."""

import numpy as np
import pandas as pd
import pytest
from support.fabric import DEAD, RATE, Fabric, even

from heatsoak.report.build import build
from heatsoak.report.sections import network
from heatsoak.tables.gather import gather


def section_of(campaign):
    (experiment,) = gather(campaign).experiments()
    return network.describe(experiment)


def test_the_matrix_has_senders_in_rows_and_each_node_stands_beside_its_port(tmp_path):
    values = even(3, noise=0, level=20e9)
    values[1, :] = 10e9
    campaign = Fabric(values, ports={1: {"errors": 4}}).write(tmp_path)
    section = section_of(campaign)
    drawn = section.plots[0].figure.axes[0].images[0].get_array().filled(0)
    assert drawn.tolist() == [[0, 20, 20], [10, 0, 10], [20, 20, 0]]
    assert "6 of 6 pairs" in section.sentences[0]
    assert "of the ports' 200 Gb/s" in section.sentences[0]

    build(campaign)
    worst = pd.read_parquet(tmp_path / "tables" / "ports.parquet").set_index("host").loc["n2"]
    assert worst[["port_rate", "share_of_port", "errors"]].tolist() == [RATE, 0.4, 4]
    saved = pd.read_parquet(tmp_path / "tables" / "measurements.parquet")
    assert saved.query("metric == 'bandwidth' and host == 'n2'")["peer"].tolist() == ["n1", "n3"]


def test_one_slow_pair_shows_in_a_matrix_with_fewer_cells_than_nodes(tmp_path):
    values = even(130, noise=0, level=20e9)
    values[7, 100] = 5e9
    drawn = section_of(Fabric(values).write(tmp_path)).plots[0].figure.axes[0].images[0].get_array()
    assert np.argwhere(drawn < 20).tolist() == [[3, 50]]


@pytest.mark.parametrize("down", [(), (0,)])
def test_a_network_that_is_dead_throughout_is_described(tmp_path, down):
    section = section_of(Fabric(np.full((3, 3), DEAD), down=down).write(tmp_path))
    assert "0 of 6 pairs gave a result" in section.sentences[0]
