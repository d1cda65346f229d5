"""Random access to the examples of a split's shards."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.store import records
from shardmill.store.checksums import Bytes
from shardmill.store.folder import Folder
from shardmill.store.manifest import Shard, SplitEntry
from shardmill.store.records import Arrays, Template

_READ_BYTES = 8 * 2**20
_CACHED_INDEXES = 256


class ShardReader:
    """Checks every record that it reads. It holds no file open, so it survives a fork."""

    def __init__(self, folder: Folder, entry: SplitEntry) -> None:
        self._folder, self._entry = folder, entry
        self.shards = entry.shards
        self.bounds = np.cumsum([0, *(shard.examples for shard in self.shards)])
        self._template = Template.of(entry.features)
        self._offsets = functools.lru_cache(_CACHED_INDEXES)(self._read_offsets)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardReader, (self._folder, self._entry)

    def _read_offsets(self, number: int) -> Ints | range:
        shard = self.shards[number]
        self._folder.check_size(shard)
        if size := self._entry.record_size:
            return range(0, (shard.examples + 1) * size, size)
        return np.frombuffer(self._folder.read(shard.index), "<i8")

    def _rows(self, number: int, start: int, stop: int) -> Bytes:
        """Neighbouring records of one size."""
        shard, offsets = self.shards[number], self._offsets(number)
        first, last = int(offsets[start]), int(offsets[stop])
        try:
            content = self._folder.fs.cat_file(self._folder.path(shard.path), first, last)
        except FileNotFoundError:
            raise self._folder.damage(shard, "is absent") from None
        if len(content) != last - first:
            raise self._folder.damage(shard, "is cut short")
        return self._checked(shard, np.frombuffer(content, np.uint8).reshape(stop - start, -1))

    def _checked(self, shard: Shard, rows: Bytes) -> Bytes:
        if records.damaged(rows).any():
            raise self._folder.damage(shard, "holds a record that does not match its checksum")
        return rows

    def _decode(self, rows: Bytes) -> Arrays:
        return records.decode(rows, self._entry.features, self._template)

    def one(self, position: int) -> Arrays:
        """The example at a position of the split, as a batch of one."""
        number = int(np.searchsorted(self.bounds, position, side="right")) - 1
        start = position - int(self.bounds[number])
        return self._decode(self._rows(number, start, start + 1))

    def batches(self) -> Iterator[Arrays]:
        """All examples in stored order, a few megabytes at a time."""
        size = self._entry.record_size
        count = max(1, _READ_BYTES // size) if size else 1
        for number, shard in enumerate(self.shards):
            cuts = itertools.chain(range(0, shard.examples, count), [shard.examples])
            for start, stop in itertools.pairwise(cuts):
                yield self._decode(self._rows(number, start, stop))
