"""Made-up logs in the layouts of OSU, nccl-tests and HPL."""

OSU_BW = """\
# OSU MPI Bandwidth Test v7.4
# Size      Bandwidth (MB/s)
1                       2.50
1048576             12000.75
"""
_NCCL_ROWS = """\
   0 0 float sum -1 0.10 0.00 0.00 0 0.10 0.00 0.00 0
   1000 250 float sum -1 40.00 0.03 0.04 0 41.00 0.02 0.04 0
   1000000000 250000000 float sum -1 10000 100.00 150.00 0 12500 80.00 120.00 0"""


def nccl(rows=_NCCL_ROWS, bounds="0 OK", program="all_reduce_perf", hosts=("n1",) * 4):
    ranks = [f"#  Rank {n} Group 0 Pid 9 on {x} device {n} [0x1] H100" for n, x in enumerate(hosts)]
    return "\n".join(
        [
            f"# Collective test starting: {program}",
            "# nThread 1 nGpus 4 minBytes 1 maxBytes 9 step: 2(factor)",
            *ranks,
            "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong",
            rows,
            f"# Out of bounds values : {bounds}",
            "# Avg bus bandwidth    : 70 ",
            f"# Collective test concluded: {program}\n",
        ]
    )


def solved(order, gflops):
    return f"""\
T/V                N    NB     P     Q               Time                 Gflops
WR11C2R4        {order}   256     2     4               2.50             {gflops}
||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=   1.00000000e-03 ...... PASSED
"""


HPL_END = """\
Finished      2 tests with the following results:
              2 tests completed and passed residual checks,
              0 tests skipped because of illegal input values.
"""
HPL = "HPLinpack 2.3\n" + solved(1000, "1.5000e+02") + solved(2000, "2.5000e+03") + HPL_END
