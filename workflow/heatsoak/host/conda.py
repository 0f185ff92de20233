"""Conda environments for users' programs. Only making one needs conda, so nodes need none."""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from heatsoak.errors import HeatsoakError
from heatsoak.store.work import Files

FOLDER = Path(".snakemake/heatsoak/conda")
"""Holds those that heatsoak makes, each under the digest of its file."""
_TOOLS = ("micromamba", "mamba", "conda")
_ACTIVATE = """
for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    if [ -f "$script" ]; then . "$script" >&2; fi
done
command -p env -0
"""


def is_file(environment: str) -> bool:
    """Otherwise it is the folder of an environment that exists."""
    return environment.endswith((".yaml", ".yml"))


def marker(prefix: Path) -> Path:
    """It appears once the environment is complete."""
    return prefix / ".created"


def create(file: str, prefix: Path) -> None:
    if marker(prefix).exists():  # under --forceall, which must not change the packages
        return
    candidates = (*_TOOLS, os.environ.get("MAMBA_EXE", ""), os.environ.get("CONDA_EXE", ""))
    if not (tool := next(filter(None, map(shutil.which, candidates)), None)):
        raise HeatsoakError(f"{file} needs one of {', '.join(_TOOLS)} on the PATH")
    shutil.rmtree(prefix, ignore_errors=True)
    options = ["--yes", "--quiet", "--prefix", str(prefix.absolute()), "--file", file]
    if subprocess.run([tool, "env", "create", *options], stdin=subprocess.DEVNULL).returncode:
        raise HeatsoakError(f"{tool} could not make the environment of {file}")
    marker(prefix).touch()


def search_path(prefix: Path) -> str:
    return f"{prefix.absolute() / 'bin'}:{os.environ.get('PATH', os.defpath)}"


def packages(prefix: Path) -> Files:
    """Its packages with their versions and builds, as one of a program's files."""
    names = sorted(path.stem for path in prefix.glob("conda-meta/*.json"))
    digest = hashlib.sha256(" ".join(names).encode()).hexdigest()[:16]
    return {"the conda packages": digest} if names else {}


def activated(prefix: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """These variables as `conda activate` leaves them."""
    if not (prefix / "conda-meta").is_dir():
        raise HeatsoakError(f"{prefix} is not a conda environment")
    given = {**variables, "PATH": search_path(prefix), "CONDA_PREFIX": str(prefix.absolute())}
    for path in sorted(prefix.glob("etc/conda/env_vars.d/*")):
        given |= json.loads(path.read_bytes())
    for path in prefix.glob("conda-meta/state"):
        own = json.loads(path.read_bytes() or b"{}").get("env_vars", {})
        given |= {name: str(value) for name, value in own.items() if value != "***unset***"}
    shell = subprocess.run(["bash", "-c", _ACTIVATE], env=given, capture_output=True)
    if shell.returncode or not shell.stdout:
        raise HeatsoakError(f"cannot activate {prefix}: {os.fsdecode(shell.stderr).strip()}")
    entries = os.fsdecode(shell.stdout).split("\0")[:-1]
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}
