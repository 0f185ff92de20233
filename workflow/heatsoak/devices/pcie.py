"""What a PCIe link can carry."""

from heatsoak.devices.interface import LinkState

# By generation: transfers per second on a lane, and the share of them that is left after coding.
_GENERATIONS = {
    1: (2.5e9, 8 / 10),
    2: (5e9, 8 / 10),
    3: (8e9, 128 / 130),
    4: (16e9, 128 / 130),
    5: (32e9, 128 / 130),
    6: (64e9, 242 / 256),
}
TRANSFER_RATES = {generation: rate for generation, (rate, _) in _GENERATIONS.items()}


def generation_of(speed: object) -> int:
    """0 unless it is a standard speed in MT/s or in GT/s. No speed could be either."""
    known = (x for x, rate in TRANSFER_RATES.items() if speed in (rate / 1e6, rate / 1e9))
    return next(known, 0)


def link(generation: int, width: int, best: tuple[int, int]) -> LinkState:
    transfers, coding = _GENERATIONS.get(generation, (0, 0))
    rate = transfers * coding * width / 8
    return LinkState(f"PCIe {generation} x{width}", rate or None, "PCIe {} x{}".format(*best))
