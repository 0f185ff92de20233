"""Whether a steady load kept its device at work, judged by the clock on the wall.

A device that rests between batches stays cool, and so runs faster than it could keep up.
"""

from heatsoak.store.outcomes import Outcome
from heatsoak.store.records import Record

LEAST_SHARE = 0.9
"""Sound loads reach 97% and more. The margin is for a host that is slow to start each batch."""
_HARMLESS_S = 0.1
"""This much idle time in total cools no device, and is common in a very short run."""


def check(outcome: Outcome) -> None:
    """Store the share of the measured span that the load timed. An idle run loses its figures."""
    assert outcome.window
    wall_s, timed_s = outcome.window.end - outcome.window.start, sum(outcome.batches[-1].elapsed_s)
    share = outcome.busy = round(timed_s / wall_s, 4)
    if share < LEAST_SHARE and wall_s - timed_s > _HARMLESS_S:
        outcome.withdraw(
            f"the load kept its device busy for only {share:.0%} of the time, so its rate "
            "could be higher than under a steady load"
        )


def check_stored(record: Record) -> None:
    """The same test for a record that was made without it. Such a record has its batches."""
    if record.work:  # only the first release stored no work, and did not test
        return
    unchecked = [each for each in record.outcomes if _unchecked_steady_load(each)]
    for outcome in unchecked:
        check(outcome)
    if idle := next((each for each in unchecked if each.status != "ok"), None):
        # The members of `together` are measured under each other's load.
        for outcome in record.outcomes:
            if outcome.status == "ok" and outcome.member:
                outcome.withdraw(f"member {idle.member}: {idle.reason}")


def _unchecked_steady_load(outcome: Outcome) -> bool:
    if outcome.status != "ok" or outcome.busy is not None:
        return False
    if not (outcome.window and outcome.work and outcome.batches):
        return False
    # Transfers, which name their timer, and pulses, which count their edges, rest by design.
    return "timer" not in outcome.columns and outcome.edges is None
