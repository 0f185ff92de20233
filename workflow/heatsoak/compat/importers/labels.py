"""A log that holds the output of several hosts, with a label before each line."""

import re
from collections import defaultdict
from collections.abc import Callable

from heatsoak.errors import HeatsoakError
from heatsoak.store.imported import Source
from heatsoak.workloads.command.printed_table import LABEL

_LABELLED = re.compile(rf"{LABEL.pattern}(.*\n?)", re.MULTILINE)
_COMPLAINT = re.compile(r"^(?:pdsh@[\w.-]+|clush): ([\w.-]+): (.*)", re.MULTILINE)


def by_host(source: Source, program: str, is_in: Callable[[str], bool]) -> list[tuple[str, str]]:
    """The text of each host or task that printed the program's output. A task names no host."""
    lines = defaultdict(list)
    for rank, label, line in _LABELLED.findall(source.text):
        lines[rank or label].append(line)
    texts = {label: "".join(own) for label, own in lines.items()}
    texts = {label: text for label, text in texts.items() if is_in(text)}
    if len(texts) < 2:
        return [("", source.text)]
    if not any(label.isdecimal() for label in texts):
        return list(texts.items())
    if not source.host:
        raise HeatsoakError(
            f"it holds the {program} output of {len(texts)} tasks and does not name their hosts; "
            "write a file for each host (srun --output=%N.log), or give --host if they share one"
        )
    return [("", text) for text in texts.values()]


def silent(text: str, hosts: set[str]) -> dict[str, str]:
    """The last line of each other host that pdsh or clush complains of, or that labels a line.

    Programs begin lines with words too, so a label must differ from a host's only in its digits.
    """
    lines = {label: line.strip() for _, label, line in _LABELLED.findall(text)}
    if not (shapes := {re.sub(r"\d+", "0", host) for host in hosts & lines.keys()}):
        return {}
    lines = {label: x for label, x in lines.items() if re.sub(r"\d+", "0", label) in shapes}
    lines |= dict(_COMPLAINT.findall(text))
    return {host: line for host, line in lines.items() if host not in hosts}
