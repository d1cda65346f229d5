"""A field's values. NumPy unpacks the plainest packing, to the same bits as ecCodes does."""

import math
import struct

import numpy as np

from shardmill.sources.formats.grib.codes import opened
from shardmill.sources.formats.grib.messages import fields_in

_NO_BITMAP = 255
_CCSDS = (42).to_bytes(2)


def unpacked(message: memoryview, size: int) -> np.ndarray:
    """In the message's order, with NaN where it has none."""
    own = {n: message[at : at + length] for n, (at, length) in fields_in(message)[0].items()}
    if (values := _simple(own, size)) is not None:
        return values
    with opened(message) as field:  # float32 is faster for CCSDS, and not offered for all others
        return field.values(np.float32 if 5 in own and own[5][9:11] == _CCSDS else np.float64)


def _simple(own: dict[int, memoryview], size: int) -> np.ndarray | None:
    """If they are `reference + whole bytes * 2**exponent`, which float32 rounds only once."""
    if 5 not in own:  # edition 1
        if 3 in own or own[4][3] >> 4:  # a bitmap, or another packing
            return None
        exponent, ibm, bits = struct.unpack_from(">HIB", own[4], 4)
        reference = (-1) ** (ibm >> 31) * math.ldexp(ibm % 2**24, 4 * (ibm >> 24 & 127) - 280)
        has_decimals, data, start = any(own[1][26:28]), own[4], 11
        count = (8 * (len(data) - start) - data[3]) // max(bits, 1)
    else:
        if own[6][5] != _NO_BITMAP or any(own[5][9:11]):
            return None
        count, _, reference, exponent, has_decimals, bits = struct.unpack_from(">IHfHHB", own[5], 5)
        data, start = own[7], 5
    fits = exponent % 2**15 < 100 and (not reference or 1e-30 < abs(reference) < 1e30)
    is_whole = count == size and len(data) >= start + size * bits // 8
    if has_decimals or bits not in (8, 16, 24) or not (fits and is_whole):
        return None
    if bits == 24:  # each with the byte before it
        numbers = np.ndarray(size, ">u4", data, start - 1, (3,)) & 0xFFFFFF
    else:
        numbers = np.frombuffer(data, f">u{bits // 8}", size, start)
    values = numbers.astype(np.float32)
    values *= 2.0 ** ((-1) ** (exponent >> 15) * (exponent % 2**15))
    values += reference
    return values
