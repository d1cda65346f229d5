"""Staging on a local disk, for large records of one size. It needs Linux's `sendfile`."""

import functools
import os
import uuid
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.planning.splits import SplitPlan
from shardmill.shuffling import parcels
from shardmill.shuffling.buckets import Bucket
from shardmill.shuffling.placing import write_at, write_records
from shardmill.shuffling.transports import Staged, Tiles, Written
from shardmill.store import checksums, records
from shardmill.store.checksums import Bytes
from shardmill.store.formats import tfrecord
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
                write = functools.partial(_write, file.fileno(), own)
                write_records(split, tile, np.arange(len(own)), write)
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

        attempt, written = uuid.uuid4().hex[:8], {}  # two attempts at one bucket may run at once
        for shard in bucket.shards:
            stem, own = self._stem(split, shard, attempt), split.bounds[shard : shard + 2] - first
            with self._folder.create(tfrecord.shard_name(stem), durable=False) as file:
                ends = [self._pass_on(file, split, *x[1:]) for x in places[slice(*own)]]
            crcs = records.frame_crcs(np.frombuffer(b"".join(ends), "<u4"), size)
            written[shard] = tfrecord.publish_placed_shard(self._folder, stem, crcs, size)
        return written

    def _pass_on(self, shard: IO[bytes], split: SplitPlan, name: str, start: int) -> bytes:
        """Copies a record within the system, and gives its footer."""
        stop = start + split.record_size
        with self._finding(name), open(self._folder.path(name), "rb", 0) as file:
            while start < stop:
                if not (sent := os.sendfile(shard.fileno(), file.fileno(), start, stop - start)):
                    raise parcels.lost_or_repeated(split.name)
                start += sent
            return os.pread(file.fileno(), records.FOOTER, stop - records.FOOTER)


def _write(descriptor: int, starts: Ints, number: int, buffers: list[Bytes]) -> None:
    write_at(descriptor, buffers, starts.item(number))
