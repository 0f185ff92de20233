"""One device among its peers, on a strip for each quantity.

It is written straight as SVG, since Matplotlib would take half a minute for a fleet's hundred.
"""

from base64 import b64encode
from html import escape
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heatsoak.report import style
from heatsoak.tables import display

_WIDTH, _HEIGHT, _BAR_HEIGHT, _BINS = 380, 48, 18, 76
_LEAST_SPAN = 0.2  # of the value, so that a small difference looks small


class Strip(NamedTuple):
    name: str
    unit: str
    own: float
    peers: NDArray[np.float64]


def svg(strips: list[Strip]) -> str:
    """In base64."""
    groups = (
        f'<g transform="translate(0 {at * _HEIGHT})">{_strip(each)}</g>'
        for at, each in enumerate(strips)
    )
    text = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT * len(strips)}" '
        f'font-family="sans-serif" font-size="12">{"".join(groups)}</svg>'
    )
    return b64encode(text.encode()).decode()


def _strip(strip: Strip) -> str:
    every = np.append(strip.peers, strip.own)
    middle = (every.min() + every.max()) / 2
    span = 1.1 * max(np.ptp(every), _LEAST_SPAN * abs(middle)) or 1.0
    counts, edges = np.histogram(strip.peers, _BINS, (middle - span / 2, middle + span / 2))
    # By the square root, so that a single peer shows beside hundreds.
    heights = 3 + (_BAR_HEIGHT - 3) * np.sqrt(counts / counts.max())
    step, base, red = _WIDTH / _BINS, _HEIGHT - 11, style.VERDICTS["fail"]
    bars = "".join(f"M{(at + 0.5) * step} {base}v-{heights[at]:.1f}" for at in counts.nonzero()[0])
    x = _WIDTH * (strip.own - edges[0]) / span
    name, own, usual = (
        escape(display.one_line(text, 24))
        for text in (
            strip.name,
            display.quantity(strip.own, strip.unit),
            display.quantity(np.median(strip.peers), strip.unit),
        )
    )
    return (
        f'<text y="12">{name} <tspan fill="{red}" font-weight="bold">{own}</tspan></text>'
        f'<text x="{_WIDTH}" y="12" text-anchor="end" fill="#5a6672">peers: {usual}</text>'
        f'<path d="M0 {base}h{_WIDTH}" stroke="#b6bfc8"/>'
        f'<path d="{bars}" stroke="{style.VERDICTS["pass"]}" stroke-width="{step - 1}"/>'
        f'<path d="M{x:.1f} {base}v-{_BAR_HEIGHT}" stroke="{red}" stroke-width="2"/>'
        f'<circle cx="{x:.1f}" cy="{base}" r="4" fill="{red}"/>'
    )
