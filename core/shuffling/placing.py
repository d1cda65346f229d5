"""The transport for large records, or long runs of them, on a local disk: each is written once."""

import contextlib
import dataclasses
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.cutting.tile import Tile
from shardmill.planning.splits import SplitPlan
from shardmill.shuffling import parcels
from shardmill.shuffling.buckets import Bucket, Buckets
from shardmill.shuffling.transports import Tiles, Transport, Written
from shardmill.store import checksums, records
from shardmill.store.checksums import Bytes, Words
from shardmill.store.folders import Folder
from shardmill.store.formats import tfrecord

_PART_BYTES = 2**15  # for each key, at least, before a buffer costs less than a copy
_OPEN_SHARDS = 64  # over all splits


@dataclasses.dataclass(frozen=True)
class Placements:
    """Records that are at their offsets already, and the checksum of each."""

    positions: Ints
    crcs: Words

    @classmethod
    def joined(cls, parts: list["Placements"]) -> "Placements":
        positions = np.concatenate([part.positions for part in parts])
        return cls(positions, np.concatenate([part.crcs for part in parts]))


class Placed(Transport):
    """Each record goes straight to its offset in a local shard, and the shuffle carries receipts.

    A second attempt writes the same bytes to the same place, so it spoils nothing.
    """

    def __init__(self, folder: Folder, build: str, buckets: Buckets, key: str) -> None:
        super().__init__(folder, build, buckets, key)
        self.batch_bytes = 0
        self._open: dict[int, IO[bytes]] = {}
        self._closing, self._lock = contextlib.ExitStack(), threading.Lock()

    def close(self) -> None:
        self._open.clear()
        self._closing.close()

    def send(self, split: SplitPlan, tiles: Tiles, height: int = 0) -> list[tuple[int, Any]]:
        receipts = []
        for tile in tiles:
            positions = split.positions(tile.ranks)
            crcs = self._place(split, positions, tile)
            order = np.argsort(positions, kind="stable")  # which is quick where they ascend
            positions, crcs = positions[order], crcs[order]
            for key, own in self._buckets.divide(split, positions):
                receipts.append((key, Placements(positions[own], crcs[own])))
        return receipts

    def _place(self, split: SplitPlan, positions: Ints, tile: Tile) -> Words:
        """Not sorted by shard, or threads would queue for each file's lock in turn."""
        shards, offsets, runs = _places(split, positions)

        def write(number: int, buffers: list[Bytes]) -> None:
            with self._file(split, shards.item(number)) as file:
                write_at(file.fileno(), buffers, offsets.item(number))

        with self._folder.writing():
            return write_records(split, tile, runs, write)

    def _name(self, split: SplitPlan, shard: int) -> str:
        return tfrecord.shard_name(self._stem(split, shard, self._key))

    def _file(self, split: SplitPlan, shard: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        """A few stay open: after each system call, a thread has to wait for the GIL."""
        if shard not in self._open:
            file = self._folder.update(self._name(split, shard))
            if shard >= _OPEN_SHARDS // len(self._buckets.splits):
                return file
            with self._lock:
                self._open[shard] = self._closing.enter_context(file)
        return contextlib.nullcontext(self._open[shard])

    def receive(self, bucket: Bucket, arrivals: Iterable[Any]) -> Callable[[], Written]:
        return functools.partial(self._publish, bucket, Placements.joined(list(arrivals)))

    def holds(self, bucket: Bucket, parcel: Any) -> bool:
        split, size = bucket.split, bucket.split.record_size
        shards, offsets, runs = _places(split, parcel.positions)
        for first, crcs in zip(runs.tolist(), np.split(parcel.crcs, runs[1:]), strict=True):
            name, start = self._name(split, shards.item(first)), offsets.item(first)
            if not os.path.exists(self._folder.path(name)):
                return False
            content = self._folder.fetch(name, start, start + len(crcs) * size)
            if checksums.crc(content) != checksums.joined(crcs, size):
                return False
        return True

    def _publish(self, bucket: Bucket, placed: Placements) -> Written:
        bounds = bucket.split.bounds
        first = bounds[bucket.shards.start]
        parcels.require_each_once(placed.positions, first, bounds[bucket.shards.stop], bucket)
        crcs = placed.crcs[np.argsort(placed.positions, kind="stable")]
        return {
            shard: tfrecord.publish_placed_shard(
                self._folder,
                self._stem(bucket.split, shard, self._key),
                crcs[bounds[shard] - first : bounds[shard + 1] - first],
                bucket.split.record_size,
            )
            for shard in bucket.shards
        }


def _places(split: SplitPlan, positions: Ints) -> tuple[Ints, Ints, Ints]:
    """Each record's shard and offset there, and the first records of runs that lie end to end."""
    shards = split.bounds.searchsorted(positions, side="right") - 1
    offsets = (positions - split.bounds[shards]) * split.record_size
    return shards, offsets, np.flatnonzero((np.diff(positions, prepend=-2) != 1) | (offsets == 0))


def write_records(
    split: SplitPlan, tile: Tile, runs: Ints, write: Callable[[int, list[Bytes]], None]
) -> Words:
    """Large arrays go to the file from where the kernel left them. Small ones are put together.

    `runs` has the first of each run of records that lie end to end in the file.
    """
    if split.record_size >= _PART_BYTES * len(split.schema):
        each = records.in_parts(tile.by_example, split.schema)
        for number, buffers in enumerate(each):
            write(number, buffers)
        rows = np.array([buffers[-1] for buffers in each])
    else:
        rows = records.encode(dict(tile.arrays), split.schema)
        for first, stop in itertools.pairwise([*runs.tolist(), len(rows)]):
            write(first, [rows[first:stop].reshape(-1)])
    return records.frame_crcs(records.footers(rows), split.record_size)


def write_at(descriptor: int, buffers: list[Any], offset: int) -> None:
    for first in range(0, len(buffers), tfrecord.MOST_BUFFERS):
        own = buffers[first : first + tfrecord.MOST_BUFFERS]
        while (written := os.pwritev(descriptor, own, offset)) < sum(map(len, own)):
            # A full disk, say, whose error comes with the next write.
            own, offset = [b"".join(own)[written:]], offset + written
        offset += written
