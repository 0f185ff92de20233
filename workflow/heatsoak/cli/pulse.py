"""`heatsoak pulse`: GPUPowerTest's flags."""

from typing import Annotated, Any, Literal

import typer

from heatsoak.cli import Verbose, login_node
from heatsoak.cli.options import MaxTemperature, Out

# GPUPowerTest's -L works only when a word follows it, so its users' scripts say `-L 1`.
CONTEXT = {"allow_extra_args": True}


def _time(*flags: str, what: str) -> Any:
    return typer.Option(
        *flags, metavar="TIME", help=f"The length of {what}, in seconds or with a unit."
    )


def command(
    context: typer.Context,
    up: Annotated[str, _time("--up", "-u", what="each full load")] = "1",
    down: Annotated[str, _time("--down", "-d", what="each rest")] = "1",
    duration: Annotated[str, _time("--duration", "-t", what="the whole run")] = "60",
    cores: Annotated[
        int,
        typer.Option("--cores", "-c", min=0, metavar="N", help="Also switch this many CPU cores."),
    ] = 0,
    index: Annotated[
        str | None,
        typer.Option(
            "--index",
            "-i",
            metavar="N|all|cpu",
            help="Which GPU to load. cpu loads only the CPU. The default is GPU 0, or the GPU "
            "with the number of the local rank.",
        ),
    ] = None,
    least: Annotated[bool, typer.Option("-L", help="The same as --level idle.")] = False,
    level: Annotated[
        Literal["idle", "low", "medium"],
        typer.Option(case_sensitive=False, help="The load during each rest."),
    ] = "medium",
    dropouts: Annotated[
        bool,
        typer.Option("--dropouts", "-D", help="Add random pauses of 1 to 4 s, at most one in 6 s."),
    ] = False,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed for those pauses.")] = 0,
    max_temperature: MaxTemperature = None,
    local: login_node.Local = False,
    out: Out = None,
    verbose: Verbose = False,
) -> None:
    """Switch between full load and rest, to test a power supply.

    It has the flags of NVIDIA's GPUPowerTest, as in `heatsoak pulse -u 1 -d 1 -t 60 -L`.

    Under mpirun or srun, all ranks switch at the same time. This stresses the site's power supply,
    so ask its operators first.
    """
    if unexpected := context.args[1:] if least else context.args:
        raise typer.BadParameter(f"unexpected word '{unexpected[0]}'")
    from heatsoak.cli import single_load
    from heatsoak.compat import gpu_power_test
    from heatsoak.host.own_rank import rank_count

    entry: dict[str, Any] = {"workload": "pulse", "up": up, "down": down, "duration": duration}
    entry |= {"level": "idle" if least else level, "dropouts": dropouts, "seed": seed}
    index = index and index.lower()
    if index == "cpu":
        entry |= {"device": "cpu", "threads": cores or "all"}
    else:
        # As in GPUPowerTest, a number cannot send several ranks to one GPU.
        chosen = index if index == "all" or rank_count() == 1 else None
        entry |= {"device": single_load.gpu(chosen), "cores": cores}
    login_node.refuse("pulse", unless=local)
    single_load.run(
        "pulse",
        entry | {"max_temperature": max_temperature},
        out,
        gpu_power_test.lines,
        in_phase=True,
    )
