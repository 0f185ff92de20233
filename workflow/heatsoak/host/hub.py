"""TCP connections from the processes that a launcher starts, back to the one that launched them.

They use the network that srun uses, so they outlast a dead link in the one that MPI uses.
"""

import os
import platform
import resource
import secrets
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, TypeAlias

from heatsoak.errors import RankLost, Unavailable
from heatsoak.host.fingerprint import hostname

Link: TypeAlias = "Connection[Any, Any]"
VARIABLE = "HEATSOAK_HUB"
"""Holds `Hub.address`. Other users can read a command line, but not the environment."""
_LOOPBACK = "127.0.0.1"
_OTHER_FILES = 64
_STALL_S, _GREETING_S = 60, 10
"""How long a message that has begun may stall, and the first one."""


@dataclass(frozen=True)
class Hub:
    _server: socket.socket
    _key: str

    @property
    def address(self) -> str:
        return f"{self._key} {self._server.getsockname()[1]} {hostname()} {platform.node()}"

    def accept(self, timeout_s: float) -> "Link | None":
        """The next process that connects in this time and knows the key."""
        self._server.settimeout(timeout_s)
        with suppress(OSError, EOFError, AuthenticationError), self._server.accept()[0] as caller:
            link = _link(caller, _GREETING_S)
            deliver_challenge(link, self._key.encode())
            answer_challenge(link, self._key.encode())
            return _link(caller, _STALL_S)
        return None


@contextmanager
def listening(callers: int, *, other_nodes: bool) -> Iterator[Hub]:
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if callers + _OTHER_FILES > most:
        raise Unavailable(
            f"{callers:,} ranks need as many open files on {hostname()}, whose limit is "
            f"{most:,} (ulimit -Hn); ask the administrator to raise it, or use fewer ranks on "
            "each node"
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(most, callers + 1024)), most))
    address = ("" if other_nodes else _LOOPBACK, 0)
    with socket.create_server(address, backlog=socket.SOMAXCONN) as server:
        yield Hub(server, secrets.token_hex())


def connect(rank: int) -> Link:
    """Connect to the process that launched this one, and send it the rank and the node."""
    key, port, node, host = os.environ.pop(VARIABLE).split()
    by_slurm = os.environ.get("SLURM_LAUNCH_NODE_IPADDR")
    names = [_LOOPBACK] if host == platform.node() else [by_slurm, node, host]
    for name in filter(None, names):
        with suppress(OSError), socket.create_connection((name, int(port)), _GREETING_S) as hub:
            link = _link(hub, 0)  # the hub may have thousands to greet first
            answer_challenge(link, key.encode())
            deliver_challenge(link, key.encode())
            link.send((rank, hostname()))
            return _link(hub, _STALL_S)
    raise RankLost(f"{hostname()} cannot reach port {port} on {node}; a firewall may block it")


def _link(connected: socket.socket, stall_s: int) -> Link:
    connected.setblocking(True)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        connected.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", stall_s, 0))
    return Connection(os.dup(connected.fileno()))
