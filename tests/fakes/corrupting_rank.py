"""A network rank that damages three bytes of what rank 1 sends to rank 2."""

from heatsoak.workloads.network.rank import Rank


class CorruptingRank(Rank):
    def transfer(self, peer, sending):
        damaged = self._outgoing.read()[-3:] if (self._world.rank, peer) == (1, 2) else None
        if damaged is not None:
            damaged ^= 1
        found = super().transfer(peer, sending)
        if damaged is not None:
            damaged ^= 1
        return found
