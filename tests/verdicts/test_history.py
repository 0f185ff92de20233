"""`heatsoak history`, and `compare --history`, on what people pass to them."""

import shutil
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.commands import heatsoak
from support.fabric import Fabric, even
from support.synthetic import START, Fleet, uuid

from heatsoak.store.campaign import Campaign
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import export, pairs
from heatsoak.tables.gather import gather
from heatsoak.verdicts.history import campaigns, snapshot

SLOW = {("nid002", 1): {"speed": 0.9, "power_limit": 500}}
FIRST_RELEASE = Path(__file__).parents[1] / "stored/format-1"


@dataclass
class Week(Fleet):
    nodes: int = 2
    gpus: int = 2
    duration_s: float = 0.2
    fitted: dict = field(default_factory=dict)
    """For a GPU's usual UUID, that of the one in its place; or None for none."""
    failing: tuple = ()
    """The host and the repeat of runs that fail."""

    def record(self, point, repeat=1):
        made = super().record(point, repeat)
        for each in made.outcomes:
            each.device_id = self.fitted.get(each.device_id, each.device_id)
        outcomes = [each for each in made.outcomes if each.device_id]
        if (point.host, repeat) in self.failing:
            outcomes = [Outcome("gpu", status="failed", reason="CUDA is gone")]
        facts = {self.fitted.get(key) or key: own for key, own in made.facts.items()}
        return replace(
            made, outcomes=outcomes, facts=facts, started=START + timedelta(weeks=self.seed)
        )


def weeks(folder, *changes, names=None):
    """A campaign for each of these changes to a sound fleet, a week apart."""
    paths = [folder / name for name in names or (f"w{n + 1}" for n in range(len(changes)))]
    for number, (path, change) in enumerate(zip(paths, changes, strict=True)):
        Week(seed=number, **change).write(path)
    return paths


def history(*arguments):
    done = heatsoak("history", *arguments, "--csv")
    assert done.status in (0, 1), done.err
    table = done.table
    return done.status, table[table.verdict != "same"]


def test_a_step_is_dated_by_the_campaigns_dates_with_its_setting(tmp_path):
    names = ["z", "y", "x", "w", "v"]
    weeks(tmp_path, {}, {}, {}, {"faults": SLOW}, {"faults": SLOW}, names=names)
    status, changed = history(tmp_path)
    [row] = changed.itertuples()
    assert (status, row.host, row.device_id) == (1, "nid002", uuid("nid002", 1))
    assert (row.metric, row.verdict, row.since) == ("flops", "worse", "w")
    assert float(row.ratio) == pytest.approx(0.9, abs=0.005)
    assert row.settings == "gpu power_limit: 700 W -> 500 W"


def test_two_campaigns_are_enough_and_one_given_twice_is_not(tmp_path):
    a, b, c = weeks(tmp_path, {}, {}, {"faults": {("nid001", 0): {"speed": 0.7}}})
    assert history(a, b, a)[0] == 0
    assert list(history(c, a)[1].since) == ["w3"]
    twice = heatsoak("history", a, a / ".." / "w1")
    assert twice.status == 2
    assert "two campaigns" in twice.err


def test_a_repair_ends_the_finding_and_a_missed_week_is_none(tmp_path):
    slow = {"faults": SLOW}
    weeks(tmp_path, {}, {"down": ("nid001",)}, {}, slow, slow, slow, {}, {})
    done = heatsoak("history", tmp_path)
    assert done.status == 0
    assert "was worse from w4 on, and has recovered" in done.out


@pytest.mark.parametrize(
    ("last", "count", "reason"),
    [
        ({"fitted": {uuid("nid002", 1): None}}, 1, "w3 lacks it"),
        ({"nodes": 1}, 2, "w3 lacks it"),
        ({"down": ("nid002",)}, 2, "drained"),
        ({"down": ("nid001", "nid002")}, 4, "drained"),
        ({"failing": (("nid002", 1),)}, 2, "CUDA is gone"),
        ({"failing": (("nid002", 1),), "repeats": 2}, 1, "CUDA is gone"),
        ({"failing": (("nid003", 1),), "nodes": 3}, 1, "CUDA is gone"),
        ({"faults": {("nid002", 1): {"foreign_load": 1}}}, 1, "foreign load"),
    ],
)
def test_what_the_last_campaign_did_not_measure_is_a_finding(tmp_path, last, count, reason):
    status, lacking = history(*weeks(tmp_path, {}, {}, last))
    assert (status, list(lacking.verdict)) == (1, count * ["not_measured"])
    assert set(lacking.since) == {"w3"}
    assert lacking.reason.str.contains(reason).all()


