"""The TOML file that describes any graph."""

import os
from pathlib import Path

import msgspec

from pipit_mesh_readers.errors import UsageError

from .files import document_of, text_of
from .graph import Graph

_EXAMPLE = 'nodes = ["a", {name = "b"}] and links = [["a", "b"]]'


class _Vertex(msgspec.Struct, forbid_unknown_fields=True):
    name: str | int
    coordinates: list[float] | None = None


class _Link(msgspec.Struct, forbid_unknown_fields=True):
    source: str | int
    target: str | int
    bandwidth: float | str | None = None


class _Network(msgspec.Struct, forbid_unknown_fields=True):
    nodes: list[str | int | _Vertex]
    switches: list[str | int | _Vertex] = []
    links: list[tuple[str | int, str | int] | _Link] = []
    name: str | None = None
    slots: int = 1
    bandwidth: float | str | None = None


def read_graph(path: str | os.PathLike[str]) -> Graph:
    """Read a file of `nodes`, `switches` and `links`."""
    with text_of(path) as text:
        try:
            network = msgspec.convert(document_of(text), _Network)
        except (msgspec.ValidationError, UsageError) as error:
            raise UsageError(
                f"{str(error).rstrip('.')}. A network is TOML such as {_EXAMPLE}."
            ) from None
        nodes, switches = (
            [it if isinstance(it, _Vertex) else _Vertex(it) for it in listed]
            for listed in (network.nodes, network.switches)
        )
        return Graph(
            [str(it.name) for it in nodes],
            [it if isinstance(it, tuple) else msgspec.structs.astuple(it) for it in network.links],
            [str(it.name) for it in switches],
            network.slots,
            bandwidth=network.bandwidth,
            places={str(it.name): it.coordinates for it in nodes + switches if it.coordinates},
            name=network.name or Path(path).name,
        )
