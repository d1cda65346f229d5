"""Staging on a disk, for large records of one size. Steps that they share are staged once."""

import functools
import itertools
import operator
import os
import uuid
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from shardmill.planning.splits import SplitPlan
from shardmill.shuffling import parcels
from shardmill.shuffling.buckets import Bucket
from shardmill.shuffling.placing import write_at, write_records
from shardmill.shuffling.transports import Tiles, Transport, Written
from shardmill.store import checksums
from shardmill.store.checksums import Bytes
from shardmill.store.formats import tfrecord

_CARRIED_BYTES = 256  # a part up to this size travels with the pointer
_POSITION = operator.attrgetter("position")


class Pointer(NamedTuple):
    position: int
    crc: int
    name: str
    parts: list[bytes | range]  # of its record: the bytes, or their place in the scratch file


class StagedLarge(Transport):
    """A parcel is a list of pointers. Such records never need a further level."""

    def send(self, split: SplitPlan, tiles: Tiles, height: int = 0) -> list[tuple[int, Any]]:
        if not tiles:
            return []
        each: list[list[Bytes]] = []
        crcs = [
            write_records(split, tile, np.arange(len(tile.ranks)), lambda _, x: each.append(x))
            for tile in tiles
        ]
        pieces, places = _laid_out([x for own in each for x in own if len(x) > _CARRIED_BYTES])
        name = f"scratch/{self._build}/{uuid.uuid4().hex}"
        with self._folder.create(name, durable=False) as file:
            write_at(file.fileno(), pieces, 0)
        positions = np.concatenate([split.positions(tile.ranks) for tile in tiles])
        facts = zip(positions.tolist(), np.concatenate(crcs).tolist(), each, strict=True)
        pointers = [
            Pointer(position, crc, name, [places.get(id(x)) or x.tobytes() for x in own])
            for position, crc, own in facts
        ]
        pointers.sort(key=_POSITION)
        return [(key, pointers[at]) for key, at in self._buckets.divide(split, np.sort(positions))]

    def receive(self, bucket: Bucket, arrivals: Iterable[Any]) -> Callable[[], Written]:
        pointers = sorted(itertools.chain(*arrivals), key=_POSITION)
        return functools.partial(self._write, bucket, pointers)

    def holds(self, bucket: Bucket, parcel: Any) -> bool:
        return all(
            os.path.exists(self._folder.path(each.name))
            and functools.reduce(checksums.extend, self._record(each), 0) == each.crc
            for each in parcel
        )

    def _write(self, bucket: Bucket, pointers: list[Pointer]) -> Written:
        split, size = bucket.split, bucket.split.record_size
        first, stop = split.bounds[[bucket.shards.start, bucket.shards.stop]]
        parcels.require_each_once(np.array([x.position for x in pointers]), first, stop, bucket)
        attempt, written = uuid.uuid4().hex[:8], {}  # two attempts at one bucket may run at once
        for shard in bucket.shards:
            stem = self._stem(split, shard, attempt)
            own = pointers[slice(*split.bounds[shard : shard + 2] - first)]
            with self._folder.create(tfrecord.shard_name(stem), durable=False) as file:
                for number, record in enumerate(map(self._record, own)):
                    if sum(map(len, record)) != size:
                        raise parcels.lost_or_repeated(split.name)
                    write_at(file.fileno(), record, number * size)
            crcs = np.array([each.crc for each in own], np.uint32)
            written[shard] = tfrecord.publish_placed_shard(self._folder, stem, crcs, size)
        return written

    def _record(self, pointer: Pointer) -> list[Any]:
        with self._finding(pointer.name), open(self._folder.path(pointer.name), "rb", 0) as file:
            return [
                os.pread(file.fileno(), len(x), x.start) if isinstance(x, range) else x
                for x in pointer.parts
            ]


def _laid_out(buffers: list[Bytes]) -> tuple[list[Bytes], dict[int, range]]:
    """Pieces that hold all their memory once, and by each buffer's `id` its place among those."""
    pieces, places, covered, size = [], {}, 0, 0
    for address, buffer in sorted(((x.ctypes.data, x) for x in buffers), key=lambda x: x[0]):
        pieces.append(buffer[max(0, covered - address) :])
        covered, size = max(covered, address + len(buffer)), size + len(pieces[-1])
        start = size - (covered - address)
        places[id(buffer)] = range(start, start + len(buffer))
    return pieces, places
