"""`heatsoak doctor`."""

from typing import Annotated

import typer

from heatsoak.cli import Verbose


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    verbose: Verbose = False,
) -> None:
    """Show which counters, sensors and libraries you can use here.

    For each one that does not work, it prints the cause and what to ask an administrator.
    """
    import json
    import textwrap
    from collections import defaultdict
    from dataclasses import asdict

    from heatsoak.host.fingerprint import hostname
    from heatsoak.workloads.doctor.checks import examine

    checks = examine()
    if as_json:
        print(json.dumps({"host": hostname(), "checks": [*map(asdict, checks)]}, indent=2))
        return

    def show(text: str, first: str) -> None:
        wrapper = textwrap.TextWrapper(100, first, " " * len(first))
        wrapper.break_long_words = wrapper.break_on_hyphens = False
        print(wrapper.fill(text))

    alike = defaultdict(list)
    for check in checks:
        alike[check.area, check.state, check.detail, check.cause].append(check.name)
    print(f"On {hostname()}, for this user:")
    for (area, state, detail, cause), names in alike.items():
        show(", ".join(names) + (f" ({detail})" if detail else ""), f"{area:<8}{state:<10}")
        if cause:
            show(cause, " " * 20)
    if requests := dict.fromkeys(check.request for check in checks if check.request):
        print("\nTo send to an administrator:")
        for request in requests:
            if not any(request in other for other in requests.keys() - {request}):
                show(request, "- ")
