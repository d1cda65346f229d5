"""CRC-32C, the checksum of TFRecord's frames and of every stored file."""

import functools
from collections.abc import Callable
from typing import IO, Any, TypeVar

import fastcrc
import numpy as np
import numpy.typing as npt

Bytes = npt.NDArray[np.uint8]
Words = npt.NDArray[np.uint32]
_Crcs = TypeVar("_Crcs", int, Words)
_MASK = 0xA282EAD8

crc: Callable[[Any], int] = fastcrc.crc32.iscsi  # which frees the GIL from 16 KiB on


def extend(value: int, more: Any) -> int:
    return fastcrc.crc32.iscsi(more, value)


def of_stream(stream: IO[bytes]) -> int:
    total = 0
    while piece := stream.read(4 * 2**20):
        total = extend(total, piece)
    return total


def masked(crcs: _Crcs) -> _Crcs:
    """TFRecord stores a checksum rotated and offset. This takes one, or an array of them."""
    return ((crcs >> 15 | crcs << 17) + _MASK) & 0xFFFFFFFF  # type: ignore[return-value]


def unmask(words: Words) -> Words:
    rotated = words - _MASK
    return ((rotated << 15) | (rotated >> 17)).astype(np.uint32)


@functools.lru_cache(maxsize=64)
def of_pairs(following: int) -> Words:
    """What each two bytes add, by xor, to a checksum, with this many bytes after them."""
    zeros, table = bytes(following), np.zeros(1, np.uint32)
    for bit in range(16):
        image = crc((1 << bit).to_bytes(2, "little") + zeros) ^ crc(bytes(2) + zeros)
        table = np.concatenate([table, table ^ np.uint32(image)])
    return table


def joined(crcs: Words, size: int) -> int:
    """The checksum of pieces of `size` bytes laid end to end, from each piece's own."""
    while len(crcs) > 1:  # the first of an odd number is paired with nothing
        odd = len(crcs) % 2
        pairs = advance(crcs[odd::2], size) ^ crcs[odd + 1 :: 2]
        crcs, size = np.concatenate([crcs[:odd], pairs]), 2 * size
    return int(crcs.sum())


@functools.lru_cache(maxsize=64)
def repeated(each: int, size: int, count: int) -> int:
    return joined(np.full(count, each, np.uint32), size)


def advance(crcs: _Crcs, size: int) -> _Crcs:
    """What a prefix with this checksum adds, by xor, to the checksum of `size` more bytes."""
    low, second, third, high = _advance_tables(size)
    found = low[crcs & 255] ^ second[crcs >> 8 & 255] ^ third[crcs >> 16 & 255] ^ high[crcs >> 24]
    return int(found) if isinstance(crcs, int) else found


@functools.lru_cache(maxsize=1024)
def _advance_tables(size: int) -> Words:
    """The map is linear over GF(2), so it is known from each value of each byte."""
    if size > 1:
        return advance(_advance_tables(size // 2), size - size // 2)
    zeros, values = bytes(size), (x << shift for shift in (0, 8, 16, 24) for x in range(256))
    return np.array([extend(x, zeros) ^ crc(zeros) for x in values], np.uint32).reshape(4, 256)
