"""What the page shows beside its sections: the decision, the map, findings and their evidence."""

from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote


@dataclass
class Image:
    name: str
    """Of the file that a reader downloads, without its suffix."""
    svg: str
    """In base64. A plot's is empty until `Page.draw`."""
    caption: str


class Decision(NamedTuple):
    kind: str
    """A verdict, which gives it its colour."""
    headline: str
    remarks: list[str]


class NodeTile(NamedTuple):
    """A node on the map of the fleet."""

    host: str
    verdicts: list[str]
    """One for each of its devices."""
    tip: str


class HostList(NamedTuple):
    heading: str
    hosts: str
    advice: str


class Item(NamedTuple):
    text: str
    who: str = ""
    link: str = ""
    """To its evidence."""


class FindingGroup(NamedTuple):
    """Findings that have one cause."""

    kind: str
    """A verdict of `accept` or `compare`, or else `note` or `warning`."""
    title: str
    items: list[Item]


class DeviceEvidence(NamedTuple):
    anchor: str
    name: str
    verdict: str
    identity: dict[str, str]
    reasons: list[str]
    beside_fleet: Image | None
    experiment: str
    """That of its worst result, if it has any."""


@dataclass
class NodeEvidence:
    host: str
    devices: list[DeviceEvidence] = field(default_factory=list)
    timelines: list[Image] = field(default_factory=list)


def node_link(host: str) -> str:
    return f"#node={quote(host, errors='replace')}"


def anchor(title: str, experiment: str = "") -> str:
    """The id of a part. An experiment may be named like one of the page's own parts."""
    name = quote(title, safe="", errors="replace")
    return f"experiment-{name}" if experiment else name.lower()
