"""Ranged reads of a remote ArrayRecord shard, although its library opens local paths only.

The library is given a sparse file with the shard's first bytes, its footer and the wanted records,
each in its place. It checks all that it reads against the file's own hashes, so a mistake about
the layout here can fail a read, but cannot change a value.
"""

import contextlib
import dataclasses
import functools
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.store.folders.base import PlainFolder
from shardmill.store.folders.dataset import Folder
from shardmill.store.formats.tfrecord import read_ranges
from shardmill.store.manifest import Shard

# Riegeli's layout. The last block starts with a postscript, which says where the footer is.
_BLOCK, _BLOCK_HEADER, _CHUNK_HEADER, _SIGNATURE = 2**16, 24, 40, 64
_VARINT = rb"[\x80-\xff]*[\x00-\x7f]"
_POSTSCRIPT = re.compile(rb"\x08(%b)\x10\xde\xc0\xeb\xfe" % _VARINT)
_FOOTER_START = re.compile(rb"\x00(%b)(%b)" % (_VARINT, _VARINT))
_FOOTER_ENTRY = re.compile(rb"\x08(%b)(?:\x10%b)?\x18\x01" % (_VARINT, _VARINT))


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
    content = memoryview(read_ranges(folder, shard, starts, sizes) if len(wanted) else b"")
    with tempfile.TemporaryDirectory(prefix="shardmill-") as directory:
        path = os.path.join(directory, "shard")
        with PlainFolder(directory).writing("TMPDIR"), open(path, "wb") as file:
            file.write(skeleton.head)
            for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
                file.seek(start)
                file.write(content[:size])
                content = content[size:]
            file.seek(skeleton.offsets[-1])
            file.write(zlib.decompress(skeleton.tail))
        yield path


def _number(varint: bytes) -> int:
    return sum((byte & 127) << 7 * place for place, byte in enumerate(varint))


@functools.lru_cache(maxsize=2048)
def _skeleton(folder: Folder, shard: Shard) -> _Skeleton:
    def read(start: int, stop: int) -> bytes:
        return read_ranges(folder, shard, np.array([start]), np.array([stop - start]))

    damage, last = folder.damage(shard, "has a damaged footer"), shard.size - _BLOCK
    postscript = read(last, shard.size)
    if not (found := _POSTSCRIPT.search(postscript)) or (footer := _number(found[1])) >= last:
        raise damage
    tail = read(footer, last) + postscript
    places = np.arange(footer, shard.size)
    chunk = np.frombuffer(tail, np.uint8)[places % _BLOCK >= _BLOCK_HEADER].tobytes()
    data = chunk[_CHUNK_HEADER:][: int.from_bytes(chunk[8:16], "little")]
    if not (found := _FOOTER_START.match(data)):
        raise damage
    # After the sizes of its entries, and the first entry, which describes the file.
    entries = _FOOTER_ENTRY.findall(data, found.end(1) + _number(found[1]) + _number(found[2]))
    offsets = [*map(_number, entries), footer]
    if offsets != sorted(set(offsets)):
        raise damage
    return _Skeleton(read(0, _SIGNATURE), zlib.compress(tail, 1), np.array(offsets))
