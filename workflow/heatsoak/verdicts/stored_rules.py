"""The `accept:` section that a campaign stores, checked against the config that it came from."""

import logging
from pathlib import Path

from heatsoak.config.acceptance import Accept
from heatsoak.errors import HeatsoakError
from heatsoak.store.campaign import Campaign
from heatsoak.tables import display
from heatsoak.verdicts import inputs

log = logging.getLogger(__name__)


def read(path: Path) -> Accept:
    """Raises an error if the config has changed since, so no outdated floor or result is used."""
    rules = inputs.settings(path, "accept", Accept)
    if not path.is_dir() or not (manifest := Campaign(path).manifest):
        return rules
    if manifest.edited:
        raise HeatsoakError(
            f"the results of {display.listing(manifest.edited)} are from before an edit; run "
            "snakemake to measure what the config asks for now"
        )
    project = path.absolute().parent.parent
    file = project / manifest.settings.get("configfile", "config/config.yaml")
    if not file.is_file() or file.stat().st_mtime <= (path / "manifest.json").stat().st_mtime:
        return rules
    from heatsoak.config.models import loaded

    try:
        with loaded(file, manifest.settings.get("overrides", {})) as config:
            edited = config.campaign == path.absolute().name and config.accept != rules
    except HeatsoakError as error:
        log.warning("The config cannot be read, so the stored `accept:` section is used: %s", error)
        return rules
    if edited:
        raise HeatsoakError(
            f"the `accept:` section of {file} has changed since {path} was planned; run "
            "snakemake to apply it. Nothing is measured again"
        )
    return rules
