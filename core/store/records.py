"""Examples as framed `tf.train.Example` records, many at a time and without TensorFlow.

Records of one shape differ only in their arrays' bytes and their checksum, so a whole tile is
encoded by filling in a byte template, and decoded by slicing.
"""

import dataclasses
import functools
import itertools
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import zstandard

from shardmill.arithmetic.runs import Ints
from shardmill.basics.gathering import recycled
from shardmill.store import checksums
from shardmill.store.checksums import Bytes
from shardmill.store.schema import Schema, in_records

HEADER = 12  # the payload's length, and that length's checksum
FOOTER = 4  # the payload's checksum
SHAPE_PREFIX = "_shape/"
Arrays = dict[str, npt.NDArray[Any]]
Parts = Callable[[slice], Arrays]  # reads any slice of some stacked examples
ALL = slice(None)
_CACHE_BYTES, _LEAST_ROWS = 2**20, 512  # of the rows that are filled together


@dataclasses.dataclass(frozen=True)
class Records:
    """Framed records, end to end. Record `i` is `data[offsets[i]:offsets[i + 1]]`."""

    data: Bytes
    offsets: Ints
    ends: npt.NDArray[np.bool_] | None = None  # which end an example, where some have several

    @classmethod
    def of_rows(cls, rows: Bytes) -> Self:
        return cls(rows.reshape(-1), np.arange(len(rows) + 1) * rows.shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Bytes]:
        return (self.data[a:b] for a, b in itertools.pairwise(self.offsets.tolist()))

    def example_ends(self) -> Ints:
        """For each example that ends here, the number of records up to that."""
        return np.arange(1, len(self) + 1) if self.ends is None else np.flatnonzero(self.ends) + 1

    def between(self, start: int, stop: int) -> "Records":
        offsets = self.offsets[start : stop + 1]
        return Records(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])


def scatter(pieces: list[tuple[Ints, Records]]) -> Records:
    """Puts each piece's records at its slots. Together the slots are 0, 1, 2, ..."""
    sizes = np.zeros(sum(len(records) for _, records in pieces), np.int64)
    for slots, records in pieces:
        sizes[slots] = np.diff(records.offsets)
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    data, has_one_size = np.empty(offsets[-1], np.uint8), (sizes == sizes[0]).all()
    for slots, records in pieces:
        if has_one_size:
            data.reshape(-1, sizes[0])[slots] = records.data.reshape(-1, sizes[0])
        else:
            for start, record in zip(offsets[slots].tolist(), records, strict=True):
                data[start : start + len(record)] = record
    return Records(data, offsets)


def _field(number: int, size: int) -> bytes:
    """The tag and length of a protobuf field that holds `size` bytes."""
    encoded = bytearray([number << 3 | 2])
    while size > 127:
        encoded.append(size & 127 | 128)
        size >>= 7
    return bytes(encoded) + bytes([size])


@functools.lru_cache(maxsize=64)
def _header(payload_size: int) -> bytes:
    length = struct.pack("<Q", payload_size)
    return length + checksums.masked(checksums.crc(length)).to_bytes(4, "little")


