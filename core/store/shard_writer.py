"""Writes a shard and its index."""

import os
from collections.abc import Iterable

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.store import checksums
from shardmill.store.folders.dataset import Folder
from shardmill.store.manifest import File, Shard
from shardmill.store.records import Records


def shard_name(stem: str) -> str:
    return f"{stem}.tfrecord"


def write_shard(folder: Folder, stem: str, sections: Iterable[Records]) -> Shard:
    """Streams records, in their final order, to `STEM.tfrecord` and `STEM.index`."""
    size = count = crc = 0
    index_crc = checksums.crc(bytes(8))
    with folder.create(shard_name(stem)) as file, folder.create(f"{stem}.index") as index:
        index.write(bytes(8))
        for records in sections:
            file.write(records.data.data)
            crc = checksums.extend(crc, records.data)
            index.write(ends := encode_offsets(size + records.offsets[records.example_ends()]))
            index_crc = checksums.extend(index_crc, ends)
            size, count = size + len(records.data), count + len(ends) // 8
    entry = File(path=f"{stem}.index", size=8 * (count + 1), crc32c=index_crc)
    return Shard(path=shard_name(stem), size=size, crc32c=crc, examples=count, index=entry)


def publish_placed_shard(folder: Folder, stem: str, crcs: list[int], record_size: int) -> Shard:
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


def encode_offsets(offsets: Ints) -> bytes:
    return offsets.astype("<u8").tobytes()
