"""Parts of stored records: an example's `_id`, or the first values of each of its arrays.

A part cannot be checked against its record's checksum. `shardmill verify` does that.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import zstandard

from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.reading.shards import SplitReader
from shardmill.store.formats.base import read_index
from shardmill.store.manifest import Shard
from shardmill.store.records import FOOTER, HEADER, SHAPE_PREFIX, Arrays, enter_field

_ENTRY_BYTES = 4096  # hold a key and the lengths around it
_ZSTD_BLOCK = 2**17 + 32  # zstd gives out whole blocks only
_THREADS = 32


@dataclasses.dataclass(frozen=True)
class _Record:
    """A serialised example, of which only what is asked for is fetched."""

    read: Callable[[int, int], bytes]  # from a start, at most this many bytes

    def entries(self) -> Iterator[tuple[str, int, bytes, int]]:
        """Each key, where its value starts, the value's first bytes, and its size."""
        head = self.read(0, _ENTRY_BYTES)
        position, end = enter_field(head, 0)
        head = head[position:]
        while position < end:
            key_start, key_end = enter_field(head, enter_field(head, 0)[0])
            start, stop = enter_field(head, enter_field(head, enter_field(head, key_end)[0])[0])
            yield head[key_start:key_end].decode(), position + start, head[start:stop], stop - start
            position += stop
            head = self.read(position, _ENTRY_BYTES) if position < end else b""

    @functools.cached_property
    def spans(self) -> dict[str, tuple[int, int]]:
        return {key: (start, size) for key, start, _, size in self.entries()}

    def value(self, key: str) -> bytes:
        return self.read(*self.spans[key])

    def leading(self, key: str, count: int, is_compressed: bool) -> bytes:
        """The first `count` bytes of a value, or all of it."""
        return _first_bytes(self.read, *self.spans[key], count, is_compressed)


