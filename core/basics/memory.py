"""Fresh memory costs more in page faults than its use does, so buffers are shared and recycled."""

import contextlib
import ctypes
import functools
import gc
import math
import platform
from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.basics.processes import thread_count

ALIGNMENT = 64  # that XLA needs of an input
_YOUNG_OBJECTS = 50_000
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8  # of glibc


def aligned_empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """An array that TensorFlow can use without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def is_aligned(array: np.ndarray) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.writeable and not array.ctypes.data % ALIGNMENT


def part_of(array: np.ndarray, *index: slice) -> np.ndarray:
    """A view, or a copy where a view would keep over four times its size alive."""
    part = array[index]
    return part.copy() if 4 * part.size < array.size else part


@functools.cache
def spare_the_heap() -> None:
    """glibc keeps freed memory up to twice the largest block that it has seen freed."""
    np.empty(2**25 - 2**16, np.uint8)


@functools.cache
def recycle_buffers() -> None:
    """Lets glibc keep freed buffers of up to 32 MiB for reuse, for the rest of the process."""
    if platform.libc_ver()[0] == "glibc":
        options = {
            _M_MMAP_THRESHOLD: 32 * 2**20,
            _M_TRIM_THRESHOLD: 256 * 2**20,
            _M_TOP_PAD: 16 * 2**20,
            # With an arena for each thread, a buffer that one has freed is of no use to the rest.
            _M_ARENA_MAX: max(1, thread_count(None) // 2),
        }
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)


@contextlib.contextmanager
def sparing_old_objects() -> Iterator[None]:
    """A full collection would hold every thread, and walk all of TensorFlow and Beam."""
    is_ours = not gc.get_freeze_count()
    gc.freeze()
    try:
        yield
    finally:
        if is_ours:
            gc.unfreeze()


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """For work that makes many objects and keeps them, which each collection would walk again."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _YOUNG_OBJECTS), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
