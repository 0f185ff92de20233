"""The first screen: the decision in words, the hardware, the map of the fleet and what to do.

"Accepted" stands here exactly when `heatsoak accept` exits 0.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from heatsoak.report import coverage
from heatsoak.report.page.pieces import Decision, HostList, NodeTile
from heatsoak.store.facts import Facts
from heatsoak.store.outcomes import Outcome
from heatsoak.tables import display
from heatsoak.tables.frames import DEVICE, Tables, fact
from heatsoak.verdicts import checklist, checklist_text
from heatsoak.verdicts.accept import verdict_text
from heatsoak.verdicts.accept.checks import Check
from heatsoak.verdicts.accept.findings import Action, Verdict
from heatsoak.verdicts.accept.verdicts import DeviceVerdict, Verdicts

_NOUNS = {"gpu": "GPU", "cpu": "CPU"}
# For one device, and for several.
_STATES = {
    Verdict.FAIL: ("fails", "fail"),
    Verdict.NOT_MEASURED: ("lacks results", "lack results"),
    Verdict.INCONCLUSIVE: ("is inconclusive", "are inconclusive"),
    Verdict.NOT_JUDGED: ("is not judged", "are not judged"),
    Verdict.SUSPECT: ("is suspect", "are suspect"),
    Verdict.PASS: ("passes", "pass"),
}
_INSPECT = "to_inspect"
_ADVICE = {
    Action.DRAIN: "Take these nodes out of service.",
    Action.INSPECT: "The fault lies between these nodes. Check their cables and switches.",
    Action.RETEST: "Run `snakemake` again with `--config redo=retest`.",
    Action.FIX: "A retest alone would change nothing. The findings say what to fix.",
}


def is_alone(tables: Tables) -> bool:
    return tables.runs["host"].nunique() == 1 and len(coverage.hosts(tables.runs)) == 1


def is_fleet(tables: Tables, verdicts: Verdicts) -> bool:
    """Whether it judges several hosts. A scaling study has several too, but judges none."""
    judged = any(each.verdict is not Verdict.NOT_JUDGED for each in verdicts.by_device)
    return not is_alone(tables) and (judged or any(x.verdict.accepted for x in _checks(verdicts)))


def _checks(verdicts: Verdicts) -> Iterator[Check]:
    return (check for each in verdicts.by_device for check in each.checks)


def decide(tables: Tables, verdicts: Verdicts) -> Decision:
    present = [x for x in Verdict if any(each.verdict is x for each in verdicts.by_device)]
    remarks = [*coverage.still_measuring(tables), *_skipped(tables)]
    if not present:
        why = verdict_text.nothing_judged(tables.runs)
        return Decision(Verdict.NOT_JUDGED, "No verdict", [why, *remarks])
    if verdicts.accepted:
        states = [_state(verdicts, present[-1]), *(_rest(verdicts, x) for x in present[:-1])]
        return Decision(Verdict.PASS, f"Accepted: {', and '.join(states)}", remarks)
    worst = present[0]
    if worst is Verdict.NOT_JUDGED and not (is_fleet(tables, verdicts) or verdicts.unused_floors):
        return _unjudged(verdicts, remarks)
    if worst.accepted:
        worst, reason = Verdict.NOT_JUDGED, "a floor in the config could not be applied"
    else:
        reason, present = _state(verdicts, worst), present[1:]
    if present:
        remarks.insert(0, " ".join(f"{_rest(verdicts, verdict)}." for verdict in present))
    yet = " yet" if tables.awaited and worst is not Verdict.FAIL else ""
    return Decision(worst, f"Not accepted{yet}: {reason}", remarks)


def soundness(tables: Tables, verdicts: Verdicts) -> list[str]:
    """Whether one machine is sound."""
    found = checklist.of_campaign(tables, verdicts)
    return checklist_text.conclusion(found) if found else []


def _unjudged(verdicts: Verdicts, remarks: list[str]) -> Decision:
    """A machine alone, or a study of a program, has no peers. That is no fault, and no pass."""
    tally = Counter(check.verdict for check in _checks(verdicts))
    so = "no peers and no floor to compare with, so `heatsoak accept` exits 1."
    if not (judged := tally[Verdict.PASS] + tally[Verdict.SUSPECT]):
        why = f"The results have {so}"
        return Decision(Verdict.NOT_JUDGED, "Measured, but not judged", [why, *remarks])
    headline = (
        f"Judged in part: {judged:,} of {display.plural(tally.total(), 'result')}, none fails"
    )
    why = f"The other results have {so}"
    return Decision(Verdict.NOT_JUDGED, headline, [why, *remarks])


def _state(verdicts: Verdicts, verdict: Verdict) -> str:
    """'2 of 256 GPUs and 1 of 64 CPUs fail'."""
    every = _by_noun(verdicts.by_device)
    own = _by_noun(each for each in verdicts.by_device if each.verdict is verdict)
    parts = []
    for noun, count in own.items():
        whole = display.plural(every[noun], noun)
        if noun == "path":  # only those with a finding are listed
            parts.append(display.plural(count, "path") + " between nodes")
        elif count < every[noun]:
            parts.append(f"{count:,} of {whole}")
        else:
            parts.append({1: f"the {noun}", 2: f"both {noun}s"}.get(count, f"all {whole}"))
    return f"{display.listing(parts)} {_STATES[verdict][own.total() > 1]}"


def _rest(verdicts: Verdicts, verdict: Verdict) -> str:
    """'4 GPUs lack results'."""
    own = [each for each in verdicts.by_device if each.verdict is verdict]
    return f"{counted(own)} {_STATES[verdict][_by_noun(own).total() > 1]}"


def _by_noun(devices: Iterable[DeviceVerdict]) -> Counter[str]:
    counts = Counter[str]()
    for each in sorted(devices, key=lambda each: (each.kind == "path", each.kind != "gpu")):
        counts[_NOUNS.get(each.kind, each.kind or "device")] += each.count
    return counts


def counted(devices: Iterable[DeviceVerdict]) -> str:
    """'8 GPUs and 2 CPUs'."""
    return display.listing(display.plural(n, noun) for noun, n in _by_noun(devices).items())


def _skipped(tables: Tables) -> Iterator[str]:
    if len(skipped := tables.runs[tables.runs["status"] == "skipped"]):
        ran = set(tables.runs.loc[tables.runs["status"] == "ok", "experiment"])
        names = [f"{x} (in part)" if x in ran else x for x in skipped["experiment"].unique()]
        yield f"Skipped, and so not tested: {display.listing(names)}."


def facts(tables: Tables) -> list[str]:
    """The date, the hosts, their devices and the GPUs' driver."""
    runs, known = tables.runs, fact(tables.devices, Facts.model, Facts.driver)
    found = []
    if len(started := runs["started"].dropna()):
        found.append(display.span(started, lambda moment: moment[:10]))
    hosts = coverage.hosts(runs)
    found += [display.plural(len(hosts), "node")] if len(hosts) > 1 else hosts
    known = known[~known["device_id"].isin(["node", "group"])]
    models = fact(known, Facts.model).drop_duplicates(DEVICE)
    for is_cpu in (False, True):
        counts = models.loc[(models["device_id"] == "cpu") == is_cpu, "value"].value_counts()
        for model, count in counts.head(3).items():
            # A host has one device `cpu`, however many sockets it has.
            found.append(str(model) if is_cpu or count == 1 else f"{count:,} \u00d7 {model}")
    drivers = fact(known[known["device_id"] != "cpu"], Facts.driver)["value"]
    return [*found, f"driver {display.listing(drivers)}"] if len(drivers) else found


