"""Parcels of records on their way to a shard, and putting them in order there.

A parcel's bytes are its ascending positions, its records' offsets, and then the records.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.errors import ShardmillError
from shardmill.shuffling.buckets import Bucket
from shardmill.store.records import Records, scatter


def pack(positions: Ints, records: Records) -> list[memoryview]:
    heading = np.concatenate([positions, records.offsets]).astype("<i8")
    return [heading.data.cast("B"), records.data.data]


@dataclasses.dataclass(frozen=True)
class StoredParcel:
    """A parcel that is read a piece at a time. `read` takes a start and an end in its file."""

    read: Callable[[int, int], bytes]
    start: int
    count: int

    def _numbers(self, start: int, stop: int) -> Ints:
        return np.frombuffer(self.read(self.start + 8 * start, self.start + 8 * stop), "<i8")

    def positions(self) -> Ints:
        return self._numbers(0, self.count)

    def piece(self, start: int, stop: int) -> tuple[Ints, Records]:
        offsets = self._numbers(self.count + start, self.count + stop + 1)
        base = self.start + 8 * (2 * self.count + 1)
        data = np.frombuffer(self.read(base + int(offsets[0]), base + int(offsets[-1])), np.uint8)
        return self._numbers(start, stop), Records(data, offsets - offsets[0])


def require_each_once(positions: Ints, start: int, stop: int, bucket: Bucket) -> None:
    if len(positions) != stop - start or not np.bincount(positions - start, minlength=1).all():
        raise lost_or_repeated(bucket.split.name)


def lost_or_repeated(split: str) -> ShardmillError:
    return ShardmillError(
        f"The examples that reached the shards of `{split}` are not the planned ones, so nothing "
        "was committed. A step between the transforms must pass each block on exactly once."
    )


def in_order(
    bucket: Bucket, parcels: list[StoredParcel], section_bytes: int
) -> Iterator[tuple[int, Iterator[Records]]]:
    """Each shard of the bucket with its records, a section at a time, however large it is."""
    bounds, length = bucket.split.bounds, max(1, section_bytes // bucket.split.record_size)
    starts = [range(bounds[shard], bounds[shard + 1], length) for shard in bucket.shards]
    edges = np.array([*itertools.chain(*starts), bounds[bucket.shards.stop]])
    cuts = np.array([each.positions().searchsorted(edges) for each in parcels], np.int32)

    def section(start: int) -> Records:
        number = int(edges.searchsorted(start))
        pieces = [
            parcels[index].piece(*cuts[index, number : number + 2].tolist())
            for index in np.flatnonzero(cuts[:, number + 1] > cuts[:, number])
        ]
        positions = np.concatenate([edges[:0], *(positions for positions, _ in pieces)])
        require_each_once(positions, start, edges[number + 1], bucket)
        return scatter([(positions - start, records) for positions, records in pieces])

    return zip(bucket.shards, (map(section, own) for own in starts), strict=True)
