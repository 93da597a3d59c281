"""How long each rank computes, how long it communicates, and how much of that is at once."""

import numpy as np
import pandas as pd

from pipit_mesh_readers.arrays import Array, stable_order
from pipit_mesh_readers.jit import compiled_loop
from pipit_mesh_readers.tables import NONE, ThreadKind, column

from .activities import Activity, activities_of, is_gpu_housekeeping
from .calls import Calls
from .ordering import latest_before
from .timing import Timing

_COMPUTES, _COMMUNICATES, _OTHER = range(3)
_ANNOTATIONS = ("gpu_user_annotation", "user_annotation", "python_function")

_Spans = tuple[Array, Array, Array, Array]
"""Rank, what it does, start and end."""


def comm_comp_breakdown(timing: Timing) -> pd.DataFrame:
    """Return a row for each rank that has events."""
    (spans, has_gpu), ranks = _spans_of_part(timing), timing.job.size
    totals = np.zeros((5, ranks), np.int64)
    _sweep(*spans, totals)
    computing, communicating, either, busy, total = totals
    both = computing + communicating - either
    columns = {
        "Computation (ns)": computing,
        "Communication (ns)": communicating,
        "Overlap (ns)": both,
        "Other (ns)": busy - either,
        "Idle (ns)": total - busy,
        "Total (ns)": total,
        "Overlap Share": both / np.where(communicating > 0, communicating, np.nan),
        "Device": pd.Categorical.from_codes(has_gpu.astype(np.int8), pd.Index(["cpu", "gpu"])),
    }
    shown = np.union1d(timing.ranks, np.flatnonzero(total))
    return pd.DataFrame(columns, pd.RangeIndex(ranks, name="Process")).loc[shown]


def is_computing(timing: Timing, ranks: Array, times: Array) -> Array:
    """Say of some ranks whether each was computing just before its time, and went on after it."""
    (process, kind, start, end), _ = _spans(timing)
    process, start, end = (it[kind == _COMPUTES] for it in (process, start, end))
    reach = pd.Series(end).groupby(process).cummax().to_numpy()
    return np.asarray(latest_before(process, start, reach, ranks, times) > times)


def _spans_of_part(timing: Timing) -> tuple[_Spans, Array]:
    """Cut the spans of the whole, since a window alone cannot tell what a rank is doing."""
    if not timing.cut_from or timing.has_gaps:
        return _spans(timing)
    source, choice = timing.cut_from
    (process, kind, *edges), has_gpu = _spans_of_part(source)
    # Spans outside the window shrink to its edges, so that a rank is idle up to them.
    rows = np.flatnonzero(choice.processes[process])
    start, end = (np.clip(it[rows], *choice.window) for it in edges)
    return (process[rows], kind[rows], start, end), has_gpu


def _spans(timing: Timing) -> tuple[_Spans, Array]:
    """Return what the ranks do, by rank and start, and which are judged by a GPU's streams."""
    calls, ranks = timing.calls, timing.job.size
    activity = activities_of(calls.names)
    does = np.select(
        [activity >= Activity.communication, activity == Activity.housekeeping],
        [_COMMUNICATES, _OTHER],
        _COMPUTES,
    ).astype(np.int8)
    on_gpu = (column(calls.threads, "Kind") == ThreadKind.gpu)[calls.thread]
    is_note = calls.in_categories(*_ANNOTATIONS)
    kernels = np.flatnonzero(on_gpu & ~is_note)
    has_gpu = np.bincount(calls.process[kernels], minlength=ranks) > 0
    kernel_does = np.where(is_gpu_housekeeping(calls.names), _OTHER, does)[calls.name[kernels]]
    parts = [(calls.process[kernels], kernel_does, calls.start[kernels], calls.end[kernels])]
    if not has_gpu[timing.ranks].all():
        records = timing.tables.collectives
        since, until = (
            np.clip(column(records, it), *timing.span) for it in ("Start (ns)", "End (ns)")
        )
        running = column(records, "Process"), np.full(len(records), _COMMUNICATES), since, until
        for process, kind, start, end in (
            _on_threads(calls, does[calls.name], is_note, ranks, timing.has_gaps),
            running,
        ):
            on_cpu = ~has_gpu[process]
            parts.append((process[on_cpu], kind[on_cpu], start[on_cpu], end[on_cpu]))

    process, kind, start, end = map(np.concatenate, zip(*parts, strict=True))
    order = stable_order(process, start)
    return (process[order], kind[order], start[order], end[order]), has_gpu


def _on_threads(calls: Calls, does: Array, is_note: Array, ranks: int, has_gaps: bool) -> _Spans:
    """Return the CPU threads' communication calls whole, and the stretches of their other work."""
    stream, is_operator = calls.stream, calls.in_categories("cpu_op")
    talks = np.flatnonzero(does == _COMMUNICATES)
    # A call may outlive its caller, as gloo's do. Then the thread is free to compute beneath it.
    is_free = np.append(calls.end, np.iinfo(np.int64).max)[calls.parent] < calls.end
    is_work = (does != _COMMUNICATES) & (calls.ancestors((does == _COMMUNICATES) & ~is_free) == 0)
    if is_operator.any():  # PyTorch's annotations also cover the time that a thread is blocked
        is_work &= is_operator | (calls.ancestors(is_operator) > 0)
    else:
        is_work &= ~is_note
    of_row = np.append(np.where(is_work, does, NONE), NONE).astype(np.int8)[calls.innermost]
    lengths, owner = np.diff(stream.ends), column(calls.threads, "Process")
    if stream.categories is None and not has_gaps:
        # An MPI tracer may record nothing but MPI. The main thread computes between those calls.
        is_main = calls.main_threads(ranks)[owner] == np.arange(len(owner))
        of_row[np.repeat(is_main, lengths) & (calls.innermost == NONE)] = _COMPUTES
    of_row[stream.ends[1:][lengths > 0] - 1] = NONE
    rows = np.flatnonzero(of_row != NONE)
    return (
        np.append(np.repeat(owner, lengths)[rows], calls.process[talks]),
        np.append(of_row[rows], does[talks]),
        np.append(stream.times[rows], calls.start[talks]),
        np.append(stream.times[rows + 1], calls.end[talks]),
    )


@compiled_loop
def _sweep(process: Array, kind: Array, start: Array, end: Array, totals: Array) -> None:
    """Measure the unions of computing, communicating, either, and anything; and the whole span."""
    computed = talked = reached = 0
    for row in range(len(process)):
        rank, since, until = process[row], start[row], end[row]
        if row == 0 or rank != process[row - 1]:
            computed = talked = reached = since
        if kind[row] != _OTHER:
            totals[2, rank] += max(until - max(since, computed, talked), 0)
        if kind[row] == _COMPUTES:
            totals[0, rank] += max(until - max(since, computed), 0)
            computed = max(computed, until)
        elif kind[row] == _COMMUNICATES:
            totals[1, rank] += max(until - max(since, talked), 0)
            talked = max(talked, until)
        totals[3, rank] += max(until - max(since, reached), 0)
        totals[4, rank] += max(until - reached, 0)
        reached = max(reached, until)