def tiles(tables: Tables, verdicts: Verdicts) -> list[NodeTile]:
    devices = defaultdict(list)
    for each in _of_one_host(verdicts):
        devices[each.device.host].append(each)
    found, inspected = [], verdicts.hosts(Action.INSPECT)
    for host in sorted({*coverage.hosts(tables.runs), *devices} - {""}, key=display.natural):
        own = sorted(devices[host], key=lambda x: (x.kind != "gpu", display.natural(x.name)))
        cells = [each.verdict.value for each in own for _ in range(each.count)]
        odd = [f"{name(x)}: {x.verdict.words}" for x in own if x.verdict is not Verdict.PASS]
        if host in inspected:
            cells, odd = [*cells, _INSPECT], [*odd, f"{host}: a path or group of it fails"]
        found.append(NodeTile(host, cells or [Verdict.NOT_JUDGED.value], "\n".join(odd) or host))
    return found


def counts(verdicts: Verdicts) -> dict[str, int]:
    """The map's key."""
    tally = Counter[str]({_INSPECT: len(verdicts.hosts(Action.INSPECT))})
    for each in _of_one_host(verdicts):
        tally[each.verdict] += each.count
    return {str(kind): tally[kind] for kind in (*Verdict, _INSPECT) if tally[kind]}


def _of_one_host(verdicts: Verdicts) -> Iterator[DeviceVerdict]:
    return (each for each in verdicts.in_order if each.kind not in ("path", "group"))


def name(each: DeviceVerdict) -> str:
    """'nid007 gpu 3'."""
    if each.kind == "group":
        return f"group {display.one_line(each.device.host, 80)}"
    if each.device.id:
        return each.name
    return counted([each]) + (f" of {each.device.host}" if each.device.host else "")


def host_lists(verdicts: Verdicts) -> list[HostList]:
    lists = {action: display.host_list(verdicts.hosts(action)) for action in Action}
    return [HostList(x.heading, hosts, _ADVICE[x]) for x, hosts in lists.items() if hosts]


def next_steps(tables: Tables, verdicts: Verdicts) -> Iterator[str]:
    """For a campaign that is no fleet. Commands stand between backticks."""
    if verdicts.hosts(Action.DRAIN):
        yield "Take this machine out of service, and print this report for its vendor."
        return
    if verdicts.hosts(Action.RETEST):
        yield "Measure again on an idle machine. With Snakemake, add `--config redo=retest`."
    to_fix = {x.verdict for _, own in verdicts.findings(Action.FIX) for x in own}
    if to_fix - {Verdict.NOT_JUDGED}:
        yield "Fix the settings or the software that the findings name."
    if Verdict.NOT_JUDGED in to_fix and not is_alone(tables):
        yield "To get a verdict, add `floors` under `accept:`."
    elif Verdict.NOT_JUDGED in to_fix:
        if Outcome.memory_share.name not in tables.runs:  # otherwise this campaign is such a test
            yield "To test this machine for faults in about a minute, run `heatsoak check`."
        yield "To judge every result, add `floors` under `accept:`, or measure three or more nodes."
    yield "To see what a change does, measure a new campaign with this one as its `baseline:`."
