"""heatsoak init"""

import shutil
from pathlib import Path
from typing import Annotated

import typer

import heatsoak
from heatsoak.cli import Verbose
from heatsoak.errors import HeatsoakError

SNAKEFILE = """import heatsoak


include: heatsoak.snakefile()


# An included file cannot set the default target.
rule default:
    input:
        rules.all.input,
"""


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder. It is made if it does not exist.")
    ],
    verbose: Verbose = False,
) -> None:
    """Make a project folder.

    It gets a config, the examples and a Snakefile. Run `snakemake` in it to measure.
    """
    names = ("Snakefile", "config", "profiles", "slurm")
    if taken := [
        name for name in names if (folder / name).exists() or (folder / name).is_symlink()
    ]:
        raise HeatsoakError(f"{folder} already has {', '.join(taken)}; nothing was changed")
    for name in ("config", "profiles"):
        # Plain copies, so that the files are writable even if the installed ones are not.
        for source in (heatsoak.project_files() / name).rglob("*.*"):
            copy = folder / source.relative_to(heatsoak.project_files())
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
    (folder / "Snakefile").write_text(SNAKEFILE)
    # Snakemake looks for `--profile slurm` in ./slurm, never in profiles/.
    (folder / "slurm").symlink_to("profiles/slurm")
    print(f"Made {folder}. In that folder, edit config/config.yaml and run `snakemake`.")
    print("On a Slurm cluster, run `snakemake --profile slurm`.")
