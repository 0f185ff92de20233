"""Real ranks on this host."""

import importlib.util
import os
import resource
import shutil
import socket
from functools import partial

import psutil
import pytest
from support.cluster import wait_for
from support.group_ranks import PYTHONPATH, Rank

from heatsoak.errors import HeatsoakError, RankLost, WrongResult
from heatsoak.host import group, hub

ENV = {"PYTHONPATH": PYTHONPATH}
ENV |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
needs_mpi = pytest.mark.skipif(
    not (shutil.which("mpirun") and importlib.util.find_spec("mpi4py")),
    reason="needs Open MPI and mpi4py",
)


@needs_mpi
def test_mpi_ranks_have_one_thread_and_their_own_cpus():
    with group.started(Rank, 2, env=ENV) as ranks:
        assert ranks.all(Rank.state) == [([0, 1], True, 1)] * 2
        assert [(x.rank, x.local_rank, x.local_size) for x in ranks.places] == [
            (0, 0, 2),
            (1, 1, 2),
        ]
        first, second = (set(place.cpus) for place in ranks.places)
        assert not first & second or len(os.sched_getaffinity(0)) == 1


@needs_mpi
def test_the_first_error_is_raised_with_its_type_and_ends_the_ranks_that_are_stuck():
    with group.started(Rank, 2, env=ENV) as ranks:
        processes = [psutil.Process(pid) for pid in ranks.all(Rank.pid)]
        with pytest.raises(WrongResult, match=r"rank 1 on \S+: wrong result: 3 of 10") as error:
            ranks.all(Rank.fail, 1)
    assert error.value.count == 3
    wait_for(lambda: not any(map(psutil.Process.is_running, processes)), "the ranks to end", 20)


def test_a_stuck_or_dead_rank_holds_up_no_other_and_a_late_answer_is_not_taken_for_the_next():
    with group.started(Rank, 3, mpi=False, env=ENV) as ranks:
        pids = ranks.all(Rank.pid)
        assert isinstance(ranks.ask({0: partial(Rank.sleep, seconds=1)}, 0.01)[0], RankLost)
        answers = ranks.ask({1: Rank.die, 2: Rank.pid}, 60)
        assert ("died" in str(answers[1]), answers[2]) == (True, pids[2])
        assert ranks.lost == {0, 1}

        def answer():
            found = ranks.ask({0: Rank.pid}, 60)[0]
            return None if isinstance(found, RankLost) else found

        assert wait_for(answer, "rank 0") == pids[0]


@needs_mpi
def test_a_launcher_that_fails_gives_its_reason():
    with (
        pytest.raises(
            HeatsoakError, match=r"0 of 2 ranks started.*exited with status 1: .*not found"
        ),
        group.started(Rank, 2, env=ENV | {"OMPI_MCA_plm": "nonesuch"}),
    ):
        pass


def test_more_ranks_than_open_files_are_refused_at_once():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with pytest.raises(HeatsoakError, match="ulimit -Hn"), hub.listening(most, other_nodes=False):
        pass


def test_the_hub_takes_no_caller_without_its_key():
    with hub.listening(1, other_nodes=False) as own, socket.socket() as caller:
        caller.connect(("127.0.0.1", int(own.address.split()[1])))
        caller.sendall(b"\0\0\0\x05wrong")
        assert own.accept(5) is None