def test_a_gpu_is_followed_to_another_node(tmp_path):
    one, other = uuid("nid001", 0), uuid("nid002", 1)
    at_home = {"faults": {("nid001", 0): {"speed": 0.8}}}
    swapped = {"fitted": {one: other, other: one}, "faults": {("nid002", 1): {"speed": 0.8}}}
    done = heatsoak("history", *weeks(tmp_path, at_home, at_home, swapped, swapped))
    assert done.status == 0
    assert f"Moved: {one} went from nid001 to nid002 in w3." in done.out
    assert done.out.endswith("0 worse, 4 same.\n")


@pytest.mark.parametrize(("speed", "verdict"), [(0.95, "new"), (0.7, "worse")])
def test_a_replacement_is_no_loss_unless_it_is_much_slower(tmp_path, speed, verdict):
    old, new = uuid("nid001", 0), uuid("spare", 0)
    last = {"fitted": {old: new}, "faults": {("nid001", 0): {"speed": speed}}}
    status, changed = history(*weeks(tmp_path, {}, {}, last))
    assert dict(zip(changed.device_id, changed.verdict, strict=True)) == {
        old: "replaced",
        new: verdict,
    }
    assert (status, set(changed.since)) == (verdict == "worse", {"w3"})


def test_other_work_under_the_same_name_is_not_compared(tmp_path):
    small = {"sizes": (512,)}
    paths = weeks(tmp_path, {}, {}, small, small)
    assert "no device and point in common" in heatsoak("history", *paths[:3]).err
    status, changed = history(*paths)
    assert (status, list(changed.verdict)) == (0, 4 * ["ended"])


def test_a_dropped_point_is_a_finding_once(tmp_path):
    both = {"sizes": (4096, 8192)}
    paths = weeks(tmp_path, both, both, {}, {})
    assert set(history(*paths[:3])[1].verdict) == {"not_measured"}
    assert set(history(*paths)[1].verdict) == {"ended"}


def test_a_shift_of_the_whole_fleet_is_one_sentence_that_names_the_driver(tmp_path):
    old, new = {"nodes": 8}, {"nodes": 8, "speed": 0.94, "driver": "590.1"}
    done = heatsoak("history", *weeks(tmp_path, old, old, old, old, new, new))
    sentence, _ = done.out.splitlines()
    assert sentence.startswith("Worse: flops in gemm on 16 devices of nid[001-008], since w5")
    assert sentence.endswith("gpu driver: 580.65 -> 590.1.")


def test_campaigns_of_the_first_release_open(tmp_path):
    [found] = campaigns.read([shutil.copytree(FIRST_RELEASE, tmp_path / "a")])
    assert found.results.query("metric == 'flops'")["median"].min() > 0


def test_copied_runs_were_not_measured_again(tmp_path):
    _, last = weeks(tmp_path, {}, {})
    copy = Campaign(shutil.copytree(last, tmp_path / "w3"))
    assert heatsoak("history", tmp_path).out.startswith("2 campaigns, w1 to w2.")
    later = Week(seed=2)
    copy.add(later.record(next(later.points())))
    status, found = history(tmp_path)
    assert (status, set(found.host), set(found.verdict)) == (1, {"nid002"}, {"not_measured"})
    assert found.reason.str.contains("copies").all()


def test_joined_measurements_give_what_the_folders_give(tmp_path):
    paths = weeks(tmp_path / "results", {}, {}, {}, {"faults": SLOW}, {"faults": SLOW})
    files = []
    for path in reversed(paths):
        tables = gather(Campaign(path))
        files += export.save(tables.results, path, "own", tables.keys("measurements"))[1:]
    (joined := tmp_path / "all.csv").write_text("".join(map(Path.read_text, files)))
    columns = ["host", "device_id", "metric", "verdict", "ratio", "since"]
    expected = history(*paths)[1][columns]
    assert len(expected) == 1
    for given in ([joined], files, [joined, files[0]]):
        pd.testing.assert_frame_equal(history(*given)[1][columns], expected)
    assert "several campaigns" in heatsoak("accept", joined).err
    pd.read_csv(joined).query("metric != 'metric'").assign(campaign="weekly").to_csv(joined)
    assert "a name of its own" in heatsoak("history", joined).err


