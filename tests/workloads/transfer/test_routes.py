from uuid import UUID

import pytest
from support.hosts import two_sockets

from heatsoak.errors import Unavailable
from heatsoak.workloads.transfer import routes
from heatsoak.workloads.transfer.model import Transfer


@pytest.fixture
def resolve(cuda, tmp_path):
    def lanes(mems="0-2", **keys):
        transfer, topology = Transfer(**keys), two_sockets(tmp_path, mems)
        return [lane for (lane,) in routes.lanes(transfer, topology, lambda route, _: route)]

    return lanes


def legs(lanes):
    return [", ".join(f"{src}>{dst}" for src, dst in lane.set_up(None).legs) for lane in lanes]


def test_each_gpu_gets_its_nearest_node_and_all_count_as_the_same_work(resolve):
    lanes = resolve()
    assert legs(lanes) == ["pinned:0>gpu:0", "pinned:1>gpu:1", "pinned:1>gpu:2"]
    assert [lane.cpus for lane in lanes] == [(0, 1), (2, 3), (2, 3)]
    assert [(lane.device_id, lane.columns) for lane in lanes] == [
        (f"GPU-{UUID(int=n)}", {}) for n in range(3)
    ]


def test_all_nodes_includes_one_without_cpus_and_tells_near_from_far(resolve):
    lanes = resolve(src="gpu:1", dst="pinned", numa="all")
    assert [tuple(lane.columns.values()) for lane in lanes] == [(0, 21), (1, 10), (2, 40)]
    assert [lane.details["cpu_list"] for lane in lanes] == ["0-1", "2-3", "0-1"]
    assert {lane.device for lane in lanes} == {"gpu:1"}


def test_a_gpus_own_memory_is_no_host_node(resolve, tmp_path):
    (tmp_path / "proc/driver/nvidia/gpus/0000:00:00.0/numa_status").mkdir(
        parents=True
    )  # unreadable
    assert legs(resolve(dst="gpu:0", numa="all")) == ["pinned:0>gpu:0", "pinned:1>gpu:0"]


def test_a_node_outside_the_jobs_cpuset_is_not_used(resolve):
    assert legs(resolve("1", dst="gpu:0")) == ["pinned:1>gpu:0"]
    with pytest.raises(Unavailable, match=r"no NUMA node 0 .* it has 1"):
        resolve("1", numa=0)


def test_host_to_host_has_every_pair_of_nodes_and_runs_on_the_initiators(resolve):
    lanes = resolve("0-1", src="pageable", dst="pageable", numa="all", initiator="dst")
    assert [tuple(lane.columns.values()) for lane in lanes] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [lane.details["numa_node"] for lane in lanes] == [0, 1, 0, 1]


def test_gpu_pairs_leave_out_the_diagonal_which_same_gives(resolve):
    assert len(set(legs(resolve(src="gpu", dst="gpu")))) == 6
    assert legs(resolve(src="gpu", dst="same")) == [f"gpu:{n}>gpu:{n}" for n in range(3)]


def test_a_fan_is_one_row_for_its_hub(resolve):
    lanes = resolve(src="gpu", dst="gpu", shape="all-to-one")
    assert dict(zip((lane.device_id for lane in lanes), legs(lanes), strict=True)) == {
        f"GPU-{UUID(int=0)}": "gpu:1>gpu:0, gpu:2>gpu:0",
        f"GPU-{UUID(int=1)}": "gpu:0>gpu:1, gpu:2>gpu:1",
        f"GPU-{UUID(int=2)}": "gpu:0>gpu:2, gpu:1>gpu:2",
    }
    (lane,) = resolve(shape="one-to-all")
    assert lane.device_id == "cpu"
    assert legs([lane]) == ["pinned:0>gpu:0, pinned:1>gpu:1, pinned:1>gpu:2"]


def test_scoring_the_first_gives_each_gpu_a_row_among_the_others(resolve):
    lanes = resolve(src="gpu", dst="pinned", shape="all-to-one", scored="first", numa=0)
    assert [each.split(",")[0] for each in legs(lanes)] == [f"gpu:{n}>pinned:0" for n in range(3)]
    assert [len(lane.set_up(None).legs) for lane in lanes] == [3, 3, 3]


def test_the_axes_that_are_declared_for_routes_are_the_columns_of_gpu_routes(resolve):
    lanes = [*resolve(src="pinned", dst="gpu:0", numa=0), *resolve(src="gpu:0", dst="gpu:1")]
    declared = {name for name, axis in Transfer().declaration().axes.items() if axis.route}
    assert declared == {name for lane in lanes for name in lane.columns}
