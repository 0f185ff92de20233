"""Sections as one offline HTML file, with their plots also saved beside it."""

import logging
import re
from base64 import b64encode
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined

from heatsoak import __version__
from heatsoak.report import style
from heatsoak.report.index import PlotFile
from heatsoak.report.page import grid, pieces
from heatsoak.report.page.pieces import Decision, FindingGroup, Image
from heatsoak.report.section import Headline, KeptPlot, Plot, Section
from heatsoak.store.records import atomic
from heatsoak.tables import display, workers

log = logging.getLogger(__name__)
MOST_ROWS = 20_000
Printed = Literal["whole", "opening", "never"]
"""What of a part is on paper. Its opening is its first plot."""


@dataclass
class Part:
    """A heading, and what stands under it."""

    title: str
    anchor: str
    experiment: str = ""
    subtitle: str = ""
    printed: Printed = "whole"
    sentences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    grids: list[grid.Grid] = field(default_factory=list)
    evidence: list[pieces.NodeEvidence] = field(default_factory=list)
    timelines: list[Image] = field(default_factory=list)
    logs: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Page:
    title: str
    plots: Path
    formats: Iterable[str] = ()
    facts: list[str] = field(default_factory=list)
    """Under the title: the date and the hardware."""
    decisions: list[Decision] = field(default_factory=list)
    """On the devices, and on the comparison with a baseline."""
    tiles: list[pieces.NodeTile] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    """The map's key: by verdict, how many devices have it. Without one there is no map."""
    host_lists: list[pieces.HostList] = field(default_factory=list)
    headlines: list[Headline] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)
    groups: list[FindingGroup] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    saved: dict[Path, PlotFile] = field(default_factory=dict)
    kept: set[Path] = field(default_factory=set)
    _to_draw: list[tuple[Image, Callable[[], bytes]]] = field(default_factory=list)

    def add(
        self, title: str, sections: Iterable[Section], rows: int = MOST_ROWS, experiment: str = ""
    ) -> Part:
        anchor = pieces.anchor(title, experiment)
        self.parts.append(part := Part(title, anchor, experiment))
        for section in sections:
            part.sentences += section.sentences
            part.notes += section.notes
            part.grids += [grid.of(table, rows) for table in section.tables if len(table.rows)]
            part.images += [self.image(part, plot) for plot in section.plots]
        return part

    def image(self, part: Part, plot: Plot | KeptPlot) -> Image:
        """A plot's place on the page. `draw` fills it, and saves the plot in each format."""
        stem = file_name(f"{part.title[:60]}-{plot.name}")
        while self.plots / f"{stem}.png" in self.saved:
            stem += "_"
        paths = [self.plots / f"{stem}.{kind}" for kind in dict.fromkeys(["png", *self.formats])]
        for path in paths:
            name = f"{self.plots.name}/{path.name}"
            self.saved[path] = PlotFile(name, part.experiment, plot.caption)
        if isinstance(plot, KeptPlot):
            self.kept |= {plot.path.with_suffix(suffix) for suffix in (".png", ".svg")}
        image = Image(stem, "", plot.caption)
        self._to_draw.append((image, partial(_draw, plot, paths)))
        return image

    def draw(self) -> None:
        waiting, self._to_draw = self._to_draw, []
        with style.theme():
            drawn = workers.forked([call for _, call in waiting])
        for (image, _), svg in zip(waiting, drawn, strict=True):
            image.svg = b64encode(svg).decode()

    def write(self, path: Path) -> None:
        self.draw()
        environment = Environment(
            loader=PackageLoader(__name__, "."),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        html = environment.get_template("report.html.j2").render(
            page=self,
            display=display,
            pieces=pieces,
            file_name=file_name,
            first_rows=grid.FIRST_ROWS,
            version=__version__,
        )
        with atomic(path) as file:
            file.write(html.encode(errors="replace"))


def _draw(plot: Plot | KeptPlot, paths: list[Path]) -> bytes:
    """Save it under each path, and return it as SVG for the page."""
    log.debug("drawing %s", paths[0].stem)
    for path in paths:
        kind = path.suffix.removeprefix(".")
        data = _rendered(plot, kind) if kind == "png" else style.render(plot.figure, kind)
        with atomic(path) as file:
            file.write(data)
    return _rendered(plot, "svg")


def _rendered(plot: Plot | KeptPlot, kind: str) -> bytes:
    render = style.small_svg if kind == "svg" else style.render
    if isinstance(plot, Plot):
        return render(plot.figure)
    path = plot.path.with_suffix(f".{kind}")
    with suppress(FileNotFoundError):
        return path.read_bytes()
    with atomic(path) as file:
        file.write(data := render(plot.figure))
    return data


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text, flags=re.ASCII).strip("-").lower()[:180]
