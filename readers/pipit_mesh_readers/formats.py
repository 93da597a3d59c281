"""Tell which format a path holds."""

import importlib
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from .errors import TraceError
from .sources import Paths, content_of, levels_of, named, reading, unpacked_suffix
from .tables import Reading

MANIFEST = "pipit-mesh.json"

# By module, in the order in which they win when a folder holds several.
_SUFFIXES = {
    "otf2": (".otf2", ".def", ".evt"),
    "parquet": (),
    "mpi.paraver": (".prv", ".pcf", ".row"),
    "mpi.monitoring": (".prof",),
    "chrome": (".json",),
    "csv_trace": (".csv", ".tsv"),
}
ALL_FORMATS = tuple(_SUFFIXES)
_OTHER_PROFILE = re.compile(r"(?:^|\.)[^.]*[^.\d][^.]*\.prof$")
_HEAD_BYTES = 1 << 16
_KNOWN = "OTF2, Chrome or PyTorch JSON, Open MPI monitoring, Paraver, CSV and its own Parquet"


def reader_for(
    paths: Paths, among: Sequence[str] = ALL_FORMATS, with_events: bool = True
) -> Callable[..., Reading]:
    """Return the `read` function for a path. Only that format's module is imported.

    Without `with_events`, only the traffic is wanted, and a reader may save memory on the rest.
    """
    found = format_of(paths, among)
    read: Callable[..., Reading] = importlib.import_module(f".{found}", __package__).read
    read = reading(paths)(read)
    return (
        partial(read, with_events=with_events) if found in ("chrome", "otf2", "parquet") else read
    )


def format_of(paths: Paths, among: Sequence[str] = ALL_FORMATS) -> str:
    """Return the name of the module that reads a path."""
    path = named(paths)[0]
    if len(among) == 1:
        return among[0]
    found = _of_folder(path, among) if path.is_dir() else _of_file(path)
    if found is None or found not in among:
        kinds = (
            _KNOWN if among == ALL_FORMATS else "Open MPI monitoring (*.prof) and Paraver (*.prv)"
        )
        verb = "holds" if path.is_dir() else "is"
        raise TraceError(f"{path} {verb} no trace that can be read. The formats are {kinds}.")
    return found


def suffixes_of(path: Path) -> tuple[str, ...]:
    """Return the endings of the files that the trace at a path is read from."""
    found = format_of(path)
    return (".parquet", ".json") if found == "parquet" else _SUFFIXES[found]


def _of_folder(folder: Path, among: Sequence[str]) -> str | None:
    for files in levels_of(folder):
        # cProfile's files end in .prof too, but have no rank before that.
        suffixes = {unpacked_suffix(it) for it in files if not _OTHER_PROFILE.search(it.name)}
        for name in among:
            if suffixes & set(_SUFFIXES[name]) or (
                name == "parquet" and folder / MANIFEST in files
            ):
                return name
    return "parquet" if folder.suffix == ".parquet" else None


def _of_file(path: Path) -> str | None:
    head, suffix = content_of(path, _HEAD_BYTES), unpacked_suffix(path)
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if path.name == MANIFEST or head.startswith(b"PAR1"):
        return "parquet"
    if head[2:7] == b"OTF2\0":
        return "otf2"
    if text.startswith(b"#Paraver"):
        return "mpi.paraver"
    if b"# POINT TO POINT" in head and not text.startswith((b"[", b"{")):
        return "mpi.monitoring"
    if by_name := [name for name, suffixes in _SUFFIXES.items() if suffix in suffixes]:
        return by_name[0]
    if text.startswith((b"[", b"{")):
        return "chrome"
    from .csv_trace import recognises

    return "csv_trace" if recognises(head) else None
