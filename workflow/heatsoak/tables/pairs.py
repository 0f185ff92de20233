"""Results between hosts: a row for each pair, each host's medians, and each point's matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from heatsoak.store.outcomes import Better, PairStatus
from heatsoak.tables.display import natural
from heatsoak.tables.frames import Tables, asked


class PairMetric(NamedTuple):
    unit: str
    better: Better


METRICS = {"bandwidth": PairMetric("B/s", "higher"), "latency": PairMetric("s", "lower")}
STATUS = pd.CategoricalDtype(list(get_args(PairStatus)), ordered=True)
_RESULT = ["metric", "value", "unit", "better", "main", "judged", "elapsed_s", "note", "run"]
_ALONE = "measured again, alone"


def settled(stored: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """One row for each run and peer. Of a run that is not ok, only wrong payloads count.

    A retest takes the place of the first result, which stays in `first_bandwidth` and
    `first_latency`. Nothing takes the place of a wrong payload.
    """
    rows = stored.assign(
        status=stored["status"].astype(object).astype(STATUS),
        peer=stored["peer"].astype("category"),
    )
    names = sorted(rows["peer"].cat.categories, key=natural)
    rows["peer"] = rows["peer"].cat.reorder_categories(names)
    counts = (runs["status"] == "ok").to_numpy()[rows["run"]] | (rows["status"] == "wrong_payload")
    rows = rows[counts & ~(rows["alone"] & (rows["status"] == "not_measured"))]
    pair = rows["run"] * len(rows["peer"].cat.categories) + rows["peer"].cat.codes
    for metric in METRICS:
        least = 0 if METRICS[metric].better == "higher" else 1e-300  # no message takes no time
        values = rows[metric].where((rows["status"] == "ok") & rows[metric].between(least, 1e300))
        first = values.mask(rows["alone"]).groupby(pair).transform("first")
        rows = rows.assign(**{metric: values.fillna(first), f"first_{metric}": first})
    rows["sent_bytes"] = rows["sent_bytes"].groupby(pair).transform("sum")
    order = np.lexsort((rows["alone"], rows["status"] == "wrong_payload", pair))
    rows = rows.iloc[order][~pair.iloc[order].duplicated(keep="last")]
    rows.loc[rows["status"] != "ok", list(METRICS)] = np.nan
    return rows.reset_index(drop=True)


def with_medians(results: pd.DataFrame, pairs: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """`results`, and what stands for a host's pairs in sweeps, summaries and comparisons."""
    if pairs.empty:
        return results
    found = []
    for metric in METRICS:
        sent = pairs[metric].groupby(pairs["run"]).median().dropna()
        found.append(_rows(metric, METRICS[metric], sent))
    # Without these, a comparison would miss a receiver or a path that has become slow.
    rates = pairs[pairs["run"].isin(found[0]["run"])]
    found.append(_rows("incoming_bandwidth", METRICS["bandwidth"], _received(rates, runs)))
    broken = (pairs["status"] >= "dead").groupby(pairs["run"]).any()
    tried = (pairs["status"] != "not_measured").groupby(pairs["run"]).mean() > 0.5
    worst = pairs.groupby("run").agg({"bandwidth": "min", "latency": "max"})[tried | broken]
    lowest, highest = (worst[metric].dropna() for metric in METRICS)
    found.append(_rows("lowest_bandwidth", METRICS["bandwidth"], lowest.mask(broken, 0)))
    # A dead pair has no latency, so a comparison finds this result missing.
    found.append(_rows("highest_latency", METRICS["latency"], highest.mask(broken).dropna()))
    own = pd.concat(found, ignore_index=True)
    own = own[(runs["status"] == "ok").to_numpy()[own["run"]]]
    both = pd.concat([own.assign(main=~own["run"].duplicated()), results], ignore_index=True)
    texts = dict.fromkeys(["metric", "unit", "better", "note"], "category")
    return both.astype(texts).sort_values("run", kind="stable", ignore_index=True)


def _received(pairs: pd.DataFrame, runs: pd.DataFrame) -> "pd.Series[float]":
    """By run, the median of what its host received."""
    tournament = runs.groupby(["experiment", "target", "case", "repeat"], sort=False).ngroup()
    keys = [tournament.to_numpy()[pairs["run"]], pairs["peer"]]
    medians = pairs["bandwidth"].groupby(keys, observed=True).median()
    own = medians.reindex(pd.MultiIndex.from_arrays([tournament, runs["host"]]))
    return pd.Series(own.to_numpy(), runs.index).dropna()


def _rows(name: str, metric: PairMetric, by_run: "pd.Series[float]") -> pd.DataFrame:
    own = (name, by_run.to_numpy(), *metric, False, True, np.nan, "", by_run.index.to_numpy(int))
    return pd.DataFrame(dict(zip(_RESULT, own, strict=True)))


def is_median(tables: Tables) -> "pd.Series[bool]":
    """For each row of `results`, whether `with_medians` added it."""
    return tables.results["judged"] & tables.results["run"].isin(tables.pairs["run"].unique())


