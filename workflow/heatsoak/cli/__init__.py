"""The `heatsoak` command. This package is the only one that prints or exits."""

import atexit
import gc
import logging
import sys
from collections.abc import Iterable
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated

import typer

from heatsoak import __version__
from heatsoak.errors import HeatsoakError

# Each is the function `command` of the module with its name, loaded only when it is needed.
COMMANDS = (
    "init",
    "plan",
    "status",
    "doctor",
    "check",
    "sample",
    "burn",
    "pulse",
    "transfer",
    "import",
    "report",
    "accept",
    "compare",
    "history",
)


def _set_verbose(verbose: bool) -> bool:
    if verbose:
        logging.getLogger("heatsoak").setLevel(logging.DEBUG)
    return verbose  # the command receives what its callback returns


Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose", "-v", callback=_set_verbose, help="Print more detail.", is_eager=True
    ),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"heatsoak {__version__}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def application(commands: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        help="Measure HPC nodes, and say whether they are sound.\n\n"
        "For a quick answer about this node, run `heatsoak check`. For your own measurements, "
        "make a project folder with `heatsoak init`, and run `snakemake` in it.",
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_global_options)
    for name in commands:
        module = import_module(f"heatsoak.cli.{'import_' if name == 'import' else name}")
        app.command(name, context_settings=getattr(module, "CONTEXT", None))(module.command)
    return app


def collect_garbage_rarely() -> None:
    """Imports and large inputs make millions of objects, and little garbage."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # or Python would spend 0.2 s on them as it exits


def main() -> None:
    collect_garbage_rarely()
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # µs and °C under an ASCII locale
    app = application([word for word in sys.argv[1:2] if word in COMMANDS] or COMMANDS)
    try:
        app(prog_name="heatsoak")
    except (HeatsoakError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)
