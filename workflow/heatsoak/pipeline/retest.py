"""The retest list of `heatsoak accept`, for `--config redo=retest`."""

from heatsoak.store.campaign import Campaign


def listed(campaign: Campaign) -> set[tuple[str, str]]:
    """Each host with a point to measure again. These imports are too slow for every plan."""
    from heatsoak.verdicts import inputs, stored_rules
    from heatsoak.verdicts.accept.judge import judge

    return judge(inputs.load(campaign.folder), stored_rules.read(campaign.folder)).retest
