from pathlib import Path

import pandas as pd
import pytest
from support.benchmark_logs import HPL, OSU_BW, nccl
from support.commands import heatsoak

from heatsoak.compat import importers
from heatsoak.config.acceptance import Accept, Floor
from heatsoak.errors import HeatsoakError
from heatsoak.store.campaign import Campaign
from heatsoak.tables.gather import gather
from heatsoak.verdicts.accept.judge import judge

pytestmark = pytest.mark.usefixtures("fresh_folder")


def imported(*paths, **texts):
    for name, text in texts.items():
        Path(name).write_text(text)
    importers.add(Campaign(Path("out")), [*paths, *map(Path, texts)])
    return gather(Campaign(Path("out")))


def verdicts(**texts):
    devices = judge(imported(**texts), Accept()).devices
    return dict(zip(devices["host"], devices["verdict"], strict=True))


def test_every_value_of_the_public_samples(sample_data):
    expected = pd.read_csv(sample_data / "fabric/expected.csv", keep_default_na=False)
    table = imported(*(sample_data / "fabric" / x for x in set(expected["file"]))).measurements
    scales = {"GB/s": 1e9, "GFLOP/s": 1e9, "MB/s": 1e6, "us": 1e-6, "s": 1, "": 1}
    for file, what, value, unit in expected.itertuples(index=False):
        own = table[table["host"] == Path(file).stem]
        if what[0].isdigit():
            own = own[own["size"] == int(what.split()[0])]
        found = own["size" if what == "N" else "value"].tolist()
        assert pytest.approx(value * scales[unit], rel=1e-12) in found, (file, what)


def test_a_slow_host_and_a_wrong_one_fail():
    logs = {f"n{number}": HPL for number in range(1, 7)}
    logs["n2"] = HPL.replace("2.5000e+03", "1.5000e+03")
    logs["n3"] = HPL.replace("PASSED", "FAILED", 1)
    assert verdicts(**logs) == dict.fromkeys(logs, "pass") | {"n2": "fail", "n3": "fail"}


def test_nccl_tests_names_its_hosts():
    runs = imported(a=nccl(), b=nccl(hosts=["n1", "n1", "n2", "n2"])).runs
    assert set(zip(runs["host"], runs["node_count"], strict=True)) == {("n1", 1), ("n[1-2]", 2)}
    assert set(runs["kind"]) == {"node", "group"}


def test_nodes_with_other_gpus_are_no_peers_in_nccl_tests():
    logs = {x: nccl(hosts=[x] * 4) + HPL for x in "abcdef"}
    for host in "ef":
        logs[host] = logs[host].replace("H100", "A100").replace("100.00 150.00", "50.00 75.00")
    assert verdicts(**logs) == dict.fromkeys("abcd", "pass") | dict.fromkeys("ef", "not_judged")


def test_logs_that_may_be_of_different_operations_are_no_peers():
    row = "4000 250 float none -1 1.00 4.00 3.00 N/A 1.00 4.00 3.00 N/A"
    runs = imported(**{x: nccl(row, program="", hosts=[x] * 4) for x in ("n1", "n2")}).runs
    assert runs["case"].is_unique


def test_a_log_of_pdsh_is_split_by_host():
    log = "".join(f"{host}: {line}\n" for line in HPL.splitlines() for host in ("n1", "n2"))
    assert imported(log=log).runs["host"].value_counts().to_dict() == {"n1": 2, "n2": 2}


def test_a_log_that_is_cut_off_is_named():
    with pytest.raises(HeatsoakError, match=r"bw: OSU's row .* is cut off"):
        imported(bw=OSU_BW[:-3])


def test_an_osu_log_that_ends_before_the_others_is_not_measured_until_it_has_grown():
    cut = OSU_BW[: OSU_BW.index("1048576")]
    logs = dict.fromkeys(["n1", "n2", "n3"], OSU_BW)
    assert verdicts(**logs, n4=cut) == dict.fromkeys(logs, "pass") | {"n4": "not_measured"}
    assert imported(n1=OSU_BW).runs.query("status != 'ok'")["file"].tolist() == ["n4"]
    assert set(verdicts(n4=OSU_BW).values()) == {"pass"}


def test_a_host_whose_job_ended_between_two_programs_is_not_measured_until_it_has_both():
    logs = dict.fromkeys(["n1", "n2", "n3"], OSU_BW + HPL)
    found = verdicts(**logs, n4=OSU_BW + "Bus error\n", unlike=nccl(hosts=["g1"] * 4))
    assert found == dict.fromkeys(logs, "pass") | {"n4": "not_measured", "g1": "not_judged"}
    assert verdicts(n4=OSU_BW + "Bus error\n" + HPL)["n4"] == "pass"


