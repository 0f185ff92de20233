"""Each command's output for programs, read back by each format's own library or schema."""

import json
from collections import Counter

import jsonschema
import junitparser
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from support.commands import heatsoak
from support.synthetic import Fleet, uuid

from heatsoak import project_files
from heatsoak.verdicts import entries
from heatsoak.verdicts.accept.findings import Verdict
from heatsoak.verdicts.checklist import Checklist, Item
from heatsoak.verdicts.formats import Entry, Findings, Format, Status

SCHEMA = json.loads((project_files() / "docs/findings.schema.json").read_text())
TAGS = {junitparser.Failure: "fail", junitparser.Error: "error", junitparser.Skipped: "skipped"}


def samples(text, name):
    families = text_string_to_metric_families(text)
    return [x for family in families for x in family.samples if x.name == f"heatsoak_{name}"]


def read_back(written):
    """The JSON, once all three formats are valid and say the same."""
    found = json.loads(written(Format.JSON), parse_constant=pytest.fail)
    jsonschema.validate(found, SCHEMA)
    statuses = [each["status"] for each in found["checks"]]

    [suite] = junitparser.JUnitXml.fromstring(written(Format.JUNIT).encode())
    overall, *cases = (TAGS[type(x.result[0])] if x.result else "pass" for x in suite)
    assert (overall == "pass", cases) == (found["ok"], statuses)
    stated = suite.tests, suite.failures, suite.errors, suite.skipped
    suite.update_statistics()
    assert stated == (suite.tests, suite.failures, suite.errors, suite.skipped)

    text = written(Format.PROMETHEUS)
    passed = samples(text, "check_passed")
    assert [x.value for x in samples(text, "ok")] == [found["ok"]]
    assert [x.value for x in passed] == [status == "pass" for status in statuses]
    assert len({tuple(x.labels.values()) for x in passed}) == len(passed)
    assert [x.labels["status"] for x in samples(text, "check_info")] == statuses
    counts = Counter({x.labels["status"]: x.value for x in samples(text, "checks")})
    assert counts == Counter(statuses)
    values = [each["value"] for each in found["checks"] if each["value"] is not None]
    assert [x.value for x in samples(text, "check_value")] == pytest.approx(values)
    return found


def printed(*command):
    done = {x: heatsoak(*command, "--format", x) for x in Format if x is not Format.TEXT}
    found = read_back(lambda output: done[output].out)
    assert {each.status for each in done.values()} == {0 if found["ok"] else 1}
    return found, pd.DataFrame(found["checks"])


@pytest.fixture(scope="module")
def campaigns(tmp_path_factory):
    folder, short = tmp_path_factory.mktemp("results"), {"gpus": 2, "duration_s": 0.2}
    Fleet(**short).write(folder / "before")
    Fleet(**short, seed=1).write(folder / "sound")
    slow = {("nid002", 1): {"speed": 0.6}}
    Fleet(**short, seed=2, faults=slow, down=("nid003",)).write(folder / "faulty")
    return folder


@pytest.mark.parametrize("command", ["accept", "compare", "history"])
def test_a_slow_gpu_fails_and_a_missing_node_is_no_pass(campaigns, command):
    first = [command] if command == "accept" else [command, campaigns / "before"]
    found, checks = printed(*first, campaigns / "sound")
    assert (found["ok"], set(checks.status)) == (True, {"pass"})

    found, checks = printed(*first, campaigns / "faulty")
    assert not found["ok"]
    assert set(checks[checks.status == "fail"].device_id) - {""} == {uuid("nid002", 1)}
    missing = checks[(checks.host == "nid003") | checks.reason.str.contains("nid003")]
    assert set(missing.status) == {"error"}


def test_a_check_keeps_what_was_not_measured_or_judged_from_passing():
    items = [Item(verdict.value, verdict, "gpu 0", metric="flops") for verdict in Verdict]
    found = read_back(entries.of_checklist(Checklist("n1", items)).text)
    passed = {each["verdict"] for each in found["checks"] if each["status"] == "pass"}
    assert (found["ok"], passed) == (False, {"pass", "suspect"})
    assert not read_back(entries.of_checklist(Checklist("n1", [])).text)["ok"]


def test_a_hosts_name_stays_text(tmp_path):
    hosts = ['a"} 1\\', "<b>&amp;]]>", "größe", "=1+1"]
    rows = pd.DataFrame({"host": hosts, "device_id": "gpu0", "metric": "flops", "value": 5})
    rows.to_csv(path := tmp_path / "fleet.csv", index=False)
    assert set(printed("accept", path)[1].host) == set(hosts)
    text = heatsoak("accept", path, "--format", "prometheus").out
    assert {x.labels["host"] for x in samples(text, "check_passed")} == set(hosts)
    [suite] = junitparser.JUnitXml.fromstring(heatsoak("accept", path, "--format", "junit").out)
    assert {case.classname for case in suite} > set(hosts)


TEXT = st.text(st.sampled_from('a"\\\n\r\0\x1b<&}#,= \ud800\uffff\u2028é'), max_size=4)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(TEXT, st.sampled_from(Status), st.floats()), max_size=4))
def test_any_text_and_number_give_valid_output(rows):
    checks = [Entry(x, status, x, x, x, x, x, value, reason=x) for x, status, value in 2 * rows]
    found = read_back(Findings("accept", False, "", checks, [x for x, *_ in rows]).text)
    assert [each["host"] for each in found["checks"]] == [each.host for each in checks]


def test_csv_and_a_format_exclude_each_other(campaigns):
    done = heatsoak("accept", campaigns / "sound", "--csv", "--format", "json")
    assert (done.status, done.out) == (2, "")
