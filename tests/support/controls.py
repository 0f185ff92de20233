"""Stand-in GPUs whose power limit and clock can be set."""

import json
import os
from pathlib import Path

from fakes.sensor_fixtures import VENDORS

SETTABLE = VENDORS.with_name("settable")
UUIDS = ["GPU-0", "GPU-1", "GPU-2"]


class Controls:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        (self.folder / "nvml.json").write_text(json.dumps([{"uuid": x} for x in UUIDS]))
        self.env = {
            "PYTHONPATH": f"{SETTABLE}:{VENDORS}:{os.environ.get('PYTHONPATH', '')}".strip(":"),
            "NVML_STATE": str(self.folder / "nvml.json"),
            "GPU_CONTROLS": str(self.folder),
            "HEATSOAK_LOCK_DIR": str(self.folder / "locks"),
        }

    def read(self, suffix, default):
        files = [self.folder / f"{uuid}.{suffix}" for uuid in UUIDS]
        return [float(x.read_text() or "nan") if x.exists() else default for x in files]

    @property
    def watts(self):
        return self.read("watts", 700)

    @property
    def mhz(self):
        return self.read("mhz", 1980)

    @property
    def journals(self):
        return list(self.folder.glob("locks/*/*.journal"))

    def write(self, name, value=""):
        (self.folder / name).write_text(str(value))

    def reset(self):
        for path in [*self.folder.glob("GPU-*"), *self.folder.glob("forbidden"), *self.journals]:
            path.unlink()