def table(values, metric="flops"):
    """From an array with a row for each host and a column for each week."""
    rows = [
        (f"w{week}", f"{START + timedelta(weeks=week):%F}", f"n{host}", "gpu0", metric, value)
        for (host, week), value in np.ndenumerate(values)
    ]
    return pd.DataFrame(rows, columns=["campaign", "date", "host", "device_id", "metric", "value"])


def saved(rows, path):
    rows.to_csv(path, index=False)
    return path


def noisy(hosts, count, drift):
    return 100 * np.exp(drift * np.random.default_rng(1).standard_normal((hosts, count)))


def test_a_file_of_ones_own_is_split_by_campaign_or_by_day(tmp_path):
    values, path = noisy(4, 8, 0.005), tmp_path / "weeks.csv"
    values[2, 5:] *= 1.1
    rows = table(values, "time").sample(frac=1, random_state=0)
    assert list(history(saved(rows, path))[1].query("verdict == 'worse'").since) == ["w5"]
    assert list(history(saved(rows.drop(columns="campaign"), path))[1].since) == ["2026-04-05"]
    saved(rows.rename(columns={"campaign": "week", "date": "day"}), path)
    named = history(path, "--column", "campaign=week", "--column", "started=day")
    assert list(named[1].since) == ["w5"]
    unclear = heatsoak("history", saved(rows.assign(date="03/04/2026"), path))
    assert (unclear.status, "is not a date" in unclear.err) == (2, True)


def test_zero_is_a_result_for_errors_and_none_for_a_rate(tmp_path):
    errors, rates = table([[0, 0, 0, 0], [0, 0, 3, 2]], "errors"), table([[5, 5, 5, 0], [5] * 4])
    _, changed = history(saved(pd.concat([errors, rates]), tmp_path / "weeks.csv"))
    found = changed[["host", "metric", "verdict", "since"]].to_numpy().tolist()
    assert found == [["n1", "errors", "worse", "w2"], ["n0", "flops", "not_measured", "w3"]]


def test_a_unit_that_changes_is_refused(tmp_path):
    rows = table([[900, 0.9]], "bandwidth").assign(unit=["MB/s", "GB/s"])
    assert "use the same unit" in heatsoak("history", saved(rows, tmp_path / "weeks.csv")).err


@pytest.mark.parametrize(
    ("past", "loss", "assumed", "learned"),
    [
        (noisy(1, 20, 0.002), 0.04, "inconclusive", "worse"),
        (noisy(1, 20, 0.06), 0.1, "worse", "inconclusive"),
        (noisy(1, 20, 0.03) * noisy(16, 20, 0.002) / 100, 0.04, "worse", "inconclusive"),
    ],
    ids=["quiet", "noisy", "shared"],
)
def test_compare_uses_the_drift_of_a_history(tmp_path, past, loss, assumed, learned):
    a = saved(table(past[:, -1:]), tmp_path / "a.csv")
    b = saved(table(past[:, -1:] * (1 - loss)), tmp_path / "b.csv")
    given = ["--history", saved(table(past), tmp_path / "past.csv")]
    assert list(heatsoak("compare", a, b, "--csv").table.verdict) == [assumed]
    assert list(heatsoak("compare", a, b, "--csv", *given).table.verdict) == [learned]
    assert heatsoak("compare", a, b, "--history", a).status == 2


def test_a_fact_that_one_campaign_did_not_record_is_no_difference(tmp_path):
    class Newer(Week):
        def record(self, point, repeat=1):
            made = super().record(point, repeat)
            made.facts["node"] |= {"nics": "2", "modules": "gcc/14"}
            return made

    Week().write(tmp_path / "a")
    Newer(seed=1).write(tmp_path / "b")
    lines = heatsoak("compare", tmp_path / "a", tmp_path / "b").out.splitlines()
    differs = [line for line in lines if line.startswith("Differs")]
    assert differs == ["Differs: node modules: none -> gcc/14 on nid[001-002]"]


