"""From the rows of a campaign's records, and its manifest, to its tables."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heatsoak.store.campaign import Campaign
from heatsoak.store.declaration import Declaration
from heatsoak.tables import (
    arrow,
    display,
    error_rows,
    frames,
    listing,
    lost_gpus,
    pairs,
    run_table,
    sample_parts,
)
from heatsoak.tables.frames import Tables
from heatsoak.tables.record_rows import DECLARATION


def gather(campaign: Campaign, samples: Path | None = None) -> Tables:
    """The campaign's tables. Samples are too many to keep, so they go to the path `samples`."""
    listed = listing.read(campaign, with_samples=bool(samples))
    if samples:
        sample_parts.save(campaign, listed.by_job, samples)
    hosts = arrow.frame(listed.rows["records"], np.array([x.place for x in listed.current], int))
    declarations: dict[str, Declaration] = {}
    for name, text in dict.fromkeys(display.tuples(hosts, ["workload", "declaration"])):
        declaration = DECLARATION.validate_json(text)
        declarations[name] = _merged(declarations.get(name, declaration), declaration)
    facts = [(*key, display.level(value) or None) for *key, value in _items(hosts["facts"])]
    unread = sorted(_items(hosts["unread"]))
    errors, lost = error_rows.table(listed), list(lost_gpus.find(listed))
    runs, attempts, warnings, axes, stored_rows = run_table.build(campaign, listed, declarations)
    stored_rows, stored_before = np.split(stored_rows, [len(runs)])
    rows, awaited = listed.rows, len(listed.awaited)
    del listed, hosts  # a fleet's take hundreds of megabytes

    def own(name: str) -> pd.DataFrame:
        """A table's own columns. Each is freed once it is copied."""
        table = rows.pop(name)
        chosen, run = arrow.belonging(table["run"], stored_rows)
        if name == "measurements":
            chosen, run = chosen[ok[run]], run[ok[run]]
        columns = {}
        for column in table.column_names[1:]:
            columns[column] = table[column].take(chosen).to_pandas().copy()
            table = table.drop_columns(column)
            arrow.release_memory()
        return pd.DataFrame(columns | {"run": run}, copy=False)

    ok, counters = (runs["status"] == "ok").to_numpy(), own("counters")
    # A run that is not ok still says which counters it lacks, and why.
    counters["value"] = counters["value"].where(ok[counters["run"]])
    chosen, attempt = arrow.belonging(rows["pairs"]["run"], stored_before)
    earlier = rows["pairs"].take(chosen).to_pandas().assign(run=attempt)
    # No retest hides a wrong payload.
    wrong = earlier[earlier["status"] == "wrong_payload"]
    wrong = wrong.assign(run=attempts["run"].to_numpy(int)[wrong["run"]])
    stored = pd.concat([own("pairs"), wrong], ignore_index=True) if len(wrong) else own("pairs")
    between_hosts = pairs.settled(stored, runs)
    return Tables(
        runs=runs,
        attempts=attempts,
        warnings=warnings,
        results=pairs.with_medians(own("measurements"), between_hosts, runs),
        pairs=between_hosts,
        earlier_pairs=pairs.settled(earlier, attempts),
        ports=own("ports"),
        energy=own("energy"),
        parts=own("parts"),
        telemetry=frames.keyed(frames.run_keys(runs, axes, "telemetry"), own("telemetry")),
        counters=frames.keyed(frames.run_keys(runs, axes, "counters"), counters),
        devices=pd.DataFrame(facts, columns=frames.FACTS).drop_duplicates(),
        errors=errors,
        unread=pd.DataFrame(unread, columns=["host", "quantity", "reason"]),
        axes=axes,
        declarations=declarations,
        element_bytes=run_table.bytes_per_element(campaign),
        folder=campaign.folder,
        awaited=awaited,
        lost_gpus=lost,
    )


def _items(lists: "pd.Series[str]") -> list[tuple[Any, ...]]:
    """The items of these JSON lists, each once."""
    return list(dict.fromkeys(tuple(x) for text in lists.unique() for x in json.loads(text)))


def _merged(one: Declaration, other: Declaration) -> Declaration:
    """A declaration may depend on parameters. A note is kept only if both have it."""
    metrics = one.metrics | other.metrics
    for name, metric in metrics.items():
        if one.metrics.get(name, metric).note != metric.note:
            metrics[name] = replace(metric, note="")
    methods = " ".join(dict.fromkeys(display.sentences(f"{one.methods} {other.methods}")))
    return replace(one, metrics=metrics, axes=one.axes | other.axes, methods=methods)
