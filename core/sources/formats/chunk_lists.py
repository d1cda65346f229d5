"""Lists the chunk files of Zarr arrays, in parts that threads or workers take side by side."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from fsspec.implementations.local import LocalFileSystem

from shardmill.basics.processes import concurrently
from shardmill.sources.stamps import UNKNOWN, hashed, stamp_of

_CHUNK_KEY, _NUMBER = re.compile(r"c|(c[./])?\d+([./]\d+)*"), re.compile(r"\d+")
_WITH_PREFIXES = {"gs", "gcs", "s3"}
_SHELF_KEYS = 2000  # about the most; a store gives 1,000 with each answer

Chunks = dict[tuple[int, ...], tuple[str, int]]  # by place in the grid: a file's key and stamp
Spans = dict[tuple[str, str], tuple[str, range]]  # by path and part: a dimension's needed rows


def chunk_stamp(fs: Any, path: str, info: dict[str, Any]) -> int:
    return hashed(stamp) if (stamp := stamp_of(fs, path, info)) else UNKNOWN


class Shelf(NamedTuple):
    """Those files of one array whose keys begin with `prefix`."""

    path: str  # of the store
    folder: str
    shape: tuple[int, ...]  # so that an array which has grown since is listed again
    is_plain: bool  # a folder, and no zip or index
    prefix: str = ""
    numbers: range | None = None  # along the first axis; the others are passed over

    def divided(self, fs: Any, first: str, grid: list[int], numbers: range) -> list["Shelf"]:
        """With just the files at these `numbers`. `first` is the key of the place (0, 0)."""
        own = self._replace(numbers=numbers)
        digits = math.ceil(math.log10(math.prod(grid) / _SHELF_KEYS))
        if digits < 1 or _WITH_PREFIXES.isdisjoint(fs.protocol):
            return [own]
        # Keys sort as text, so `12` also has 120 and 1200. A shorter number ends at its separator.
        starts = dict.fromkeys(f"{number}{first[-2]}"[:digits] for number in numbers)
        return [own._replace(prefix=first[:-3] + start) for start in starts]

    def listed(self, fs: Any) -> Chunks:
        start, chunks = len(fs._strip_protocol(self.folder)) + 1, {}
        for path, info in self._files(fs):
            if _CHUNK_KEY.fullmatch(path, start) and self._has(path[start:]):
                place = tuple(map(int, _NUMBER.findall(path, start)))
                chunks[place] = path[start:], chunk_stamp(fs, path, info)
        return chunks

    def _has(self, key: str) -> bool:
        first = self.numbers and _NUMBER.search(key)
        return not (self.numbers and first) or int(first[0]) in self.numbers

    def _files(self, fs: Any) -> Iterator[tuple[str, dict[str, Any]]]:
        if not isinstance(fs, LocalFileSystem):
            prefix = {"prefix": self.prefix} if self.prefix else {}
            yield from fs.find(self.folder, detail=True, **prefix).items()
            return
        # fsspec does not look into linked folders, but Zarr reads through them.
        for root, folders, names in os.walk(self.folder, followlinks=True):
            folders[:] = [x for x in folders if self._has(f"{root[len(self.folder) :]}/{x}")]
            yield from ((f"{root}/{name}".replace(os.sep, "/"), {}) for name in names)


@dataclasses.dataclass
class ChunkLists:
    """Lists each shelf once."""

    found: dict[Shelf, Chunks] = dataclasses.field(default_factory=dict)
    # If set, nothing is listed, and this gets the shelves that would be.
    put_off: list[Shelf] | None = None

    def of(self, fs: Any, shelves: list[Shelf]) -> dict[Shelf, Chunks] | None:
        if self.put_off is not None:
            self.put_off += shelves
            return None
        if not all(shelf.is_plain for shelf in shelves):  # those are not safe for threads
            return {shelf: shelf.listed(fs) for shelf in shelves}
        fs.invalidate_cache()
        new = [shelf for shelf in shelves if shelf not in self.found]
        work = functools.partial(Shelf.listed, fs=fs)
        each = map(work, new) if isinstance(fs, LocalFileSystem) else concurrently(work, new)
        self.found.update(zip(new, each, strict=True))
        return self.found
