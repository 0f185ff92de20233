"""What the ports say of results between hosts: why a host is slow, and whether all are."""

import math
from collections.abc import Iterable
from statistics import median_high

from heatsoak.tables import display
from heatsoak.tables.pairs import Matrix
from heatsoak.tables.ports import HostPort, in_bits
from heatsoak.verdicts.accept.findings import Cause, Verdict
from heatsoak.verdicts.accept.yardstick import Judgement

# From this size on, a sound link comes close to its port's rate.
_FULL_RATE_BYTES = 2**20
_SOUND_SHARE, _LEAST_SHARE = 0.8, 0.6
# One TCP stream may be held to this by its CPU, however fast the port is.
_ONE_STREAM = 10e9 / 8


def find(hosts: list[HostPort], with_errors: bool = True) -> list[Cause]:
    """For each host. It is empty if its port shows nothing."""
    rates = [each.used.rate for each in hosts if each.used.rate > 0]
    usual = median_high(rates or [math.nan])
    all_by_tcp = not any(each.used.rdma for each in hosts)
    found = []
    for host in hosts:
        port, causes = host.used, []
        if host.bypassed and not all_by_tcp:
            causes.append(_fallback(host))
        elif port.rate == 0:
            causes.append(Cause("a port that is down", f"{port.port} was down"))
        elif port.rate < usual:
            rates_shown = f"{in_bits(port.rate)} instead of {in_bits(usual)}"
            topic = "a link at a lower rate"
            causes.append(Cause(topic, f"{topic} ({port.port} at {rates_shown})"))
        for count, noun in ((port.flaps, "link flap"), (port.errors * with_errors, "port error")):
            if count > 0:
                causes.append(
                    Cause(f"{noun}s", f"{display.plural(int(count), noun)} on {port.port}")
                )
        found.append(
            Cause(causes[0].topic, "; ".join(x.text for x in causes)) if causes else Cause()
        )
    return found


def of_all(hosts: list[HostPort]) -> Cause:
    """Why the whole network is slower than its ports."""
    by_tcp = next((_fallback(each) for each in hosts if each.bypassed), None)
    at_a_port = next((each for each in find(hosts) if each.text), None)
    return by_tcp or at_a_port or Cause("the whole network is slow")


def against_rate(best: float, matrix: Matrix, hosts: list[HostPort]) -> Judgement:
    """`best` is a sound host's best bandwidth. The reason lacks its subject."""
    known = sorted((each for each in hosts if each.rate > 0), key=lambda each: each.rate)
    if not matrix.size >= _FULL_RATE_BYTES or 2 * len(known) < len(hosts):
        return Judgement(Verdict.NOT_JUDGED)
    usual = known[len(known) // 2]
    if best >= _SOUND_SHARE * usual.rate:
        return Judgement(Verdict.PASS)
    expected = usual.rate if usual.used.rdma or usual.bypassed else min(usual.rate, _ONE_STREAM)
    if not best < _SOUND_SHARE * expected:
        return Judgement(Verdict.NOT_JUDGED)
    reason = (
        f"is at best {display.quantity(best, 'B/s')}, which is {best / usual.rate:.1%} of the "
        f"ports' {in_bits(usual.rate)}. Check MPI's transport and the adapters' PCIe links, or "
        "add a floor with the rate that you expect"
    )
    # Two ports may share one PCIe link, which then allows no more than one of them does.
    enough = best >= _LEAST_SHARE * expected or best >= _SOUND_SHARE * expected / usual.rails
    return Judgement(Verdict.SUSPECT if enough else Verdict.INCONCLUSIVE, reason, software=True)


def untested(hosts: Iterable[tuple[str, HostPort]]) -> list[str]:
    """A sentence on the RDMA ports that carried messages in none of these results."""
    idle: dict[str, frozenset[str]] = {}
    for host, own in hosts:
        if own.idle is not None:
            idle[host] = idle.get(host, own.idle) & own.idle
    if not (names := sorted({name for own in idle.values() for name in own})):
        return []
    where = display.host_list(host for host, own in idle.items() if own)
    return [
        f"Not tested, as MPI sent nothing through them: {', '.join(names)} on "
        f"{display.one_line(where)}. To test each port, make MPI's choice an axis under `env`."
    ]


def _fallback(host: HostPort) -> Cause:
    assert host.bypassed
    state = "was down" if host.bypassed.rate == 0 else "is there for RDMA"
    topic = "a fallback to TCP"
    return Cause(topic, f"{topic} (over {host.used.port}, while {host.bypassed.port} {state})")
