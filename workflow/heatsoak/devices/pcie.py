"""What a PCIe link can carry."""

from heatsoak.devices.interface import LinkState

# By generation: transfers per second on a lane, and the share of them that is left after coding.
GENERATIONS = {
    1: (2.5e9, 8 / 10),
    2: (5e9, 8 / 10),
    3: (8e9, 128 / 130),
    4: (16e9, 128 / 130),
    5: (32e9, 128 / 130),
    6: (64e9, 242 / 256),
}


def link(generation: int, width: int, best: tuple[int, int]) -> LinkState:
    transfers, coding = GENERATIONS.get(generation, (0, 0))
    rate = transfers * coding * width / 8
    return LinkState(f"PCIe {generation} x{width}", rate or None, "PCIe {} x{}".format(*best))
