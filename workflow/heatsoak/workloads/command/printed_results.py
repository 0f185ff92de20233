"""The rows that a program's output gives, by the reader that its `metrics` names."""

from collections import Counter

from heatsoak.errors import HeatsoakError, WrongResult
from heatsoak.workloads.command.printed_table import Row
from heatsoak.workloads.command.readers import READERS

MOST_BYTES = 2**26


class PrintedResults:
    def __init__(self, reader: str) -> None:
        self._name, self._output = reader, bytearray()

    def add(self, chunk: bytes) -> None:
        if len(self._output) <= MOST_BYTES:
            self._output += chunk

    def rows(self) -> list[Row]:
        """Raises if any row failed, since a program that was wrong once gives no result."""
        rows = self._read()
        _raise_failure(rows)
        alike = Counter(tuple(row.columns.items()) for row in rows)
        if len(alike) < len(rows):
            raise HeatsoakError(
                f"metrics: {self._name}: the output has several results for one setting; run one "
                "test in a command, and check that the launcher suits the program's MPI"
            )
        return rows

    def raise_own_failure(self) -> None:
        """If the table says that the program failed. Output without a table raises nothing."""
        try:
            rows = self._read()
        except WrongResult:
            raise
        except HeatsoakError:
            return
        _raise_failure(rows)

    def _read(self) -> list[Row]:
        if len(self._output) > MOST_BYTES:
            raise HeatsoakError(
                f"metrics: {self._name} reads up to {MOST_BYTES >> 20} MiB of output"
            )
        text = self._output.decode(errors="replace").replace("\r\n", "\n")
        return READERS[self._name].read(text)


def _raise_failure(rows: list[Row]) -> None:
    if not (failed := [row for row in rows if row.failure]):
        return
    setting = ", ".join(f"{key} {value}" for key, value in failed[0].columns.items())
    reason = f"{failed[0].failure} ({setting})" if setting else failed[0].failure
    reason += f"; {len(failed) - 1} more row(s) failed" if failed[1:] else ""
    if not (wrong := sum(row.wrong_values for row in failed)):
        raise HeatsoakError(reason)
    error = WrongResult(wrong, wrong)
    error.args = (reason,)
    raise error
