"""What a build made: the campaign's tables and plots. It lies beside the report."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from heatsoak.store.records import atomic

NAME = "index.json"


@dataclass(frozen=True)
class PlotFile:
    path: str
    experiment: str
    """Empty for a plot of the whole campaign, such as the comparison."""
    caption: str


@dataclass(frozen=True)
class Index:
    """Paths are relative to the campaign's folder."""

    tables: list[str] = field(default_factory=list)
    plots: list[PlotFile] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        return [*self.tables, *(plot.path for plot in self.plots)]


_INDEX = TypeAdapter(Index)


def read(folder: Path) -> Index | None:
    """None if the campaign has none that can be read."""
    try:
        return _INDEX.validate_json((folder / NAME).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def replace(folder: Path, made: Index) -> None:
    """Also deletes what an earlier build wrote and this one did not. People's own files stay."""
    earlier = (read(folder) or Index()).paths
    first_release = folder / ".built"  # its plots have other names, and would stay for good
    if first_release.exists():
        earlier += first_release.read_text().splitlines()
    stale = set(earlier) - set(made.paths)
    for path in (*folder.glob("plots/*"), *folder.glob("tables/*")):
        if path.relative_to(folder).as_posix() in stale:
            path.unlink(missing_ok=True)
    first_release.unlink(missing_ok=True)
    with atomic(folder / NAME) as file:
        file.write(_INDEX.dump_json(made, indent=1))
