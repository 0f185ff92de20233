"""The programs whose output `metrics:` reads by name."""

from heatsoak.store.declaration import Metric
from heatsoak.workloads.command import hpl_table, nccl_table, osu_table, stream_table
from heatsoak.workloads.command.printed_table import Reader, Row

READERS = {
    "stream": Reader(
        lambda text: [Row(stream_table.figures(text))],
        dict.fromkeys(stream_table.KERNELS, Metric("B/s", ceiling="memory")),
    ),
    "osu": Reader(osu_table.rows, osu_table.METRICS, osu_table.AXES),
    "nccl-tests": Reader(nccl_table.rows, nccl_table.METRICS, nccl_table.AXES),
    "hpl": Reader(hpl_table.rows, hpl_table.METRICS, hpl_table.AXES),
}
