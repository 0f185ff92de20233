"""Numbers with units: parsing what people type, and formatting what they read."""

import math
import re
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

SECONDS = {
    name: Decimal(factor)
    for factor, names in {
        "1e-6": "us µs μs",
        "1e-3": "ms msec",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for name in names.split()
}
BYTES = {"b": Decimal(1), "byte": Decimal(1), "bytes": Decimal(1)} | {
    prefix + suffix: Decimal(base) ** power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
PREFIXES = {"": 1, "n": 1e-9, "u": 1e-6, "µ": 1e-6, "m": 1e-3, "k": 1e3, "K": 1e3, "M": 1e6}
PREFIXES |= {"G": 1e9, "g": 1e9, "T": 1e12, "t": 1e12, "P": 1e15, "p": 1e15}
MOST = 10**18
"""The largest size or count. Tables hold 64-bit integers."""
LONGEST_S = 366 * 86400
_QUANTITY = re.compile(r"([+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*([a-zµμ]*)")
_UNIT = re.compile(
    rf"(?P<bytes>[kKMGT]i?B)(?:/s)?|(?P<prefix>[{''.join(PREFIXES)}]?)"
    r"(?:(?P<kind>(?i:flops?(?:/s)?|hz)|B|B/s|s|W|J)|/s)?"
)


class Unit(NamedTuple):
    scale: float
    """Its size in base units."""
    kind: str
    """The base unit's first letter. Empty for a bare prefix, which suits any metric."""


def read_unit(text: str) -> Unit | None:
    """A unit such as 'ms', 'GiB/s' or 'TFLOP/s'. None if it is unknown."""
    if text != "m" and text in SECONDS:
        return Unit(float(SECONDS[text]), "s")
    if not (match := _UNIT.fullmatch(text)):
        return None
    if match["bytes"]:
        return Unit(float(BYTES[match["bytes"].lower()]), "b")
    return Unit(PREFIXES[match["prefix"]], (match["kind"] or "")[:1].lower())


def read_limit(value: object) -> tuple[float, Unit]:
    """The number and the unit of text such as '50 TFLOP/s'."""
    match = re.fullmatch(r"(.*?[\d.])\s*([^\d.\s]*)", str(value).strip())
    if not match or not (unit := read_unit(match[2])):
        raise ValueError(
            f"'{value}' is not a value with a unit; write it like 50 TFLOP/s, 3.9 TB/s or 10 ms"
        )
    return float(_plain(match[1])), unit


def share(value: object) -> float:
    """A fraction below 1, from '5%' or '0.05'."""
    text = str(value).strip()
    fraction = _plain(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= fraction < 1:
        raise ValueError(f"'{value}' is not a share below 100%; write it like 5%")
    return float(fraction)


def split(value: object, example: str = "4096 or 1e6") -> tuple[Decimal, str]:
    """The number and the lower-case unit of text such as '4 GiB', '1e6' or '500_000'."""
    text = str(value).strip().lower()
    if len(text) > 40 or not (match := _QUANTITY.fullmatch(text)):
        hint = f"write it like {example}"
        if "," in text:
            hint = "write it without commas, as in 1.5 or 500_000, and a list as [1, 2]"
        elif ".." in text:
            hint = "a range has a number at each end, as in 1..64, and only an axis takes one"
        raise ValueError(f"'{value!s:.60}' is not a number; {hint}")
    return Decimal(match[1]), match[2]


def seconds(value: object) -> float:
    """A duration such as '30s', '2 min', '1h 30m' or Slurm's '1-12:00:00'. A bare one is in s."""
    text, example = str(value).strip().lower(), "500ms, 30s, 2min, 1h30m or 1:30:00"
    text = re.sub(r"^(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)$", r"0\1d\2h\3m\4s", text)
    # Split '1h30m' after each unit, but not after the e of '1e3'.
    parts = [split(part, example) for part in re.split(r"(?<=[dhmnrs])\s*(?=\d)", text)]
    units = [unit for _, unit in parts]
    if units != [""] and not all(unit in SECONDS for unit in units):
        raise ValueError(f"'{value}' is not a duration; write it like {example}")
    total = sum(abs(number) * SECONDS[unit or "s"] for number, unit in parts)
    if total > LONGEST_S:
        raise ValueError(f"'{value}' is longer than the limit of a year")
    return math.copysign(total, parts[0][0] or 1)


def size_bytes(value: object) -> int:
    """A size such as '4 GiB' or '4GB'. A bare number counts bytes."""
    example = "256B, 4GB (10^9) or 4GiB (2^30)"
    number, unit = split(value, example)
    if unit and unit not in BYTES:
        raise ValueError(f"'{value}' is not a size; write it like {example}")
    factor = BYTES[unit or "b"]
    return _whole(number, value) if factor == 1 else _bounded(number * factor, value)


def count(value: object) -> int:
    """A whole number such as '4096', '1e6' or '500_000'."""
    return _whole(_plain(value), value)


def _plain(value: object) -> Decimal:
    number, unit = split(value)
    if unit:
        raise ValueError(f"'{value}' has a unit; write a plain number, like 4096 or 1e6")
    return number


def _whole(number: Decimal, value: object) -> int:
    # Much of the world writes half a million as 500.000.
    if number != int(number) or re.fullmatch(r"\s*\d{1,3}\.000\D*", str(value)):
        raise ValueError(f"'{value}' is not a whole number; group digits as in 500_000")
    return _bounded(number, value)


def _bounded(number: Decimal, value: object) -> int:
    if abs(number) > MOST:
        raise ValueError(f"'{value}' is over the limit of {MOST:.0e}")
    return int(number)


def show_number(value: float) -> str:
    """Three significant digits, and all that stand before the point: '0.827', '1,520'."""
    rounded = float(f"{value:.3g}")
    return f"{value:,.0f}" if 1000 <= abs(rounded) < 1e12 else f"{rounded:.3g}"


def show(value: float, unit: str = "") -> str:
    """Three significant digits under an SI prefix: show(5.27e13, 'FLOP/s') is '52.7 TFLOP/s'."""
    if not math.isfinite(value):
        return "n/a"
    return _with_prefix(float(f"{value:.3g}"), unit)


@lru_cache(maxsize=4096)  # a fleet's tables have few distinct values at three digits
def _with_prefix(rounded: float, unit: str) -> str:
    power = min(5, max(-3, math.floor(math.log10(abs(rounded)) / 3))) if rounded else 0
    prefix = ("n", "µ", "m", "", "k", "M", "G", "T", "P")[power + 3]
    return f"{show_number(rounded / 1000.0**power)} {prefix}{unit}".strip()


def show_bytes(size: float) -> str:
    """'256 B' or '1.5 GiB'. A size that is round only in powers of ten is '4 GB', as typed."""
    power = min(5, max(0, (int(size * 1.00005).bit_length() - 1) // 10))
    binary = f"{size / 1024**power:.4g}"
    slack = min(32, size / 2000)  # a typed size may have been cut to whole elements
    if abs(float(f"{size:.3g}") - size) < min(abs(float(binary) * 1024**power - size), slack):
        return show(size, "B")
    return f"{binary} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def show_seconds(duration_s: float) -> str:
    """A duration in the unit that suits it: '250 ms', '90 s', '2.5 h'."""
    if duration_s < 120:
        return show(duration_s, "s")
    unit, length_s = ("min", 60) if duration_s < 7200 else ("h", 3600)
    return f"{show_number(duration_s / length_s)} {unit}"
