"""Secrets reach a job in its environment, so that no file holds one."""

import os
from itertools import count

from heatsoak.errors import HeatsoakError

PREFIX = "HEATSOAK_SECRETS_"


def keep(text: str) -> str:
    """Put `text` in this process's environment. Returns the name of its variable."""
    names = (f"{PREFIX}{number}" for number in count(1))
    return next(name for name in names if os.environ.setdefault(name, text) == text)


def fetch(variable: str) -> str:
    if variable not in os.environ:
        raise HeatsoakError("its secrets are not in the job's environment; jobs must inherit it")
    return os.environ[variable]
