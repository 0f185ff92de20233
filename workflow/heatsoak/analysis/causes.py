"""Why a device is slow, from its telemetry on the same runs beside that of its peers."""

import math
from collections import defaultdict
from collections.abc import Mapping

from heatsoak.analysis import telemetry
from heatsoak.analysis.words import quantity

HOTTER = 5.0  # degrees; healthy GPUs of one node differ by a few
SLOWER = 0.98  # clocks move in steps of about 1%
_UNITS = {"clock": "Hz", "memory_clock": "Hz", "temperature": "degC", "power_limit": "W"}


def explain(device: Mapping[str, float], peers: Mapping[str, float], throttled: float) -> str:
    """The likely causes, the most direct first. Throttling counts above the share `throttled`."""
    own, usual = (defaultdict(lambda: math.nan, each) for each in (device, peers))

    def against(name: str) -> str:
        return " against ".join(quantity(each[name], _UNITS[name]) for each in (own, usual))

    causes = []
    capped = own["power_limit"] < usual["power_limit"]
    if capped:
        causes.append(f"a lower power limit ({against('power_limit')})")
    hot = own["temperature"] >= usual["temperature"] + HOTTER
    if own["clock"] < SLOWER * usual["clock"]:
        if hot:
            causes.append(f"hot and down-clocked ({against('temperature')}, {against('clock')})")
        else:
            by_power = own["power_cap"] > 0.5 and not capped
            state = "down-clocked at its usual power limit" if by_power else "down-clocked"
            causes.append(f"{state} ({against('clock')})")
    elif hot and math.isnan(own["clock"]):
        causes.append(f"hot ({against('temperature')}; its clock was not read)")
    causes += [
        f"{cause.replace('_', ' ')} for {own[cause]:.0%} of the time"
        for cause in telemetry.FAULTY
        if own[cause] > throttled
    ]
    if own["memory_clock"] < SLOWER * usual["memory_clock"]:
        causes.append(f"a lower memory clock ({against('memory_clock')})")
    if own["foreign_load"] > 0:
        causes.append("foreign load (other processes used it during the run)")
    if own["threads"] < usual["threads"]:
        causes.append(f"fewer threads ({own['threads']:.0f} against {usual['threads']:.0f})")
    for name, state, prefix in (("width", "narrower", "x"), ("generation", "slower", "gen ")):
        link, expected = own[f"pcie_{name}"], usual[f"pcie_{name}"]
        if link < expected:
            causes.append(
                f"a {state} PCIe link ({prefix}{link:.0f} against {prefix}{expected:.0f})"
            )
    if own["pcie_replays"] > 10 * usual["pcie_replays"] + 10:
        causes.append(f"a noisy PCIe link ({own['pcie_replays']:,.0f} replays in a run)")
    if causes:
        return "; ".join(causes)
    if all(math.isnan(own[name]) for name in (*_UNITS, "pcie_width")):
        return "none shows, as there is no telemetry"
    return "none shows in the telemetry"
