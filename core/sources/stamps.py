"""Stamps: hashes of what a listing says of a file, which change whenever it is written."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from shardmill.arithmetic.runs import Ints, run_starts
from shardmill.store import checksums

UNKNOWN = 0


def stamp_of(fs: Any, name: str, info: dict[str, Any]) -> list[str]:
    """A file's size, and what changes whenever it is written."""
    if isinstance(fs, LocalFileSystem):
        # A copy can keep the time of the last write, but not that of the inode's last change.
        stat = os.stat(name)
        return [str(x) for x in (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)]
    keys = ("generation", "ETag", "etag", "mtime", "LastModified", "created")
    return next(([str(info.get("size")), str(info[key])] for key in keys if info.get(key)), [])


def hashed(*facts: object) -> int:
    """Above 0, and small enough for any JSON reader."""
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=6).digest()) + 1


@dataclasses.dataclass(frozen=True)
class Stamps:
    """Of one variable: runs of rows that have one stamp."""

    starts: Ints
    values: Ints

    @classmethod
    def of(cls, by_row: Ints | int) -> "Stamps":
        """From one for each row, or one for all."""
        starts = run_starts(values := np.atleast_1d(np.asarray(by_row, np.int64)))
        return cls(starts, values[starts])

    @classmethod
    def joined(cls, firsts: Ints, parts: list["Stamps"]) -> "Stamps":
        """Of parts that begin at these rows."""
        starts = np.concatenate([x.starts + at for x, at in zip(parts, firsts, strict=True)])
        runs = cls.of(np.concatenate([part.values for part in parts]))
        return cls(starts[runs.starts], runs.values)

    def labelled(self, chosen: int, labels: Ints) -> "Stamps":
        """A corrected coordinate gives a time or a label other values, from the same chunks.

        So each stamp also covers which cells were `chosen`, and the `labels` of its rows.
        """
        runs = zip(self.values.tolist(), np.split(labels, self.starts[1:]), strict=True)
        values = [stamp and hashed(stamp, chosen, checksums.crc(own)) for stamp, own in runs]
        return Stamps(self.starts, np.array(values, np.int64))

    def runs(self, rows: slice) -> Iterator[tuple[slice, int]]:
        first, stop = self.starts.searchsorted([rows.start + 1, rows.stop]).tolist()
        edges = [rows.start, *self.starts[first:stop].tolist(), rows.stop]
        stamps = self.values[first - 1 : stop].tolist()
        return zip(map(slice, edges, edges[1:]), stamps, strict=True)

    def combined(self, first: Ints, stop: Ints) -> Ints:
        """One for each span of rows, which changes with that of any of them."""
        low, high = self.starts.searchsorted(first, "right") - 1, self.starts.searchsorted(stop)
        sums, unknown = (np.cumsum(np.r_[0, x]) for x in (self.values, self.values == UNKNOWN))
        return np.where(unknown[high] > unknown[low], UNKNOWN, (sums[high] - sums[low]) % 2**48 + 1)

    def over(self, rows: slice) -> int:
        stamps = [stamp for _, stamp in self.runs(rows)]
        return stamps[0] if len(stamps) == 1 else UNKNOWN not in stamps and hashed(stamps)


class ChunkStamps(NamedTuple):
    """Of a variable whose chunks are files."""

    decoding: int  # a stamp of how it is decoded
    lengths: tuple[int, ...]  # of what one file holds
    files: dict[tuple[int, ...], int]  # by their places in the grid


@dataclasses.dataclass(frozen=True)
class Listing:
    variables: dict[str, Stamps]
    whole: int  # changes with any file or chunk that the source draws on, static ones included
