import numpy as np
from support import synthetic

from heatsoak import api
from heatsoak.report import timeline


def test_a_group_shows_the_sensors_of_its_first_node():
    def node(host, watts):
        power = {api.channel("cpu", "power", "meter"): np.full(3, watts)}
        return synthetic.simple(host=host, trace=synthetic.trace([0, 1, 2], power))

    group = synthetic.simple(host="n[1-2]", nodes=[node("n1", 100.0), node("n2", 200.0)])
    drawn = [list(line.get_ydata()) for ax in timeline.draw(group).axes for line in ax.lines]
    assert [100] * 3 in drawn
    assert [200] * 3 not in drawn
