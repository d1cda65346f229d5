"""Parcels of records on their way to a shard, and putting them in order there.

A parcel's bytes are its ascending addresses, its records' offsets, and then the records.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.shuffling.buckets import Bucket
from shardmill.shuffling.encoding import PIECE_BITS
from shardmill.store.records import Records, scatter

Addressed = tuple[Ints, Records]
T = TypeVar("T")


def pack(positions: Ints, records: Records) -> list[memoryview]:
    heading = np.concatenate([positions, records.offsets]).astype("<i8")
    return [heading.data.cast("B"), records.data.data]


def unpack(count: int, content: bytes) -> Addressed:
    heading = np.frombuffer(content, "<i8", 2 * count + 1)
    data = np.frombuffer(content, np.uint8, offset=heading.nbytes)
    return heading[:count], Records(data, heading[count:])


def merge(parts: list[Addressed]) -> Addressed:
    """All their records, by address."""
    addresses = np.concatenate([own for own, _ in parts])
    if len(parts) == 1 and (np.diff(addresses) >= 0).all():
        return parts[0]
    order = np.argsort(addresses)
    slots = np.empty_like(order)
    slots[order] = np.arange(len(order))
    cuts = np.split(slots, np.cumsum([len(own) for own, _ in parts])[:-1])
    return addresses[order], scatter([(at, x) for at, (_, x) in zip(cuts, parts, strict=True)])


def in_batches(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Each batch ends with the item that takes it to `limit`."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        if (total := total + size(item)) >= limit:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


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

    def sizes(self) -> Ints:
        return np.diff(self._numbers(self.count, 2 * self.count + 1))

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
    if bucket.split.in_pieces:
        return _pieces_in_order(bucket, parcels, section_bytes)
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


def _pieces_in_order(
    bucket: Bucket, parcels: list[StoredParcel], section_bytes: int
) -> Iterator[tuple[int, Iterator[Records]]]:
    """As `in_order`, where an example may have several records, which need not share a section."""
    bounds, shards = bucket.split.bounds, bucket.shards
    arrived = np.concatenate([each.positions() for each in parcels])
    order = np.argsort(arrived)
    addresses, sizes = arrived[order], np.concatenate([each.sizes() for each in parcels])[order]
    owners = np.repeat(np.arange(len(parcels)), [each.count for each in parcels])[order]
    numbers = np.concatenate([np.arange(each.count) for each in parcels])[order]
    # Each address must be the next piece, or after a last one the next example's first.
    is_last, first = addresses & 1 == 1, bounds[shards.start] << PIECE_BITS
    following = np.where(is_last, (addresses >> PIECE_BITS) + 1 << PIECE_BITS, addresses + 2)
    if not np.array_equal(
        np.r_[addresses & ~1, bounds[shards.stop] << PIECE_BITS], np.r_[first, following]
    ):
        raise lost_or_repeated(bucket.split.name)

    def sections(shard: int) -> Iterator[Records]:
        start, stop = addresses.searchsorted(bounds[shard : shard + 2] << PIECE_BITS)
        for run in runs_of_at_most(sizes[start:stop], section_bytes):
            at = np.arange(start + run.start, start + run.stop)
            found = []
            for owner in np.unique(owners[at]).tolist():
                slots = np.flatnonzero(owners[at] == owner)
                own = numbers[at[slots]].tolist()
                found.append((slots, parcels[owner].piece(own[0], own[-1] + 1)[1]))
            records = found[0][1] if len(found) == 1 else scatter(found)
            yield dataclasses.replace(records, ends=is_last[at])

    return ((shard, sections(shard)) for shard in shards)


def runs_of_at_most(sizes: Ints, limit: int) -> Iterator[slice]:
    """Neighbours whose sizes add up to at most `limit`. One that is larger stands alone."""
    ends, start = np.cumsum(sizes), 0
    while start < len(sizes):
        stop = max(start + 1, int(ends.searchsorted(ends[start] - sizes[start] + limit, "right")))
        yield slice(start, stop)
        start = stop
