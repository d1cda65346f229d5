"""Reads the arrays of HDF5 and NetCDF-4 files on many threads at once.

The libraries have one lock, so they only say where the chunks are, at an array's first read.
"""

import contextlib
import functools
import os
from collections import OrderedDict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from shardmill.arithmetic.runs import Ints
from shardmill.sources.formats.hdf5_chunks import Chunks, Fetch

if TYPE_CHECKING:
    from shardmill.sources.files import Files

ARRAY = "hdf5_array"  # in a variable's encoding: its path within its file
_OPEN_FILES, _ARRAYS_KEPT = 32, 256


class Hdf5Reader:
    """Keeps a few files open. That takes a tenth of the time of opening one with xarray."""

    def __init__(self, lock: contextlib.AbstractContextManager[Any]) -> None:
        self._lock = lock
        self._open: OrderedDict[str, _File] = OrderedDict()

    def read(
        self, files: "Files", path: str, array: str, key: tuple[slice | Ints, ...], out: np.ndarray
    ) -> bool:
        """Fills `out` with stored values. False if the library must: see `Chunks`."""
        with files.reading(path), contextlib.ExitStack() as stack:
            with self._lock:
                file = self._opened(files, path)
                if (chunks := file.chunks(array)) is None:
                    return False
                fetch = stack.enter_context(file.fetching())
            return chunks.read(fetch, key, out)

    def _opened(self, files: "Files", path: str) -> "_File":
        if path not in self._open:
            fs, name = files.locate(path)
            for each in list(filter(files.zips.is_packed, self._open)):  # its copy has made room
                self._open.pop(each).close()
            self._open[path] = _File(name if isinstance(fs, LocalFileSystem) else files.raw(path))
            if len(self._open) > _OPEN_FILES:
                self._open.popitem(last=False)[1].close()
        self._open.move_to_end(path)
        return self._open[path]

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1].close()


class _File:
    def __init__(self, content: Any) -> None:
        self._remote = None if isinstance(content, str) else content
        self._file = h5py.File(content, "r", driver=None if self._remote else "sec2")
        # HDF5's releases differ in whether an offset counts a user block.
        is_usable = not self._file.userblock_size and (self._remote or hasattr(os, "pread"))
        find = functools.partial(_chunks_in, self._file) if is_usable else lambda _: None
        self.chunks = functools.lru_cache(_ARRAYS_KEPT)(find)

    @contextlib.contextmanager
    def fetching(self) -> Iterator[Fetch]:
        """From the file that gave the offsets, even if it is closed or replaced meanwhile."""
        if self._remote:
            yield self._remote.read_spans
            return
        descriptor = os.dup(self._file.id.get_vfd_handle())
        try:
            yield lambda spans: (_read_span(descriptor, *span) for span in spans)
        finally:
            os.close(descriptor)

    def close(self) -> None:
        self._file.close()


def _chunks_in(file: h5py.File, array: str) -> Chunks | None:
    group, _, name = array.rpartition("/")
    # So NetCDF stores a variable that has the name of a dimension, and is not its coordinate.
    for each in (f"{group}/_nc4_non_coord_{name}", array):
        with contextlib.suppress(KeyError):
            found = h5py.h5d.open(file.id, each.encode())
            return Chunks.of(found) if found.fileno == file.id.fileno else None  # or it is a link
    return None


def _read_span(descriptor: int, start: int, stop: int) -> bytes:
    if len(content := os.pread(descriptor, stop - start, start)) < stop - start:
        raise OSError("it has become shorter since it was opened")
    return content
