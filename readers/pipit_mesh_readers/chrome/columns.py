"""A file's events as columns, with everything that repeats held once."""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np

from ..arrays import Array, offsets_of
from ..diagnostics import Diagnostic, damaged
from ..numbers import ABSENT, INVALID, decimals
from ..tables import NONE
from .document import Event, Scalar

Arguments = TypeVar("Arguments")
Events: TypeAlias = dict[int, Event]
"""By row, the events whose arguments the reader needs."""

METADATA = "M"
_NANOSECONDS_POWER, _LATEST = 3, 2**61
_NO_PHASE, _METADATA, _SPAN, _OTHER = range(4)
_PHASES = {"": _NO_PHASE, METADATA: _METADATA, "X": _SPAN}


class Label(NamedTuple):
    """What many events have in common."""

    phase: str
    name: str
    category: str
    pid: Scalar
    tid: Scalar


@dataclass(frozen=True)
class Columns:
    """A row for each element of `traceEvents`."""

    labels: list[Label]
    label: Array
    start: Array
    """In nanoseconds, on the clock that the ranks share."""
    duration: Array
    """NONE unless the event is a finished span."""
    is_timed: Array

    def rows(self, wanted: Callable[[Label], object]) -> Array:
        """Return the rows whose label is wanted."""
        is_wanted = np.array([bool(wanted(it)) for it in self.labels], bool)
        return np.flatnonzero(is_wanted[self.label] if is_wanted.any() else [])

    def by_label(self, value: Callable[[Label], int], dtype: type = np.int32) -> Array:
        """Return a number for each row, worked out once for each label."""
        return np.asarray(np.array([value(it) for it in self.labels], dtype)[self.label])


class Piece(NamedTuple):
    """Some events in a row, on their way to columns."""

    label: Array
    starts: bytes
    durations: bytes
    kept: dict[int, Event]


class Labeller:
    """Numbers a file's labels piece by piece, and keeps the events whose arguments are needed."""

    def __init__(self, is_needed: Callable[[Label], object]) -> None:
        self.labels: list[Label] = []
        self._numbers: dict[tuple[Any, ...], int] = defaultdict(count().__next__)
        self._is_needed, self._needed = is_needed, bytearray()

    def piece(self, events: list[Event]) -> Piece:
        """Take the next events."""
        numbers = self._numbers
        # Comprehensions read a struct's fields several times faster than `map` and `attrgetter` do.
        codes = [numbers[it.ph, it.name, it.cat, it.pid, it.tid] for it in events]
        new = [
            Label(phase, _text(name), _text(category), _identity(pid), _identity(tid))
            for phase, name, category, pid, tid in islice(
                reversed(numbers), len(numbers) - len(self.labels)
            )
        ][::-1]
        self.labels += new
        self._needed.extend(map(bool, map(self._is_needed, new)))
        label = np.fromiter(codes, np.int32, len(codes))
        rows = np.frombuffer(self._needed, bool)[label].nonzero()[0].tolist()
        # A Raw that is no copy would keep the whole text alive.
        kept = {row: Event(args=events[row].args.copy(), id=events[row].id) for row in rows}
        starts, durations = joined([it.ts for it in events]), joined([it.dur for it in events])
        return Piece(label, starts, durations, kept)


def columns_of(
    path: Path, labels: list[Label], pieces: list[Piece], base: int, salvage: bool
) -> tuple[Columns, Events, list[Diagnostic]]:
    """Lay the pieces out in columns. Also return the events that were kept."""
    label = np.concatenate([np.empty(0, np.int32), *(it.label for it in pieces)])
    firsts = offsets_of([len(it.label) for it in pieces]).tolist()
    events = {
        first + row: event
        for first, piece in zip(firsts, pieces, strict=False)
        for row, event in piece.kept.items()
    }
    start, start_state = numbers_in(b"".join(it.starts for it in pieces), _NANOSECONDS_POWER)
    duration, duration_state = numbers_in(
        b"".join(it.durations for it in pieces), _NANOSECONDS_POWER
    )
    phase = np.array([_PHASES.get(it.phase, _OTHER) for it in labels], np.int8)[label]
    is_span, is_event = phase == _SPAN, phase >= _SPAN

    is_wrong = (start_state == INVALID) | (abs(start) > _LATEST) | (not 0 <= base <= _LATEST)
    is_wrong |= is_span & ((duration_state == INVALID) | (duration > _LATEST))
    found = []
    if (is_wrong := is_wrong & is_event).any():
        cause = f"has a time that is no usable number in event {is_wrong.argmax():,}"
        found.append(damaged(path, cause, salvage, f"{is_wrong.sum():,} events were skipped"))
    has_time = start_state != ABSENT
    untimed, unphased = is_event & ~has_time, (phase == _NO_PHASE) & has_time
    found.append(Diagnostic("records-not-kept", int(untimed.sum()), "events that have no time"))
    found.append(Diagnostic("records-not-kept", int(unphased.sum()), "events that have no phase"))
    duration[~is_span | (duration_state == ABSENT) | (duration < 0)] = NONE
    start += min(max(base, 0), _LATEST)
    return Columns(labels, label, start, duration, is_event & ~is_wrong & has_time), events, found


def arguments_of(events: Events, rows: Array, kind: type[Arguments]) -> list[Arguments | None]:
    """Decode some events' arguments; None where they are absent or of another shape."""
    decoder = _decoder(kind)  # type: ignore[arg-type]

    def decoded(some: list[msgspec.Raw]) -> list[Arguments | None]:
        try:
            return decoder.decode(b"[%b]" % b",".join(some))  # type: ignore[no-any-return]
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            half = len(some) // 2
            return decoded(some[:half]) + decoded(some[half:]) if half else [None]

    return decoded([events[row].args for row in rows.tolist()])


def joined(values: list[msgspec.Raw]) -> bytes:
    """Lay JSON values end to end, each followed by a NUL, which none of them can hold."""
    return b"\0".join([*values, b""])


def numbers_in(values: bytes, power: int) -> tuple[Array, Array]:
    """Return each `joined` value times 10**power, and its state."""
    text = np.frombuffer(values, np.uint8)
    return decimals(text, np.append(0, np.flatnonzero(text == 0)), power)


@functools.cache
def _decoder(kind: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[kind | None], strict=False)  # type: ignore[valid-type]


def _text(value: Scalar) -> str:
    return "" if value is None else str(value)


def _identity(value: Scalar) -> Scalar:
    """Some producers write one id both as a number and as a string."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 30:
        return int(value)
    return value
