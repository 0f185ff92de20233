"""A verdict for each device, and the sentences that tell it."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from heatsoak.analysis import checks, words
from heatsoak.analysis.tables import DEVICE, Tables
from heatsoak.plan.answers import Accept

WORST_FIRST = ("fail", "not_measured", "suspect", "pass")
_RANK = {verdict: rank for rank, verdict in enumerate(WORST_FIRST)}
_CSV = [*DEVICE, "metric", "verdict", "deviation", "cause", "reason", "value", "median", "unit"]
_NOTHING = "none of its runs gave a figure that can be judged"


@dataclass(frozen=True)
class Verdicts:
    checks: pd.DataFrame
    """A row per device, point and metric."""
    rows: pd.DataFrame
    """A row per device and metric, at its worst point. A fault of a device marks all its rows."""
    devices: pd.DataFrame
    """A row per device, the worst first. One without an id stands for `count` GPUs."""
    unused_floors: list[str]
    """A sentence for each."""

    @property
    def accepted(self) -> bool:
        bad = self.devices["verdict"].isin(["fail", "not_measured"]).any()
        return len(self.devices) > 0 and not bad and not self.unused_floors

    def count(self, verdict: str) -> int:
        return int(self.devices.loc[self.devices["verdict"] == verdict, "count"].sum())

    def headline(self) -> str:
        devices = self.devices
        total, measured = int(devices["count"].sum()), int(devices["measured"].sum())
        unjudged = int(devices["unjudged"].sum())
        counts = {verdict: self.count(verdict) for verdict in ("pass", "suspect", "fail")}
        counts |= {"not measured": self.count("not_measured") - unjudged, "not judged": unjudged}
        tally = ", ".join(
            f"{count} {name}" for name, count in counts.items() if count or name in _RANK
        )
        return f"{measured} of {total} measured: {tally}."

    @cached_property
    def slow_nodes(self) -> dict[str, float]:
        """Hosts all of whose devices, two or more, are slow on one point; and by how much."""
        judged = self.checks[self.checks["worse"].notna()]
        nodes = judged.groupby(["host", "model", "case", "metric"])
        found = nodes.agg(slow=("slow", "all"), count=("slow", "size"), worse=("worse", "mean"))
        worst = found[found["slow"] & (found["count"] > 1)].groupby("host")["worse"].max()
        return {str(host): worse for host, worse in worst.sort_values(ascending=False).items()}

    @cached_property
    def _doubted(self) -> pd.DataFrame:
        """The devices that do not pass. One that is not judged on a point may be suspect too."""
        suspect = self.checks[self.checks["verdict"] == "suspect"]
        suspect = suspect.sort_values("worse", ascending=False).drop_duplicates(DEVICE)
        also = suspect.merge(self.devices.loc[self.devices["unjudged"], DEVICE])
        doubted = self.devices[self.devices["verdict"] != "pass"]
        return pd.concat([doubted, also.assign(unjudged=False, count=1)]) if len(also) else doubted

    def hosts(self) -> dict[str, str]:
        """The host lists to drain and to retest, where they are not empty."""
        devices = self._doubted[~self._doubted["unjudged"]]
        failed = set(devices.loc[devices["verdict"] == "fail", "host"])
        doubtful = set(devices["host"]) - failed
        lists = {"Drain": words.host_list(failed), "Retest": words.host_list(doubtful)}
        return {action: hosts for action, hosts in lists.items() if hosts}

    def findings(self) -> list[tuple[str, str]]:
        """Each as a verdict and a sentence, the worst first."""
        found = [("not_measured", sentence) for sentence in self.unused_floors]
        missing = defaultdict(list)
        for host, worse in self.slow_nodes.items():
            verdict = self.devices.loc[self.devices["host"] == host, "verdict"].iloc[0]
            sentence = f"The whole node {host} is slow: all its devices, by {worse:.1%} on average."
            found.append((verdict, sentence))
        for device in words.rows(self._doubted):
            if device["verdict"] == "not_measured":
                missing[device["unjudged"], device["reason"]].append(device)
                continue
            state = "fails" if device["verdict"] == "fail" else "is suspect"
            cause = f" Likely cause: {device['cause']}." if device["cause"] else ""
            found.append(
                (device["verdict"], f"{_name(device)} {state}: {device['reason']}.{cause}")
            )
        for (unjudged, reason), devices in missing.items():
            count = words.plural(sum(device["count"] for device in devices), "device")
            hosts = words.host_list(device["host"] for device in devices)
            who = _name(devices[0]) if len(devices) == 1 else f"{count} on {hosts}"
            state = "not judged, which is no pass" if unjudged else "not measured"
            found.append(("not_measured", f"{who} {state}: {reason}."))
        return found


def _name(device: words.Row) -> str:
    host, device_id, name = device["host"], device["device_id"], device["device_name"]
    if not device_id:
        return words.plural(device["count"], "GPU") + (f" of {host}" if host else "")
    name = f"{host} {name.removeprefix(f'{host} ')}".strip() if name != host else name
    if not device_id.startswith(("GPU-", "MIG-")):
        return name
    return f"{name} ({device_id})" if device_id[:12] not in name else f"{host} {device_id}"


def judge(tables: Tables, rules: Accept) -> Verdicts:
    figures, unused = checks.figures(tables, rules)
    faults = defaultdict(list)
    for fault in sorted(checks.faults(tables, rules), key=lambda fault: _RANK[fault.verdict]):
        faults[fault.host, fault.device_id].append(fault)
    ranked = figures.assign(rank=figures["verdict"].map(_RANK), blank=figures["value"].isna())
    ranked = ranked.sort_values(["rank", "blank", "worse"], ascending=[True, False, False])
    by_device = defaultdict(list)
    for row in words.rows(ranked.drop_duplicates([*DEVICE, "metric"])):
        by_device[row["host"], row["device_id"]].append(row)
    runs = checks.with_ids(tables.runs)
    runs = runs[(runs["status"] == "ok") | (tables.runs["device_id"] != "")]
    tested = runs[checks.tests_hardware(runs) & (runs["status"] != "skipped")]
    known = {
        (row["host"], row["device_id"]): row for row in words.rows(runs.drop_duplicates(DEVICE))
    }
    # A program that gives no figure and names no device leaves nothing to judge.
    used = [key for key in words.tuples(tested.drop_duplicates(DEVICE), DEVICE) if key[1] != "node"]
    blank = set(words.tuples(ranked[ranked["blank"]], DEVICE))
    rows, devices = [], []
    for key in dict.fromkeys([*used, *by_device, *faults]):
        nothing = {
            "verdict": "pass" if faults[key] else "not_measured",
            "reason": "" if faults[key] else _NOTHING,
        }
        bare = dict(zip(DEVICE, key, strict=True)) | {"metric": "", "cause": ""} | nothing
        own = [_marked(row, faults[key]) for row in by_device[key] or [bare]]
        unmeasured = max((fault.unmeasured for fault in faults[key]), default=0)
        measured = not (unmeasured or key in blank)
        unjudged = measured and not faults[key] and own[0]["verdict"] == "not_measured"
        names = {name: known.get(key, {}).get(name, "") for name in ("device_name", "model")}
        names["device_name"] = names["device_name"] or key[1]
        counts = {"count": max(1, unmeasured), "measured": measured, "unjudged": unjudged}
        # A run that gave no result is one thing, and a finding about the hardware another.
        found = any(not fault.label or fault.verdict == "fail" for fault in faults[key])
        devices.append(own[0] | names | counts | {"faulty": found})
        rows += sorted(own, key=lambda row: row["metric"])
    columns = [*_CSV, "device_name", "model", "worse", "count", "measured", "unjudged", "faulty"]
    table = pd.DataFrame(devices, columns=columns).astype({"measured": bool, "unjudged": bool})
    table = table.sort_values("worse", ascending=False, kind="stable")
    table = table.sort_values("verdict", key=lambda column: column.map(_RANK), kind="stable")
    listed = pd.DataFrame(rows, columns=[*_CSV, "label"]).rename(columns={"label": "point"})
    listed["cause"] = listed["cause"].where(listed["cause"] != "", listed["reason"])
    return Verdicts(figures, listed, table.reset_index(drop=True), unused)


def _marked(row: words.Row, faults: list[checks.Fault]) -> words.Row:
    """A row with its device's faults: the worst verdict, and the reasons in that order."""
    if not faults:
        return row
    labels = defaultdict(list)
    for fault in faults:
        labels[fault.verdict, fault.reason].append(fault.label)
    found = [
        (
            verdict,
            f"no result for {where}: {reason}"
            if (where := words.listing(filter(None, each), 3))
            else reason,
        )
        for (verdict, reason), each in labels.items()
    ]
    found = sorted([*found, (row["verdict"], row["reason"])], key=lambda each: _RANK[each[0]])
    reasons = list(dict.fromkeys(reason for _, reason in found if reason))
    more = [f"and {len(reasons) - 3} more"] * (len(reasons) > 3)
    return row | {"verdict": found[0][0], "reason": "; ".join(reasons[:3] + more)}
