"""What a network is called in a heading."""

from .base import Topology


def plain_name(topology: Topology) -> str:
    """Write a network without its bandwidths and device ids."""
    return str(topology).partition(":bandwidth=")[0].partition(":ids=")[0]
