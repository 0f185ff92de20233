"""`heatsoak burn`, with node-burn's flags."""

from functools import partial
from typing import Annotated

import typer

from heatsoak.cli import Verbose, login_node
from heatsoak.cli.options import MaxTemperature, Out
from heatsoak.errors import HeatsoakError

_KINDS = (
    "The GPU's load: none, gemm[,SIZE], stream[,SIZE] or burn[,SHARE]. "
    "burn draws the most power, and uses that share of the memory."
)


def command(
    gpu: Annotated[str, typer.Option("--gpu", "-g", metavar="KIND", help=_KINDS)] = "none",
    cpu: Annotated[
        str, typer.Option("--cpu", "-c", metavar="KIND", help="The CPU's load, as for --gpu.")
    ] = "none",
    duration: Annotated[
        str,
        typer.Option(
            "--duration", "-d", metavar="TIME", help="How long, in seconds or with a unit."
        ),
    ] = "10",
    batch: Annotated[
        bool, typer.Option("--batch", "-b", help="Print only node-burn's result lines.")
    ] = False,
    index: Annotated[
        str | None,
        typer.Option(
            "--index",
            "-i",
            metavar="N|all",
            help="Which GPU to load. The default is GPU 0, or the GPU with the number of the "
            "local rank.",
        ),
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE", help="The number type, from fp64 to fp8. The CPU uses at least fp32."
        ),
    ] = None,
    level: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE", help="Run the kind burn at this share of its full load, such as 50%."
        ),
    ] = None,
    max_temperature: MaxTemperature = None,
    local: login_node.Local = False,
    out: Out = None,
    verbose: Verbose = False,
) -> None:
    """Load a GPU, the CPU or both at once, and check the results.

    It has the flags of CSCS's node-burn, as in `heatsoak burn -ggemm,5000 -cstream,500000 -d30`.
    """
    from heatsoak.cli import single_load
    from heatsoak.compat import node_burn

    loads = node_burn.loads(gpu, cpu, single_load.gpu(index), dtype)
    if level:
        if any(load["workload"] != "burn" for load in loads):
            raise HeatsoakError("--level applies only to the kind burn, as in -gburn --level 50%")
        loads = [load | {"level": level} for load in loads]
    entry = loads[0] if len(loads) == 1 else {"together": loads, "solo": False}
    entry |= {"duration": duration, "max_temperature": max_temperature}
    kinds = {load["device"][:3]: load["workload"] for load in loads}
    lines = partial(node_burn.lines, kinds=kinds, batch=batch)
    login_node.refuse("burn", unless=local)
    single_load.run("burn", entry, out, lines, quiet=batch)