def test_a_campaign_is_read_again_only_if_it_has_changed(tmp_path, monkeypatch):
    _, last = weeks(tmp_path, {}, {"down": ("nid002",)})
    first = heatsoak("history", tmp_path, "--csv")
    with monkeypatch.context() as patched:
        patched.setattr(snapshot, "gather", pytest.fail)
        assert heatsoak("history", tmp_path, "--csv") == first
    Week(seed=1).write(last)
    assert (first.status, history(tmp_path)[0]) == (1, 0)


def test_the_page_draws_each_point_and_keeps_names_as_text(tmp_path):
    values = noisy(12, 10, 0.003)
    values[3, 6:] *= 0.9
    rows = table(values).replace({"n3": "<script>$x^$", "w6": "<b>$"})
    done = heatsoak("history", saved(rows, tmp_path / "weeks.csv"), "--out", tmp_path / "page")
    page = (tmp_path / "page/history.html").read_text()
    assert (done.status, len(list(tmp_path.glob("page/*.png")))) == (1, 1)
    assert "on &lt;script&gt;$x^$ gpu0, since &lt;b&gt;$" in page
    assert "<script>$" not in page


def test_a_path_between_hosts_is_followed_in_folders_and_in_joined_tables(tmp_path):
    slow = even(5, seed=2)
    slow[1, 2] /= 2
    texts = []
    for name, values in zip("abc", [even(5), even(5, seed=1), slow], strict=True):
        tables = gather(Fabric(values).write(tmp_path / name))
        keys = tables.keys("measurements")
        texts.append(export.save(pairs.measurements(tables), tmp_path, "own", keys)[1].read_text())
    (joined := tmp_path / "all.csv").write_text("".join(texts))
    for given in (tmp_path, joined):
        found = history(given)[1][["host", "metric", "verdict", "since"]].to_numpy().tolist()
        assert found == [["n2", "lowest_bandwidth", "worse", "c"]]


def log_of(folder, **columns):
    """Twelve weeks of two hosts, as a user's file. The first host loses 20% in the tenth."""
    rows = [
        {key: cell(week, host) for key, cell in columns.items()}
        | {"host": f"n{host}", "device_id": "cpu", "metric": "flops"}
        | {"value": 40 if week >= 10 and not host else 50}
        for week in range(1, 13)
        for host in (0, 1)
    ]
    return pd.DataFrame(rows), folder / "log.csv"


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("week-{}".format, lambda rows: rows.sort_values("campaign")),
        ("week-{}".format, lambda rows: rows[::-1]),
        ("run 2026-03-{:02}".format, lambda rows: rows[::-1]),
        (lambda week: f"2026-03-{week + 10}_{2059 - week}", lambda rows: rows[::-1]),
        (lambda week: f"2026_03_{week + 10}_{2059 - week}", lambda rows: rows[::-1]),
        (lambda week: f"week-{(week + 46) % 52 + 1}", lambda rows: rows),
        (lambda week: f"{2025 + week // 4}-w{week}", lambda rows: rows.sort_values("campaign")),
        (
            lambda week: f"{START + timedelta(7 * week):%d.%m.%Y}",
            lambda x: x.sort_values("campaign"),
        ),
    ],
    ids=[
        "as a shell sorts",
        "newest first",
        "dated names",
        "with a time of day",
        "with underscores",
        "over the new year",
        "years",
        "day first",
    ],
)
def test_campaigns_without_a_date_go_by_their_names(tmp_path, name, order):
    rows, path = log_of(tmp_path, campaign=lambda week, _: name(week))
    order(rows).to_csv(path, index=False)
    status, found = history(path)
    assert (status, list(found.verdict), list(found.since)) == (1, ["worse"], [name(10)])


def test_one_missing_date_does_not_turn_a_history_round(tmp_path):
    rows, path = log_of(
        tmp_path,
        campaign=lambda week, _: f"w{week}",
        started=lambda week, _: f"2026-03-{week:02}" if week != 3 else "",
    )
    rows[::-1].to_csv(path, index=False)
    done = heatsoak("history", path)
    assert (done.status, "there is no date in w3" in done.err) == (2, True)


def test_a_check_that_passes_midnight_is_one_campaign(tmp_path):
    night = pd.Timestamp("2026-01-01 23:50")
    rows, path = log_of(tmp_path, started=lambda week, host: night + timedelta(week, 3600 * host))
    rows.to_csv(path, index=False)
    _, found = history(path)
    assert (list(found.verdict), list(found.since)) == (["worse"], ["2026-01-11"])