def measurements(tables: Tables) -> pd.DataFrame:
    """The own columns of the saved `measurements`, where each pair has a row in place of its
    host's medians."""
    results, pairs = tables.results, tables.pairs
    if pairs.empty:
        return results
    others = results[~is_median(tables)]
    notes = pairs["reason"].astype(object).where(pairs["status"] != "ok", "")
    failed = pairs.index[pairs["status"] != "ok"]
    notes[failed] = (pairs.loc[failed, "status"].astype(str) + ": " + notes[failed]).str.rstrip(
        ": "
    )
    notes = notes.mask(pairs["alone"] & (pairs["status"] == "ok"), _ALONE)
    own = pairs.assign(note=notes.astype("category"))
    found = []
    # A run whose pairs are all dead has no value to show which metric it measures.
    case = tables.runs["case"].factorize()[0][pairs["run"]]
    given = pairs[list(METRICS)].notna().groupby(case).transform("any")
    given["bandwidth"] |= ~given["latency"]
    for name, metric in METRICS.items():
        rows = own[given[name]]
        texts = {"metric": name, "unit": metric.unit, "better": metric.better}
        found.append(
            rows[["peer", "note", "run"]].assign(
                **{key: pd.Categorical([text]).repeat(len(rows)) for key, text in texts.items()},
                value=rows[name],
                main=(name == "bandwidth") | ~given.loc[rows.index, "bandwidth"],
                judged=True,
                elapsed_s=np.nan,
            )
        )
    found.append(others.assign(peer=pd.Categorical([""]).repeat(len(others))))
    return _joined(found, ["peer", *_RESULT]).sort_values("run", kind="stable", ignore_index=True)


def _joined(parts: list[pd.DataFrame], names: list[str]) -> pd.DataFrame:
    """As `concat`, which would turn millions of categorical cells into text."""
    parts = [part for part in parts if len(part)]
    columns = {
        name: pd.api.types.union_categoricals([part[name] for part in parts])
        if isinstance(parts[0][name].dtype, pd.CategoricalDtype)
        else np.concatenate([part[name] for part in parts])
        for name in names
    }
    return pd.DataFrame(columns, copy=False)


@dataclass(frozen=True)
class Matrix:
    """One metric of one point between the hosts of one target, over its repeats."""

    metric: str
    runs: pd.DataFrame
    """A run of each host, an ok one where it has any, in the order of the names. `run` is its
    number, and the index is the host's place in the matrix."""
    pairs: pd.DataFrame
    """`sender` and `receiver` by their places; the medians `value` and `first`; whether it was
    ever retested `alone`; and its worst `status`, with the `reason`."""

    @property
    def hosts(self) -> list[str]:
        return self.runs["host"].tolist()

    @property
    def label(self) -> str:
        return str(self.runs["label"].iloc[0])

    @property
    def size(self) -> float:
        """Of a message, in bytes. NaN if it is not known."""
        return float(self.runs["size"].astype(float).max())

    @property
    def unit(self) -> str:
        return METRICS[self.metric].unit


def matrices(pairs: pd.DataFrame, runs: pd.DataFrame) -> Iterator[Matrix]:
    """Those of these rows of `runs`."""
    if pairs.empty:
        return
    runs = runs.assign(run=runs.index, asked=runs["case"].map(asked))
    sending = runs[runs.index.isin(pairs["run"].unique())]
    for (target, _), own in sending.groupby(["target", "case"], sort=False):
        rows = pairs[pairs["run"].isin(own.index)]
        same = runs[(runs["target"] == target) & (runs["asked"] == own["asked"].iloc[0])]
        known = pd.concat([own, same[same["status"] != "ok"]]).drop_duplicates("host")
        hosts = pd.Index(sorted({*known["host"], *rows["peer"].unique()} - {""}, key=natural))
        by_host = known.set_index("host").reindex(hosts).rename_axis("host").reset_index()
        by_host["label"] = own["label"].iloc[0]
        sender = pd.Series(hosts.get_indexer(own["host"]), own.index)[rows["run"]].to_numpy()
        receiver = hosts.get_indexer(rows["peer"].cat.categories)[rows["peer"].cat.codes]
        given = [name for name in METRICS if rows[name].notna().any()]
        for metric in given or ["bandwidth"]:
            yield Matrix(metric, by_host, _over_repeats(rows, metric, sender, receiver))


def _over_repeats(
    rows: pd.DataFrame, metric: str, sender: np.ndarray, receiver: np.ndarray
) -> pd.DataFrame:
    rows = rows.assign(sender=sender, receiver=receiver, value=rows[metric])
    rows["first"] = rows[f"first_{metric}"]
    pair = pd.Series(sender.astype(np.int64) << 32 | receiver, rows.index)
    found = rows.groupby(pair).agg({"value": "median", "first": "median", "alone": "max"})
    # A value in any repeat makes up for a repeat that never tried, but not for a dead one.
    badness = rows["status"].cat.codes.mask(rows["status"] == "not_measured", -1)
    worst = rows.loc[badness.groupby(pair).idxmax(), ["sender", "receiver", "status", "reason"]]
    found = pd.concat([worst.reset_index(drop=True), found.reset_index(drop=True)], axis=1)
    found.loc[(found["status"] == "ok") & found["value"].isna(), "status"] = "not_measured"
    return _both_ways(found.assign(value=found["value"].where(found["status"] == "ok")))


def _both_ways(found: pd.DataFrame) -> pd.DataFrame:
    """If most pairs have both directions, a pair with one has lost a row."""
    sender, receiver = (found[role].astype(np.int64) for role in ("sender", "receiver"))
    lone = found[~(receiver * 2**32 + sender).isin(sender * 2**32 + receiver)]
    if not 0 < 2 * len(lone) < len(found):
        return found
    lost = lone.rename(columns={"sender": "receiver", "receiver": "sender"})
    lost = lost.assign(value=np.nan, first=np.nan, alone=False, status="not_measured", reason="")
    return pd.concat([found, lost.astype({"status": STATUS})], ignore_index=True)
