"""A project whose runs can be held in mid-run, and what must be true after any fault."""

import os
import shutil
import signal
from contextlib import contextmanager, suppress
from html import unescape

import psutil
from support.cluster import wait_for
from support.project import Project

import heatsoak

# A run first does what its file `do-N` says, and waits for as long as `hold-HOST-N` exists.
SCRIPT = """
[ -e "do-$1" ] && . "./do-$1"
here="${SLURMD_NODENAME:-local}-$1"
[ -e "hold-$here" ] && touch "held-$here"
while [ -e "hold-$here" ]; do sleep 0.05; done
"""
ROLES = {"job": "cli.steps measure", "worker": "measure.worker", "sampler": "sampling.process"}


def config(points, more=""):
    sweep = f"{{workload: command, run: 'sh probe.sh {{n}}', n: {list(range(1, points + 1))}}}"
    return (
        f"plots: {{timelines: 0}}\ndefaults: {{repeats: 1}}\nexperiments:\n  probe: {sweep}\n{more}"
    )


class Probe(Project):
    @classmethod
    def made(cls, folder, config=None, **options):
        project = super().made(folder, config, **options)
        (project.folder / "probe.sh").write_text(SCRIPT)
        return project

    def own_package(self):
        """From now on, use a copy of heatsoak that the test may change."""
        package = self.folder / "site" / "heatsoak"
        shutil.copytree(heatsoak.__path__[0], package)
        workflow, copy = heatsoak.project_files() / "workflow", package / "_project/workflow"
        for name in ("rules", "envs", "report"):
            shutil.copytree(workflow / name, copy / name, dirs_exist_ok=True)
        shutil.copy(workflow / "Snakefile", copy)
        self.env["PYTHONPATH"] = str(package.parent)
        return package

    def hold(self, n, host="local"):
        (self.folder / f"hold-{host}-{n}").touch()

    def await_held(self, n, host="local"):
        wait_for((self.folder / f"held-{host}-{n}").exists, f"run {n} on {host}")

    def release(self, n="*", host="*"):
        for path in self.folder.glob(f"h[oe]ld-{host}-{n}"):
            path.unlink()

    @contextmanager
    def running(self, *arguments):
        """Snakemake as a terminal starts it. Its `said()` is what it has printed so far."""
        with self.start(
            "snakemake",
            *arguments,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        ) as process:
            os.set_blocking(process.stdout.fileno(), False)
            chunks = []

            def said():
                chunks.append(process.stdout.buffer.read() or b"")
                return b"".join(chunks).decode()

            def finish(ok):
                wait_for(lambda: (said(), process.poll())[1] is not None, "Snakemake's end", 300)
                assert (process.returncode == 0) == ok, said()
                return said()

            process.said, process.finish = said, finish
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def processes(self, role=None):
        """Those that run in this project's folder, on any node."""
        return [
            each
            for each in psutil.process_iter(["cwd", "cmdline"])
            if each.info["cwd"] == str(self.folder)
            and ROLES.get(role, "") in " ".join(each.info["cmdline"] or [])
        ]

    def assert_nothing_lost_or_left(self, before):
        with suppress(AssertionError):
            wait_for(lambda: not self.processes(), "every process to end", 30)
        left = [each.info["cmdline"] for each in self.processes()]
        assert not left, left
        assert before.items() <= self.records().items()

    def troubles(self, table="runs"):
        """The reason of each run that is not ok by host and n, which the report must show too."""
        runs = self.table(table)
        page = unescape((self.results() / "report.html").read_text())
        found = {(x.host, x.n): x.reason for x in runs.itertuples() if x.status != "ok"}
        assert [reason for reason in found.values() if reason not in page] == []
        return found

    def local_troubles(self, table="runs"):
        return {n: reason for (_, n), reason in self.troubles(table).items()}

    def assert_each_measured_once(self, runs):
        table = self.table("runs")
        assert list(table.status) == ["ok"] * runs
        assert "ok" not in set(self.table("attempts").status)
