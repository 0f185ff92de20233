"""Plays the rounds on a group of ranks, and keeps a dead link from stopping the rest."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from operator import methodcaller
from statistics import fmean, median_low
from typing import Any

from heatsoak.errors import HeatsoakError
from heatsoak.host.group import Group
from heatsoak.store.outcomes import Outcome, Pair
from heatsoak.workloads.base import Load
from heatsoak.workloads.network import schedule
from heatsoak.workloads.network.rank import Rank, Transfer
from heatsoak.workloads.network.schedule import Route
from heatsoak.workloads.network.settings import Settings

_CUT_OFF_AFTER = 3
"""A node plays no more once it has failed this many working partners in a row."""
_MOST_OFF_CPU, _CLEARLY_MORE = 0.1, 0.2


class Tournament(Load):
    """Its one step is the whole tournament.

    Ranks on a dead link stay inside MPI for ever, or MPI ends them all. So after any failure, all
    ranks are started anew.
    """

    def __init__(
        self,
        settings: Settings,
        start: Callable[[], AbstractContextManager[Group[Rank]]],
        stack: ExitStack,
        limit_s: float = math.inf,
    ) -> None:
        self._deadline = time.monotonic() + limit_s
        self._ended = ""
        """Why no more pairs can be played."""
        self._settings, self._start = settings, start
        self._running = stack.enter_context(ExitStack())
        self._group: Group[Rank] | None = None
        self._names = [place.node for place in self._ranks().places]
        self._devices = self._ranks().all(Rank.device)
        self._rounds = list(schedule.rounds(len(self._names), settings.round_count))
        self.first: dict[Route, Pair] = {}
        self.retested: dict[Route, Pair] = {}
        self._working: set[int] = set()
        """The nodes that have reached a partner."""
        self._failed_with: dict[int, set[int]] = defaultdict(set)
        """By node, the partners that it has failed since it last reached one."""
        self._off_cpu: dict[int, list[float]] = defaultdict(list)

    def run(self, steps: int) -> float:
        began = time.monotonic()
        for routes in self._rounds:
            self._play_round(routes)
        ok = {route: pair for route, pair in self.first.items() if pair.status == "ok"}
        for route in schedule.retests({route: _cost(pair) for route, pair in ok.items()}):
            if not any(map(self._cut_off, route)):
                self.retested[route] = self._play([route])[route]._replace(alone=True)
        return time.monotonic() - began

    def verify(self) -> None:
        """Each receiver has checked its payloads. A wrong one fails its pair, and not the run."""

    def split(self, outcome: Outcome) -> dict[str, list[Outcome]]:
        pairs: list[list[Pair]] = [[] for _ in self._names]
        for first, second in (route for routes in self._rounds for route in routes):
            for route in (first, second), (second, first):
                found = self.first.get(route) or self._untried(route, "the run ended before it")
                pairs[route[0]].append(found)
        for (sender, _), pair in self.retested.items():
            pairs[sender].append(pair)
        outcomes = [
            replace(device, columns=dict(outcome.columns), window=outcome.window, pairs=own)
            for device, own in zip(self._devices, pairs, strict=True)
        ]
        for each in outcomes:
            each.status, each.reason = outcome.status, outcome.reason
            each.warnings += outcome.warnings
        self._note_foreign_load(outcomes)
        return {name: [each] for name, each in zip(self._names, outcomes, strict=True)}

    def _note_foreign_load(self, outcomes: list[Outcome]) -> None:
        shares = [fmean(self._off_cpu[node] or [0]) for node in range(len(outcomes))]
        # Long messages depend less on the CPU, so a load that most nodes share excuses none.
        usual = median_low(shares)
        shared = not self._settings.short and usual > _MOST_OFF_CPU
        for outcome, share in zip(outcomes, shares, strict=True):
            if share > _MOST_OFF_CPU:
                outcome.warnings.append(
                    f"foreign load: its rank lost {share:.0%} of its CPU's time"
                )
                if not shared or share > usual + _CLEARLY_MORE:
                    outcome.foreign_load = round(100 * share, 2)

    def _play_round(self, routes: list[Route]) -> None:
        for route in routes:
            if gone := [self._names[node] for node in route if self._cut_off(node)]:
                reason = f"{gone[0]} had failed to reach {_CUT_OFF_AFTER} working nodes"
                self.first |= {x: self._untried(x, reason) for x in (route, route[::-1])}
        self.first |= self._play([route for route in routes if route not in self.first])
        for route in routes:
            # Every message needs an answer, so a link that is dead one way is dead both ways.
            if (pair := self.first[route]).status == "dead":
                self.first[route[::-1]] = pair._replace(peer=self._names[route[0]])
        self.first |= self._play([x[::-1] for x in routes if x[::-1] not in self.first])

    def _play(self, routes: list[Route]) -> dict[Route, Pair]:
        """These routes at once."""
        settings = self._settings
        greeted, silent = self._ask("greet", routes, settings.link_timeout)
        measured, broken = self._ask("transfer", list(greeted), settings.pair_timeout_s())
        found = {route: self._untried(route, self._ended) for route in routes if self._ended}
        found |= {route: self._result(route, *ends) for route, ends in measured.items()}
        for route, reason in (silent | broken).items():
            found[route] = Pair(self._names[route[1]], "dead", reason=reason)
        for route in (*measured, *silent, *broken):
            for node, partner in route, route[::-1]:
                if route in measured:
                    self._off_cpu[node].append(measured[route][route.index(node)].off_cpu)
                    self._working.add(node)
                    self._failed_with[node].clear()
                else:
                    self._failed_with[node].add(partner)
        return found

    def _ask(
        self, method: str, routes: list[Route], timeout_s: float
    ) -> tuple[dict[Route, list[Any]], dict[Route, str]]:
        """Call both ends of each route. Returns their answers, and why the other routes failed."""
        if not (routes and self._can_go_on()):
            return {}, {}
        calls = {sender: methodcaller(method, receiver, True) for sender, receiver in routes}
        calls |= {receiver: methodcaller(method, sender, False) for sender, receiver in routes}
        ranks, began = self._ranks(), time.monotonic()
        answers = ranks.ask(calls, timeout_s)
        timed_out = time.monotonic() - began >= timeout_s
        done, failed = {}, {}
        for route in routes:
            ends = [answers[node] for node in route]
            if errors := [str(end) for end in ends if isinstance(end, HeatsoakError)]:
                failed[route] = "; ".join(errors)  # one end's alone would seem to blame it
            else:
                done[route] = ends
        if failed:
            self._group = None
            self._running.close()
        if not failed or timed_out or len(routes) == 1:
            return done, failed
        # MPI may have ended all ranks for one pair's fault. Halving the suspects finds that pair.
        suspects, failed = list(failed), {}
        for half in suspects[::2], suspects[1::2]:
            more_done, more_failed = self._ask(method, half, timeout_s)
            done |= more_done
            failed |= more_failed
        return done, failed

    def _can_go_on(self) -> bool:
        """If not, the pairs so far still count, and the dead ones among them say why."""
        if time.monotonic() > self._deadline:
            self._ended = self._ended or "dead and slow links had used up the run's time"
        if not self._ended:
            try:
                self._ranks()
            except HeatsoakError as error:
                self._ended = f"the ranks did not start again after a dead pair: {error}"
        return not self._ended

    def _ranks(self) -> Group[Rank]:
        self._group = self._group or self._running.enter_context(self._start())
        return self._group

    def _cut_off(self, node: int) -> bool:
        return len(self._failed_with[node] & self._working) >= _CUT_OFF_AFTER

    def _result(self, route: Route, sent: Transfer, received: Transfer) -> Pair:
        size = self._settings.size
        pair = Pair(self._names[route[1]], sent_bytes=sent.sent_bytes)
        if received.wrong_bytes:
            reason = f"{received.wrong_bytes} of {size} bytes arrived wrong"
            return pair._replace(status="wrong_payload", reason=reason)
        if self._settings.gives_latency:
            return pair._replace(latency=sent.message_s)
        return pair._replace(bandwidth=size / sent.message_s)

    def _untried(self, route: Route, reason: str) -> Pair:
        return Pair(self._names[route[1]], "not_measured", reason=reason)


def _cost(pair: Pair) -> float:
    """The seconds for a message, or for a byte."""
    return 1 / pair.bandwidth if pair.bandwidth else pair.latency or 0.0
