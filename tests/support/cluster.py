"""A real Slurm on this host, in namespaces that reach nothing outside, so copies can coexist."""

import os
import shlex
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

_PROGRAMS = ["slurmctld", "slurmd", "sbatch", "munged", "mungekey", "ip", "unshare", "nsenter"]
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"

NODES = {
    "cpu1": "CPUs=4 RealMemory=6000 Features=epyc",
    "cpu2": "CPUs=2 RealMemory=4000 Features=epyc,small",
    "gpu1": "CPUs=4 RealMemory=8000 Features=h100 Gres=gpu:fake:2",
    "gpu2": "CPUs=4 RealMemory=7000 Features=h100 Gres=gpu:fake:2",
}

_SLURM_CONF = """\
ClusterName=test
SlurmctldHost=login({login})
SlurmUser=root
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
MinJobAge=3600
MessageTimeout=30
ReturnToService=2
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
GresTypes=gpu
{nodes}
PartitionName=main Nodes=ALL Default=YES MaxTime=60 State=UP
PartitionName=gpu Nodes=gpu[1-2] MaxTime=30 State=UP
"""

_LOGIN = """\
ip link set lo up
ip addr add 127.0.0.2/8 dev lo  # some lookups want an address besides 127.0.0.1
hostname login
mount -t tmpfs -o mode=755 none /run
mkdir /run/munge /run/state
mknod /run/gpu0 c 1 3
mknod /run/gpu1 c 1 5
mount --bind hosts /etc/hosts
mount --bind . /etc/slurm
mungekey -c -k /run/munge/key
"""


def wait_for(condition, what, timeout_s=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


class SlurmCluster:
    """The login node `login` and the NODES, in partitions `main` (all, the default) and `gpu`."""

    login_script = _LOGIN
    controller_script = "munged -f --key-file=/run/munge/key; slurmctld"

    def __init__(self, folder, stack, settings):
        self.folder, self._stack, self._nodes = folder, stack, {}
        self.login_only = folder / "login-only"
        """A folder that compute nodes cannot see."""
        self.login_only.mkdir()
        rows = (f"NodeName={x} Port={17001 + n} {NODES[x]}" for n, x in enumerate(NODES))
        conf = _SLURM_CONF.format(folder=folder, login=self.address("login"), nodes="\n".join(rows))
        (folder / "slurm.conf").write_text(conf + settings)
        (folder / "gres.conf").write_text("NodeName=gpu[1-2] Name=gpu Type=fake File=/run/gpu[0-1]")
        hosts = (f"{self.address(x)} {x} {x}-eth {x}-eth.site\n" for x in ["login", *NODES])
        (folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(hosts))
        self._login = self._hold(["unshare", "--net", "--mount", "--uts"], self.login_script)
        self._daemons(self.controller_script)
        for name in NODES:
            self.boot(name)
        wait_for(lambda: {*self.run("sinfo", "-hN", "-tidle", "-o%N").split()} == {*NODES}, "Slurm")

    def address(self, name):
        return "127.0.0.1"

    def prefix(self, cwd):
        """Put before a command to run it on the login node, under the same process id."""
        return self._as_root(cwd)

    def _as_root(self, cwd):
        return ["nsenter", f"--target={self._login.pid}", "-n", "-m", "-u", f"--wdns={cwd}"]

    def run(self, *command, cwd=None):
        """The output of a command that must succeed on the login node, as root."""
        words = [*self._as_root(cwd or self.folder), *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def view(self, path):
        """A path on the login node, with its mounts, as this process can reach it."""
        return Path(f"/proc/{self._login.pid}/root{path}")

    def boot(self, name, flags=""):
        hidden = shlex.quote(str(self.login_only))
        # As on many clusters, Slurm's name for a node is not its host name.
        script = f"hostname {name}-eth.site; mount -t tmpfs none {hidden}; slurmd -N {name} {flags}"
        self._nodes[name] = self._daemons(self.node_script(name, script))

    def node_script(self, name, script):
        return script

    def power_off(self, name):
        """Every process of the node ends at once, and Slurm is not told."""
        self._nodes[name].communicate()

    def _daemons(self, script):
        own = ["unshare", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        return self._hold([*self._as_root(self.folder), *own], script)

    def _hold(self, unshare, script):
        """The namespaces, and all in them, last until this process closes a pipe or dies."""
        with (self.folder / "start.log").open("a") as log:
            holder = subprocess.Popen(
                [*unshare, "sh", "-ec", f"{{ {script}\n}} </dev/null >&2; echo up; cat; :"],
                cwd=self.folder,
                env={"PATH": _PATH},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=0,
            )
        self._stack.enter_context(holder)
        assert holder.stdout.readline(), (self.folder / "start.log").read_text()
        return holder


def obstacle():
    if missing := [name for name in _PROGRAMS if not shutil.which(name, path=_PATH)]:
        return f"needs Slurm, munge and iproute2 (no {', '.join(missing)})"
    with suppress(subprocess.CalledProcessError):
        subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, check=True)
        return ""
    return "needs root, to start Slurm in namespaces of its own"


def require(missing):
    """Skips the test if something is missing."""
    if missing:
        pytest.skip(missing)


@contextmanager
def started(folder, settings="", kind=SlurmCluster):
    """A cluster of one's own, with further lines for slurm.conf."""
    folder.mkdir(exist_ok=True)
    require(obstacle())
    with ExitStack() as stack:
        yield kind(folder, stack, settings)


@pytest.fixture(scope="session")
def slurm_cluster(tmp_path_factory):
    """Shared, so leave it as you found it. For one that may be broken, use `started`."""
    with started(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster
