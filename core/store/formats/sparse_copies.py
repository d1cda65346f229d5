"""Ranged reads of a remote ArrayRecord shard, although its library opens local paths only.

The library is given a sparse file with the shard's first bytes, its footer and the wanted records,
each in its place. It checks all that it reads against the file's own hashes, so a mistake about
the layout here can fail a read, but cannot change a value.
"""

import contextlib
import dataclasses
import functools
import os
import tempfile
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.wire import MalformedError, Wire
from shardmill.store.folders import Folder, open_folder
from shardmill.store.manifest import Shard

# Riegeli's layout. The last block starts with a postscript, which says where the footer is.
_BLOCK, _BLOCK_HEADER, _CHUNK_HEADER, _SIGNATURE = 2**16, 24, 40, 64


@dataclasses.dataclass(frozen=True)
class _Skeleton:
    head: bytes
    tail: bytes  # from the footer on, and compressed, since most of it is padding
    offsets: Ints  # of each record, and then of the footer


@contextlib.contextmanager
def sparse_copy(folder: Folder, shard: Shard, numbers: Sequence[int]) -> Iterator[str]:
    """The path of a local file from which these records can be read."""
    skeleton, wanted = _skeleton(folder, shard), np.unique(np.asarray(numbers))
    wanted = wanted[wanted < len(skeleton.offsets) - 1]  # the library reports the others
    starts, sizes = skeleton.offsets[wanted], np.diff(skeleton.offsets)[wanted]
    content = memoryview(folder.read_ranges(shard, starts, sizes) if len(wanted) else b"")
    with tempfile.TemporaryDirectory(prefix="shardmill-") as directory:
        path = os.path.join(directory, "shard")
        with open_folder(directory).writing("TMPDIR"), open(path, "wb") as file:
            file.write(skeleton.head)
            for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
                file.seek(start)
                file.write(content[:size])
                content = content[size:]
            file.seek(skeleton.offsets[-1])
            file.write(zlib.decompress(skeleton.tail))
        yield path


@functools.lru_cache(maxsize=2048)
def _skeleton(folder: Folder, shard: Shard) -> _Skeleton:
    def read(start: int, stop: int) -> bytes:
        return folder.read_ranges(shard, np.array([start]), np.array([stop - start]))

    last = shard.size - _BLOCK
    postscript = read(last, shard.size)
    try:
        if (footer := _first_numbers(postscript, last)[0]) >= last:
            raise MalformedError
        tail = read(footer, last) + postscript
        offsets = [*_first_numbers(tail, footer)[1:], footer]  # the first describes the file
        if offsets != sorted(set(offsets)):
            raise MalformedError
    except (MalformedError, IndexError):
        raise folder.damage(shard, "has a damaged footer") from None
    return _Skeleton(read(0, _SIGNATURE), zlib.compress(tail, 1), np.array(offsets))


def _first_numbers(content: bytes, offset: int) -> list[int]:
    """The first field of each message in the uncompressed chunk that begins at `offset`."""
    places = np.arange(offset, offset + len(content))
    chunk = np.frombuffer(content, np.uint8)[places % _BLOCK >= _BLOCK_HEADER].tobytes()
    wire, numbers = Wire(lambda start, stop: chunk[start:stop]), []
    # A byte for the compression, the length of the sizes, the messages' sizes, and the messages.
    length, at = wire.varint(_CHUNK_HEADER + 1, len(chunk))
    start = end = at + length
    while at < end:
        size, at = wire.varint(at, end)
        numbers.append(wire.number(range(start, start := start + size), 1))
    return numbers
