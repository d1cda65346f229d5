"""Shards in TFRecord's format. Each record that is read is checked against its frame."""

import functools
import itertools
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.store import checksums, records
from shardmill.store.checksums import Bytes, Words
from shardmill.store.folders import Folder, LocalFolder
from shardmill.store.formats.base import RecordFormat, encode_offsets, read_index
from shardmill.store.manifest import File, Shard
from shardmill.store.records import FOOTER, HEADER, Records, Template

MISMATCH = "holds a record that does not match its checksum"
MOST_BUFFERS = 1024  # that one system call takes


class TFRecord(RecordFormat):
    name, is_framed = "tfrecord", True

    def write_shard(self, folder: Folder, stem: str, sections: Iterable[Records]) -> Shard:
        size = count = crc = 0
        index_crc = checksums.crc(bytes(8))
        with folder.create(shard_name(stem)) as file, folder.create(f"{stem}.index") as index:
            index.write(bytes(8))
            for section in sections:
                file.write(section.data.data)
                crc = checksums.extend(crc, section.data)
                index.write(ends := encode_offsets(size + section.offsets[section.example_ends()]))
                index_crc = checksums.extend(index_crc, ends)
                size, count = size + len(section.data), count + len(ends) // 8
        entry = File(path=f"{stem}.index", size=8 * (count + 1), crc32c=index_crc)
        return Shard(path=shard_name(stem), size=size, crc32c=crc, examples=count, index=entry)

    def read_payloads(self, folder: Folder, shard: Shard, numbers: Ints) -> list[list[Any]]:
        """A wrong offset cannot pass, since each frame states its length."""
        assert shard.index is not None
        starts, stops = read_index(folder, shard.index, numbers)
        if ((starts >= 0) & (starts < stops) & (stops <= shard.size)).all():
            content = np.frombuffer(folder.read_ranges(shard, starts, stops - starts), np.uint8)
            found = list(map(records.unframed, np.split(content, np.cumsum(stops - starts)[:-1])))
            if all(found):
                return list(filter(None, found))
        folder.read(shard.index)  # which names the index, if the damage is there
        raise folder.damage(shard, MISMATCH)


def shard_name(stem: str) -> str:
    return f"{stem}.{TFRecord.name}"


def publish_placed_shard(folder: Folder, stem: str, crcs: Words, record_size: int) -> Shard:
    """Finishes a shard whose records, with these checksums, are already at their offsets."""
    with folder.update(shard_name(stem)) as file:  # a killed build's file may have grown since
        if file.seek(0, os.SEEK_END) > len(crcs) * record_size:
            file.truncate(len(crcs) * record_size)
    folder.sync(shard_name(stem))
    offsets = np.arange(len(crcs) + 1) * record_size
    return Shard(
        path=shard_name(stem),
        size=len(crcs) * record_size,
        crc32c=checksums.joined(crcs, record_size),
        examples=len(crcs),
        index=folder.write(f"{stem}.index", encode_offsets(offsets)),
    )


def can_read_in_place(template: Template) -> bool:
    is_simple = 2 * len(template.payloads) < MOST_BUFFERS and template.size < 2**30
    return hasattr(os, "preadv") and is_simple


def read_in_place(
    folder: LocalFolder,
    shard: Shard,
    numbers: Ints,
    template: Template,
    targets: list[dict[str, Bytes]],
) -> None:
    """Reads each record's arrays straight into their places in a batch, which saves a copy."""
    per_call = MOST_BUFFERS // (2 * len(template.payloads) + 1)
    per_call = max(1, min(per_call, 2**30 // template.size))
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1).tolist()
    with folder.descriptor(shard) as descriptor:
        for start, stop in itertools.pairwise([*starts, len(numbers)]):
            for first in range(start, stop, per_call):
                own = targets[first : min(first + per_call, stop)]
                if not _read_run(descriptor, int(numbers[first]), template, own):
                    raise folder.damage(shard, MISMATCH)


def _read_run(
    descriptor: int, first: int, template: Template, targets: list[dict[str, Bytes]]
) -> bool:
    """Reads records that follow each other, and says whether all are whole."""
    between = [np.empty((len(targets), len(x)), np.uint8) for _, x in template.constants]
    footers = np.empty((len(targets), FOOTER), np.uint8)
    arrays = ([target[key] for target in targets] for key in template.payloads)
    columns: list[Any] = [*itertools.chain(*zip(between, arrays, strict=True))]
    each = list(zip(*columns, footers, strict=True))  # a record's buffers, in the file's order
    size = os.preadv(descriptor, list(itertools.chain(*each)), first * template.size)
    crcs = [functools.reduce(checksums.extend, x[1:-1], checksums.crc(x[0][HEADER:])) for x in each]
    return (
        size == len(targets) * template.size
        and np.array_equal(checksums.masked(np.array(crcs, "<u4")), footers.view("<u4")[:, 0])
        and bool((between[0] == template.constants[0][1]).all())
    )
