"""The ways in which records get from the kernel to their shards. All write the same bytes."""

import abc
import contextlib
import functools
import itertools
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.cutting.tile import Tile
from shardmill.planning.splits import SplitPlan
from shardmill.shuffling import parcels
from shardmill.shuffling.buckets import Bucket, Buckets, height_of
from shardmill.shuffling.encoding import encode, positions_of
from shardmill.shuffling.parcels import Addressed, StoredParcel
from shardmill.store import checksums, records
from shardmill.store.folders import Folder, open_folder
from shardmill.store.manifest import Shard

Tiles = list[Tile]
Written = dict[int, Shard]
Packed = Iterable[tuple[int, int, list[memoryview]]]  # each parcel's key, records and bytes
REGROUPED = "regrouped-"  # begins the names of the scratch files that no note points to
# Below this, reading a parcel's share of a section costs more than merging the parcels first.
_READ_BYTES = 32 * 2**10


class Transport(abc.ABC):
    def __init__(self, folder: Folder, build: str, buckets: Buckets, key: str) -> None:
        self._folder, self._build, self._buckets, self._key = folder, build, buckets, key
        self.batch_bytes = buckets.budget.batch  # of records that `send` would like at a time

    @abc.abstractmethod
    def send(self, split: SplitPlan, tiles: Tiles, height: int = 0) -> list[tuple[int, Any]]:
        """Encodes examples, and makes parcels of them under keys of at most that height."""

    @abc.abstractmethod
    def receive(self, bucket: Bucket, arrivals: Iterable[Any]) -> Callable[[], Written]:
        """Takes a bucket's parcels from the runner. Any thread may call the result to write."""

    def holds(self, bucket: Bucket, parcel: Any) -> bool:
        """Whether the records of a parcel that an earlier run has sent are still whole."""
        return False

    def close(self) -> None:  # noqa: B027  (most hold nothing)
        """Once no thread sends any more."""

    def _stem(self, split: SplitPlan, shard: int, attempt: str) -> str:
        return f"data/{self._build}/{split.key}-{shard:05d}-of-{split.shards:05d}-{attempt}"

    @contextlib.contextmanager
    def _finding(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise ShardmillError(
                f"{self._folder.path(name)}: is gone, as another build or a prune has cleared it. "
                "Nothing was committed; build again."
            ) from None


class Carrier(Transport):
    """Its parcels hold records, or point to them, so they can be opened and divided again."""

    @abc.abstractmethod
    def _dispatch(self, packed: Packed, prefix: str = "") -> list[tuple[int, Any]]:
        """The parcels as they travel. `prefix` begins the name of any file that they need."""

    @abc.abstractmethod
    def _content(self, parcel: Any) -> tuple[int, bytes]:
        """The number of its records, and its bytes."""

    @abc.abstractmethod
    def size_of(self, parcel: Any) -> int: ...

    def send(self, split: SplitPlan, tiles: Tiles, height: int = 0) -> list[tuple[int, Any]]:
        return self._dispatch(self._packed(split, tiles, height))

    def regroup(self, key: int, arrivals: list[Any]) -> list[tuple[int, Any]]:
        """From parcels under an inner key to parcels under the keys of the next level."""
        split, merged = self._buckets[key].split, self._merged(arrivals)
        return self._dispatch(self._parcels(split, merged, height_of(key) - 1), REGROUPED)

    def _merged(self, arrivals: list[Any]) -> Addressed:
        return parcels.merge([parcels.unpack(*self._content(each)) for each in arrivals])

    def _packed(self, split: SplitPlan, tiles: Tiles, height: int) -> Packed:
        encoded = itertools.chain.from_iterable(encode(split, tile) for tile in tiles)
        whole = []
        for addresses, own in encoded:  # a piece is a parcel, and is not copied again
            if split.in_pieces and len(own) == 1:
                yield from self._parcels(split, (addresses, own), 0)
            else:
                whole.append((addresses, own))
        if whole:
            yield from self._parcels(split, parcels.merge(whole), height)

    def _parcels(self, split: SplitPlan, merged: Addressed, height: int) -> Packed:
        addresses, ordered = merged
        sizes = np.diff(ordered.offsets) + 16  # with its address and its offset
        for key, own in self._buckets.divide(split, positions_of(addresses, split), height):
            for run in parcels.runs_of_at_most(sizes[own], split.output.max_record_size - 512):
                start, stop = own.start + run.start, own.start + run.stop
                content = parcels.pack(addresses[start:stop], ordered.between(start, stop))
                yield key, stop - start, content

    def _write(self, bucket: Bucket, stored: list[StoredParcel]) -> Written:
        attempt = uuid.uuid4().hex[:8]  # two attempts at one bucket may run at once
        return {
            shard: bucket.split.shard_format.write_shard(
                self._folder, self._stem(bucket.split, shard, attempt), sections
            )
            for shard, sections in parcels.in_order(bucket, stored, self._buckets.budget.section)
        }

    def _needs_merging(self, bucket: Bucket, count: float) -> bool:
        """Each section takes from each of a bucket's `count` parcels, which may be many reads."""
        split, budget = bucket.split, self._buckets.budget
        examples = int(split.bounds[bucket.shards.stop] - split.bounds[bucket.shards.start])
        nbytes = split.nbytes * examples // len(split)
        reads = min(examples, count * max(len(bucket.shards), nbytes / budget.section))
        return split.seed is not None and reads * _READ_BYTES > max(nbytes, budget.batch)

    def _spool(
        self, bucket: Bucket, arrivals: Iterable[Any], merges: bool, scratch: str | None = None
    ) -> Callable[[], Written]:
        """Keeps parcels in memory while they are few, and else in a local file."""
        spool = tempfile.SpooledTemporaryFile(self.batch_bytes, dir=scratch)  # noqa: SIM115

        def read(start: int, stop: int) -> bytes:
            spool.seek(start)
            return spool.read(stop - start)

        stored, limit = [], self._buckets.budget.regroup * merges
        with open_folder(scratch or tempfile.gettempdir()).writing(
            "output.path" if scratch else "TMPDIR"
        ):
            for batch in parcels.in_batches(arrivals, self.size_of, limit):
                addresses, ordered = self._merged(batch)
                stored.append(StoredParcel(read, spool.tell(), len(addresses)))
                for piece in parcels.pack(addresses, ordered):
                    spool.write(piece)
            spool.flush()

        def write() -> Written:
            with spool:
                return self._write(bucket, stored)

        return write


class Inline(Carrier):
    """The records pass through the runner's shuffle."""

    def _dispatch(self, packed: Packed, prefix: str = "") -> list[tuple[int, Any]]:
        return [(key, (count, b"".join(pieces))) for key, count, pieces in packed]

    def _content(self, parcel: tuple[int, bytes]) -> tuple[int, bytes]:
        return parcel

    def size_of(self, parcel: Any) -> int:
        return len(parcel[1])

    def receive(self, bucket: Bucket, arrivals: Iterable[Any]) -> Callable[[], Written]:
        first = next(arrivals := iter(arrivals))  # the runner does not say how many there are
        bounds, shards = bucket.split.bounds, bucket.shards
        merges = self._needs_merging(bucket, (bounds[shards.stop] - bounds[shards[0]]) / first[0])
        return self._spool(bucket, itertools.chain([first], arrivals), merges)


class Staged(Carrier):
    """The records wait in scratch files, and the shuffle carries pointers to them."""

    def _dispatch(self, packed: Packed, prefix: str = "") -> list[tuple[int, Any]]:
        name, pointers = f"scratch/{self._build}/{prefix}{uuid.uuid4().hex}", []
        with self._folder.create(name, durable=False) as file:
            for key, count, pieces in packed:
                start = file.tell()
                for piece in pieces:
                    file.write(piece)
                pointers.append((key, (name, start, file.tell(), count)))
                file.write(checksums.crc(bytes(pieces[0])).to_bytes(4))  # records have their own
        return pointers

    def _content(self, parcel: Any) -> tuple[int, bytes]:
        name, start, stop, count = parcel
        return count, self._read(name, start, stop)

    def size_of(self, parcel: Any) -> int:
        return int(parcel[2] - parcel[1])

    def _read(self, name: str, start: int, stop: int) -> bytes:
        with self._finding(name):
            return self._folder.fetch(name, start, stop)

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
        arrivals = list(arrivals)
        if self._needs_merging(bucket, len(arrivals)):
            scratch = self._folder.path(f"scratch/{self._build}")
            return lambda: self._spool(bucket, arrivals, True, scratch)()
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
        arrivals = list(arrivals)
        return lambda: self._spool(bucket, arrivals, self._needs_merging(bucket, len(arrivals)))()