def _first_bytes(
    read: Callable[[int, int], bytes], start: int, size: int, count: int, is_compressed: bool
) -> bytes:
    if not is_compressed:
        return read(start, min(size, count))
    packed = read(start, min(size, count + count // 128 + _ZSTD_BLOCK))
    return zstandard.ZstdDecompressor().stream_reader(packed).read(count)


def excerpts_of(reader: SplitReader) -> "ColumnExcerpts | RecordExcerpts":
    frames = reader.entry.frames
    return (ColumnExcerpts if frames and frames.run_steps else RecordExcerpts)(reader)


class Excerpts:
    """Positions count what is stored: examples, or in the `frames` layout frames."""

    def __init__(self, reader: SplitReader) -> None:
        self._folder, self._manifest = reader.version.folder, reader.version.manifest
        self._storage, self._reader = reader.entry.frames or reader.entry, reader

    @contextlib.contextmanager
    def _parsing(self, shard: Shard) -> Iterator[None]:
        try:
            yield
        except ShardmillError:
            raise
        except (LookupError, ValueError, OverflowError, zstandard.ZstdError):
            raise self._folder.damage(shard, "holds a record that cannot be parsed") from None

    def _ranged(self, shard: Shard, first: int, end: int) -> Callable[[int, int], bytes]:
        def read(start: int, count: int) -> bytes:
            if (count := min(count, min(end, shard.size) - first - start)) <= 0:
                return b""
            starts, sizes = np.array([first + start]), np.array([count])
            return self._folder.read_ranges(shard, starts, sizes)

        return read


class ColumnExcerpts(Excerpts):
    def leading(self, position: int, allowances: Mapping[str, int]) -> tuple[Arrays, bool]:
        columns, arrays = self._reader.version.columns(self._reader.name), {}
        for key, feature in columns.features.items():
            shard, start, size, place = columns.place_of(key, position)
            head, item = 8 * len(feature.shape) * feature.varies, feature.numpy_dtype.itemsize
            first, count = head + place * feature.nbytes, max(1, allowances.get(key, 0) // item)
            with self._parsing(shard):
                read, is_packed = (
                    self._ranged(shard, 0, shard.size),
                    bool(self._manifest.compression),
                )
                content = _first_bytes(read, start, size, first + count * item, is_packed)
                shape = np.frombuffer(content[:head], "<i8").tolist() or list(feature.shape)
                values = np.frombuffer(content[first:], feature.numpy_dtype)
                arrays[key] = _box(values[: math.prod(shape)], shape)
        return arrays, True


class RecordExcerpts(Excerpts):
    def __init__(self, reader: SplitReader) -> None:
        super().__init__(reader)
        self._stored = reader.records
        self.template, self.reads_ranges = self._stored.template, self._stored.format.is_framed

    def _whole(self, shard: Shard, number: int) -> _Record:
        [[payload]] = self._stored.format.read_payloads(self._folder, shard, np.array([number]))
        return _Record(lambda start, count: payload[start : start + count])

    def _records(self, shard: Shard, number: int) -> Iterator[Callable[[], _Record]]:
        """What opens each of an example's records."""
        start, stop = number, number + 1
        if shard.index is not None:
            numbers = np.array([number, shard.examples - 1][: 2 - self.reads_ranges])
            starts, stops = read_index(self._folder, shard.index, numbers)
            start, stop = int(starts[0]), int(stops[0])
            if not 0 <= start < stop <= shard.size:
                raise self._folder.damage(shard.index, "has an offset outside its shard")
        if not self.reads_ranges:
            if shard.index is not None:  # so that each piece counts as an example
                shard = shard.model_copy(update={"index": None, "examples": int(stops[-1])})
            yield from (functools.partial(self._whole, shard, n) for n in range(start, stop))
            return
        while start < stop:
            end = stop - FOOTER
            if self._storage.in_pieces:
                length = self._ranged(shard, start, stop)(0, 8)
                end = start + HEADER + int.from_bytes(length, "little")
            yield functools.partial(_Record, self._ranged(shard, start + HEADER, end))
            start = end + FOOTER

    def ids(self, positions: Ints) -> Ints:
        order = np.argsort(positions)  # so that neighbours come in one read
        reads = [(shard, numbers) for shard, numbers, _ in self._stored.by_shard(positions[order])]
        if self.template is None:  # each record is parsed on its own
            reads = [(shard, one) for shard, numbers in reads for one in numbers[:, None]]
        found = np.empty(len(positions), np.int64)
        with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
            run = map if self._folder.is_local else pool.map
            found[order] = np.concatenate(list(run(self._read_ids, *zip(*reads, strict=True))))
        return found

    def _read_ids(self, shard: Shard, numbers: Ints) -> Ints:
        if self.template is not None:
            starts = numbers * self.template.size + self.template.payloads["_id"].start
            content = self._folder.read_ranges(shard, starts, np.full(len(starts), 8))
            return np.frombuffer(content, "<i8")
        with self._parsing(shard):
            entries = next(self._records(shard, numbers.item()))().entries()
            # A piece's label starts with the `_id`.
            heads = (head for key, _, head, _ in entries if key in ("_id", "_piece"))
            return np.frombuffer(next(heads, b""), "<i8", 1)

    def leading(self, position: int, allowances: Mapping[str, int]) -> tuple[Arrays, bool]:
        """Of each array the largest box at its origin that its bytes allow; and if any is cut."""
        [(shard, numbers, _)] = self._stored.by_shard(np.array([position]))
        with self._parsing(shard):
            openers = list(self._records(shard, int(numbers[0])))
            first, arrays = openers[0](), {}
            chunks = _chunks(openers) if "_piece" in first.spans else []
            fetched, is_cut = 0, False
            for key, feature in self._stored.features.items():
                shape = _shape(key, feature.shape, first, chunks)
                size = feature.numpy_dtype.itemsize
                count = min(math.prod(shape), max(1, allowances.get(key, 0) // size)) * size
                is_packed = bool(self._manifest.compression and shape)
                content = first.leading(key, count, is_packed) if key in first.spans else b""
                for opener, chunk in zip(openers, chunks, strict=False):
                    if chunk["path"][:1] == [key] and len(content) < count:
                        if not self.reads_ranges and fetched > sum(allowances.values()):
                            break
                        content += opener().leading("_chunk", count - len(content), is_packed)
                        fetched += chunk["size"]
                if content or not count:
                    arrays[key] = _box(np.frombuffer(content, feature.numpy_dtype), shape)
                is_cut |= len(content) < math.prod(shape) * size
        return arrays, is_cut


def _chunks(openers: Sequence[Callable[[], _Record]]) -> list[dict]:
    """The entries of the table, which is in an example's last pieces."""
    text = b""
    for opener in reversed(openers):
        record = opener()
        text = record.value("_table") + text
        with contextlib.suppress(ValueError):  # until the text is whole
            return list(json.loads(text)["chunks"])
    raise KeyError("_table")


def _shape(key: str, declared: Sequence[int | None], first: _Record, chunks: list) -> list[int]:
    if chunks:
        return list(chunks[0]["arrays"][key][1])
    if None in declared:
        return list(np.frombuffer(first.value(SHAPE_PREFIX + key), "<i8").tolist())
    return [size or 0 for size in declared]


def _box(values: np.ndarray, shape: list[int]) -> np.ndarray:
    """The most of an array's first values, in C order, that make a box."""
    if len(values) == math.prod(shape):
        return values.reshape(shape)
    axis = next(n for n in range(len(shape)) if math.prod(shape[n + 1 :]) <= len(values))
    box = [1] * axis + [len(values) // math.prod(shape[axis + 1 :]), *shape[axis + 1 :]]
    return values[: math.prod(box)].reshape(box)
