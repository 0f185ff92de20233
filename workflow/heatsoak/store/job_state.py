"""How far a job has come. The job keeps this in a file, and the login node adds why it ended."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import TypeAdapter


class Stage(StrEnum):
    WAITING = "waiting"
    STARTED = "started"
    MEASURING = "measuring"
    FINISHED = "finished"
    ENDED_EARLY = "ended early"


@dataclass(frozen=True)
class JobState:
    stage: Stage = Stage.WAITING
    host: str = ""
    reason: str = ""
    """Why it ended early, as words that follow "its job"."""

    @property
    def words(self) -> str:
        """Why a run of this job has no record. They follow "its job"."""
        return {
            Stage.WAITING: "never started",
            Stage.STARTED: f"started on {self.host} and was killed, or is still running",
            Stage.MEASURING: f"was killed on {self.host}, or is still measuring",
            Stage.FINISHED: "ended, but the record is gone",
            Stage.ENDED_EARLY: self.reason,
        }[self.stage]

    @property
    def end_reason(self) -> str:
        """The same, for a job that is known to have ended."""
        killed = self.stage in (Stage.STARTED, Stage.MEASURING)
        return f"was killed on {self.host}" if killed else self.words


_STATE = TypeAdapter(JobState)


def read(path: Path) -> JobState:
    try:
        text = path.read_text(errors="replace")
    except FileNotFoundError:
        return JobState()
    try:
        return _STATE.validate_json(text)
    except ValueError:  # the first release stored only the words
        if text == (finished := JobState(Stage.FINISHED)).words:
            return finished
        return JobState(Stage.ENDED_EARLY, reason=text) if text else JobState()


def write(path: Path, state: JobState) -> None:
    path.touch()
    with path.open("r+b") as file:  # in place, which still works when the disk is full
        file.write(_STATE.dump_json(state))
        file.truncate()
