"""What `accept` and `compare` read: a campaign's folder, or measurements in a CSV file."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from heatsoak.errors import HeatsoakError
from heatsoak.store.campaign import Campaign
from heatsoak.tables.frames import Tables
from heatsoak.tables.gather import gather
from heatsoak.verdicts.csv import campaign_table, columns, pair_rows, reader, user_table

log = logging.getLogger(__name__)
Settings = TypeVar("Settings", bound=BaseModel)


def load(
    path: Path,
    better: Iterable[str] | None = (),
    column: Iterable[str] | None = (),
) -> Tables:
    """`better` and `column` hold the values of `--better` and `--column`."""
    directions, roles = columns.directions(better or ()), columns.roles(column or ())
    if path.is_dir():
        if directions or roles:
            log.warning("%s is a campaign, so --better and --column do not apply to it.", path)
        return gather(Campaign(path))
    if not path.exists():
        raise HeatsoakError(f"{path} does not exist; give a campaign's folder or a CSV file")
    file = reader.read(path, columns.required(roles))
    if campaign_table.is_one(file):
        return pair_rows.separated(campaign_table.tables(file, directions))
    return pair_rows.separated(user_table.tables(file, roles, directions))


def settings(path: Path, section: str, model: type[Settings]) -> Settings:
    """A section of the config, as the campaign's last plan had it; or else the defaults."""
    manifest = Campaign(path).manifest if path.is_dir() else None
    try:
        return model.model_validate((manifest.settings.get(section) if manifest else None) or {})
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, [section, *problem["loc"]]))
        raise HeatsoakError(f"{path / 'manifest.json'}: {where}: {problem['msg']}") from error
