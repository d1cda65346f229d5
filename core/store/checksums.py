"""CRC-32C, the checksum of TFRecord's frames and of every stored file."""

import functools
from collections.abc import Callable, Iterable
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


def joined(crcs: Iterable[int], size: int) -> int:
    """The checksum of pieces of `size` bytes laid end to end, from each piece's own."""
    total = 0
    for each in crcs:
        total = advance(total, size) ^ each
    return total


@functools.lru_cache(maxsize=64)
def repeated(each: int, size: int, count: int) -> int:
    return joined([each] * count, size)


def advance(value: int, size: int) -> int:
    """What a prefix with this checksum adds, by xor, to the checksum of `size` more bytes."""
    low, second, third, high = _advance_tables(size)
    return (
        low[value & 255] ^ second[value >> 8 & 255] ^ third[value >> 16 & 255] ^ high[value >> 24]
    )


@functools.lru_cache(maxsize=16)
def _advance_tables(size: int) -> list[list[int]]:
    # The map is linear over GF(2), so its values on the 32 single bits define it.
    zeros = np.zeros(size, np.uint8)
    base = crc(zeros)
    tables = []
    for byte in range(4):
        table = [0]
        for bit in range(8):
            image = extend(1 << (8 * byte + bit), zeros) ^ base
            table += [entry ^ image for entry in table]
        tables.append(table)
    return tables
