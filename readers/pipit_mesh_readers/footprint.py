"""The files that a trace consists of, which no output may take the place of."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .errors import TraceError, UsageError
from .formats import MANIFEST, suffixes_of
from .sources import Paths, named, unpacked_suffix

_LARGEST_OTHER_JSON = 1 << 26


def check_apart(output: str | os.PathLike[str], trace: Paths) -> None:
    """Refuse an output that is the trace or one of its files, under any name."""
    try:
        is_part = _is_part(Path(output), named(trace))
    except (TraceError, OSError):  # if either is not there, nothing can be lost
        return
    if is_part:
        raise UsageError(f"{output} is the trace itself, or a file of it. Choose another name.")


def _is_part(output: Path, paths: list[Path]) -> bool:
    if any(output.samefile(it.parent if it.name == MANIFEST else it) for it in paths):
        return True
    # A picture in the trace's folder is no part of it, and needs no look at each of its files.
    is_like_them = unpacked_suffix(output.resolve()) in suffixes_of(paths[0])
    return (
        is_like_them
        and not _is_other_json(output)
        and any(map(output.samefile, files_behind(paths)))
    )


def _is_other_json(path: Path) -> bool:
    """A trace's folder may also hold JSON that no reader takes, such as an order of devices."""
    if path.suffix != ".json" or path.resolve().name == MANIFEST:
        return False
    if path.stat().st_size > _LARGEST_OTHER_JSON:
        return False
    text = path.read_bytes().strip()
    return text.endswith((b"}", b"]")) and not re.search(rb'"(?:ph|traceEvents)"', text)


def files_behind(paths: Paths, leave_out: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield what a reader may look at: a folder's files, or a file with those of its name."""
    for it in map(Path.resolve, named(paths)):
        roots = [it.parent] if it.name == MANIFEST else [it]
        for stem in {it, it.with_suffix(""), it.with_suffix("").with_suffix("")}:
            roots += [stem] * (stem == it or stem.is_dir())
            endings = (".otf2", ".def", ".pcf", ".row", ".prv", ".prv.gz")
            roots += [stem.with_name(stem.name + ending) for ending in endings]
        if it.suffix == ".prof":
            roots += it.parent.glob("*.prof")
        for root in sorted(set(roots)):
            yield from _below(root, leave_out, depth=3)


def _below(path: Path, leave_out: frozenset[Path], depth: int) -> Iterator[Path]:
    if path in leave_out:
        return
    if path.is_file():
        yield path
    elif depth:
        for inside in sorted(path.glob("[!.]*")):
            yield from _below(inside, leave_out, depth - 1)
