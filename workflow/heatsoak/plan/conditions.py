"""The conditions of one run, as a job's spec holds them."""

import json
from dataclasses import dataclass, field, replace

from heatsoak.config.models import SiteCommands
from heatsoak.host import job_secrets
from heatsoak.store.declaration import Axis, Declaration
from heatsoak.store.outcomes import Scalar

UNITS = {"power_limit": "W", "gpu_clock": "Hz", "cpu_clock": "Hz"}
"""The conditions that are settings of a device."""
_METHODS = "Power limits and clocks were set for each run, read back, and then restored."


@dataclass(frozen=True)
class RunConditions:
    settings: dict[str, float] = field(default_factory=dict)
    """See `UNITS`."""
    env: dict[str, str] = field(default_factory=dict)
    """With its secrets hidden."""
    secrets_variable: str = ""
    """The environment variable that holds `env` as it was typed, if that has a secret."""
    program_axes: tuple[str, ...] = ()
    """The variables that are axes in a program's own `env`. The program sets them."""
    site_commands: SiteCommands | None = None

    def columns(self) -> dict[str, Scalar]:
        """They are parameters of the point, and so part of its work and its id."""
        return {**self.settings, **{name: value or "''" for name, value in self.env.items()}}

    def variables(self) -> dict[str, str]:
        """`env` as it was typed, which must not be stored."""
        if not self.secrets_variable:
            return self.env
        return dict(json.loads(job_secrets.fetch(self.secrets_variable)))

    def axes(self) -> dict[str, Axis]:
        names = [*self.settings, *self.env, *self.program_axes]
        return {name: Axis(UNITS.get(name, ""), condition=True) for name in names}

    def added_to(self, declaration: Declaration) -> Declaration:
        methods = f"{declaration.methods} {_METHODS}" if self.settings else declaration.methods
        return replace(declaration, axes=declaration.axes | self.axes(), methods=methods)
