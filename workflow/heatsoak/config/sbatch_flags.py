"""The flags that a config may add to sbatch's."""

import re

_HAVE_A_KEY = {
    "account": "account",
    "constraint": "constraint",
    "deadline": "max_wait",
    "gpus-per-node": "gpus",
    "mem": "memory",
    "mem-per-cpu": "memory",
    "mem-per-gpu": "memory",
    "nodefile": "nodes",
    "nodelist": "nodes",
    "nodes": "nodes",
    "partition": "partition",
    "qos": "qos",
    "reservation": "reservation",
    "time": "time_limit",
}
_RESERVED = (
    *("array", "chdir", "clusters", "error", "exclusive", "export", "ntasks", "output"),
    *("overcommit", "oversubscribe", "quiet", "requeue", "test-only", "wait", "wrap"),
)
_QUEUE_ONLY = (
    *("begin", "comment", "dependency", "exclude", "hold", "job-name", "licenses", "mail-type"),
    *("mail-user", "nice", "wckey"),
)


def checked(flag: str) -> str:
    if not (match := re.fullmatch(r"--([a-z][\w-]*)(?:=(.*))?", flag)):
        raise ValueError(f"'{flag}' is not a long flag; write each as --name or --name=value")
    name, value = match.groups("")
    if name == "gres" and re.search(r"(^|,)(gres[:/])?gpu(:|,|$)", value):
        raise ValueError(f"set `gpus:` instead of {flag}")
    # sbatch also takes the first letters of a flag.
    for full_name, key in _HAVE_A_KEY.items():
        if full_name.startswith(name):
            raise ValueError(f"set `{key}:` instead of --{name}")
    if any(full_name.startswith(name) for full_name in _RESERVED):
        raise ValueError(f"--{name} would change how heatsoak runs and follows its jobs; remove it")
    return flag


def affecting_results(flags: tuple[str, ...]) -> list[str]:
    """Those that may change a measurement, as --cpu-freq and --switches do."""
    return sorted(x for x in flags if x.removeprefix("--").partition("=")[0] not in _QUEUE_ONLY)
