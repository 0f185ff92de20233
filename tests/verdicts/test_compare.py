import shutil
from dataclasses import replace

import pytest
from support.commands import heatsoak
from support.synthetic import START, Fleet, campaign_of, simple

from heatsoak.store.campaign import Campaign
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.store.work import Work
from heatsoak.tables import export
from heatsoak.tables.gather import gather
from heatsoak.verdicts.compare.comparison import compare


def pair(folder, before, after):
    before.write(folder / "a")
    replace(after, seed=1).write(folder / "b")
    return folder / "a", folder / "b"


@pytest.mark.parametrize(
    ("speed", "verdict", "status"), [(0.95, "worse", 1), (1.05, "better", 0), (0.99, "same", 0)]
)
def test_verdicts_and_exit_status(tmp_path, speed, verdict, status):
    fleet = Fleet(repeats=3)
    result = heatsoak("compare", *pair(tmp_path, fleet, replace(fleet, speed=speed)), "--csv")
    (row,) = result.table.to_dict("records")
    assert (result.status, row["verdict"], row["metric"]) == (status, verdict, "flops")
    assert row["ci_low"] < speed < row["ci_high"]


@pytest.mark.parametrize(("speed", "small"), [(0.96, True), (1.04, True), (0.9, False)])
def test_every_output_says_if_a_change_may_be_drift(tmp_path, speed, small):
    folders = pair(tmp_path, Fleet(), Fleet(speed=speed))
    first, *notes, last = heatsoak("compare", *folders).out.splitlines()
    assert first.endswith("may be drift") == ("(1 may be drift)" in last) == small
    assert any("--history" in note for note in notes) == small
    assert list(heatsoak("compare", *folders, "--csv").table["may_be_drift"]) == [small]
    assert ("all hosts share" in heatsoak("compare", *folders, "--format", "json").out) == small
    assert "drift" not in heatsoak("compare", *folders, "--drift", "0").out


def test_the_minimum_effect_and_the_drift_can_be_set(tmp_path):
    fleet = Fleet(nodes=1, repeats=3)
    folders = pair(tmp_path, fleet, replace(fleet, speed=0.96))
    assert heatsoak("compare", *folders).out.startswith("inconclusive")
    assert heatsoak("compare", *folders, "--drift", "0").out.startswith("worse")
    assert heatsoak("compare", *folders, "--min-effect", "10%").out.startswith("same")
    assert heatsoak("compare", *folders, "--min-effect", "10").status == 2


def test_pairing_ignores_a_device_that_only_one_side_has(tmp_path):
    slow = {("nid005", slot): {"speed": 0.5} for slot in range(4)}
    folders = pair(tmp_path, Fleet(repeats=2), Fleet(nodes=5, repeats=2, faults=slow))
    (row,) = heatsoak("compare", *folders, "--csv").table.to_dict("records")
    assert (row["verdict"], row["devices"], row["paired"]) == ("same", 16, True)


def test_settings_unmatched_points_and_the_forest_are_shown(tmp_path):
    capped = {("nid002", 1): {"power_limit": 699, "speed": 0.9}}
    folders = pair(
        tmp_path, Fleet(sizes=(512, 1024)), Fleet(sizes=(1024, 2048), driver="590.1", faults=capped)
    )
    result = heatsoak("compare", *folders, "--out", tmp_path / "out")
    assert "Differs: gpu driver: 580.65 -> 590.1 on nid[001-004]" in result.out
    assert "Differs: gpu power_limit: 700 W -> 699 W on nid002" in result.out
    assert result.out.count("Differs") == 2
    assert "Finding: flops in gemm (size 512)" in result.out
    assert "Unmatched: flops in gemm (size 2048)" in result.out
    assert "nid002 gpu 1" in (tmp_path / "out" / "comparison.html").read_text()
    assert len(list((tmp_path / "out").glob("*forest.png"))) == 1


@pytest.mark.parametrize("down", [("nid001",), ("nid001", "nid002")])
def test_runs_that_no_longer_give_a_result_are_a_finding(tmp_path, down):
    result = heatsoak("compare", *pair(tmp_path, Fleet(nodes=2), Fleet(nodes=2, down=down)))
    assert result.status == 1
    assert "its node is drained" in result.out


@pytest.mark.parametrize(("skipped_in", "status"), [("b", 1), ("ab", 0)])
def test_a_skip_is_a_loss_on_a_host_that_made_the_run_before(tmp_path, skipped_in, status):
    fleet = Fleet(nodes=2)
    folders = pair(tmp_path, fleet, fleet)
    skip = [Outcome("gpu", status="skipped", reason="no driver")]
    for name in skipped_in:
        Campaign(tmp_path / name).add(replace(fleet.record(next(fleet.points())), outcomes=skip))
    result = heatsoak("compare", *folders)
    assert (result.status, "on nid001 gave no result" in result.out) == (status, bool(status))


