"""The ways in which records get from the kernel to their shards. All write the same bytes."""

import abc
import functools
import itertools
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.cutting.tile import Tile
from shardmill.planning.splits import SplitPlan
from shardmill.shuffling import parcels
from shardmill.shuffling.buckets import Bucket, Buckets
from shardmill.shuffling.encoding import encode, positions_of
from shardmill.shuffling.parcels import StoredParcel
from shardmill.store import checksums, records
from shardmill.store.folders import Folder, open_folder
from shardmill.store.manifest import Shard
from shardmill.store.records import Records

Tiles = list[Tile]
Written = dict[int, Shard]


class Transport(abc.ABC):
    def __init__(self, folder: Folder, build: str, buckets: Buckets, key: str) -> None:
        self._folder, self._build, self._buckets, self._key = folder, build, buckets, key
        self.batch_bytes = buckets.batch_bytes  # of records that `send` would like at a time

    @abc.abstractmethod
    def send(self, split: SplitPlan, tiles: Tiles) -> list[tuple[int, Any]]:
        """Encodes examples, and makes parcels of them under their buckets' keys."""

    @abc.abstractmethod
    def receive(self, bucket: Bucket, arrivals: Iterable[Any]) -> Callable[[], Written]:
        """Takes a bucket's parcels from the runner. Any thread may call the result to write."""

    def holds(self, bucket: Bucket, parcel: Any) -> bool:
        """Whether the records of a parcel that an earlier run has sent are still whole."""
        return False

    def close(self) -> None:  # noqa: B027  (most hold nothing)
        """Once no thread sends any more."""

    def _packed(
        self, split: SplitPlan, tiles: Tiles
    ) -> Iterator[tuple[int, int, list[memoryview]]]:
        encoded = itertools.chain.from_iterable(encode(split, tile) for tile in tiles)
        whole = []
        for addresses, own in encoded:  # a piece is a parcel, and is not copied again
            if split.in_pieces and len(own) == 1:
                yield from self._parcels(split, [(addresses, own)])
            else:
                whole.append((addresses, own))
        if whole:
            yield from self._parcels(split, whole)

    def _parcels(
        self, split: SplitPlan, encoded: list[tuple[Ints, Records]]
    ) -> Iterator[tuple[int, int, list[memoryview]]]:
        addresses, ordered = np.concatenate([own for own, _ in encoded]), encoded[0][1]
        if len(encoded) > 1 or (np.diff(addresses) < 0).any():
            order = np.argsort(addresses)
            slots = np.empty_like(order)
            slots[order] = np.arange(len(order))
            cuts = np.split(slots, np.cumsum([len(own) for own, _ in encoded])[:-1])
            ordered = records.scatter([(at, x) for at, (_, x) in zip(cuts, encoded, strict=True)])
            addresses = addresses[order]
        sizes = np.diff(ordered.offsets) + 16  # with its address and its offset
        for key, own in self._buckets.divide(split, positions_of(addresses, split)):
            for run in parcels.runs_of_at_most(sizes[own], split.output.max_record_size - 512):
                start, stop = own.start + run.start, own.start + run.stop
                content = parcels.pack(addresses[start:stop], ordered.between(start, stop))
                yield key, stop - start, content

    def _stem(self, split: SplitPlan, shard: int, attempt: str) -> str:
        return f"data/{self._build}/{split.key}-{shard:05d}-of-{split.shards:05d}-{attempt}"

    def _write(self, bucket: Bucket, stored: list[StoredParcel]) -> Written:
        attempt = uuid.uuid4().hex[:8]  # two attempts at one bucket may run at once
        return {
            shard: bucket.split.shard_format.write_shard(
                self._folder, self._stem(bucket.split, shard, attempt), sections
            )
            for shard, sections in parcels.in_order(bucket, stored, self.batch_bytes)
        }

    def _spool(
        self, bucket: Bucket, arrivals: Iterable[tuple[int, bytes]]
    ) -> Callable[[], Written]:
        """Keeps parcels in memory while they are few, and else in a local file."""
        spool = tempfile.SpooledTemporaryFile(self.batch_bytes)  # noqa: SIM115

        def read(start: int, stop: int) -> bytes:
            spool.seek(start)
            return spool.read(stop - start)

        stored = []
        with open_folder(tempfile.gettempdir()).writing("TMPDIR"):
            for count, content in arrivals:
                stored.append(StoredParcel(read, spool.tell(), count))
                spool.write(content)
            spool.flush()

        def write() -> Written:
            with spool:
                return self._write(bucket, stored)

        return write


class Inline(Transport):
    """The records pass through the runner's shuffle."""

    def send(self, split: SplitPlan, tiles: Tiles) -> list[tuple[int, Any]]:
        packed = self._packed(split, tiles)
        return [(key, (count, b"".join(pieces))) for key, count, pieces in packed]

    def receive(self, bucket: Bucket, arrivals: Iterable[Any]) -> Callable[[], Written]:
        return self._spool(bucket, arrivals)


class Staged(Transport):
    """The records wait in scratch files, and the shuffle carries pointers to them."""

    def send(self, split: SplitPlan, tiles: Tiles) -> list[tuple[int, Any]]:
        name, pointers = f"scratch/{self._build}/{uuid.uuid4().hex}", []
        with self._folder.create(name, durable=False) as file:
            for key, count, pieces in self._packed(split, tiles):
                start = file.tell()
                for piece in pieces:
                    file.write(piece)
                pointers.append((key, (name, start, file.tell(), count)))
                file.write(checksums.crc(bytes(pieces[0])).to_bytes(4))  # records have their own
        return pointers

    def _read(self, name: str, start: int, stop: int) -> bytes:
        try:
            return self._folder.fetch(name, start, stop)
        except FileNotFoundError:
            raise ShardmillError(
                f"{self._folder.path(name)}: is gone, as another build or a prune has cleared it. "
                "Nothing was committed; build again."
            ) from None

    @functools.cached_property
    def _staged(self) -> dict[str, Any]:
        return self._folder.files_in("scratch")

    def _is_there(self, name: str, stop: int) -> bool:
        return bool(self._staged.get(name, {"size": 0})["size"] >= stop + 4)

    def holds(self, bucket: Bucket, parcel: Any) -> bool:
        name, start, stop, count = parcel
        if not self._is_there(name, stop):
            return False
        stored, heading = self._read(name, start, stop + 4), 8 * (2 * count + 1)
        if checksums.crc(stored[:heading]).to_bytes(4) != stored[-4:]:
            return False
        content = np.frombuffer(stored, np.uint8)[heading:-4]
        if bucket.split.has_one_size:
            return not records.damaged(content.reshape(count, -1)).any()
        return len(records.unframed(content) or ()) == count

    def receive(self, bucket: Bucket, arrivals: Iterable[Any]) -> Callable[[], Written]:
        stored = [
            StoredParcel(functools.partial(self._read, name), start, count)
            for name, start, _, count in arrivals
        ]
        return functools.partial(self._write, bucket, stored)


class StagedInStore(Staged):
    """Where an object appears whole or not at all, and each request takes long."""

    def holds(self, bucket: Bucket, parcel: Any) -> bool:
        name, _, stop, _ = parcel
        return self._is_there(name, stop)

    def receive(self, bucket: Bucket, arrivals: Iterable[Any]) -> Callable[[], Written]:
        # One request for each parcel, and not three for each section.
        fetched = ((count, self._read(*place)) for *place, count in list(arrivals))
        return lambda: self._spool(bucket, fetched)()
