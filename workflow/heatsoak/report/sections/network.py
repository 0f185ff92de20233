"""Results between hosts: the node-by-node matrix, and each node's rate beside its port's."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap

from heatsoak.report import style
from heatsoak.report.section import Plot, Section, Table
from heatsoak.tables import display, pairs, ports
from heatsoak.tables.frames import Experiment
from heatsoak.tables.pairs import Matrix

_MOST_MATRICES = 6
_MOST_CELLS = 128  # along a side, so that a single one can be seen
_MOST_NUMBERED, _MOST_NAMES, _MOST_PAIRS = 12, 32, 50
_SCALES = {"bandwidth": (1e9, "GB/s"), "latency": (1e-6, "µs")}
_BROKEN, _UNMEASURED = style.VERDICTS["fail"], "#ffffff"


def describe(experiment: Experiment) -> Section | None:
    if not (chosen := _chosen(list(pairs.matrices(experiment.tables.pairs, experiment.runs)))):
        return None
    section, nodes = Section(replaces_plot=experiment.runs["size"].nunique() <= 2), []
    for matrix in chosen:
        number = sum(plot.name.startswith(f"{matrix.metric}-matrix") for plot in section.plots)
        suffix = f"-{number + 1}" if number else ""
        own = _nodes(matrix, ports.of_hosts(experiment.tables, matrix))
        section.sentences.append(_sentence(matrix, own))
        section.plots.append(_plot_matrix(matrix, f"{matrix.metric}-matrix{suffix}"))
        section.tables.append(_slowest_pairs(matrix))
        if matrix.metric == "bandwidth":
            section.plots.append(_plot_nodes(matrix, own, f"ports{suffix}"))
            section.tables.append(_node_table(matrix, own))
            nodes.append(own.assign(label=matrix.label))
    if nodes:
        section.files["ports"] = pd.concat(nodes, ignore_index=True)
    return section


def _chosen(matrices: list[Matrix]) -> list[Matrix]:
    """Bandwidth at the largest size, and latency at the smallest."""
    found = []
    for metric, extreme in (("bandwidth", max), ("latency", min)):
        own = [each for each in matrices if each.metric == metric]
        size = extreme((each.size for each in own), default=0)
        found += [each for each in own if each.size == size or math.isnan(size)]
    return found[:_MOST_MATRICES]


def _nodes(matrix: Matrix, used: list[ports.HostPort]) -> pd.DataFrame:
    """Each host's medians over its partners, beside the port that carried them."""
    table = matrix.runs[["host"]].assign(
        sending=matrix.pairs.groupby("sender")["value"].median(),
        receiving=matrix.pairs.groupby("receiver")["value"].median(),
    )
    own = pd.DataFrame([each.used for each in used], columns=ports.Port._fields)
    return table.assign(
        share_of_port=table[["sending", "receiving"]].min(axis=1) / own["rate"].replace(0, np.nan),
        port_rate=own["rate"],
        **own[["port", "fabric", "errors", "flaps"]],
    )


def _sentence(matrix: Matrix, nodes: pd.DataFrame) -> str:
    rows, counts = matrix.pairs, matrix.pairs["status"].value_counts()
    count = len(matrix.runs)
    text = f"{matrix.label}: {counts['ok']:,} of {count * (count - 1):,} pairs gave a result"
    others = (f"{n:,} {display.words(str(x))}" for x, n in counts.items() if n and x != "ok")
    text = display.aside(text, *others) + "."
    if counts["ok"]:
        middle = rows["value"].median()
        text += f" Their median {matrix.metric} is {display.quantity(middle, matrix.unit)}"
        if matrix.metric == "bandwidth" and (rate := nodes["port_rate"].median(skipna=False)) > 0:
            text += f", {display.percent(middle / rate)} of the ports' {ports.in_bits(rate)}"
        ends = display.span(rows["value"], lambda value: display.quantity(value, matrix.unit))
        text += f", and they range from {ends}." if counts["ok"] > 1 else "."
    return text


