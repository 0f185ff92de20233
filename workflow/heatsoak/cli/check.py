"""`heatsoak check`."""

import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

import heatsoak
from heatsoak import units
from heatsoak.cli import Verbose, login_node
from heatsoak.cli.options import Out, Output
from heatsoak.errors import HeatsoakError, parsing
from heatsoak.verdicts.formats import Format

if TYPE_CHECKING:
    from heatsoak.store.records import Record
    from heatsoak.verdicts.checklist import Checklist

log = logging.getLogger(__name__)
EXAMPLE = heatsoak.project_files() / "config/examples/node-check.yaml"
_MOST_MEMORY = 0.9


def command(
    duration: Annotated[
        str | None,
        typer.Option(
            "--duration",
            "-d",
            metavar="TIME",
            help="Run for about this long, such as 10min. A longer check tests more host memory.",
        ),
    ] = None,
    output: Output = Format.TEXT,
    local: login_node.Local = False,
    out: Out = None,
    verbose: Verbose = False,
) -> None:
    """Say whether this node is sound.

    The check loads every GPU and CPU, and fills the GPUs' free memory. It takes about 30 seconds.
    The exit status is 0 if the answer is yes. Otherwise it is 1.
    """
    from heatsoak.cli.local_session import open_session
    from heatsoak.devices import gpus
    from heatsoak.host import lock

    experiments = _experiments(duration, with_gpus=bool(gpus.attached()))
    login_node.refuse("check", unless=local)
    records: list[Record] = []
    with lock.turn(measuring=True), open_session(out) as session:
        if out:  # or an earlier yes would stand if this check is killed
            (out / "check.json").unlink(missing_ok=True)
        for number, (name, entry) in enumerate(experiments.items(), start=1):
            if sys.stderr.isatty():
                print(f"{number}/{len(experiments)} {name}\033[K", end="\r", file=sys.stderr)
            records += session.measure({name: entry})

    from heatsoak.verdicts import checklist_text, entries

    found = _judge(records, interrupted=session.runner.stop.is_set())
    findings = entries.of_checklist(found)
    lines = [*checklist_text.lines(found), "", *checklist_text.conclusion(found)]
    print("\n".join(lines) if output is Format.TEXT else findings.text(output), flush=True)
    if out:
        (out / "check.json").write_text(f"{findings.text(Format.JSON)}\n")
        session.write_report()
    raise typer.Exit(0 if findings.ok else 1)


def _experiments(duration: str | None, *, with_gpus: bool) -> dict[str, dict[str, Any]]:
    """The example's experiments for this host, stretched to `duration`."""
    from heatsoak.config.models import loaded

    with loaded(EXAMPLE, {}) as config:
        chosen = {
            name: dict(entry)
            for name, entry in config.experiments.items()
            if with_gpus or entry.get("device") == "cpu"
        }
    if duration is None:
        return chosen
    timed = [entry for entry in chosen.values() if "duration" in entry]
    shortest_s = sum(units.seconds(entry["duration"]) for entry in timed)
    with parsing("--duration"):
        factor = units.seconds(duration) / shortest_s
    if factor <= 0:
        raise HeatsoakError("--duration: must be greater than 0")
    if factor < 1:
        log.warning("Shorter loads cannot be judged, so they run for %g s.", shortest_s)
        return chosen
    for entry in timed:
        entry["duration"] = round(factor * units.seconds(entry["duration"]), 3)
        if "memory" in entry:
            entry["memory"] = f"{min(factor * units.share(entry['memory']), _MOST_MEMORY):.1%}"
    return chosen


def _judge(records: "list[Record]", *, interrupted: bool) -> "Checklist":
    """From these records alone, since `--out` may also hold earlier ones, or other hosts'."""
    from heatsoak.config.acceptance import Accept
    from heatsoak.host.fingerprint import hostname
    from heatsoak.store.campaign import Campaign
    from heatsoak.tables.gather import gather
    from heatsoak.verdicts import checklist
    from heatsoak.verdicts.accept.findings import Verdict
    from heatsoak.verdicts.accept.judge import judge

    found = checklist.Checklist(hostname(), [])
    if records:
        with TemporaryDirectory() as folder:
            campaign = Campaign(Path(folder))
            for record in records:
                campaign.add(record)
            tables = gather(campaign)
            found = checklist.of_host(hostname(), tables, judge(tables, Accept()))
    if interrupted:
        found.items.append(checklist.Item("the rest", Verdict.NOT_MEASURED, reason="interrupted"))
    return found
