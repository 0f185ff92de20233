"""The rule for results between hosts: is a slow pair its sender's fault, its receiver's or its
path's? It sees only numbers.

A speed is a bandwidth or the inverse of a latency, so higher is better, and a dead pair has 0.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heatsoak.config.acceptance import Accept
from heatsoak.verdicts.accept import fleet_rule
from heatsoak.verdicts.accept.findings import Verdict

Flags = NDArray[np.bool_]
ROLES = {"sender": "receiver", "receiver": "sender"}
"""Each with its partner's."""
# However noisy the results are, half the bandwidth is slow.
_MOST_NOISE, _MOST_LATENCY_NOISE = 0.06, 0.4
# In a sound network, the longest route takes at most this many times as long as the shortest.
_MOST_HOPS = 3
# If more of the other pairs are slow, pairs hinder each other, and only a retest shows a fault.
_MOST_SLOW = 0.25
# Three slow hosts among eleven with consecutive names may share a switch.
_SLOW_NEIGHBOURS, _NEIGHBOURS = 3, 11
_FEW_PAIRS, _MOST_SCATTER = 8, 0.12
_DEAD = 1e-300


class Bounds(NamedTuple):
    """Speeds. One below `suspect` or `fail` gets that verdict."""

    reference: float
    suspect: float
    fail: float

    def at_least(self, floor: float) -> "Bounds":
        least = np.fmax(floor, _DEAD)
        return Bounds(self.reference, np.fmax(self.suspect, least), np.fmax(self.fail, least))


class Diagnosis(NamedTuple):
    hosts: dict[str, pd.DataFrame]
    """By role, a row for each host: its `partners`, its `median` and `best` speed over them, its
    `verdict`, the `doubt` that kept it from failing, and whether it has `explained` its pairs."""
    host: Bounds
    """For a host's median."""
    path: Bounds
    best: float
    """The speed of a sound host's best pair."""


def diagnose(
    pairs: pd.DataFrame, count: int, by_hops: bool, floor: float, rules: Accept
) -> Diagnosis:
    """`pairs` has `sender` and `receiver` (below `count`), `speed`, the `first` speed before any
    retest, and whether it was retested `alone`. With `by_hops`, a longer route may be slower."""
    noise = min(_noise(pairs), _MOST_LATENCY_NOISE if by_hops else _MOST_NOISE)
    hosts = {role: _by_host(pairs, role, count) for role in ROLES}
    # A host's own fault slows even its best pair. A slow uplink leaves those under its switch fast.
    best = _best_bounds(pd.concat(hosts.values()), noise, by_hops, rules).at_least(floor)
    slow = {role: (own["best"] < best.suspect).to_numpy() for role, own in hosts.items()}

    def without(left_out: dict[str, Flags]) -> tuple[pd.DataFrame, Bounds, Bounds]:
        """The other hosts' pairs, and the bounds that they give for a host and for a path."""
        rest = pairs[~_involving(pairs, left_out) & (pairs["speed"] > 0)]
        scatter = min(_scatter(pairs, left_out), _MOST_SCATTER)
        host, path = _pair_bounds(rest, best, noise, scatter, by_hops, rules)
        return rest, host.at_least(floor), path.at_least(floor)

    others, host, path = without(slow)
    even = not (others["first"] < path.fail).mean() > _MOST_SLOW
    # In noise, one lucky pair makes most hosts look slow, and is then the reference itself. So a
    # host must also be behind the pairs of the hosts that are only suspect.
    far_behind = {
        role: ((own["best"] < best.fail) & (own["median"] < host.fail)).to_numpy()
        for role, own in hosts.items()
    }
    has_suspects = any((far_behind[role] != slow[role]).any() for role in ROLES)
    beyond_noise = (without(far_behind)[1] if has_suspects else host).fail

    for role, own in hosts.items():
        # Behind a slow uplink, a host's best is the best of few pairs, and so is a little low too.
        uneven = own["median"] / own["best"] < path.fail / best.reference
        all_slow = by_hops | ~uneven | (own["best"] < path.fail)
        behind = all_slow & (own["best"] < best.fail)
        failing = behind & (own["median"] < host.fail)
        suspect = all_slow & slow[role] & (own["median"] < host.suspect)
        # A partner shows where the fault lies only if it is sound with another host.
        sound = (hosts[ROLES[role]]["best"] >= best.fail).to_numpy()
        witnesses = np.bincount(pairs[role], sound[pairs[ROLES[role]]], count)
        sampled = own["partners"] < np.count_nonzero(own["partners"]) - 1
        faster = np.count_nonzero(own["best"] >= best.fail)
        # A longer route is slower in both directions. If so, a tie does not show who is sound.
        outnumbered = faster < failing.sum() + slow[ROLES[role]]
        few = faster < max(3, np.count_nonzero(own["partners"]) / 4)
        outrun = (own["best"] > 0) & outnumbered & few
        doubts: dict[str, Any] = {
            "too few of its partners are sound to show which end is at fault": witnesses < 2,
            "only a few nodes are faster, and they may have a better route": outrun,
            "it may share a slow switch with its neighbours. Measure all their pairs": sampled
            & _among_neighbours(own["median"] < host.fail),
            "pairs hinder each other, and it was not measured alone": ~own["sure"] & (not even),
            "the results are too noisy to be sure. Add repeats": own["median"] >= beyond_noise,
        }
        doubt = pd.Series(_first(doubts, "")).where(failing, "")
        # Where pairs share uplinks, a host's fault may show only in its pairs under one switch.
        hidden = behind & (own["best"] < best.reference * (1 - rules.gross_deviation))
        hidden &= not by_hops
        verdicts: dict[str, Any] = {
            Verdict.NOT_MEASURED: own["partners"] == 0,
            Verdict.INCONCLUSIVE: (doubt != "") | (hidden & ~failing & ~sampled),
            Verdict.FAIL: failing,
            Verdict.SUSPECT: (suspect | hidden) & (witnesses >= 2),
        }
        own["verdict"] = _first(verdicts, Verdict.PASS)
        own["doubt"], own["explained"] = doubt, failing & (witnesses >= 2)

    rest = unexplained(pairs, hosts)
    for role, own in hosts.items():
        # A partner's fault says nothing about this host.
        left = rest.groupby(role)["speed"].median()
        own["median"] = own["median"].where(own["explained"], left)
        own.loc[own["median"].isna(), "verdict"] = Verdict.NOT_MEASURED.value
    return Diagnosis(hosts, host, path, best.reference)


