"""A split message as records, its pieces: one for each chunk, and then the table of the chunks.

Each piece is a `tf.train.Example` that says whose it is and where it stands, so a piece that is
lost, repeated or swapped cannot pass.
"""

import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import fsspec
import numpy as np
import zstandard

from shardmill.errors import DamagedDatasetError, ShardmillError
from shardmill.store import records
from shardmill.store.checksums import Bytes
from shardmill.store.records import Arrays
from shardmill.store.schema import numpy_dtype
from shardmill.store.splitters import ComposableSplitter, ExampleSplitter, FieldTags, Hollow

MERGER_VERSION = 1
_PIECE, _CHUNK, _TABLE = "_piece", "_chunk", "_table"
# A piece's own keys and frame, and what a parcel adds to it in the shuffle.
_RESERVE = 768
_Place = tuple[slice, ...]


def room_in(max_record_size: int, compression: str | None) -> int:
    """The bytes of values that fit a piece. zstd may make noise a little larger."""
    return max_record_size - _RESERVE - (max_record_size // 128 if compression else 0)


def _raw(array: Any, compression: str | None) -> Bytes:
    array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    content = array.reshape(-1).view(np.uint8)
    return records.compressed(content) if compression and array.ndim else content


def _keys(tags: FieldTags) -> list[str]:
    return [tag for tag in tags if isinstance(tag, str)]


class Pieces:
    """The records of a splitter's chunks."""

    def __init__(
        self, splitter: ComposableSplitter, room: int = 2**30, compression: str | None = None
    ) -> None:
        self.chunks, fields = splitter.split()
        self._tags = [(), *(field.field_tags for field in fields)]
        self._compression, self._version, self._room = compression, splitter.version_def, room

    @classmethod
    def of(cls, example: Arrays, max_record_size: int, compression: str | None) -> "Pieces":
        room = room_in(max_record_size, compression)
        return cls(ExampleSplitter(example, room), room, compression)

    def slab(self, number: int) -> tuple[str, _Place]:
        """Of an example's chunk other than the first: its key, and its place in that array."""
        key, *corner = self._tags[number]
        corner += [0] * (self.chunks[number].ndim - len(corner))
        sizes = zip(map(int, corner), self.chunks[number].shape, strict=True)
        return str(key), tuple(slice(start, start + size) for start, size in sizes)

    @functools.cached_property
    def _table(self) -> list[Bytes]:
        entries: list[dict[str, Any]] = []
        offsets: dict[tuple[str, ...], int] = {}
        for tags, chunk in zip(self._tags, self.chunks, strict=True):
            if isinstance(chunk, Mapping):
                arrays = {key: [x.dtype.name, x.shape] for key, x in chunk.items()}
                size = sum(x.nbytes for x in chunk.values() if not isinstance(x, Hollow))
                entry = {"kind": "message", "size": size, "offset": 0, "arrays": arrays}
            else:
                offset = offsets.get(path := tuple(_keys(tags)), 0)
                offsets[path] = offset + chunk.nbytes
                entry = {"kind": "slab", "size": chunk.nbytes, "offset": offset}
            entries.append(entry | {"path": tags})
        table = {**dataclasses.asdict(self._version), "compression": self._compression}
        text = json.dumps(table | {"chunks": entries}, separators=(",", ":"), sort_keys=True)
        content = np.frombuffer(text.encode(), np.uint8)
        return [content[start : start + self._room] for start in range(0, len(content), self._room)]

    def __len__(self) -> int:
        return len(self.chunks) + len(self._table)

    def record(self, number: int, identity: int, chunk: Any = None) -> Bytes:
        """One framed piece. `chunk` stands in for the splitter's own, and has its shapes."""
        if number >= len(self.chunks):
            values = {_TABLE: self._table[number - len(self.chunks)]}
        elif isinstance(chunk := self.chunks[number] if chunk is None else chunk, Mapping):
            held = (key for key, x in self.chunks[number].items() if not isinstance(x, Hollow))
            values = {key: _raw(chunk[key], self._compression) for key in held}
        else:
            values = {_CHUNK: _raw(chunk.reshape(-1), self._compression)}
        values[_PIECE] = np.array([identity, number, len(self)], "<i8").view(np.uint8)
        return records.frame_one(values)


def _lost(what: str) -> DamagedDatasetError:
    return DamagedDatasetError(f"holds an example whose pieces do not fit together: {what}")


def is_piece(payload: Any) -> bool:
    return _PIECE in records.values_of(payload)


def merge(payloads: Sequence[Any]) -> dict[str, Any]:
    """The message whose pieces these serialised records are, in their stored order."""
    pieces = list(map(records.values_of, payloads))
    labels = [np.frombuffer(each.get(_PIECE, b""), "<i8").tolist() for each in pieces]
    identity = labels[0][:1] if labels else []
    for number, label in enumerate(labels):
        if label != [*identity, number, len(pieces)]:
            raise _lost(f"piece {number} of the {len(pieces)} that are there is another")
    if not pieces or _TABLE not in pieces[-1]:
        raise _lost("it has no table")
    table = json.loads(b"".join(each[_TABLE] for each in pieces if _TABLE in each))
    if table["join_version"] > MERGER_VERSION or MERGER_VERSION in table["bad_consumers"]:
        raise ShardmillError(
            f"This example needs a merger of version {table['join_version']} or later, and none "
            f"of {table['bad_consumers']}; this one is {MERGER_VERSION}. Upgrade shardmill."
        )
    return _merged(table, [each for each in pieces if _TABLE not in each])


def _merged(table: dict[str, Any], pieces: list[dict[str, memoryview]]) -> dict[str, Any]:
    def content(value: memoryview, has_axes: bool = True) -> Bytes:
        is_packed = table["compression"] and has_axes
        return np.frombuffer(zstandard.decompress(value) if is_packed else value, np.uint8)

    if len(pieces) != len(table["chunks"]):
        raise _lost("the table lists other chunks")
    message: dict[str, Any] = {}
    unfilled: dict[tuple[str, ...], Bytes] = {}  # the rest of each hollow array's bytes
    ordered = sorted(zip(table["chunks"], pieces, strict=True), key=lambda x: x[0]["kind"])
    for entry, piece in ordered:  # messages first, since they give the arrays' shapes
        path = tuple(_keys(entry["path"]))
        if entry["kind"] == "slab":
            values, rest = content(piece[_CHUNK]), unfilled.get(path, np.zeros(0, np.uint8))
            if not len(values) == entry["size"] <= len(rest):
                raise _lost(f"a slab of `{'/'.join(path)}` has the wrong size")
            rest[: len(values)], unfilled[path] = values, rest[len(values) :]
            continue
        target = functools.reduce(lambda inner, key: inner.setdefault(key, {}), path, message)
        for key, (dtype, shape) in entry["arrays"].items():
            target[key] = np.empty(shape, numpy_dtype(dtype))
            raw = target[key].reshape(-1).view(np.uint8)
            if key in piece:
                raw[:] = content(piece[key], bool(shape))
            else:
                unfilled[*path, key] = raw
    if short := next((path for path, rest in unfilled.items() if len(rest)), None):
        raise _lost(f"a slab of `{'/'.join(short)}` is absent")
    return message


def write_message(splitter: ComposableSplitter, prefix: str) -> str:
    pieces = Pieces(splitter)
    framed: Iterator[Bytes] = (pieces.record(number, 0) for number in range(len(pieces)))
    if is_plain := len(pieces.chunks) == 1:
        framed = iter([records.frame_one({k: _raw(x, None) for k, x in pieces.chunks[0].items()})])
    path = f"{prefix}.tfrecord" if is_plain else f"{prefix}.chunked.tfrecord"
    with fsspec.open(path, "wb") as file:
        file.writelines(record.data for record in framed)
    return path


def merge_chunks(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Reads the message that `ComposableSplitter.write` has written in chunks."""
    with fsspec.open(os.fspath(path), "rb") as file:
        payloads = records.unframed(np.frombuffer(file.read(), np.uint8))
    try:
        if payloads is None:
            raise DamagedDatasetError("holds a record that does not match its checksum")
        if len(payloads) == 1 and not is_piece(payloads[0]):
            raise ShardmillError(f"{path}: is one plain tf.train.Example, and needs no merging.")
        return merge(payloads)
    except DamagedDatasetError as error:
        raise DamagedDatasetError(f"{path}: {error}.") from None
