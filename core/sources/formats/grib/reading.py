"""Fetches and decodes the fields that a read wants. It travels to the workers."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.arithmetic.runs import Ints, as_slice
from shardmill.basics.memory import aligned_empty
from shardmill.basics.processes import thread_count
from shardmill.sources.formats.grib.codes import opened
from shardmill.sources.formats.grib.grids import Grid, Scanning
from shardmill.sources.formats.grib.index import REQUESTS
from shardmill.sources.formats.grib.messages import one_field
from shardmill.sources.formats.grib.unpacking import unpacked

if TYPE_CHECKING:
    from shardmill.sources.files import Files

# Where a field is. An absent one has the length 0.
PLACE = np.dtype(
    [("file", "u4"), ("offset", "i8"), ("length", "u4"), ("part", "u2"), ("grid", "u4")]
)
_REQUEST_BYTES = 2**21
_SKIPPED_BYTES = 2**14  # between two messages of one request


@dataclasses.dataclass(frozen=True, eq=False)
class Reader:
    files: "Files"
    paths: list[str]

    @contextlib.contextmanager
    def _fetched(self, places: np.ndarray) -> Iterator[Iterator[memoryview]]:
        """Fields that lie close together in one file, in its order."""
        path, own = self.paths[places["file"][0]], places[["offset", "length", "part"]].tolist()
        start, stop = own[0][0], own[-1][0] + own[-1][1]
        with self.files.reading(path):
            fs, name = self.files.locate(path)
            if len(content := memoryview(fs.cat_file(name, start=start, end=stop))) != stop - start:
                raise OSError("it has become shorter since it was opened")
            yield (one_field(content[at - start :][:length], part) for at, length, part in own)

    def grid(self, place: np.ndarray) -> Grid:
        with self._fetched(place.reshape(1)) as messages, opened(next(messages)) as field:
            return Grid.of(field)

    def coordinate(self, place: np.ndarray, name: str, wanted: dict[str, Ints]) -> np.ndarray:
        return self.grid(place).places[name][np.ix_(*wanted.values())]

    def values(
        self, table: np.ndarray, scannings: dict[int, Scanning], wanted: dict[str, Ints]
    ) -> np.ndarray:
        """`table` has a variable's dimensions up to those of its grid."""
        indices = list(wanted.values())
        places, cells = table[np.ix_(*indices[: table.ndim])].reshape(-1), indices[table.ndim :]
        key: Any = tuple(map(as_slice, cells))
        key = key if any(isinstance(each, slice) for each in key) else np.ix_(*cells)
        result = aligned_empty((len(places), *map(len, cells)), np.dtype(np.float32))
        result[places["length"] == 0] = np.nan

        def decode(rows: Ints) -> None:
            with self._fetched(places[rows]) as messages:
                for row, message in zip(rows, messages, strict=True):
                    scanning = scannings[places["grid"][row]]
                    result[row] = scanning(unpacked(message, math.prod(scanning.shape)))[key]

        threads = REQUESTS if "://" in self.paths[0] else thread_count(None)
        list(_pool(os.getpid(), threads).map(decode, _requests(places)))
        return result.reshape([len(each) for each in indices])


@functools.cache
def _pool(process: int, threads: int) -> concurrent.futures.Executor:
    """All reads of a process share it. More threads in ecCodes would only wait for each other."""
    return concurrent.futures.ThreadPoolExecutor(threads)


def _requests(places: np.ndarray) -> list[Ints]:
    """The rows that are there, in groups that one request fetches."""
    rows = np.lexsort((places["offset"], places["file"]))
    own = places[rows := rows[places["length"][rows] > 0]]
    file, offset = own["file"], own["offset"]
    is_apart = (file[1:] != file[:-1]) | (np.diff(offset // _REQUEST_BYTES) != 0)
    is_apart |= np.diff(offset) - own["length"][:-1] > _SKIPPED_BYTES
    return np.split(rows, np.flatnonzero(is_apart) + 1) if len(rows) else []
