"""Which results are peers: those of devices of one model that did the same thing."""

import pandas as pd

from heatsoak.store import format1
from heatsoak.store.declaration import RoutePart
from heatsoak.store.outcomes import Outcome
from heatsoak.tables.frames import DEVICE, Tables, detail


def groups(tables: Tables, results: pd.DataFrame, min_peers: int) -> pd.DataFrame:
    """For each result its `group`, and `mixed_routes` if that may hold near and far routes."""
    # A user's program names no model, so its peers are the nodes of its target.
    target = results["run"].map(tables.runs["target"]).where(results["model"] == "", "")
    keys = results[["case", "metric", "model"]].assign(target=target, route="", mixed_routes=False)
    places = results.reindex(columns=_axes(tables, "numa", "gpu", "distance")).apply(_numbers)
    placed = places[_axes(tables, "numa", "gpu")].notna().any(axis=1) & (results["kind"] == "gpu")
    if placed.any():
        routes = _routes(tables, results[placed].assign(**places[placed]), min_peers)
        keys.loc[placed, list(routes)] = routes
    group = keys.groupby(list(keys), sort=False).ngroup()
    return pd.DataFrame({"group": group, "mixed_routes": keys["mixed_routes"]})


def _axes(tables: Tables, *parts: RoutePart) -> list[str]:
    """Those that give these parts of a route. A CSV file declares none, so it has the old names."""
    declared = [each.axes for each in tables.declarations.values()] or [format1.ROUTES]
    return sorted({name for axes in declared for name, x in axes.items() if x.route in parts})


def _numbers(column: "pd.Series[str]") -> "pd.Series[float]":
    """NaN for a word. With `numa: near`, each GPU uses its own nearest node, so all are peers."""
    levels = column.dropna().unique()
    numbers = pd.to_numeric(pd.Series(levels, index=levels, dtype=object), errors="coerce")
    return column.astype(object).map(numbers).astype(float)


def _routes(tables: Tables, results: pd.DataFrame, min_peers: int) -> pd.DataFrame:
    """Keys for results that name their places. NUMA 0 is near to some GPUs and far from others,
    so the same case is not the same route, and different cases may be."""
    places, distances = _axes(tables, "numa", "gpu"), _axes(tables, "distance")
    axes = [axis for axis in tables.axes if axis in results and axis not in places]
    same_work = dict.fromkeys(["experiment", "size", "metric", "model", *distances, *axes])
    work = results.groupby(list(same_work), sort=False, dropna=False).ngroup()
    pair = results[_axes(tables, "gpu")].notna().any(axis=1)
    by_distance = ~pair & results[distances].notna().any(axis=1)

    # Without distances, a GPU's best NUMA node is its nearest, the second best the next, and so on.
    speed = results["value"].where(results["better"] != "lower", -results["value"])
    own = speed.groupby([work, results["host"], results["device_id"]])
    rank, nodes = (
        own.rank(method="first", ascending=False, na_option="bottom"),
        own.transform("size"),
    )
    by_rank = ~pair & ~by_distance & (nodes > 1)

    # Nodes of one model are wired alike, so a route's peers are the same route on other hosts.
    slot = _slots(tables).reindex(pd.MultiIndex.from_frame(results[DEVICE])).to_numpy()
    wired = results.assign(slot=slot).groupby([work, *places, "slot"], dropna=False)
    by_wiring = ~by_distance & ~by_rank & (wired["host"].transform("nunique") >= min_peers)

    route = pd.Series("any", results.index)
    route = route.mask(by_rank, "best " + rank.astype(str) + " of " + nodes.astype(str))
    route = route.mask(by_wiring, "wiring " + wired.ngroup().astype(str))
    mixed = ~(by_distance | by_rank | by_wiring)
    return pd.DataFrame({"case": work.astype(str), "route": route, "mixed_routes": mixed})


def _slots(tables: Tables) -> "pd.Series[float]":
    """Each device's place in its node. If no run states it, the order of the ids is used."""
    runs = tables.runs[[*DEVICE, "kind"]].assign(slot=detail(tables.runs, Outcome.slot))
    gpus = runs[(runs["kind"] == "gpu") & (runs["device_id"] != "")]
    stated = pd.to_numeric(gpus.groupby(DEVICE)["slot"].first(), errors="coerce").astype(float)
    return stated.fillna(stated.groupby(level="host").cumcount().astype(float))
