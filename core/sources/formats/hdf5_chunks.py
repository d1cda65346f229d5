"""Where an HDF5 array's chunks are in its file, and reading them without the library."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import h5py
import numpy as np

from shardmill.arithmetic.runs import Ints, run_starts
from shardmill.sources.formats import hdf5_filters
from shardmill.sources.formats.hdf5_filters import UnexpectedChunkError

Fetch = Callable[[list[tuple[int, int]]], Iterable[Any]]  # from starts and stops to their bytes
_MOST_CHUNKS = 2**20
# The library gets through many tiny chunks faster than Python does.
_TINY_BYTES, _MOST_TINY = 2**12, 256
_SPARE_BYTES = 2**16  # that are no waste to read in one piece with the wanted ones


class _Cut(NamedTuple):
    """What one chunk gives along one axis."""

    chunk: int
    target: slice
    first: int  # within the chunk
    last: int
    among: Ints | None = None  # counted from `first`, if not all are wanted


@dataclasses.dataclass(frozen=True)
class Chunks:
    """An array that is not chunked counts as one chunk."""

    shape: tuple[int, ...]
    dtype: np.dtype
    lengths: tuple[int, ...]
    filters: list[int]
    table: Ints  # by place in the grid: the offset, the size, and a bit for each skipped filter

    @classmethod
    def of(cls, array: h5py.h5d.DatasetID) -> Self | None:
        """None if it is for the library to read."""
        shape, dtype, creation = array.shape, array.dtype, array.get_create_plist()
        # NumPy's type is only the nearest to one with fewer bits, or with another exponent.
        if not shape or dtype.kind not in "iuf" or array.get_type() != h5py.h5t.py_create(dtype):
            return None
        if (layout := creation.get_layout()) == h5py.h5d.CONTIGUOUS:
            if (offset := array.get_offset()) is None or creation.get_external_count():
                return None
            entry = np.array([offset, array.get_storage_size(), 0], ndmin=len(shape) + 1)
            return cls(shape, dtype, shape, [], entry)
        if layout != h5py.h5d.CHUNKED or not hasattr(array, "chunk_iter"):
            return None
        lengths = creation.get_chunk()
        grid = [-(-size // length) for size, length in zip(shape, lengths, strict=True)]
        size = math.prod(lengths) * dtype.itemsize
        filters = [creation.get_filter(n)[0] for n in range(creation.get_nfilters())]
        grows = [x == h5py.h5s.UNLIMITED for x in array.get_space().get_simple_extent_dims(True)]
        if (
            not hdf5_filters.can_undo(filters)
            or size > hdf5_filters.MOST_BYTES
            or math.prod(grid) > (_MOST_TINY if size < _TINY_BYTES else _MOST_CHUNKS)
            or (sum(grows) == 1 and not grows[0])  # HDF5 lists such chunks in the wrong places
        ):
            return None
        table = np.zeros((*grid, 3), np.int64)

        def enter(chunk: Any) -> None:
            place = tuple(x // y for x, y in zip(chunk.chunk_offset, lengths, strict=True))
            if all(x < y for x, y in zip(place, grid, strict=True)):
                table[place] = chunk.byte_offset, chunk.size, chunk.filter_mask

        array.chunk_iter(enter)
        return cls(shape, dtype, lengths, filters, table)

    def read(self, fetch: Fetch, key: tuple[slice | Ints, ...], out: np.ndarray) -> bool:
        """False if the library must. Slices have both ends and no step, and indices ascend."""
        if len(key) != len(self.shape):
            return False
        axes = [list(_cuts(*each)) for each in zip(key, self.lengths, strict=True)]
        ends = (own[-1].chunk * n + own[-1].last for own, n in zip(axes, self.lengths, strict=True))
        if any(end >= size for end, size in zip(ends, self.shape, strict=True)):
            return False  # a NetCDF variable may end before its dimension does
        chunks = list(itertools.product(*axes))
        entries = [self.table[tuple(x.chunk for x in cuts)].tolist() for cuts in chunks]
        if not all(size for _, size, _ in entries):  # the libraries differ in how they fill it
            return False
        if not self.filters:
            return self._read_plain(fetch, chunks, [x[0] for x in entries], out)
        contents = fetch([(offset, offset + size) for offset, size, _ in entries])
        for cuts, (_, _, skipped), content in zip(chunks, entries, contents, strict=True):
            filters = [kind for bit, kind in enumerate(self.filters) if not skipped >> bit & 1]
            target = out[tuple(x.target for x in cuts)]
            is_whole = target.shape == self.lengths and target.dtype == self.dtype
            is_whole &= target.flags.c_contiguous and all(x.among is None for x in cuts)
            values = target if is_whole else np.empty(self.lengths, self.dtype)
            try:
                hdf5_filters.undo(filters, content, values)
            except UnexpectedChunkError:
                return False
            if not is_whole:
                target[...] = _taken(values[tuple(slice(x.first, x.last + 1) for x in cuts)], cuts)
        return True

    def _read_plain(
        self, fetch: Fetch, chunks: list[tuple[_Cut, ...]], offsets: list[int], out: np.ndarray
    ) -> bool:
        """Of each chunk, only the bytes from the first wanted value to the last."""
        size = self.dtype.itemsize
        strides = [size * math.prod(self.lengths[n + 1 :]) for n in range(len(self.shape))]
        spans = [
            (
                offset + sum(x.first * n for x, n in zip(cuts, strides, strict=True)),
                offset + sum(x.last * n for x, n in zip(cuts, strides, strict=True)) + size,
            )
            for cuts, offset in zip(chunks, offsets, strict=True)
        ]
        most = min(4 * out.size * size + _SPARE_BYTES, hdf5_filters.MOST_BYTES)
        if sum(stop - start for start, stop in spans) > most:
            return False
        for cuts, content in zip(chunks, fetch(spans), strict=True):
            shape = [x.last + 1 - x.first for x in cuts]
            values = np.ndarray(shape, self.dtype, content, strides=strides)
            out[tuple(x.target for x in cuts)] = _taken(values, cuts)
        return True


def _cuts(index: slice | Ints, length: int) -> Iterator[_Cut]:
    if isinstance(index, slice):
        for chunk in range(index.start // length, (index.stop - 1) // length + 1):
            origin = chunk * length
            low, high = max(index.start, origin), min(index.stop, origin + length)
            target = slice(low - index.start, high - index.start)
            yield _Cut(chunk, target, low - origin, high - origin - 1)
        return
    chunks, places = np.divmod(index.astype(np.int64), length)
    edges = [*run_starts(chunks).tolist(), len(index)]
    for target in map(slice, edges, edges[1:]):
        first, last = places[target][[0, -1]].tolist()
        yield _Cut(int(chunks[target.start]), target, first, last, places[target] - first)


def _taken(values: np.ndarray, cuts: tuple[_Cut, ...]) -> np.ndarray:
    """The wanted ones of the values from each cut's first to its last."""
    for axis, cut in enumerate(cuts):
        if cut.among is not None:
            values = values.take(cut.among, axis)
    return values