class Template:
    """The bytes that all records with these keys and array sizes share."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        entries = {}
        for key, size in sorted(sizes.items()):
            prefix = b""
            for number in (1, 1, 2):  # BytesList.value, Feature.bytes_list, the map's value
                prefix = _field(number, len(prefix) + size) + prefix
            prefix = _field(1, len(key.encode())) + key.encode() + prefix
            entries[key] = _field(1, len(prefix) + size) + prefix
        features = sum(map(len, entries.values())) + sum(sizes.values())
        pending = _header(len(_field(1, features)) + features) + _field(1, features)
        self.constants: list[tuple[slice, Bytes]] = []
        self.payloads: dict[str, slice] = {}
        end = 0
        for key, entry in entries.items():
            constant, pending = np.frombuffer(pending + entry, np.uint8), b""
            start = end + len(constant)
            self.constants.append((slice(end, start), constant))
            end = start + sizes[key]
            self.payloads[key] = slice(start, end)
        self.size = end + FOOTER

    @classmethod
    def of(cls, schema: Schema) -> Self | None:
        """The one template of a schema, or None if its shapes vary."""
        features = in_records(schema)
        if any(feature.varies for feature in features.values()):
            return None
        return cls({key: feature.nbytes for key, feature in features.items()})


def _columns(arrays: Arrays, schema: Schema) -> dict[str, Bytes]:
    columns = {}
    for key, feature in in_records(schema).items():
        array = np.ascontiguousarray(arrays[key], feature.numpy_dtype)
        columns[key] = raw_rows(array)
        if feature.varies:
            shapes = np.tile(np.array(array.shape[1:], "<i8"), (len(array), 1))
            columns[SHAPE_PREFIX + key] = raw_rows(shapes)
    return columns


def encode(arrays: Arrays, schema: Schema) -> Bytes:
    """One row of bytes per example. Each array has the examples on its first axis."""
    return _frame(_columns(arrays, schema))


def encode_compressed(arrays: Arrays, schema: Schema) -> Records:
    """Each array but the scalars is a zstd frame of its own, so random access stays."""
    columns, compressor = _columns(arrays, schema), zstandard.ZstdCompressor(level=1)

    def value(key: str, row: Bytes) -> Bytes:
        is_array = key in schema and schema[key].shape
        return compressed(row, compressor) if is_array else row

    framed = [
        frame_one({key: value(key, row) for key, row in zip(columns, rows, strict=True)})
        for rows in zip(*columns.values(), strict=True)
    ]
    return Records(np.concatenate(framed), np.cumsum([0, *map(len, framed)]))


def compressed(content: Bytes, compressor: zstandard.ZstdCompressor | None = None) -> Bytes:
    compressor = compressor or zstandard.ZstdCompressor(level=1)
    return np.frombuffer(compressor.compress(content.data), np.uint8)


def frame_one(values: Mapping[str, Bytes]) -> Bytes:
    record: Bytes = _frame({key: content[None] for key, content in values.items()})[0]
    return record


@functools.lru_cache(maxsize=64)
def _template(*sizes: tuple[str, int]) -> Template:
    return Template(dict(sizes))


def _copy_rows(target: Bytes, source: Bytes) -> None:
    """Each row as one item, which for short rows is several times as fast."""
    if 0 < (width := source.shape[1]) < 2**16:
        target, source = target.view(f"V{width}"), source.view(f"V{width}")
    target[:] = source


def in_parts(
    by_example: Callable[[str], Iterable[np.ndarray]], schema: Schema
) -> list[list[Bytes]]:
    """Framed records of one size, each as buffers that go end to end. No array is copied."""
    features = in_records(schema)
    template = _template(*((key, feature.nbytes) for key, feature in features.items()))
    columns: list[Any] = []  # each with a buffer for every record
    for (_, constant), key in zip(template.constants, template.payloads, strict=True):
        dtype = features[key].numpy_dtype
        rows = [np.ascontiguousarray(x, dtype).ravel().view(np.uint8) for x in by_example(key)]
        columns += [[constant] * len(rows), rows]
    crcs = [checksums.crc(each[HEADER:]) for each in columns[0]]
    for column in columns[1:]:  # by key, as neighbours' windows may share their memory
        crcs = list(map(checksums.extend, crcs, column))
    ends = raw_rows(checksums.masked(np.array(crcs, "<u4")))
    return list(map(list, zip(*columns, ends, strict=True)))


def _frame(raw: dict[str, Bytes]) -> Bytes:
    count = len(next(iter(raw.values())))
    template = _template(*((key, column.shape[1]) for key, column in raw.items()))
    rows, crcs = recycled((count, template.size)), np.empty(count, "<u4")
    widths = [column.shape[1] for column in raw.values()]
    is_small = count > 1000 and sum(widths) <= 96 and not any(x % 2 for x in widths)
    length = max(_LEAST_ROWS, _CACHE_BYTES // template.size)
    for at in (slice(first, first + length) for first in range(0, count, length)):
        for place, constant in template.constants:
            _copy_rows(rows[at, place], constant[None])
        for key, place in template.payloads.items():
            _copy_rows(rows[at, place], raw[key][at])
        if not is_small:
            crcs[at] = _payload_crcs(rows[at])
    if is_small:
        crcs[:] = _small_crcs(rows, raw, template)
    rows[:, -FOOTER:] = crcs.view(np.uint8).reshape(count, FOOTER)
    return rows


def _small_crcs(rows: Bytes, raw: dict[str, Bytes], template: Template) -> checksums.Words:
    """The checksum is linear, so each record's follows from how it differs from the first."""
    crcs = np.full(len(rows), checksums.crc(rows[0, HEADER:-FOOTER]), np.uint32)
    for key, place in template.payloads.items():
        for number, pairs in enumerate(np.ascontiguousarray(raw[key]).view("<u2").T):
            following = template.size - FOOTER - place.start - 2 * number - 2
            crcs ^= checksums.of_pairs(following).take(pairs ^ pairs[0])
    return checksums.masked(crcs)


def _payload_crcs(rows: Bytes) -> checksums.Words:
    crcs = map(checksums.crc, rows[:, HEADER:-FOOTER])
    return checksums.masked(np.fromiter(crcs, np.uint32, len(rows)))


