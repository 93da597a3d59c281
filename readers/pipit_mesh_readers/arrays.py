"""Small operations on integer arrays that NumPy lacks."""

import mmap
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
"""Multiplying by it spreads integers evenly over the high bits, which makes a hash."""


def sparse_zeros(length: int, dtype: npt.DTypeLike) -> Array:
    """Return zeros that cost time and memory only where they are written.

    NumPy would ask for huge pages, and one write then clears two megabytes.
    """
    size = max(length * np.dtype(dtype).itemsize, 1)
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype, length)


def offsets_of(lengths: npt.ArrayLike) -> Array:
    """Return where each of some consecutive runs starts, followed by the last one's end."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Array | int, lengths: Array) -> Array:
    """Concatenate `range(start, start + length)` for each start and length."""
    offsets = offsets_of(lengths)
    result: Array = np.repeat(starts - offsets[:-1], lengths)
    result += np.arange(offsets[-1])
    return result


def stable_order(keys: Array) -> Array:
    """Return the stable argsort of integer keys."""
    index_bits = len(keys).bit_length()
    if not len(keys) or (span := int(keys.max()) - int(keys.min())) >> (63 - index_bits):
        return np.argsort(keys, kind="stable")
    packed: Array = np.subtract(keys, keys.min(), dtype=np.int64)
    if span < 1 << 16:  # NumPy sorts such short keys by radix
        return np.argsort(packed.astype(np.min_scalar_type(span)), kind="stable")
    # NumPy sorts values with SIMD, several times faster than any stable argsort of long keys.
    packed <<= index_bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << index_bits) - 1
    return packed


def run_starts(*columns: Array) -> Array:
    """Return the rows at which any of the columns changes, and the first row."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for values in columns:
        changes[1:] |= values[1:] != values[:-1]
    return np.flatnonzero(changes)


def occurrence(keys: Array) -> Array:
    """Number the rows that share a key 0, 1, 2, ... in their order."""
    order = stable_order(keys)
    result = np.empty(len(keys), np.int64)
    result[order] = ranges(0, np.diff(run_starts(keys[order]), append=len(keys)))
    return result


def one_of(*codes: int) -> Array:
    """Return a table that says of each one-byte code whether it is among `codes`."""
    members = np.zeros(256, bool)
    members[list(codes)] = True
    return members
