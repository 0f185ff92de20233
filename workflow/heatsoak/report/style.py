"""What all plots share: colours, sizes, units on axes, and the escaping of users' text."""

import io
import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullLocator, PercentFormatter

from heatsoak.tables import display

# Okabe and Ito's colours, then two of Paul Tol's. Readers with any colour vision tell them apart.
DEVICES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933")
CPU = "#444444"
# Paul Tol's muted colours, for everything else, so that no device's colour has a second meaning.
PALETTE = ("#882255", "#44aa99", "#ddaa33", "#6699cc", "#117733", "#cc6677", "#aa4499", "#777777")
VERDICTS = {"pass": "#9db4c0", "suspect": "#e69f00", "fail": "#b2182b"}
GREY = "#777777"
GUIDE = "#555555"
"""For a line that is no data, such as zero or a limit."""
WIDTH = 9.0
"""Of a plot that fills the page, in inches."""
_LETTERS = 110  # in a line of that width
_MOST_SVG_BYTES = 150_000
_NO_DATE = {"Date": None}

_THEME: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#888888",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.prop_cycle": f"cycler(color={[colour[1:] for colour in PALETTE]})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "heatsoak",
    "text.hinting": "no_hinting",  # or a browser draws the text wider than it was laid out
    "text.parse_math": True,
    "text.usetex": False,
}


def theme() -> AbstractContextManager[None]:
    """The look of a report's plots. `build` draws every section inside it."""
    return mpl.rc_context(_THEME)


def figure(
    rows: int = 1, columns: int = 1, height: float = 3.4, **subplots: Any
) -> tuple[Figure, Any]:
    """A page-wide figure, `height` inches in all, and its axes as `Figure.subplots` gives them."""
    drawing = Figure(figsize=(WIDTH, height), dpi=120, layout="constrained")
    FigureCanvasAgg(drawing)  # keeps one renderer, which caches the size of each text
    return drawing, drawing.subplots(rows, columns, **subplots)


def text(value: object, most: int = 60) -> str:
    """Anything that a user or a program named, made safe for a title, a tick or a legend."""
    line = display.one_line(value, most).replace("$", r"\$")
    return f" {line}" if line.startswith("_") else line  # a legend hides names that start with _


def palette(levels: Iterable[Any]) -> dict[Any, str]:
    """Colours for the values of an axis. Devices have their own."""
    return dict(zip(dict.fromkeys(levels), cycle(PALETTE)))


def colours_in_turn(names: Iterable[str], cpus: Iterable[str]) -> dict[str, str]:
    """Grey for the first CPU, and the next colour for each other device."""
    grey = dict.fromkeys(list(cpus)[:1], CPU)
    others = (name for name in dict.fromkeys(names) if name not in grey)
    return grey | dict(zip(others, cycle(DEVICES)))


def device_colours(runs: pd.DataFrame) -> dict[str, str]:
    """By `device_name`, given all of a campaign's runs. In a fleet, each slot gets a colour."""
    devices = runs[["device_name", "kind"]][(runs["device_id"] != "") & (runs["record"] != "")]
    devices = devices.drop_duplicates("device_name")
    names, is_cpu = devices["device_name"], devices["kind"] == "cpu"
    if len(names) <= len(DEVICES):
        return colours_in_turn(names, names[is_cpu])
    slots = names.str.partition(" ")[2]
    return dict(zip(names, slots.map(colours_in_turn(sorted(slots), slots[is_cpu])), strict=True))


def heatmap(ax: Axes, grid: pd.DataFrame, label: str, digits: int, **look: Any) -> None:
    """A cell for each value, with its number written in it. `look` goes to `imshow`."""
    values = grid.to_numpy(float)
    image = ax.imshow(values, aspect="auto", **look)
    is_dark = np.asarray(image.norm(values)) > 0.6
    for row, column in np.argwhere(~np.isnan(values)):
        value = values[row, column]
        colour = "white" if is_dark[row, column] else "black"
        ax.text(column, row, f"{value:.{digits}f}", ha="center", va="center", color=colour)
    ax.set_xticks(range(grid.shape[1]), [text(display.level(x)) for x in grid.columns])
    ax.set_yticks(range(len(grid)), [text(display.level(x)) for x in grid.index])
    ax.grid(False)
    ax.figure.colorbar(image, label=label)


def label(axis: Axis, name: str, unit: str = "", log: bool = False) -> None:
    """Name an axis and give its ticks readable units. With `log`, the unit B counts in KiB."""
    if log:
        base = 2 if unit == "B" else 10
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        low, high = sorted(axis.get_view_interval())
        steps = (1.0,) if base == 2 or high > 300 * low else (1.0, 2.0, 5.0)
        axis.set_major_locator(LogLocator(base, steps, numticks=9))
        axis.set_minor_locator(NullLocator())
    if unit in ("B", "Hz"):
        axis.set_major_formatter(FuncFormatter(lambda value, _: display.quantity(value, unit)))
    elif unit == display.SHARE:
        axis.set_major_formatter(PercentFormatter(1))
    elif display.takes_prefix(unit):
        axis.set_major_formatter(EngFormatter(unit))
    else:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        name = display.aside(name, display.symbol(unit))
    axis.set_label_text(text(display.words(name)))


def axis_name(name: str, meaning: str) -> str:
    """'size (order of the matrices)', but 'memory under test' if the meaning has the name."""
    name = display.words(name)
    return meaning if name in meaning.split() else display.aside(name, meaning)


def legend(drawing: Figure, keys: Iterable[tuple[str, Mapping[str, Any]]]) -> int:
    """Put a legend under the figure, from names and their lines' properties. Returns its rows.

    The figure grows by each row after the first.
    """
    if not (entries := [(text(name, _LETTERS), Line2D([], [], **look)) for name, look in keys]):
        return 0
    names, lines = zip(*entries, strict=True)
    columns = max(1, min(len(names), _LETTERS // (8 + max(map(len, names)))))
    drawing.legend(lines, names, loc="outside lower center", ncols=columns)
    rows = math.ceil(len(names) / columns)
    drawing.set_figheight(drawing.get_figheight() + 0.2 * (rows - 1))
    return rows


def render(drawing: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes, and is right in every table.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        if engine := drawing.get_layout_engine():  # savefig would draw it all once more for this
            engine.execute(drawing)
            drawing.set_layout_engine(None)
        options: Any = {"png": {"pil_kwargs": {"compress_level": 3}}, "svg": {"metadata": _NO_DATE}}
        drawing.savefig(buffer, format=kind, dpi="figure", **options.get(kind, {}))
    return buffer.getvalue()


def small_svg(drawing: Figure) -> bytes:
    """For the page. Where the marks are too many, they become pixels; text and axes never do."""
    if len(svg := render(drawing, "svg")) <= _MOST_SVG_BYTES:
        return svg
    for ax in drawing.axes:
        for marks in (*ax.lines, *ax.collections):
            marks.set_rasterized(True)
    return min(svg, render(drawing, "svg"), key=len)
