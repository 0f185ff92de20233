"""Latency and bandwidth between the nodes of a target."""
