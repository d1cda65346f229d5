"""Finds the messages in a file, and the fields in a message, without reading their values.

ecCodes would pass over a damaged message, and needs a local file and global state for this.
"""

import datetime
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_START = re.compile(rb"GRIB...[\x01\x02]", re.DOTALL)
_TEXT = b"\x01\x03\t\r\n" + bytes(range(32, 127))  # of a bulletin's heading and ending
_LONGEST_PADDING = 4096
_RECORD_MARKS = 8  # the bytes that Fortran puts between two records
_MAY_FOLLOW = {0: (1,), 1: (2, 3), 2: (3,), 3: (4,), 4: (5,), 5: (6,), 6: (7,), 7: (2, 3, 4)}
_EARLIER_BITMAP = 254
_END_OF_PERIOD = {8: 34, 11: 37}  # where the usual product templates have that date
_ANY_DATE = (2001).to_bytes(2) + bytes([1, 1, 0, 0, 0])
_EPOCH = datetime.datetime(1970, 1, 1)

Sections = dict[int, tuple[int, int]]  # by their numbers: the offset and the length


class Header(NamedTuple):
    """A field's sections up to its values, with a fixed date, so that all runs share them."""

    before: bytes
    grid: bytes
    after: bytes

    @property
    def grid_key(self) -> bytes:
        """GRIB 1 may give only the number of a well-known grid."""
        return self.grid or self.before[14:15]


class Found(NamedTuple):
    offset: int
    length: int
    part: int  # from 1 in a message of several fields, and else 0
    issued: int  # in seconds since 1970
    header: Header


def is_grib(head: bytes) -> bool:
    if not (found := re.search(rb"GRIB...[\0-\2]", head, re.DOTALL)):
        return False
    before = head[: found.start()]
    return len(before) in (4, 8) or not before.strip(b"\0").translate(None, _TEXT)


def scan(file: Any) -> Iterator[Found]:
    """Raises a ValueError at whatever is neither a whole message nor padding."""
    offset, length, size = 0, 0, file.seek(0, io.SEEK_END)
    while (offset := _next_message(file, offset, length)) < size:
        try:
            start = _read(file, offset, 16)
            length, fields = _layout(file, offset, start)
            for part, sections in enumerate(fields, len(fields) > 1):
                date, header = _header(file, start, sections)
                yield Found(offset, length, part, int((date - _EPOCH).total_seconds()), header)
        except EOFError:
            raise ValueError(f"the GRIB message at byte {offset:,} is cut short") from None
        except (ValueError, IndexError):
            raise ValueError(f"the GRIB message at byte {offset:,} is damaged") from None
        offset += length


def fields_in(message: memoryview) -> list[Sections]:
    return _layout(io.BytesIO(message), 0, bytes(message[:16]))[1]


def one_field(message: memoryview, part: int) -> memoryview:
    """As a message of its own."""
    if message[:4] != b"GRIB" or message[-4:] != b"7777":
        raise ValueError("it has changed since it was opened")
    if not part:
        return message
    sections = fields_in(message)[part - 1]
    body = b"".join(message[at : at + length] for _, (at, length) in sorted(sections.items()))
    return memoryview(b"".join([message[:8], (len(body) + 20).to_bytes(8), body, b"7777"]))


def _read(file: Any, offset: int, length: int) -> bytes:
    file.seek(offset)
    if len(content := file.read(length)) < length:
        raise EOFError
    return bytes(content)


def _next_message(file: Any, offset: int, last_length: int) -> int:
    """Or the end of the file."""
    file.seek(offset)
    found = _START.search(ahead := file.read(_LONGEST_PADDING + 8))
    between = ahead[: found.start()] if found else ahead
    if not found and re.search(rb"G(R(I(B.{0,3})?)?)?\Z", between, re.DOTALL):
        raise ValueError(f"the GRIB message after byte {offset:,} is cut short")
    # Padding fills ECMWF's 120 bytes, or a disk's block. More zeros may have been a message.
    is_hole = between.count(0) >= max(last_length, 120) and (offset + len(between)) % 512
    is_binary = len(between.translate(None, b"\0" + _TEXT)) > _RECORD_MARKS
    if is_hole or is_binary or len(between) > _LONGEST_PADDING:
        raise ValueError(f"it is damaged: what follows byte {offset:,} is no GRIB message")
    return offset + len(between)


def _layout(file: Any, offset: int, start: bytes) -> tuple[int, list[Sections]]:
    """A message's length, and its fields."""
    return (_edition_1 if start[7] == 1 else _edition_2)(file, offset, start)


def _edition_1(file: Any, offset: int, start: bytes) -> tuple[int, list[Sections]]:
    at, sections, flags = offset + 8, {}, start[15]
    for number in (1, *[2] * (flags >> 7), *[3] * (flags >> 6 & 1), 4):
        sections[number] = at, int.from_bytes(_read(file, at, 3))
        at += sections[number][1]
    length, last = int.from_bytes(start[4:7]), sections[4][1]
    if length >> 23 and last < 120:  # ECMWF's way to give a length above 8 MB
        length = (length - 2**23) * 120 - last + 4
    elif not 0 <= offset + length - 4 - at < 120:
        raise ValueError
    if _read(file, offset + length - 4, 4) != b"7777":
        raise ValueError
    return length, [sections]


def _edition_2(file: Any, offset: int, start: bytes) -> tuple[int, list[Sections]]:
    length = int.from_bytes(start[8:])
    at, end, last, bitmap = offset + 16, offset + length - 4, 0, None
    fields, sections = list[Sections](), Sections()
    while at < end:
        head = _read(file, at, 6)
        size, number = int.from_bytes(head[:4]), head[4]
        if size < 5 or number not in _MAY_FOLLOW[last]:
            raise ValueError
        sections[number] = at, size
        if number == 6 and head[5] == 0:
            bitmap = at, size
        elif number == 6 and head[5] == _EARLIER_BITMAP:
            if bitmap is None:
                raise ValueError
            sections[6] = bitmap
        elif number == 7:
            fields.append(dict(sections))
        at, last = at + size, number
    if (at, last) != (end, 7) or _read(file, end, 4) != b"7777":
        raise ValueError
    return length, fields


def _header(file: Any, start: bytes, sections: Sections) -> tuple[datetime.datetime, Header]:
    first, second = (_read(file, *sections[n]) if n in sections else b"" for n in (1, 2))
    if start[7] == 1:
        year = (first[24] - 1) * 100 + first[12]
        first, date = first[:12] + b"\1\1\1\0\0" + first[17:24] + b"\x15" + first[25:], first[13:17]
        header = Header(b"GRIB\x7f\0\0\1" + first, second, b"")
        return datetime.datetime(year, date[0], date[1], date[2], date[3]), header
    grid, product = _read(file, *sections[3]), _read(file, *sections[4])
    if at := _END_OF_PERIOD.get(int.from_bytes(product[7:9])):
        product = product[:at] + _ANY_DATE + product[at + 7 :]
    before = start[:8] + (2**30).to_bytes(8) + first[:12] + _ANY_DATE + first[19:] + second
    month, day, hour, minute, seconds = first[14:19]
    issued = datetime.datetime(int.from_bytes(first[12:14]), month, day, hour, minute, seconds)
    return issued, Header(before, grid, product)
