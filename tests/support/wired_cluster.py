"""The test cluster, with each node in a network namespace of its own.

Each node has two links, to bridges in the login node's namespace. Slurm uses `mgmt`. MPI uses
`fabric`, whose rate is shaped, so that the load on this host's CPUs does not decide it.
"""

import shlex

from support.cluster import NODES, SlurmCluster

RATE_MBIT = 200
_BURST_S, _PACKET_BYTES = 0.002, 8192
"""After each pause, a shaped link sends a burst and one packet above its rate. At 50 Mbit/s these
are 2% of 1 MiB. With Linux's usual packets of 64 KiB, the packet alone would be 6%."""
_MANAGEMENT, _FABRIC = "192.0.2", "198.51.100"  # reserved for documentation
MPI_ENV = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "fabric",
    "OMPI_MCA_oob_tcp_if_include": "mgmt",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "PMIX_MCA_gds": "hash",
}

_BRIDGES = f"""\
mkdir /run/cgroup
mount --rbind /sys/fs/cgroup /run/cgroup
ip link add mgmt up type bridge
ip link add fabric up type bridge
ip addr add {_MANAGEMENT}.1/24 dev mgmt
"""

_LINK = """\
ip link add {node}-{net} up master {net} type veth peer name {net} netns {node}
ip -n {node} addr add {subnet}.{number}/24 dev {net}
ip -n {node} link set {net} up
"""


def _number(name):
    return ["login", *NODES].index(name) + 1


def _shape(mbit):
    burst = round(mbit * 1e6 / 8 * _BURST_S)
    return f"htb rate {mbit}mbit burst {burst} cburst {burst} quantum 65536"


class WiredCluster(SlurmCluster):
    login_script = SlurmCluster.login_script + _BRIDGES

    def __init__(self, folder, stack, settings):
        # PMIx needs a temporary folder that the nodes do not share.
        super().__init__(folder, stack, f"TmpFS=/run/spool-%n\n{settings}")

    def address(self, name):
        return f"{_MANAGEMENT}.{_number(name)}"

    def node_script(self, name, script):
        subnets = {"mgmt": _MANAGEMENT, "fabric": _FABRIC}
        links = (
            _LINK.format(node=name, net=x, subnet=subnets[x], number=_number(name)) for x in subnets
        )
        self.run("sh", "-ec", f"ip netns add {name}; ip -n {name} link set lo up\n{''.join(links)}")
        self.run("ip", "-n", name, "link", "set", "fabric", "gso_max_size", str(_PACKET_BYTES))
        self._tc(name, "qdisc add dev fabric root handle 1: htb default 1")
        self._tc(name, f"class add dev fabric parent 1: classid 1:1 {_shape(RATE_MBIT)}")
        # This mounts a /sys that shows the node's own ports, and slurmd misses the cgroups there.
        script = f"mount --rbind /run/cgroup /sys/fs/cgroup; {script}"
        return f"ip netns exec {name} sh -ec {shlex.quote(script)}"

    def slow_sender(self, node, mbit):
        self._tc(node, f"class change dev fabric parent 1: classid 1:1 {_shape(mbit)}")

    def slow_receiver(self, node, mbit):
        port = f"dev {node}-fabric"
        self.run("tc", *f"qdisc add {port} root handle 1: htb default 1".split())
        self.run("tc", *f"class add {port} parent 1: classid 1:1 {_shape(mbit)}".split())

    def slow_path(self, sender, receiver, mbit):
        """Returns the class of that path's packets."""
        path = f"1:{_number(receiver)}"
        self._tc(sender, f"class add dev fabric parent 1: classid {path} {_shape(mbit)}")
        match = f"u32 match ip dst {_FABRIC}.{_number(receiver)}"
        self._tc(sender, f"filter add dev fabric parent 1: protocol ip {match} flowid {path}")
        return path

    def cut_path(self, sender, receiver):
        """Its packets vanish, as in a faulty switch."""
        path = self.slow_path(sender, receiver, RATE_MBIT)
        self._tc(sender, f"qdisc add dev fabric parent {path} pfifo limit 0")

    def unplug(self, node):
        """Its port loses the carrier, and the other nodes find no route to it."""
        self.run("ip", "link", "set", f"{node}-fabric", "down")

    def _tc(self, node, command):
        self.run("tc", "-n", node, *command.split())
