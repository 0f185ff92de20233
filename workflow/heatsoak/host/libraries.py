"""The shared libraries that a compiled program loads when it starts."""

import os
import re
import subprocess
from pathlib import Path

_LOADED = re.compile(r"^\t(?:\S+ => )?(.*/.*) \(0x\w+\)$", re.MULTILINE)


def of(program: str, library_path: str) -> list[str]:
    """Their paths, with this LD_LIBRARY_PATH. A script or a static program has none."""
    environment = {"PATH": os.environ.get("PATH", ""), "LD_LIBRARY_PATH": library_path}
    command = ["/usr/bin/env", "ldd", str(Path(program).absolute())]
    listed = subprocess.run(command, env=environment, capture_output=True, check=False).stdout
    return _LOADED.findall(os.fsdecode(listed))