def test_each_host_that_gave_no_result_has_its_own_reason(tmp_path):
    fleet = Fleet(nodes=3, down=("nid003",))
    before, after = pair(tmp_path, Fleet(nodes=3), fleet)
    crash = [Outcome("gpu", status="failed", reason="segfault")]
    Campaign(after).add(replace(fleet.record(next(fleet.points())), outcomes=crash))
    out = heatsoak("compare", before, after).out
    assert "on nid001 gave no result: segfault" in out
    assert "on nid003 gave no result: its node is drained" in out


def test_warnings_and_failures_that_a_retry_replaced_are_said(tmp_path):
    busy = replace(simple().outcomes[0], warnings=["foreign load"])
    wrong = replace(busy, status="failed", reason="wrong result")
    campaign_of(tmp_path / "a", [simple(outcomes=[busy])])
    campaign_of(tmp_path / "b", [simple(outcomes=[wrong]), simple()])
    out = heatsoak("compare", tmp_path / "a", tmp_path / "b").out
    assert "a: 1 run with a warning (triad on one): foreign load." in out
    assert "b: 1 attempt failed before a retry (triad on one), the first with: wrong result." in out


def test_campaigns_with_nothing_in_common_are_bad_input(tmp_path):
    result = heatsoak("compare", *pair(tmp_path, Fleet(nodes=1), Fleet(nodes=1, sizes=(64,))))
    assert (result.status, "no measured point in common" in result.err) == (2, True)


def test_points_match_by_parameters_and_a_longer_time_is_worse(tmp_path):
    for name, seconds in (("a", 1.0), ("b", 1.2)):
        outcomes = (
            [Outcome("", figures=[Figure("time", seconds + n / 1000, "s", "lower")])]
            for n in range(3)
        )
        names = {"experiment": name, "point": name, "host": name, "params": {"n": 1}}
        campaign_of(
            tmp_path / name,
            [simple(outcomes=each, repeat=n, **names) for n, each in enumerate(outcomes)],
        )
    (row,) = heatsoak("compare", tmp_path / "a", tmp_path / "b", "--csv").table.to_dict("records")
    assert (row["verdict"], row["paired"]) == ("worse", False)
    assert row["ratio"] == pytest.approx(1.2, abs=0.001)
    assert (
        "No device is in both campaigns, so only large changes show"
        in heatsoak("compare", tmp_path / "a", tmp_path / "b").out
    )


def sheet(path, odd=None, unit="GB/s", hosts=4):
    """Three repeats on each host. `odd` is what host n1 gives."""
    values = [(n, 100 + r / 10) for n in range(hosts) for r in range(3)]
    rows = [f"n{n},0,bw,{odd if n == 1 and odd is not None else v},{unit}" for n, v in values]
    path.write_text("\n".join(["host,device_id,metric,value,unit", *rows]))
    return path


@pytest.mark.parametrize(
    ("change", "status", "said"),
    [
        ({"odd": 0}, 1, "has no value above zero on n1 0"),
        ({"odd": ""}, 1, "has no value above zero on n1 0"),
        ({"odd": 50}, 1, "Worse: bw on n1 0 (-50.0%)."),
        ({"odd": 94}, 0, "may be drift or noise: bw on n1 0 (-6.1%)."),
        ({"hosts": 3}, 1, "Finding: bw: the second campaign lacks it on n3 0."),
        ({"hosts": 5}, 0, "Unmatched: bw: the first campaign lacks it on n4 0."),
        ({"unit": "TB/s"}, 2, "bw is in GB/s before and in TB/s after"),
    ],
)
def test_what_a_points_ratio_would_hide_is_said(tmp_path, change, status, said):
    result = heatsoak("compare", sheet(tmp_path / "a.csv"), sheet(tmp_path / "b.csv", **change))
    assert result.status == status
    assert said in result.out + result.err


def test_a_file_without_facts_differs_in_no_setting(tmp_path):
    before, after = pair(tmp_path, Fleet(nodes=1), Fleet(nodes=1))
    for name in ("runs", "measurements"):
        export.save(getattr(gather(Campaign(after)), name), tmp_path, name)
    result = heatsoak("compare", before, tmp_path / "measurements.csv")
    assert (result.status, "Differs" in result.out) == (0, False)


def files(folder, before, after):
    """From rows of host, metric and value, with spaces between the rows."""
    for name, rows in (("a.csv", before), ("b.csv", after)):
        lines = [f"gpu0,{row}" for row in rows.split()]
        (folder / name).write_text("\n".join(["device_id,host,metric,value", *lines]))
    return folder / "a.csv", folder / "b.csv"


