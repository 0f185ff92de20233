"""Any command under sampling, as a run of a campaign."""

import hashlib
import logging
import os
import re
import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from heatsoak.errors import HeatsoakError
from heatsoak.host import pauses
from heatsoak.host.processes import describe_exit
from heatsoak.host.program_files import Snapshot
from heatsoak.library.options import RecorderOptions
from heatsoak.store import redaction
from heatsoak.store.outcomes import Figure, Outcome
from heatsoak.store.work import Work

if TYPE_CHECKING:
    from heatsoak.store.records import Record

log = logging.getLogger(__name__)
PYTHON_IGNORES = (signal.SIGPIPE, signal.SIGXFSZ)  # which a command must not inherit
_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_PASSED_ON = {*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
_SI_KERNEL = 0x80
_GROWTH_S = 1.2  # long enough for a live sampler to write to its spool twice
UNFINISHED = "heatsoak sample was killed before the command ended, or is still running"


def sample(words: list[str], out: Path, options: RecorderOptions) -> tuple["Record", int]:
    """Run the command and store its record. Returns that and its return code."""
    if (out / "manifest.json").exists():
        raise HeatsoakError(
            f"{out} has a pipeline's manifest.json, so its tables would leave this run out; "
            "choose another --out"
        )
    ours = any((out / name).is_dir() for name in ("records", "spools"))
    for name in ("report.html", "tables", "plots"):
        if not ours and (out / name).exists():
            raise HeatsoakError(
                f"{out / name} is not heatsoak's, and could be overwritten; choose another --out"
            )
    # Before NumPy starts its threads, which would take the signals that we wait for.
    with _holding_signals() as mask:
        from heatsoak.host.fingerprint import fingerprint, hostname
        from heatsoak.sampling.recorder import Recorder
        from heatsoak.store import records, spools
        from heatsoak.store.campaign import Campaign

        campaign, host, before = Campaign(out), hostname(), Snapshot(words, {})
        line = _text(shlex.join(redaction.hide_words(words)[0]))
        name = re.sub(r"[^a-z0-9]+", "-", Path(words[0]).name.lower()).strip("-")[:30] or "command"
        point = f"{name}-{hashlib.sha256(repr((line, host, options)).encode()).hexdigest()[:10]}"
        repeat, spool = spools.claim(campaign, point)
        try:
            with Recorder(**options, spool=spool) as recorder:
                recorder.measure_idle()
                facts = recorder.facts | {"node": recorder.facts.get("node", {}) | fingerprint()}
                record = records.Record(
                    experiment=name,
                    point=point,
                    workload="command",
                    params={"run": line},
                    repeat=repeat,
                    attempt=1,
                    host=host,
                    outcomes=[Outcome("", status="failed", reason=UNFINISHED)],
                    facts=facts,
                    started=records.now(),
                    trace=replace(recorder.blank(time.monotonic()), error=UNFINISHED),
                )
                spools.begin(campaign, record)
                started, start = records.now(), time.monotonic()
                with pauses.watched() as paused:
                    code, asked_to_end = _run(words, mask)
                    end, suspended = time.monotonic(), paused.spoil(start)
                trace = recorder.finish(start, end)
        except BaseException:
            if not spool.with_suffix(".zip").exists():
                spool.unlink()
            raise
        outcome = Outcome(
            "",
            status="failed" if code else "ok",
            reason=f"the command {describe_exit(code)}" if code else "",
            warnings=[f"sampling ended early: {trace.error}"] if trace.error else [],
            figures=[Figure("time", end - start, "s", "lower")],
        )
        if not code and asked_to_end:
            outcome.withdraw(f"the command was sent {asked_to_end.name}, and may have ended early")
        elif not code and suspended:
            outcome.withdraw(pauses.SUSPENDED)
        program = {_text(name): digest for name, digest in before.program().items()}
        work = Work(record.workload, record.params, program=program)
        record = replace(record, outcomes=[outcome], started=started, trace=trace, work=work)
        return spools.finish(campaign, record, end), code


def _text(argument: str) -> str:
    """An argument need not be valid UTF-8."""
    return argument.encode(errors="replace").decode()


def report(out: Path) -> bool:
    """Build the folder's report. False if a run is still sampling there, and will build it."""
    from heatsoak.store import spools
    from heatsoak.store.campaign import Campaign

    campaign = Campaign(out)
    if before := spools.sizes(campaign):
        time.sleep(_GROWTH_S)
        if any(size > before.get(path, 0) for path, size in spools.sizes(campaign).items()):
            return False
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own keeps 15 MiB
    from heatsoak.report.build import build

    # Build again if a run ended meanwhile, or this report could overwrite a newer one.
    while True:
        spools.recover(campaign)
        built = campaign.attempts()
        build(campaign)
        if campaign.attempts() == built:
            return True


@contextmanager
def _holding_signals() -> Iterator[set[int]]:
    """Block the signals that are passed on. Yields the earlier mask, for the command."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = set(signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD}))
    try:
        yield mask
    finally:
        # Drop signals that arrived after the command ended. They must not stop the report.
        while signal.sigtimedwait(_PASSED_ON, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _run(words: list[str], mask: set[int]) -> tuple[int, signal.Signals | None]:
    """Its return code, and the signal that asked it to end, after which it may still return 0."""
    early = signal.sigtimedwait(_PASSED_ON, 0)
    if early and signal.getsignal(early.si_signo) != signal.SIG_IGN:
        return -early.si_signo, None
    try:
        # It shares our terminal and process group.
        pid = os.posix_spawnp(
            words[0], words, os.environ, setsigmask=mask, setsigdef=PYTHON_IGNORES
        )
    except OSError as error:
        log.error("%s: %s", words[0], error.strerror)
        return 126, None
    asked_to_end = None
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        caught = signal.sigwaitinfo({*_PASSED_ON, signal.SIGCHLD})
        # A terminal sends Ctrl-C and Ctrl-\ to the whole group, so the command has them already.
        typed = caught.si_code == _SI_KERNEL and caught.si_signo in (signal.SIGINT, signal.SIGQUIT)
        if caught.si_signo != signal.SIGCHLD and not typed:
            os.kill(pid, caught.si_signo)
        if caught.si_signo in _ENDING and signal.getsignal(caught.si_signo) != signal.SIG_IGN:
            asked_to_end = signal.Signals(caught.si_signo)
    return os.waitstatus_to_exitcode(ended[1]), asked_to_end
