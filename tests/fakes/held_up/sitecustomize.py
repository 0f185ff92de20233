"""Lets a worker keep the result of a load that another test held up. See conftest.py."""

import sys

if "import heatsoak.measure.worker" in " ".join(sys.orig_argv):
    from heatsoak.store import busy

    busy.LEAST_SHARE = 0
