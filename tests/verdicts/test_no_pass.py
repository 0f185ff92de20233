"""Runs that say that they are no evidence, such as a core that was compared only with itself."""

from support.synthetic import campaign_of, simple

from heatsoak.config.acceptance import Accept
from heatsoak.tables.gather import gather
from heatsoak.verdicts.accept.judge import judge


def test_such_a_run_does_not_pass_among_its_peers_but_can_fail(tmp_path):
    rates = [100, 100, 100, 100, 50]
    records = [simple(rate, host=f"n{n}", point=f"p{n}") for n, rate in enumerate(rates)]
    for record in records[3:]:
        record.outcomes[0].no_pass = "it was alone"
    found = judge(gather(campaign_of(tmp_path, records)), Accept()).in_order
    assert [each.verdict for each in found] == ["pass"] * 3 + ["not_judged", "fail"]
    assert found[3].findings[0].reason.endswith("is not judged, as it was alone")