@pytest.mark.parametrize("line", ["n4: Bus error", "pdsh@login: n4: ssh exited with exit code 255"])
def test_a_host_of_pdsh_that_printed_no_result_is_not_measured_until_it_has_one(line):
    hosts = ["n1", "n2", "n3"]
    log = "".join(f"{host}: {x}\n" for x in HPL.splitlines() for host in hosts)
    found = verdicts(log=f"Date: today\n{log}{line}\n")
    assert found == dict.fromkeys(hosts, "pass") | {"n4": "not_measured"}
    assert set(verdicts(n4=HPL).values()) == {"pass"}


def test_one_hosts_osu_log_may_stand_for_a_pair_in_any_order_of_import():
    assert verdicts(**dict.fromkeys(["n1", "n3", "n5"], HPL + OSU_BW), n2=HPL)["n2"] != "pass"
    assert set(verdicts(n4=HPL, n6=HPL).values()) == {"pass"}


def test_a_late_result_of_another_size_ends_a_missing_test():
    log = "".join(f"n{n}: {x}\n" for x in (OSU_BW + HPL).splitlines() for n in (1, 2, 3))
    assert verdicts(log=f"{log}n5: Bus error\n", n4=OSU_BW)["n4"] == "not_measured"
    assert verdicts(n4=OSU_BW + HPL.replace("000 ", "500 "))["n5"] == "not_measured"
    runs = imported(n5=OSU_BW.replace("\n1 ", "\n2 ") + HPL).runs
    assert list(runs.query("status != 'ok'")[["host", "size"]].itertuples(False)) == [("n5", 1)]


def test_osu_collectives_are_peers_only_if_they_state_the_same_number_of_ranks():
    def log(launch, time):
        return f"{launch}\n# OSU MPI Allreduce Latency Test\n# Size Avg Latency(us)\n8 {time}\n"

    small = {x: log("+ srun -N 1 -n 4 ./osu_allreduce", "1.00") for x in ("a", "b", "c")}
    slow = log("mpirun --bind-to core -np 4 osu_allreduce -m 8:8", "2.00")
    large = log("+ srun --ntasks=64 osu_allreduce", "9.00")
    unknown = {x: log("", time) for x, time in (("x", "1.00"), ("y", "1.00"), ("z", "9.00"))}
    assert verdicts(**small, slow=slow, large=large, **unknown) == (
        dict.fromkeys(small, "pass")
        | {"slow": "fail"}
        | dict.fromkeys(["large", *unknown], "not_judged")
    )


def latency(printed):
    return f"# OSU MPI Latency Test\n# Size Avg Latency(us)\n8 {printed}\n"


@pytest.mark.parametrize(
    ("usual", "last", "verdict"),
    [
        ("0.10", "0.11", "suspect"),
        ("0.06", "0.05", "pass"),
        ("0.10", "0.12", "fail"),
        ("1.00", "1.10", "fail"),
    ],
)
def test_accept_allows_for_osus_two_decimals(usual, last, verdict):
    logs = {f"n{number}": latency(usual) for number in range(9)}
    assert verdicts(**logs, last=latency(last)) == dict.fromkeys(logs, "pass") | {"last": verdict}


@pytest.mark.parametrize(
    ("one", "other", "verdict"),
    [("0.02", "0.03", "not_judged"), ("0.10", "0.12", "not_judged"), ("0.10", "0.13", "fail")],
)
def test_rounding_neither_passes_nor_fails_one_of_two_hosts(one, other, verdict):
    assert verdicts(a=latency(one), b=latency(other)) == {"a": "not_judged", "b": verdict}


@pytest.mark.parametrize(("last", "status"), [("0.11", 0), ("0.13", 1)])
@pytest.mark.parametrize("changed", [1, 4])
def test_compare_and_history_allow_for_osus_two_decimals(last, status, changed):
    weeks = [f"week-{number}" for number in range(10)]
    for number, week in enumerate(weeks):
        logs = [Path(f"n{host}") for host in range(4)]
        for host, log in enumerate(logs):
            log.write_text(latency(last if number >= 7 and host < changed else "0.10"))
        importers.add(Campaign(Path(week)), logs)
    assert heatsoak("compare", weeks[0], weeks[-1]).status == status
    assert heatsoak("history", *weeks).status == status


def test_a_floor_on_the_bus_bandwidth_is_enough_to_judge_a_group():
    tables = imported(log=nccl(hosts=["n1", "n1", "n2", "n2"]))
    assert judge(tables, Accept(floors=[Floor.from_text("bus_bandwidth>=1MB/s")])).accepted