def test_a_host_with_work_of_its_own_stays_missing(tmp_path):
    rows, path = log_of(tmp_path, campaign=lambda week, _: week)
    rows["metric"] = rows.host.map({"n0": "bandwidth", "n1": "flops"})
    rows["model"] = rows.host
    rows.query("host == 'n1' or campaign < 8").to_csv(path, index=False)
    status, found = history(path)
    assert (status, list(found.host), list(found.verdict)) == (1, ["n0"], ["not_measured"])


def test_one_wrong_clock_does_not_move_a_campaign(tmp_path):
    rows, path = log_of(
        tmp_path,
        campaign=lambda week, _: f"w{week}",
        started=lambda week, host: f"{1970 if (week, host) == (12, 1) else 2026}-03-{week:02}",
    )
    assert "w1 to w12" in heatsoak("history", saved(rows, path)).out


def test_files_that_each_hold_several_checks_are_split_by_day(tmp_path):
    rows, _ = log_of(tmp_path, date=lambda week, _: f"2026-03-{2 * week:02}")
    status, found = history(
        saved(rows[:8], tmp_path / "a.csv"), saved(rows[8:], tmp_path / "b.csv")
    )
    assert (status, list(found.since)) == (1, ["2026-03-20"])


def test_the_repeats_of_one_check_may_take_a_weekend(tmp_path):
    rows = table([[50]] * 3).drop(columns="campaign")
    files = [
        saved(
            pd.concat([rows.assign(date=saturday), rows[:2].assign(date=sunday)]), tmp_path / name
        )
        for name, saturday, sunday in (
            ("a", "2026-03-07", "2026-03-08"),
            ("b", "2026-03-14", "2026-03-15"),
        )
    ]
    done = heatsoak("history", *files)
    assert (done.status, done.out) == (
        0,
        "2 campaigns, a to b. Of their series: 0 worse, 3 same.\n",
    )


def test_a_loss_shows_across_a_new_linux_that_came_in_two_steps(tmp_path):
    rows, path = log_of(
        tmp_path, campaign=lambda week, _: week, kernel=lambda week, host: 5 + (week + host >= 10)
    )
    assert list(history(saved(rows, path))[1].query("verdict == 'worse'").host) == ["n0"]


def test_compare_finds_its_points_in_a_history_of_equal_figures(tmp_path):
    rows = pd.concat(table([[50] * 5]).assign(case="big", kernel=x) for x in ("gemm", "fft"))
    a, b = (saved(rows[rows.campaign == x], tmp_path / x) for x in ("w1", "w2"))
    assert heatsoak("compare", a, b, "--history", saved(rows, tmp_path / "all.csv")).status == 0


def test_a_kernel_keeps_its_series_when_it_is_the_only_one_left(tmp_path):
    rows, path = log_of(tmp_path, campaign=lambda week, _: week, kernel=lambda *_: "triad")
    _, found = history(saved(pd.concat([rows[:18].assign(kernel="copy"), rows]), path))
    assert list(found.query("verdict == 'worse'").point) == ["triad"]


@pytest.mark.parametrize(
    ("last", "verdict", "ratio"), [([0, 15, 15], "not_measured", ""), ([15, 25], "worse", "2.0")]
)
def test_a_value_is_the_median_of_repeats_that_all_took_time(tmp_path, last, verdict, ratio):
    rows = pd.concat(table([[10, 10, 10, each]], "latency") for each in last)
    [row] = history(saved(rows, tmp_path / "weeks.csv"))[1].itertuples()
    assert (row.verdict, str(row.ratio)) == (verdict, ratio)


def test_the_second_campaign_is_no_part_of_a_joined_history(tmp_path):
    rows = table(noisy(2, 3, 0.002))
    a, b = (saved(rows[rows.campaign == x], tmp_path / x) for x in ("w1", "w2"))
    done = heatsoak("compare", a, b, "--history", saved(rows, tmp_path / "all.csv"))
    assert (done.status, "results in three of its campaigns" in done.err) == (2, True)


def test_a_second_slow_replacement_does_not_end_the_loss(tmp_path):
    rows = table([[100, 50, 50]]).assign(device_id=[uuid("n0", n) for n in range(3)])
    status, found = history(saved(rows, tmp_path / "weeks.csv"))
    assert (status, found.verdict.iloc[0], found.since.iloc[0]) == (1, "worse", "w1")
