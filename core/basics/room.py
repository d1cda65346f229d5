"""Arrays with room for more rows, so that a block gains its overlap without being copied."""

import math
import weakref
from collections.abc import Sequence

import numpy as np

from shardmill.basics.gathering import recycled

_LEAST_BYTES = 2**18
_SPARE = 4  # a part in so many. Pages that are never touched cost nothing.
_unused: set[tuple[int, int]] = set()  # the start and the size of each array that may yet grow


def roomy(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Aligned, and from memory that is recycled."""
    if math.prod(shape) * dtype.itemsize < _LEAST_BYTES:
        return recycled(shape, dtype)
    array = recycled([shape[0] + shape[0] // _SPARE, *shape[1:]], dtype)[: shape[0]]
    _unused.add(name := (array.ctypes.data, array.nbytes))
    weakref.finalize(array.base, _unused.discard, name).atexit = False
    return array


def grown(array: np.ndarray, rows: int) -> np.ndarray | None:
    """With this many rows, of which the new ones are undefined. One caller gets it, or none."""
    size = rows * math.prod(array.shape[1:])
    try:
        _unused.remove((array.ctypes.data, array.nbytes))
    except KeyError:
        return None
    whole = array.base
    if not (isinstance(whole, np.ndarray) and array.flags.c_contiguous):
        return None
    # Memory that is too large to be recycled has the bytes that align it in front.
    is_own = whole.dtype == array.dtype and whole.ctypes.data == array.ctypes.data
    has_room = is_own and whole.ndim == 1 and size <= whole.size
    return whole[:size].reshape(rows, *array.shape[1:]) if has_room else None