def footers(rows: Bytes) -> checksums.Words:
    return np.ascontiguousarray(rows[:, -FOOTER:]).view("<u4")[:, 0]


def frame_crcs(ends: checksums.Words, size: int) -> checksums.Words:
    """The checksum of each whole record, from its footer and without reading its payload again."""
    payload = size - HEADER - FOOTER
    header = checksums.advance(checksums.crc(_header(payload)), payload)
    # Four more bytes change a checksum as they would by xor into it, and four zeros after it.
    before = checksums.unmask(ends) ^ np.uint32(header) ^ ends
    return checksums.advance(before, FOOTER) ^ np.uint32(checksums.crc(bytes(FOOTER)))


def damaged(rows: Bytes) -> npt.NDArray[np.bool_]:
    """For each framed record, whether its frame disagrees with its bytes."""
    if rows.shape[1] < HEADER + FOOTER:
        return np.ones(len(rows), bool)
    header = _header(rows.shape[1] - HEADER - FOOTER)
    wrong_header = (rows[:, :HEADER] != np.frombuffer(header, np.uint8)).any(axis=1)
    return wrong_header | (_payload_crcs(rows) != footers(rows))


def first_damaged(rows: Bytes) -> int | None:
    """As `damaged`, with one call for all. It unmasks the footers, in place.

    Bytes that are followed by their own checksum always have the same checksum.
    """
    footers = rows[:, -FOOTER:].view("<u4")
    footers[:] = checksums.unmask(footers)
    size = rows.shape[1]
    header = checksums.advance(checksums.crc(_header(size - HEADER - FOOTER)), size - HEADER)
    each = header ^ checksums.crc(bytes(FOOTER))
    if checksums.crc(rows.reshape(-1)) == checksums.repeated(each, size, len(rows)):
        return None
    return next(number for number, row in enumerate(rows) if checksums.crc(row) != each)


def unframed(content: Bytes) -> list[Bytes] | None:
    """The payloads of records that lie end to end, or None if one disagrees with its frame."""
    payloads = []
    while len(content):
        size = HEADER + int.from_bytes(content[:8].tobytes(), "little") + FOOTER
        if size > len(content) or damaged(content[None, :size])[0]:
            return None
        payloads.append(content[HEADER : size - FOOTER])
        content = content[size:]
    return payloads


def raw_rows(array: np.ndarray) -> Bytes:
    """A contiguous array's bytes, a row for each entry of its first axis."""
    return array.reshape(len(array), math.prod(array.shape[1:])).view(np.uint8)


def unstacked(batch: Arrays) -> list[Arrays]:
    return [dict(zip(batch, each, strict=True)) for each in zip(*batch.values(), strict=True)]


def empty_batch(count: int, schema: Schema) -> Arrays:
    """Room for that many examples. A size that varies is 0."""
    return {
        key: recycled([count, *(n or 0 for n in feature.shape)], feature.numpy_dtype)
        for key, feature in schema.items()
    }


def decode_rows(rows: Bytes, schema: Schema, template: Template) -> Arrays:
    """The stacked arrays of framed records that fit a template."""
    arrays = empty_batch(len(rows), in_records(schema))
    for key, array in arrays.items():
        _copy_rows(raw_rows(array), rows[:, template.payloads[key]])
    return arrays


def decode(message: Any, schema: Schema, compression: str | None = None) -> Arrays:
    """The arrays of one serialised example, without a frame."""
    values, arrays = values_of(message), {}
    for key, feature in in_records(schema).items():
        shape: Any = feature.shape
        if feature.varies:
            shape = np.frombuffer(values[SHAPE_PREFIX + key], "<i8").tolist()
        content = zstandard.decompress(values[key]) if compression and shape else values[key]
        arrays[key] = np.frombuffer(content, feature.numpy_dtype).reshape(shape).copy()[()]
    return arrays


def enter_field(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The start and end of the content of the protobuf field whose tag is at `position`."""
    size = shift = 0
    while True:
        position += 1
        size |= (data[position] & 127) << shift
        shift += 7
        if data[position] < 128:
            return position + 1, position + 1 + size


def values_of(message: Any) -> dict[str, memoryview]:
    """The bytes under each key of a serialised example."""
    data = memoryview(message)
    enter = functools.partial(enter_field, data)
    values = {}
    position, end = enter(0)
    while position < end:
        key_start, key_end = enter(enter(position)[0])
        start, position = enter(enter(enter(key_end)[0])[0])
        values[bytes(data[key_start:key_end]).decode()] = data[start:position]
    return values
