"""The sizes of a collective's buffers, for which one rank's events may not be enough."""

import numpy as np

from ...arrays import Array, one_of
from ...tables import NONE, Operation

_GATHERS = one_of(Operation.gather, Operation.allgather)
_SCATTERS = one_of(Operation.scatter, Operation.reduce_scatter)


def buffers_of(rows: Array, call: Array, members: Array, root: Array) -> tuple[Array, Array, Array]:
    """Return each row's input and output bytes, and whether the blocks of its `call` differ."""
    operation = rows["operation"]
    block, whole, differ = _blocks(rows, call, members)
    whole[(root != NONE) & (root != rows["rank"])] = 0
    is_exchange = (operation == Operation.alltoall) & (rows["received"] != NONE)
    size_in = np.where(_SCATTERS[operation], whole, block)
    size_out = np.select([_GATHERS[operation], is_exchange], [whole, rows["received"]], block)
    size_in[block == NONE] = size_out[block == NONE] = NONE
    return size_in, size_out, differ & (_GATHERS | _SCATTERS)[operation]


def _blocks(rows: Array, call: Array, members: Array) -> tuple[Array, Array, Array]:
    """Return each rank's block, all the blocks of its `call` together, and whether those differ."""
    block, is_sized = rows["block"], rows["block"] != NONE
    least, most, total = (np.full(call.max(initial=0) + 1, it) for it in (2**62, NONE, 0))
    for combine, result in ((np.minimum, least), (np.maximum, most), (np.add, total)):
        combine.at(result, call[is_sized], block[is_sized])
    present = np.maximum(np.bincount(call, is_sized).astype(np.int64), 1)[call]
    # Only the root's events have a scatter's element type.
    block = np.where(~is_sized & (rows["operation"] == Operation.scatter), most[call], block)
    is_split = ~is_sized & (rows["operation"] == Operation.reduce_scatter) & (members > 0)
    block = np.where(is_split, rows["received"] // np.maximum(members, 1), block)

    # A record claims n times its own block even where the blocks differ.
    members, differ = np.where(members > 0, members, rows["members"]), (least < most)[call]
    mean, rest = np.where(differ, np.divmod(total[call], present), (block, 0 * block))
    is_known = (members > 0) & (mean < 2**62 // np.maximum(members, 1))
    return block, np.where(is_known, mean * members + rest * members // present, NONE), differ
