"""Staging on a local disk, for large records of one size. They are never sorted in memory."""

import functools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.gathering import recycled
from shardmill.planning.splits import SplitPlan
from shardmill.shuffling import parcels
from shardmill.shuffling.buckets import Bucket
from shardmill.shuffling.placing import write_at, write_records
from shardmill.shuffling.transports import Staged, Tiles, Written
from shardmill.store import checksums
from shardmill.store.checksums import Bytes
from shardmill.store.records import Records


class StagedLarge(Staged):
    """Its scratch files are those of `Staged`."""

    def send(self, split: SplitPlan, tiles: Tiles, height: int = 0) -> list[tuple[int, Any]]:
        if not tiles:
            return []
        each, size = [split.positions(tile.ranks) for tile in tiles], split.record_size
        ordered = np.sort(np.concatenate(each))
        room = Records.of_rows(np.empty((len(ordered), size), np.uint8))  # which is never touched
        name, pointers, starts = f"scratch/{self._build}/{uuid.uuid4().hex}", [], list[int]()
        with self._folder.create(name, durable=False) as file:
            for key, count, (heading, _) in self._parcels(split, (ordered, room), height):
                start = file.tell()
                first = start + file.write(heading)
                starts += range(first, stop := first + count * size, size)
                file.seek(stop)
                file.write(checksums.crc(bytes(heading)).to_bytes(4))
                pointers.append((key, (name, start, stop, count)))
            file.flush()
            for tile, positions in zip(tiles, each, strict=True):
                own = np.array(starts)[ordered.searchsorted(positions)]
                write_records(split, tile, functools.partial(_write, file.fileno(), own))
        return pointers

    def receive(self, bucket: Bucket, arrivals: Iterable[Any]) -> Callable[[], Written]:
        return functools.partial(self._copy, bucket, list(arrivals))

    def _copy(self, bucket: Bucket, arrivals: list[Any]) -> Written:
        split, size = bucket.split, bucket.split.record_size
        places = sorted(
            (position, name, stop - (count - number) * size)
            for name, start, stop, count in arrivals
            for number, position in enumerate(
                np.frombuffer(self._read(name, start, start + 8 * count), "<i8").tolist()
            )
        )
        first, stop = split.bounds[[bucket.shards.start, bucket.shards.stop]]
        parcels.require_each_once(np.array([x[0] for x in places]), first, stop, bucket)

        def sections(shard: int) -> Iterator[Records]:
            for _, name, start in places[slice(*split.bounds[shard : shard + 2] - first)]:
                with self._finding(name), open(self._folder.path(name), "rb", 0) as file:
                    if os.preadv(file.fileno(), [record := recycled([1, size])], start) < size:  # type: ignore[list-item]
                        raise parcels.lost_or_repeated(split.name)
                yield Records.of_rows(record)

        return self._shards(bucket, ((shard, sections(shard)) for shard in bucket.shards))


def _write(descriptor: int, starts: Ints, number: int, offset: int, buffers: list[Bytes]) -> None:
    write_at(descriptor, buffers, int(starts[number]) + offset)