def _plot_matrix(matrix: Matrix, name: str) -> Plot:
    rows, (scale, unit) = matrix.pairs, _SCALES[matrix.metric]
    higher, step = matrix.metric == "bandwidth", math.ceil(len(matrix.runs) / _MOST_CELLS)
    side = range(math.ceil(len(matrix.runs) / step))
    cells = rows.groupby([rows["sender"] // step, rows["receiver"] // step])

    def grid(values: "pd.Series[Any]") -> np.ndarray:
        return values.unstack().reindex(index=side, columns=side).to_numpy(float)

    values = grid(cells["value"].agg("min" if higher else "max")) / scale
    broken = grid(cells["status"].max() >= "dead") == 1
    drawing, ax = style.figure(height=min(7.4, 2 + 0.3 * len(side)))
    # The slowest are the darkest. From zero, so that noise does not look like a fault.
    colours = ListedColormap(colormaps["Blues_r" if higher else "Blues"](np.linspace(0.1, 0.9)))
    top = np.nanmax(values, initial=1e-9) if higher else 3 * rows["value"].median() / scale
    look: Any = {"aspect": "auto", "interpolation": "nearest"}
    image = ax.imshow(values, colours.with_extremes(bad=_UNMEASURED), vmin=0, vmax=top, **look)
    ax.imshow(np.where(broken, 1, np.nan), ListedColormap([_BROKEN]), **look)
    if len(side) <= _MOST_NUMBERED:
        for row, column in np.argwhere(~np.isnan(values)):
            value = values[row, column]
            is_dark = (value / top < 0.45) if higher else (value / top > 0.55)
            colour = "white" if is_dark else "black"
            ax.text(column, row, f"{value:.3g}", ha="center", va="center", color=colour)
    for axis, role in ((ax.xaxis, "receiver"), (ax.yaxis, "sender")):
        _name_hosts(axis, matrix.hosts[::step], role)
    ax.grid(False)
    drawing.colorbar(image, label=unit, extend="max" if (values > top).any() else "neither")
    caption = f"The {matrix.metric} of each pair in {matrix.label}."
    if step > 1:
        caption += f" A cell is the slowest pair among {step} senders and {step} receivers."
    caption += " A dark row is a slow sender, a dark column a slow receiver."
    caption += " Red is dead or corrupts data, and white has no result."
    return Plot(name, drawing, caption)


def _name_hosts(axis: Axis, hosts: list[str], label: str) -> None:
    step = math.ceil(len(hosts) / _MOST_NAMES)
    axis.set_ticks(range(0, len(hosts), step), [style.text(x, 20) for x in hosts[::step]])
    axis.set_label_text(label)
    if axis.axis_name == "x" and len(hosts) > 8:  # type: ignore[attr-defined]
        axis.set_tick_params(labelrotation=90)


def _plot_nodes(matrix: Matrix, nodes: pd.DataFrame, name: str) -> Plot:
    drawing, ax = style.figure()
    size = 6 if len(nodes) <= _MOST_CELLS else 3.5
    looks = {
        "sending": {"marker": "^", "markersize": size, "color": style.PALETTE[0]},
        "receiving": {"marker": "v", "markersize": size, "color": style.PALETTE[1]},
        "port_rate": {"marker": "_", "markersize": 2 * size, "color": "black"},
    }
    keys = [(x, look | {"linestyle": ""}) for x, look in looks.items() if nodes[x].notna().any()]
    for column, look in keys:
        ax.plot(nodes.index, nodes[column], **look)
    ax.set_ylim(0, 1.08 * np.nanmax(nodes[list(looks)].to_numpy(float), initial=1))
    style.label(ax.yaxis, "bandwidth", matrix.unit)
    _name_hosts(ax.xaxis, matrix.hosts, "")
    style.legend(drawing, [(display.words(column), look) for column, look in keys])
    return Plot(name, drawing, f"Each node's median over its partners in {matrix.label}.")


def _node_table(matrix: Matrix, nodes: pd.DataFrame) -> Table:
    order = nodes[["sending", "receiving"]].min(axis=1, skipna=False).fillna(0).sort_values().index
    rows = nodes.loc[order].replace("", None).dropna(axis=1, how="all")
    units = dict.fromkeys(["sending", "receiving", "port_rate"], matrix.unit)
    units |= {"share_of_port": "share", "errors": "exact", "flaps": "exact"}
    return Table(f"Each node and its port in {matrix.label}", rows, units)


def _slowest_pairs(matrix: Matrix) -> Table:
    rows, names = matrix.pairs, np.array(matrix.hosts)
    speed = rows["value"] if matrix.metric == "bandwidth" else 1 / rows["value"]
    rows = rows.loc[speed.fillna(-rows["status"].cat.codes).nsmallest(_MOST_PAIRS).index]
    table = pd.DataFrame(
        {
            "sender": names[rows["sender"]],
            "receiver": names[rows["receiver"]],
            matrix.metric: rows["value"],
            "before_retest": rows["first"].where(rows["alone"]),
            "status": rows["status"].astype(str).map(display.words),
            "reason": rows["reason"].astype(object).replace("", None),
        }
    )
    units = dict.fromkeys([matrix.metric, "before_retest"], matrix.unit)
    return Table(f"The slowest pairs in {matrix.label}", table.dropna(axis=1, how="all"), units)