def unexplained(pairs: pd.DataFrame, hosts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The pairs of which neither end is at fault, given `Diagnosis.hosts`."""
    at_fault = {role: own["explained"].to_numpy() for role, own in hosts.items()}
    return pairs[~_involving(pairs, at_fault)]


def _first(conditions: dict[str, Any], otherwise: str) -> Any:
    """For each host, the first key whose condition holds."""
    return np.select(list(conditions.values()), list(map(np.array, conditions)), otherwise)


def _involving(pairs: pd.DataFrame, hosts: dict[str, Flags]) -> Flags:
    return np.asarray(hosts["sender"][pairs["sender"]] | hosts["receiver"][pairs["receiver"]])


def _by_host(pairs: pd.DataFrame, role: str, count: int) -> pd.DataFrame:
    own = pairs.assign(sure=pairs["alone"] | (pairs["speed"] == 0)).groupby(role)
    found = own.agg(
        partners=("speed", "size"),
        median=("speed", "median"),
        best=("speed", "max"),
        first=("first", "max"),
    ).reindex(range(count))
    sure = own["sure"].any().reindex(found.index, fill_value=False)
    return found.assign(partners=found["partners"].fillna(0).astype(int), sure=sure)


def _noise(pairs: pd.DataFrame) -> float:
    """The standard deviation of one result, as a fraction. It comes from the two directions of each
    pair, which have one route. Only the closest quarter count, as a fault may part the rest."""
    alive = pairs[pairs["first"] > 0]
    ends = alive[list(ROLES)].to_numpy(np.int64)
    both = np.log(alive["first"]).groupby(ends.min(axis=1) << 32 | ends.max(axis=1))
    apart = (both.max() - both.min())[both.size() > 1]
    if len(apart) < 3:
        return 0.0
    # For normal noise, a quarter of the differences are below 0.45 standard deviations. From few
    # pairs that may be far too high, which would hide a slow host.
    return float(apart.quantile(0.25, "lower")) / 0.45 * len(apart) / (len(apart) + _FEW_PAIRS)


def _scatter(pairs: pd.DataFrame, slow: dict[str, Flags]) -> float:
    """The standard deviation, as a fraction, among results that should be alike: those of one slow
    host, or those of all other hosts. A retest counts beside the first result."""
    alive = pairs[pairs["speed"] > 0]
    retested = alive[alive["first"] != alive["speed"]]
    rows = pd.concat([alive, retested.assign(speed=retested["first"])])
    sender, receiver = (rows[role].where(slow[role][rows[role]], -1).to_numpy() for role in ROLES)
    alike = np.log(rows["speed"].reset_index(drop=True)).groupby([sender, receiver])
    freedom = alike.size() - 1
    return math.sqrt((alike.var() * freedom).sum() / max(1, freedom.sum()))


def _best_bounds(hosts: pd.DataFrame, noise: float, by_hops: bool, rules: Accept) -> Bounds:
    # Without retests, which are faster and which only some hosts have.
    values = hosts.loc[hosts["first"] > 0, "first"]
    if by_hops:
        near = values.quantile(0.75, "higher")
        return _hop_bounds(near, near, noise, rules)
    # The best of many results scatters less than one result.
    return _fleet_bounds(values, noise / max(1, hosts["partners"].median()) ** 0.15, rules)


def _pair_bounds(
    sound: pd.DataFrame, best: Bounds, noise: float, scatter: float, by_hops: bool, rules: Accept
) -> tuple[Bounds, Bounds]:
    """For a host's median, and for a single pair, from the pairs whose hosts are not slow."""
    if len(sound) < 2:
        return best, best
    if by_hops:
        # The longest route that most hosts have.
        far = sound.groupby("sender")["speed"].quantile(0.1, "higher").median()
        far = np.clip(far, best.reference / _MOST_HOPS, best.reference)
        bounds = _hop_bounds(best.reference, far, noise, rules)
        return bounds, bounds
    middle = sound["speed"].median()
    _, suspect, fail = (middle * each / best.reference for each in best)
    # With few partners, a median scatters almost as much as single pairs do.
    error = scatter * math.sqrt((sound["sender"].nunique() + 1) / len(sound))
    error *= 1 + 3 / len(sound)  # few pairs may agree by luck
    host = Bounds(middle, suspect, min(fail, middle * (1 - rules.z_score * error)))
    return host, _fleet_bounds(sound["speed"], noise, rules)


def _fleet_bounds(speeds: "pd.Series[float]", error: float, rules: Accept) -> Bounds:
    if len(speeds) < 2:
        return Bounds(speeds.max(), math.nan, math.nan)
    (limits,) = fleet_rule.limits(
        [fleet_rule.PeerValues(np.array(speeds, float), False, error)], rules
    )
    suspect = min(limits.fail, max(limits.suspect, rules.z_score * error))
    return Bounds(*(limits.reference * (1 - each) for each in (0, suspect, limits.fail)))


def _hop_bounds(near: float, far: float, noise: float, rules: Accept) -> Bounds:
    """Beyond the longest route, half the shortest one's time is suspect, and all of it fails."""
    margin = math.exp(rules.z_score * noise)
    return Bounds(far, *(1 / (1 / far + extra / near) / margin for extra in (0.5, 1)))


def _among_neighbours(slow: "pd.Series[bool]") -> "pd.Series[bool]":
    return slow.rolling(_NEIGHBOURS, 1, center=True).sum() >= _SLOW_NEIGHBOURS


def reversed_in(pairs: pd.DataFrame, others: pd.DataFrame) -> "pd.Series[bool]":
    """For each pair, whether its other direction is among `others`."""
    backward = pairs["receiver"] * 2**32 + pairs["sender"]
    return backward.isin(others["sender"] * 2**32 + others["receiver"])


def corrupting(wrong: pd.DataFrame, role: str) -> list[int]:
    """The hosts that had wrong payloads with two partners that had them with no other."""
    only = wrong[~wrong[ROLES[role]].duplicated(keep=False)]
    return list(only.loc[only[role].duplicated(), role].unique())


class Block(NamedTuple):
    """Pairs that probably have one cause."""

    pairs: pd.DataFrame
    inside: NDArray[np.intp] | None = None
    """Hosts that are sound among themselves and with no other, as behind a bad uplink."""


def blocks(bad: pd.DataFrame, sound: pd.DataFrame, count: int) -> Iterator[Block]:
    """Each bad pair is in one."""
    if bad.empty:
        return
    island = _components(sound["sender"], sound["receiver"], count)
    sizes = np.bincount(island)
    for number in np.argsort(-sizes, kind="stable")[1 : np.count_nonzero(sizes > 1)]:
        inside = island == number
        crossing = inside[bad["sender"]] != inside[bad["receiver"]]
        if crossing.any():
            yield Block(bad[crossing], np.flatnonzero(inside))
            bad = bad[~crossing]
    # The others belong together if they share a sender or a receiver.
    joined = _components(bad["sender"], bad["receiver"] + count, 2 * count)
    yield from (Block(own) for _, own in bad.groupby(joined[bad["sender"]]))


def _components(one: "pd.Series[int]", other: "pd.Series[int]", count: int) -> NDArray[np.intp]:
    from scipy.sparse import coo_array, csgraph

    edges = coo_array((np.ones(len(one), bool), (one, other)), (count, count))
    return np.asarray(csgraph.connected_components(edges, directed=False)[1])
