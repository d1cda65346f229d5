"""Shards in ArrayRecord's format. Its records are the same examples, without TFRecord's frames."""

import contextlib
import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.store import checksums
from shardmill.store.folders import Folder
from shardmill.store.formats.base import RecordFormat, encode_offsets, read_index
from shardmill.store.formats.sparse_copies import sparse_copy
from shardmill.store.manifest import Shard
from shardmill.store.records import FOOTER, HEADER, Records

_IDLE_READERS = 32
_idle: dict[int, OrderedDict[str, Any]] = {}  # by process, since a fork must start afresh


def library() -> Any:
    try:
        from array_record.python import array_record_module
    except ImportError:
        raise ShardmillError(
            "output.format: array_record needs the array-record package, which Windows lacks."
        ) from None
    return array_record_module


class ArrayRecord(RecordFormat):
    name = "array_record"

    def require(self) -> None:
        library()

    def write_shard(self, folder: Folder, stem: str, sections: Iterable[Records]) -> Shard:
        name, count, ends = f"{stem}.{self.name}", 0, [np.zeros(1, np.int64)]
        in_pieces = False
        with folder.local_path(name) as path:
            try:
                # One record to a group, so that reading one reads no other.
                writer = library().ArrayRecordWriter(path, "group_size:1,uncompressed")
                for records in sections:
                    for record in records:
                        writer.write(record[HEADER:-FOOTER].tobytes())
                    if in_pieces := records.ends is not None:
                        ends.append(count + records.example_ends())
                    count += len(records)
                writer.close()
            except RuntimeError as error:
                raise OSError(str(error)) from error
            with open(path, "rb") as file:
                crc, size = checksums.of_stream(file), file.tell()
        if not in_pieces:
            return Shard(path=name, size=size, crc32c=crc, examples=count)
        index = folder.write(f"{stem}.index", encode_offsets(np.concatenate(ends)))
        return Shard(path=name, size=size, crc32c=crc, examples=index.size // 8 - 1, index=index)

    def read_payloads(self, folder: Folder, shard: Shard, numbers: Ints) -> list[list[bytes]]:
        if shard.index is None:
            return [[payload] for payload in _read(folder, shard, numbers.tolist())]
        starts, stops = read_index(folder, shard.index, numbers)
        if not ((starts >= 0) & (starts < stops) & (stops <= shard.size)).all():
            raise folder.damage(shard.index, "does not match its checksum")
        return [_read(folder, shard, each) for each in map(range, starts, stops)]


def _open(path: str) -> Any:
    options = "readahead_buffer_size:0,max_parallelism:0"
    return library().ArrayRecordReader(path, options, file_reader_buffer_size=2**15)


@contextlib.contextmanager
def _reader(folder: Folder, shard: Shard, numbers: Sequence[int]) -> Iterator[Any]:
    if not folder.is_local:
        with sparse_copy(folder, shard, numbers) as path, contextlib.closing(_open(path)) as reader:
            yield reader
        return
    readers = _idle.setdefault(os.getpid(), OrderedDict())
    path = folder.path(shard.path)
    folder.check_size(shard)
    if (reader := readers.pop(path, None)) is None:
        reader = _open(path)
        if not reader.ok():
            reader.close()  # which raises the cause
    yield reader
    readers[path] = reader
    if len(readers) > _IDLE_READERS:
        readers.popitem(last=False)[1].close()


def _read(folder: Folder, shard: Shard, numbers: Sequence[int]) -> list[bytes]:
    """The library checks each record against its own hash."""
    try:
        with _reader(folder, shard, numbers) as reader:
            if shard.index is None and reader.num_records() != shard.examples:
                raise folder.damage(shard, "does not hold the records that it should")
            if shard.index and numbers[-1] >= reader.num_records():
                folder.read(shard.index)  # which names the index, if the damage is there
                raise folder.damage(shard, "does not hold the records that it should")
            # The library copies all that one call reads, so pieces come one by one.
            calls = [[number] for number in numbers] if shard.index else [numbers]
            return [record for call in calls for record in reader.read(call)]
    except (RuntimeError, IndexError) as error:
        raise folder.damage(shard, f"cannot be read ({error})") from None
