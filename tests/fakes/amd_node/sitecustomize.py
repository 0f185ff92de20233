"""Gives every Python process a node of stand-in AMD GPUs, as the variable AMD_NODE describes it."""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from fakes import smi
from fakes.cuda import read, write
from fakes.hip import Hip

from heatsoak.devices.hip import compiler, masks, rocm
from heatsoak.devices.hip.architectures import ARCHITECTURES
from heatsoak.store import busy
from heatsoak.workloads.pulse.wave import END, ENTERED, LEVEL, ROUNDS, WRONG


class Pulsing(Hip):
    """It also plays pulses, by the host's clock, and each edge is a microsecond late."""

    def hipModuleLaunchKernel(self, kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra):
        super().hipModuleLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra)
        if self.handles[kernel][0] == "play":
            address, count, *_, clock = (read(each)[0] for each in read(values, 7))
            if count:
                words = (ctypes.c_int64 * (count * (WRONG + 1))).from_address(address)
                table = np.ctypeslib.as_array(words).reshape(count, -1)
                table[1:, ENTERED], table[:, ROUNDS] = table[:-1, END] + 1000, table[:, LEVEL]
                time.sleep(max(0, table[-1, END] / 1e9 - time.monotonic()))
            write(clock, time.monotonic_ns())


node = json.loads(os.environ["AMD_NODE"])
root, nodes = Path(node.pop("root")), masks.nodes
hip = Pulsing(ctypes.CDLL(node.pop("kernels")), **node)
hip.smi_answers = smi.busy_answers(hip.chip)
hip.models = dict.fromkeys(range(hip.gpus), smi.MODELS[hip.chip][0])

sys.modules.update(hip.modules())
masks.nodes = lambda _: nodes(root)
rocm.library = lambda name: hip.library
compiler.machine_code = hip.machine_code
busy.LEAST_SHARE = 0  # the made-up clock runs slower than the wall's
for name, each in ARCHITECTURES.items():
    ARCHITECTURES[name] = each._replace(cache_bytes=2**14)
