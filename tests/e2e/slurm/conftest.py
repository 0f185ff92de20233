import re
from pathlib import Path

import pytest
from support import cluster, debian13
from support.probe import Probe
from support.wired_cluster import WiredCluster


class Site:
    """A cluster of the test's own, which it may break."""

    def __init__(self, slurm, folder):
        self.slurm, self.run, self._folder = slurm, slurm.run, folder

    def project(self, config=None, name="project", within=None):
        folder = Path(within or self._folder) / name
        return Probe.made(folder, config, prefix=self.slurm.prefix(folder))

    def jobs(self):
        """What Slurm says of each job of heatsoak's, oldest first."""
        lines = self.run("scontrol", "--oneliner", "show", "jobs").splitlines()
        rows = (dict(re.findall(r"(\S+?)=(\S*)", x)) for x in lines if "slurm_logs" in x)
        return sorted(rows, key=lambda row: int(row["JobId"]))

    def job_for(self, node, state):
        def found():
            wanted = (x for x in self.jobs() if x["ReqNodeList"] == node)
            return next((x["JobId"] for x in wanted if x["JobState"] == state), None)

        return cluster.wait_for(found, f"a {state} job for {node}")

    def occupy(self, nodes):
        """Keep these nodes busy with someone else's job. Returns its number."""
        options = ["--parsable", "--exclusive", f"--nodelist={nodes}", "--output=/dev/null"]
        number = self.run("sbatch", *options, "--wrap=sleep 1000").strip()
        cluster.wait_for(lambda: self.run("squeue", "-h", "-tR", "-j", number), "it to start")
        return number

    def set_node(self, node, state):
        self.run("scontrol", "update", f"NodeName={node}", f"State={state}", "Reason=a bad fan")


@pytest.fixture
def site(request, tmp_path):
    """Parametrize it indirectly to add lines to slurm.conf."""
    with cluster.started(tmp_path / "slurm", getattr(request, "param", "")) as slurm:
        yield Site(slurm, tmp_path)


@pytest.fixture
def wired_site(tmp_path):
    """Its nodes have network namespaces of their own, and shaped links."""
    with cluster.started(tmp_path / "slurm", kind=WiredCluster) as slurm:
        yield Site(slurm, tmp_path)


class AccountedSite(Site):
    """Its projects belong to an ordinary user, who runs them."""

    def project(self, config=None, name="project", within=None):
        project = super().project(config, name, within)
        self.run("chown", "-hR", "ada:", project.folder)
        return project


@pytest.fixture
def accounted_site(request, tmp_path):
    """Slurm 24.11 with accounting. Parametrize it indirectly to add lines to slurm.conf."""
    with debian13.started(tmp_path, getattr(request, "param", "")) as slurm:
        yield AccountedSite(slurm, tmp_path)
