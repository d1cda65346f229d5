"""Reads chosen records of a TFRecord shard, and checks each against its frame."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.store import checksums, records
from shardmill.store.checksums import Bytes
from shardmill.store.folders.dataset import Folder
from shardmill.store.manifest import File, Shard
from shardmill.store.records import FOOTER, HEADER, Template

_MISMATCH = "holds a record that does not match its checksum"
_MOST_BUFFERS = 1024  # that one system call fills
_KEPT_INDEX_BYTES = 2**17


@contextlib.contextmanager
def _descriptor(folder: Folder, file: File) -> Iterator[int]:
    """Opened for each use: nothing stays open, however many shards and processes there are."""
    try:
        descriptor = os.open(folder.path(file.path), os.O_RDONLY)
    except FileNotFoundError:
        raise folder.damage(file, "is absent") from None
    try:
        if os.fstat(descriptor).st_size != file.size:
            folder.check_size(file)
        yield descriptor
    except OSError as error:  # which knows the descriptor, and not the file
        raise folder.damage(file, f"cannot be read ({error.strerror or error})") from error
    finally:
        os.close(descriptor)


def read_ranges(folder: Folder, file: File, starts: Ints, sizes: Ints) -> bytes:
    """Byte ranges of a file, end to end. Neighbours come in one read."""
    first = np.flatnonzero(np.r_[True, starts[1:] != starts[:-1] + sizes[:-1]])
    starts, sizes = starts[first], np.add.reduceat(sizes, first)
    if folder.is_local and hasattr(os, "pread") and sizes.max() < 2**30:
        with _descriptor(folder, file) as descriptor:
            pieces = list(
                map(os.pread, itertools.repeat(descriptor), sizes.tolist(), starts.tolist())
            )
    else:
        paths = [folder.path(file.path)] * len(starts)
        with folder.reading(file.path):
            pieces = folder.fs.cat_ranges(paths, starts.tolist(), (starts + sizes).tolist())
            if failure := next((each for each in pieces if isinstance(each, Exception)), None):
                folder.check_size(file)
                raise failure
    if len(content := b"".join(pieces)) != sizes.sum():
        raise folder.damage(file, "is cut short")
    return content


def read_rows(folder: Folder, shard: Shard, numbers: Ints, size: int) -> Bytes:
    """Framed records of one size, a row each."""
    content = read_ranges(folder, shard, numbers * size, np.full(len(numbers), size))
    rows = np.frombuffer(content, np.uint8).reshape(len(numbers), size)
    if records.damaged(rows).any():
        raise folder.damage(shard, _MISMATCH)
    return rows


def can_read_in_place(folder: Folder, template: Template) -> bool:
    is_simple = 2 * len(template.payloads) < _MOST_BUFFERS and template.size < 2**30
    return folder.is_local and hasattr(os, "preadv") and is_simple


def read_in_place(
    folder: Folder, shard: Shard, numbers: Ints, template: Template, targets: list[dict[str, Bytes]]
) -> None:
    """Reads each record's arrays straight into their places in a batch, which saves a copy."""
    per_call = _MOST_BUFFERS // (2 * len(template.payloads) + 1)
    per_call = max(1, min(per_call, 2**30 // template.size))
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1).tolist()
    with _descriptor(folder, shard) as descriptor:
        for start, stop in itertools.pairwise([*starts, len(numbers)]):
            for first in range(start, stop, per_call):
                own = targets[first : min(first + per_call, stop)]
                if not _read_run(descriptor, int(numbers[first]), template, own):
                    raise folder.damage(shard, _MISMATCH)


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
        and np.array_equal(checksums.mask(np.array(crcs, "<u4")), footers.view("<u4")[:, 0])
        and bool((between[0] == template.constants[0][1]).all())
    )


@functools.lru_cache(maxsize=2048)
def _kept_index(folder: Folder, index: File) -> Ints:
    """Halves the requests to a store."""
    return np.frombuffer(folder.read(index), "<i8")


def read_index(folder: Folder, index: File, numbers: Ints) -> tuple[Ints, Ints]:
    """Where each of these examples starts and ends."""
    if not folder.is_local and index.size <= _KEPT_INDEX_BYTES:
        offsets = _kept_index(folder, index)
        return offsets[numbers], offsets[numbers + 1]
    entries = read_ranges(folder, index, numbers * 8, np.full(len(numbers), 16))
    starts, stops = np.frombuffer(entries, "<i8").reshape(-1, 2).T
    return starts, stops


def read_payloads(folder: Folder, shard: Shard, numbers: Ints) -> list[list[Bytes]]:
    """Each example's records. A wrong offset cannot pass, since each frame states its length."""
    assert shard.index is not None
    starts, stops = read_index(folder, shard.index, numbers)
    if ((starts >= 0) & (starts < stops) & (stops <= shard.size)).all():
        content = np.frombuffer(read_ranges(folder, shard, starts, stops - starts), np.uint8)
        found = list(map(records.unframed, np.split(content, np.cumsum(stops - starts)[:-1])))
        if all(found):
            return list(filter(None, found))
    folder.read(shard.index)  # which names the index, if the damage is there
    raise folder.damage(shard, _MISMATCH)
