from types import SimpleNamespace

import pytest

from heatsoak.host import pauses


@pytest.mark.parametrize(
    ("run_s", "pause_s", "spoiled"),
    [(10, 0.9, False), (10, 1.5, True), (36_000, 5, False), (36_000, 60, True)],
)
def test_a_pause_spoils_a_run_of_which_it_is_a_real_part(monkeypatch, run_s, pause_s, spoiled):
    now = 0
    monkeypatch.setattr(pauses, "time", SimpleNamespace(monotonic=lambda: now))
    paused = pauses.Pauses()
    for _ in range(2 * run_s):
        now += 0.5
        paused.tick()
    now += pause_s
    assert paused.spoil(since=0) == spoiled
    assert paused.lost_s(since=now) == 0