@pytest.mark.parametrize(("hosts", "slow"), [(4, 3), (64, 1), (64, 20)])
def test_every_device_that_got_worse_is_named(tmp_path, hosts, slow):
    sides = (
        " ".join(f"n{n},flops,{35 if n < count else 50}" for n in range(hosts))
        for count in (0, slow)
    )
    result = heatsoak("compare", *files(tmp_path, *sides), "--csv")
    (row,) = result.table.to_dict("records")
    names = {f"n{n} gpu0" for n in range(slow)}
    assert (result.status, row["verdict"]) == (1, "worse")
    assert set(row["worse_devices"].split("; ")) == names
    assert all(f"{name} (-30.0%)" in result.err for name in names)


@pytest.mark.parametrize(
    ("before", "after", "status", "said"),
    [
        ("a,bw,9", "", 1, "Finding: bw: the second campaign lacks it on a gpu0."),
        ("", "a,bw,9", 0, "Unmatched: bw: the first campaign lacks it"),
        ("a,errors,0", "a,errors,5", 1, "it got worse on a gpu0"),
        ("a,errors,5", "a,errors,0", 0, "it is no worse on a gpu0"),
        ("a,errors,0", "a,errors,0", 0, "it is no worse on a gpu0"),
        ("a,step_ms,5", "a,step_ms,0", 1, "no value above zero on a gpu0"),
        ("a,latency,5", "a,latency,0", 1, "no value above zero on a gpu0"),
        ("a,bw,0", "a,bw,0", 1, "no value above zero on a gpu0"),
        ("a,bw,0 a,bw,10", "a,bw,5", 1, "Worse: bw on gpu0 (-50.0%)"),
        ("", "a,foreign_load,30", 1, "the second campaign ran under foreign load"),
        ("", "b,flops,0", 1, "no value above zero on b gpu0"),
        ("b,flops,50", "c,flops,50", 1, "the second campaign lacks it on b gpu0"),
    ],
)
def test_what_has_no_ratio_is_a_finding_if_it_may_be_a_loss(tmp_path, before, after, status, said):
    result = heatsoak("compare", *files(tmp_path, f"a,flops,50 {before}", f"a,flops,50 {after}"))
    assert (result.status, said in result.out) == (status, True)


@pytest.mark.parametrize("loaded", [[("nid001", 0)], [("nid001", 0), ("nid001", 1)]])
@pytest.mark.parametrize("order", [1, -1])
def test_runs_under_foreign_load_get_no_verdict_and_no_pass(tmp_path, loaded, order):
    fleet = Fleet(nodes=1, gpus=2)
    busy = replace(fleet, faults={gpu: {"speed": 0.5, "foreign_load": 1} for gpu in loaded})
    result = heatsoak("compare", *pair(tmp_path, fleet, busy)[::order], "--csv")
    assert (result.status, "ran under foreign load on nid001 gpu 0" in result.err) == (1, True)
    assert not {"worse", "better"} & set(result.table["verdict"])


def test_a_devices_other_repeats_stand_in_for_one_under_foreign_load(tmp_path):
    fleet = Fleet(repeats=2)
    before, after = pair(tmp_path, fleet, fleet)
    busy = replace(fleet, faults={("nid001", 0): {"speed": 0.5, "foreign_load": 1}})
    Campaign(after).add(busy.record(next(fleet.points())))
    result = heatsoak("compare", before, after)
    assert (result.status, result.out.split()[0]) == (0, "same")


@pytest.mark.parametrize(("target", "status"), [("any-node", 0), ("", 1)])
def test_a_node_that_slurm_did_not_choose_again_is_not_gone(tmp_path, target, status):
    for name, hosts in (("a", ["n1", "n2"]), ("b", ["n2", "n2"])):
        runs = [simple(host=x, repeat=n, target=target) for n, x in enumerate(hosts, start=1)]
        campaign_of(tmp_path / name, runs)
    assert heatsoak("compare", tmp_path / "a", tmp_path / "b").status == status


def builds(folder, *runs):
    """From the host, the program's digest and the result of each run."""
    records = [
        simple(value, host=host, repeat=n, work=Work("command", {}, program={"app": build}))
        for n, (host, build, value) in enumerate(runs, start=1)
    ]
    return gather(campaign_of(folder, records))


def test_a_rebuilt_program_is_compared_with_its_earlier_build(tmp_path):
    before = builds(tmp_path / "a", ("n1", "old", 100))
    found = compare(before, builds(tmp_path / "b", ("n1", "new", 50)), 0.02)
    assert [(point.verdict, point.program_differs) for point in found.matched] == [("worse", True)]
    assert ("note", "The program differs between the campaigns in triad.") in found.findings()


