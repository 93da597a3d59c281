"""Which traces a batch is asked about, and what each is called."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from pipit_mesh_readers.errors import UsageError
from pipit_mesh_readers.sources import Paths, matches_of, source_name

from ..options import listed

Traces: TypeAlias = str | os.PathLike[str] | Iterable[Paths] | Mapping[Any, Paths]


def traces_of(paths: Traces) -> dict[str, list[str]]:
    """Return each trace's absolute paths by its name.

    Each match of a glob is a trace, but a list inside the list, or a dict's value, is one.
    """
    traces: dict[str, list[str]] = {}
    if isinstance(paths, Mapping):
        traces = {str(name): _absolute(listed(it)) for name, it in paths.items()}
    else:
        for item in listed(paths):
            files = _absolute(listed(item))
            if not isinstance(item, str | os.PathLike):
                name = source_name(item)
                if traces.setdefault(name, files) != files:
                    raise UsageError(f"two traces would be called {name}: name them in a dict")
                continue
            text = os.fspath(item)
            traces |= {it: _absolute([it]) for it in matches_of(text) or [text]}
    if not traces:
        raise UsageError("the list of traces is empty")
    return traces


def _absolute(paths: list[Any]) -> list[str]:
    if not paths or not all(isinstance(it, str | os.PathLike) and it != "" for it in paths):
        raise UsageError(
            f"{paths[0] if len(paths) == 1 else paths!r} is no path of a trace: give files,"
            " folders or globs, since each worker reads its own"
        )
    return [str(Path(it).absolute()) for it in paths]
