"""Copies of many pieces of one array of bytes, in few calls that free the GIL."""

import collections
import contextlib
import math
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from shardmill.basics.memory import aligned_empty, spare_the_heap

_BYTE = np.dtype(np.uint8)
_LEAST_UNIT = 128
_FREES_THE_GIL = 500  # items in one call of NumPy's
_LARGE_ROW = 2**14
_RECYCLED_FROM, _IDLE_BYTES = 2**18, 256 * 2**20
_idle: dict[int, list[np.ndarray]] = collections.defaultdict(list)


def recycled(shape: Sequence[int], dtype: np.dtype = _BYTE) -> np.ndarray:
    """Aligned memory, which serves again once no view of it is left. New pages cost a copy."""
    if not _RECYCLED_FROM <= (size := math.prod(shape) * dtype.itemsize) <= _IDLE_BYTES:
        return aligned_empty(shape, dtype)
    memory = _taken(size)
    lease = np.frombuffer(memory.data[:size], dtype)  # the base of all its views
    weakref.finalize(lease, _keep, memory).atexit = False
    return lease.reshape(shape)


def _taken(size: int) -> np.ndarray:
    """The last block or tile is smaller than the others, and may take one of theirs."""
    for each in sorted(x for x in list(_idle) if size <= x <= 4 * size):
        with contextlib.suppress(IndexError):
            return _idle[each].pop()
    return aligned_empty([size], _BYTE)


def _keep(memory: np.ndarray) -> None:
    if len(memory) + sum(size * len(own) for size, own in list(_idle.items())) > _IDLE_BYTES:
        free_idle()
    _idle[len(memory)].append(memory)


def free_idle() -> None:
    _idle.clear()


def gather(memory: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    """New rows of `size` bytes, from these places in an array of bytes."""
    if not (total := size * len(starts)):
        return np.empty((len(starts), size), np.uint8)
    if (unit := size & -size) >= _LEAST_UNIT:  # the largest power of two in it
        bits = unit | int(np.bitwise_or.reduce(starts))
        unit = bits & -bits
    if unit >= _LEAST_UNIT:  # only `take` fills a given array, and its rows cannot overlap
        units = memory[: len(memory) // unit * unit].reshape(-1, unit)
        rows = recycled((len(starts), size // unit, unit))
        units.take(starts[:, None] // unit + np.arange(size // unit), 0, rows, "clip")
        return rows.reshape(-1, size)
    if size >= 8 * _LARGE_ROW:
        pieces = [memory[start : start + size] for start in starts.tolist()]
        return np.concatenate(pieces, out=recycled([total])).reshape(-1, size)
    spare_the_heap()
    count = len(memory) - size + 1
    if len(starts) > _FREES_THE_GIL:  # a row as one item is several times as fast
        items: np.ndarray = np.ndarray(count, f"V{size}", memory, strides=(1,))
        return items[starts].view(np.uint8).reshape(-1, size)
    return np.ndarray((count, size), np.uint8, memory, strides=(1, 1))[starts]


def gathering(
    memory: np.ndarray, starts: np.ndarray, kinds: Sequence[tuple[np.dtype, Sequence[int]]]
) -> Callable[[slice], list[np.ndarray]]:
    """From a slice of `starts[key]` to each key's stacked arrays, of its type and shape.

    Small ones of one size share a call, since threads lose most of their time between calls.
    """
    together = collections.defaultdict(list)
    for key, (dtype, shape) in enumerate(kinds):
        size = dtype.itemsize * math.prod(shape)
        together[size, key * (size >= _LARGE_ROW)].append(key)
    calls = [(size, keys, starts[keys]) for (size, _), keys in together.items()]

    def read(at: slice) -> list[np.ndarray]:
        found = {}
        for size, keys, own in calls:
            own = own[:, at]
            rows = gather(memory, own.ravel(), size).reshape(*own.shape, size)
            for key, row in zip(keys, rows, strict=True):  # each with a base of its own
                dtype, shape = kinds[key]
                found[key] = np.frombuffer(row.data, dtype).reshape(len(row), *shape)
        return [found[key] for key in range(len(kinds))]

    return read
