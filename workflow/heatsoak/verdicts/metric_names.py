"""What a metric's name and unit say for certain: its unit, and which way is better."""

import re
from functools import cache

from heatsoak import units

_SYMBOLS = {
    spelling: symbol
    for symbol, prefix in {"ns": "nano", "us": "micro", "ms": "milli"}.items()
    for spelling in (symbol, f"{symbol}ec", f"{symbol}ecs", f"{prefix}seconds")
} | {"j": "J", "joules": "J", "kj": "kJ", "wh": "Wh", "kwh": "kWh"}
# These may end a rate's name too, as in images_s and ns_day. And min may be a minimum.
_UNCLEAR = {"s", "sec", "second", "min", "h", "hr", "hour", "d", "day"}
_COST_UNITS = {*_SYMBOLS, *units.SECONDS} - {"m"}
_AMOUNT = r"\w+s|[kmgt]i?b|byte|tok|img|rate|speed"  # a plural, or the like
_DURATION = "time|runtime|walltime|wallclock|duration|elapsed"
_FAULTS = (
    "errors?|failures|faults|retries|replays|misses|drops|retransmits|timeouts|stalls|discards"
)
_COST = re.compile(
    rf"{_DURATION}|{_FAULTS}|latency|slowdown|energy|[munμkg]?(j|joules?)|"
    + "|".join(_COST_UNITS - {"d"})
)
_BENEFIT = re.compile(
    "bandwidth|bw|busbw|algbw|throughput|speedup|efficiency|fps"
    "|[kmgtpe]?flops?|[kmgt]?i?ops|[kmgt]i?bp?s"
)
_STATISTICS = {"mean", "avg", "average", "median", "min", "max", "peak", "best", "total"}
_SENSOR = re.compile(
    r"((peak|start|max|mean|avg|gpu|cpu|sm|mem|memory).?)?"
    r"(power|pwr|temp|temperature|clock|freq|frequency|utilization|foreign.load"
    r"|pcie.?(width|lanes|gen|generation|speed|link|max|replays))(?![a-z])"
)


def is_sensor(name: str) -> bool:
    return bool(_SENSOR.match(name.lower()))


@cache
def is_spent(name: str, unit: str) -> bool:
    """Whether it is a time or an energy of which any work takes some, unlike a throttle_time."""
    words = _words(f"{name} {unit}")
    if unit == "%" or any(re.fullmatch(f"{_FAULTS}|slowdown", word) for word in words):
        return False
    of_a_part = not {"time", "duration"}.isdisjoint(words[1:])
    return direction("", unit) == "lower" or (direction(name, unit) == "lower" and not of_a_part)


def symbol(unit: str) -> str:
    """'us' for 'usec', so that a floor can be converted to it."""
    return _SYMBOLS.get(unit, unit)


def unit_in(name: str, stated_lower: bool = False) -> str:
    """The unit that ends a name, as in 'time_ms', 'gemm_tflops' or 'Rate (GB/s)'; or none."""
    if match := re.search(r"[(\[]\s*([^()\[\]]+?)\s*[)\]]$", name):
        return match[1] if _direction(_words(match[1])) else ""
    if match := re.search(r"(?i)(?<![a-z])([kmgt])(i?)(b)(?:_per_|[_/p])?s(?:ec)?$", name):
        # Gbps counts bits and GBps bytes. In lower case, only the first is usual.
        bits = match[3] == "b" and (match[1].isupper() or match[0].lower().endswith("bps"))
        return f"{match[1].upper()}{match[2].lower()}{'b' if bits else 'B'}/s"
    if match := re.search(r"(?i)(?<![a-z])([kmgtp])flops?(?:(?:_per_|[_/])s)?$", name):
        return f"{match[1].upper()}FLOP/s"
    *front, last = _words(name) or [""]
    clear = not _may_be_a_rate(front, last) or (stated_lower and last not in _UNCLEAR)
    return symbol(last) if last in _COST_UNITS and clear and front[-1:] != ["per"] else ""


def _may_be_a_rate(front: list[str], unit: str) -> bool:
    """tokens_ms may be tokens per ms, while kernel_ms and tokens_time_ms are times."""
    costs = _DURATION if unit == "min" else f"{_DURATION}|latency"
    if any(re.fullmatch(costs, word) for word in front):
        return False
    return unit in _UNCLEAR or any(re.fullmatch(_AMOUNT, word) for word in front)


def direction(name: str, unit: str) -> str:
    """'higher' or 'lower'. Empty if neither the name nor the unit says, or if they disagree."""
    words = _words(re.sub(r"[(\[].*", "", name))
    if "per" not in words:
        # The last noun decides, so energy_efficiency is no energy and bandwidth_loss no bandwidth.
        if words and symbol(words[-1]) == unit_in(name):
            words.pop()
        nouns = [word for word in words if word.isalpha() and word not in _STATISTICS]
        *front, last = nouns or [""]
        unclear = last in _UNCLEAR or (last in _COST_UNITS and _may_be_a_rate(front, last))
        words = [] if unclear else [last]
    said = {_direction(words), _direction(_words(unit))} - {""}
    return said.pop() if len(said) == 1 else ""


def _words(text: str) -> list[str]:
    """'TimeMs' and 'time_ms' give time and ms; 'ms/step' gives ms, per and step."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).replace("/", " per ").lower()
    return re.findall(r"[^\W_]+", re.sub(r"wall.clock", "wallclock", spaced))


def _direction(words: list[str]) -> str:
    """Of one word, or of a ratio. Work for a cost is better when higher, and the reverse lower."""
    if "per" not in words:
        word = " ".join(words)
        return "higher" if _BENEFIT.fullmatch(word) else "lower" if _COST.fullmatch(word) else ""
    place = words.index("per")
    top, bottom = "".join(words[:place][-1:]), "".join(words[place + 1 : place + 2])
    if re.fullmatch(_FAULTS, top):
        return "lower"
    if top in ("ns", "us", "μs") and bottom == "day":  # simulated time, in molecular dynamics
        return "higher"
    per_cost = bool(_COST.fullmatch(bottom)) or bottom in ("w", "watt")
    if bool(_COST.fullmatch(top)) == per_cost:
        return ""
    return "higher" if per_cost else "lower"
