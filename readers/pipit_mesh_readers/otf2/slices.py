"""Read a rank that is too large for one batch in slices, where only its traffic is wanted.

A plain message means the same in any slice. The records that refer to others, such as a
collective's two ends, are set aside until the rank's last slice and then read together.
"""

import numpy as np

from ..arrays import Array, offsets_of, one_of
from .decode import Records
from .records import DROPPED, Record

_STANDS_ALONE = one_of(
    *(Record.MpiSend, Record.MpiIsend, Record.MpiRecv, Record.MpiIrecv, Record.MpiIrecvRequest),
    *(Record.RmaPut, Record.RmaGet, DROPPED),
)


def windows(records: Array, sizes: Array, largest: int) -> list[tuple[Array, Array]]:
    """Cut files into runs of about `largest` bytes: each file's first record, and their number."""
    starts, total = offsets_of(sizes)[:-1], int(sizes.sum())
    cuts = np.linspace(0, total, -(-total // largest) + 1)[:, None]
    bounds = (np.clip((cuts - starts) / np.maximum(sizes, 1), 0, 1) * records).astype(np.int64)
    return list(zip(bounds[:-1], np.diff(bounds, axis=0), strict=True))


def set_aside(records: Records) -> Records:
    """Return the details that need other slices, with their events, and drop them here."""
    rows = np.flatnonzero(~_STANDS_ALONE[records.details["kind"]])
    details = records.details.take(rows)
    records.details["kind"][rows] = DROPPED
    events = details["event"].copy()
    details["event"] = np.arange(len(events))
    lengths = np.diff(np.searchsorted(events, offsets_of(records.lengths)))
    return Records(*(it[events] for it in records[:3]), details, lengths)


def joined(parts: list[Records]) -> Records:
    """Put together what the slices of some locations set aside."""
    times, kinds, regions, details = (
        np.concatenate(it) for it in list(zip(*parts, strict=True))[:4]
    )
    details["event"] = np.arange(len(details))
    return Records(times, kinds, regions, details, np.sum([it.lengths for it in parts], axis=0))


def counts_of(records: Records) -> Array:
    """Count the details of each kind, which the survey of whole files cannot tell of a slice."""
    return np.bincount(records.details["kind"], minlength=len(_STANDS_ALONE))
