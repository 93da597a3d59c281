"""Look up what came before a moment."""

import numpy as np

from pipit_mesh_readers.arrays import Array, stable_order
from pipit_mesh_readers.tables import NONE


def latest_before(
    groups: Array, times: Array, values: Array, asked: Array, moments: Array
) -> Array:
    """Return the last value that each `asked` group had before its moment, or NONE."""
    groups = np.append(asked, groups)
    order = stable_order(groups, np.append(moments, times))
    is_asked = order < len(asked)
    last = order[np.maximum.accumulate(np.where(is_asked, 0, np.arange(len(order))))[is_asked]]
    found, rows = np.full(len(asked), NONE), order[is_asked]
    is_known = (last >= len(asked)) & (groups[last] == groups[rows])
    found[rows[is_known]] = values[last[is_known] - len(asked)]
    return found