def test_a_program_whose_files_were_not_recorded_is_not_said_to_differ(tmp_path):
    before = gather(campaign_of(tmp_path / "a", [simple(100, host="n1", work=Work("command", {}))]))
    found = compare(before, builds(tmp_path / "b", ("n1", "new", 100)), 0.02)
    assert [point.program_differs for point in found.matched] == [False]


def test_two_builds_in_one_campaign_are_not_pooled(tmp_path):
    before = builds(tmp_path / "a", ("n1", "old", 100), ("n2", "old", 100))
    after = builds(tmp_path / "b", ("n1", "old", 100), ("n1", "new", 50), ("n2", "old", 100))
    points = compare(before, after, 0.02).matched
    assert [(round(x.ratio, 6), x.devices, x.program_differs) for x in points] == [
        (0.5, 1, True),
        (1, 2, False),
    ]
    assert [round(x.ratio, 6) for x in compare(after, after, 0.02).matched] == [1, 1]


@pytest.mark.parametrize(("better", "judged"), [("higher", ["rate"]), (None, ["time"])])
def test_wall_time_is_compared_only_if_the_program_has_no_metric(tmp_path, better, judged):
    figures = [Figure("rate", 5.0, "", better), Figure("time", 9.0, "s", "lower")]
    order = figures if better else figures[::-1]
    tables = gather(campaign_of(tmp_path, [simple(outcomes=[Outcome("", figures=order)])]))
    assert [point.metric for point in compare(tables, tables, 0.02).matched] == judged


@pytest.mark.parametrize("hosts", [2, 3, 16])
@pytest.mark.parametrize(("speed", "status"), [(70, 1), (96, 0)])
def test_one_slow_host_is_named_where_no_device_is_shared(tmp_path, hosts, speed, status):
    new = sheet(tmp_path / "b.csv", odd=speed, hosts=hosts)
    new.write_text(new.read_text().replace("\nn", "\nnew"))
    result = heatsoak("compare", sheet(tmp_path / "a.csv"), new)
    assert (result.status, "Worse: bw on new1 0 (-30.1%)." in result.out) == (status, bool(status))


def test_new_hardware_beside_the_old_does_not_stand_in_for_a_missing_host(tmp_path):
    for name, row in (("a.csv", "n2,0,flops,20,A100"), ("b.csv", "n3,0,flops,90,B200")):
        (tmp_path / name).write_text(
            f"host,device_id,metric,value,model\nn1,0,flops,50,H100\n{row}"
        )
    result = heatsoak("compare", tmp_path / "a.csv", tmp_path / "b.csv")
    assert (result.status, "the second campaign lacks it on n2 0." in result.out) == (1, True)


def test_a_copy_was_not_measured_again(tmp_path):
    before = campaign_of(tmp_path / "a", [simple(started=START)]).folder
    copy = heatsoak("compare", before, shutil.copytree(before, tmp_path / "b"))
    assert (copy.status, "copies of the first one's runs" in copy.out) == (1, True)
    itself = heatsoak("compare", before, before)
    assert (itself.status, "compared with itself" in itself.out) == (0, True)


def test_it_is_said_if_the_second_campaign_is_the_older(tmp_path):
    old, new = (
        gather(campaign_of(tmp_path / str(day), [simple(started=START.replace(day=day))]))
        for day in (1, 2)
    )
    assert "is the older one" in str(compare(new, old, 0.02).findings())
    assert compare(old, new, 0.02).findings() == []


def test_a_kernel_that_names_a_whole_file_is_a_setting(tmp_path):
    for name in ("triad", "copy"):
        (tmp_path / name).write_text(f"host,device_id,metric,value,kernel\nn1,0,bw,50,{name}")
    assert "kernel: triad -> copy" in heatsoak("compare", tmp_path / "triad", tmp_path / "copy").out


def test_a_page_that_cannot_be_written_leaves_no_output(tmp_path):
    a, b = files(tmp_path, "a,flops,50", "a,flops,50")
    for command in ("compare", "history"):
        assert heatsoak(command, a, b, "--format", "json", "--out", a / "page")[:2] == (2, "")


@pytest.mark.parametrize(("errors", "status"), [(0, 0), (3, 1)])
def test_errors_of_new_hardware_are_held_against_the_old(tmp_path, errors, status):
    sides = files(tmp_path, "a,flops,50 a,errors,0", f"b,flops,50 b,errors,{errors}")
    result = heatsoak("compare", *sides)
    assert (result.status, "it got worse on b" in result.out) == (status, bool(status))
