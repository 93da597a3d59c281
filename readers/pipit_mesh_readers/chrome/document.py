"""Decode a trace's JSON, leaving times and arguments as text until they are needed."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Raw

from ..diagnostics import Diagnostic, damaged
from ..errors import TraceError
from .mending import mended

NULL = Raw(b"null")
Scalar = str | int | float | None
Piece = TypeVar("Piece")


class Event(msgspec.Struct, gc=False):
    """One element of `traceEvents`."""

    ph: str = ""
    name: Scalar = None
    cat: Scalar = None
    pid: Scalar = None
    tid: Scalar = None
    ts: Raw = NULL
    dur: Raw = NULL
    args: Raw = NULL
    id: Any = None


class ProcessGroup(msgspec.Struct):
    """A group that PyTorch says the file's rank is in."""

    pg_name: str | int = ""
    pg_desc: str = ""
    uid: int | None = None
    backend_config: str = ""
    pg_size: int | None = None
    ranks: list[int] | str = ""

    def __post_init__(self) -> None:
        self.ranks = sys.intern(str(self.ranks))  # every file lists the whole world


class DistributedInfo(msgspec.Struct):
    """Where the file's rank stands in a PyTorch job."""

    backend: str = ""
    rank: int | None = None
    world_size: int | None = None
    pg_count: int | None = None
    pg_config: list[ProcessGroup] = []
    nccl_version: Scalar = None


class Document(msgspec.Struct, rename="camel"):
    """The top level of a trace."""

    trace_events: list[Event] | None = None
    distributed_info: DistributedInfo | None = None
    base_time_nanoseconds: int = 0
    schema_version: Scalar = None
    host_name: str | None = msgspec.field(default=None, name="host_name")
    pipit_mesh: dict[str, int] | None = None
    samples: Raw = NULL
    system_trace_events: Raw = NULL


class NotATraceError(TraceError):
    """A file is sound JSON, but of something else."""


Digest: TypeAlias = Callable[[list[Event], bytes], Piece]
"""Takes what it needs from some events, and from the sound JSON that they were decoded from."""

_DECODER = msgspec.json.Decoder(Document | list[Event], strict=False)
_FAULTS = msgspec.DecodeError, UnicodeDecodeError
_START = re.compile(rb"\s*(.?)", re.DOTALL)
_HEAD = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*(?=\{)")
_AFTER_AN_OBJECT = re.compile(rb"\}(?=\s*(?:,\s*\{|,?\s*\Z|\]))")
_PIECE_BYTES = 1 << 19
_SALVAGE_WINDOW, _SALVAGE_TRIES = 1 << 20, 12


def load(
    path: Path, content: bytes, digest: Digest[Piece], found: list[Diagnostic], salvage: bool
) -> tuple[Document, list[Piece]]:
    """Decode an object or a bare array, which need not be closed. Losses are added to `found`."""
    content = content.removeprefix(b"\xef\xbb\xbf")
    opening = _opening(content)
    loaded: tuple[Document, list[Piece]] = Document(), []
    if opening == b"\0":
        found.append(damaged(path, "starts with zeros in place of JSON", salvage, "it was skipped"))
        return loaded
    if opening not in b"[{" and len(content) > 3:  # less may be the start of a gzip or a BOM
        raise NotATraceError(f"{path} is no Chrome trace: it does not start with [ or {{.")
    fault, outcome = "", "it was skipped"
    try:
        loaded = _in_pieces(content, digest)
    except msgspec.ValidationError as error:
        if "traceEvents" not in str(error) and b'"ph"' not in content:
            raise NotATraceError(f"{path} is JSON, but no Chrome trace: {error}.") from None
        fault = f"has a wrong value: {error}"
    except RecursionError:
        raise TraceError(f"{path} nests deeper than the limit of about 1,000 levels.") from None
    except _FAULTS as error:
        fault, end = _fault(content, error)
        line = content.count(b"\n", 0, end) + 1
        fault = f"{fault} in line {line:,}" if opening else "is empty"
        outcome = "any events before were kept"
        loaded = (salvage and _events_before(content, end, digest)) or loaded
    if fault and not found:
        found.append(damaged(path, fault, salvage, outcome))
    return loaded


def _in_pieces(content: bytes, digest: Digest[Piece]) -> tuple[Document, list[Piece]]:
    """Take runs of events off the front, and decode what is left as a trace of its own.

    Decoded events are larger than their text, and a few at a time stay in the processor's cache.
    A run decodes only if it ends between two events, so its end may be guessed.
    """
    pieces, taken, view = [], 0, memoryview(content)
    head = at = _head_length(content)
    step = _PIECE_BYTES
    while head and (end := _BETWEEN_OBJECTS.search(content, at + step)):
        try:
            run, text = _decode(b"".join((b"[", view[at : end.start()], b"}]")))
        except _FAULTS:
            step *= 2
            continue
        pieces.append(digest(run.trace_events or [], text))
        at, step, taken = end.end(), _PIECE_BYTES, taken + len(run.trace_events or [])
    try:
        top, text = _decode(content[:head] + view[at:] if taken else content)
    except msgspec.DecodeError as error:
        placed = _added(str(error), r"(\(byte )(\d+)", at - head)
        raise type(error)(_added(placed, r"(\$(?:\.traceEvents)?\[)(\d+)", taken)) from None
    pieces.append(digest(top.trace_events or [], text))
    return msgspec.structs.replace(top, trace_events=None), pieces


def _head_length(content: bytes) -> int:
    """Return where the events start; 0 if that cannot be told."""
    if _opening(content) == b"[":
        return content.index(b"[") + 1
    head = _HEAD.search(content)
    try:
        return head.end() if head and _decode(content[: head.end()] + b"]}") else 0
    except _FAULTS:
        return 0


def _decode(content: bytes) -> tuple[Document, bytes]:
    try:
        decoded = _DECODER.decode(content)
    except msgspec.ValidationError:
        raise
    except _FAULTS:
        if (better := mended(content, _opening(content) == b"[")) == content:
            raise
        decoded, content = _DECODER.decode(better), better
    return Document(decoded) if isinstance(decoded, list) else decoded, content


def _opening(content: bytes) -> bytes:
    return _START.match(content)[1]  # type: ignore[index]


def _added(message: str, number: str, more: int) -> str:
    return re.sub(number, lambda it: f"{it[1]}{int(it[2]) + more}", message)


def _fault(content: bytes, error: Exception) -> tuple[str, int]:
    """Say what is wrong with some JSON, and where."""
    if place := re.search(r"\(byte (\d+)\)", str(error)):
        return f"is malformed ({str(error).split(': ')[-1]})", min(int(place[1]), len(content))
    if "truncated" in str(error):
        return f"is truncated (byte {len(content)})", len(content)
    # Only the whole text's decoding gives the place of a bad byte.
    sound = re.split("[\udc80-\udcff]", content.decode(errors="surrogateescape"), maxsplit=1)[0]
    end = len(sound.encode())
    return f"is not UTF-8 (byte {end})", end


def _events_before(
    content: bytes, end: int, digest: Digest[Piece]
) -> tuple[Document, list[Piece]] | None:
    """Close the text after the last whole event before `end`."""
    breaks = list(_AFTER_AN_OBJECT.finditer(content, max(end - _SALVAGE_WINDOW, 0), end))
    closing = b"]" if _opening(content) == b"[" else b"]}"
    for candidate in reversed(breaks[-_SALVAGE_TRIES:]):
        try:
            return _in_pieces(content[: candidate.end()] + closing, digest)
        except _FAULTS:
            continue
    return None
