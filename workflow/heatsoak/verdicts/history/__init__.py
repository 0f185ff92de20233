"""Many campaigns in the order of their dates: when each device changed."""
