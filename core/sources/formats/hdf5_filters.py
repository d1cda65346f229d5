"""Undoes the usual filters of an HDF5 chunk, without HDF5."""

import struct
from collections.abc import Sequence
from typing import Any

import deflate
import numpy as np
from h5py.h5z import FILTER_DEFLATE, FILTER_FLETCHER32, FILTER_SHUFFLE
from numcodecs import blosc
from numcodecs.fletcher32 import Fletcher32

MOST_BYTES = 2**29  # of a chunk, so that it fits a block of Blosc
# Two versions, flags, the item's size, three lengths, and the one block's start and length.
_BLOSC_HEADER, _SHUFFLED_AND_NOT_SPLIT = struct.Struct("<4B5i"), 0x11


class UnexpectedChunkError(Exception):
    """It is damaged, or stored in a rare way. The library can tell which."""


def can_undo(filters: Sequence[int]) -> bool:
    """HDF5 may leave the chunks at an edge unfiltered, and a shuffle alone would not show that."""
    known = {FILTER_DEFLATE, FILTER_FLETCHER32, FILTER_SHUFFLE}
    return known.issuperset(filters) and set(filters) != {FILTER_SHUFFLE}


def undo(filters: Sequence[int], content: Any, out: np.ndarray) -> None:
    """`filters` are in the order in which they were applied. `out` is a whole chunk, contiguous."""
    target = out.reshape(-1).view(np.uint8)
    try:
        for number, kind in reversed(list(enumerate(filters))):
            if kind == FILTER_DEFLATE:
                content = deflate.zlib_decompress(content, out.nbytes + 4 * number)
            elif kind == FILTER_FLETCHER32:
                content = Fletcher32().decode(content)
            elif number == 0 and len(content) == out.nbytes:
                return _unshuffle(content, out.itemsize, target)
            else:
                shuffled, content = content, np.empty(len(content), np.uint8)
                _unshuffle(shuffled, out.itemsize, content)
    except (deflate.DeflateError, RuntimeError, ValueError, IndexError):
        raise UnexpectedChunkError from None
    if len(content) != out.nbytes:
        raise UnexpectedChunkError
    target[:] = np.frombuffer(content, np.uint8)


def _unshuffle(content: Any, itemsize: int, out: np.ndarray) -> None:
    """As a Blosc frame that is not compressed: its SIMD code is 3 times as fast as NumPy."""
    size, start = len(content), _BLOSC_HEADER.size
    frame = np.empty(start + size, np.uint8)
    kind = 2, 1, _SHUFFLED_AND_NOT_SPLIT, itemsize
    _BLOSC_HEADER.pack_into(frame.data, 0, *kind, size, size, len(frame), start - 4, size)
    frame[start:] = np.frombuffer(content, np.uint8)
    blosc.decompress(frame, out)
