"""Walks protobuf's wire format in a file, reading only the bytes that it looks at."""

from collections.abc import Callable, Iterator

_WINDOW = 4096
_FIXED_SIZES = {1: 8, 5: 4}


class MalformedError(Exception):
    """The bytes are no protobuf message, or not the expected one."""


class Wire:
    """A span is a `range` of offsets in the file."""

    def __init__(self, fetch: Callable[[int, int], bytes]) -> None:
        self._fetch, self._start, self._window = fetch, 0, b""

    def read(self, span: range) -> bytes:
        if not self._start <= span.start <= span.stop <= self._start + len(self._window):
            self._start = span.start
            self._window = self._fetch(span.start, max(span.stop, span.start + _WINDOW))
        return self._window[span.start - self._start : span.stop - self._start]

    def varint(self, start: int, stop: int) -> tuple[int, int]:
        """Its value, and the offset after it."""
        value = 0
        for index, byte in enumerate(self.read(range(start, min(start + 10, stop)))):
            value |= (byte & 127) << 7 * index
            if byte < 128:
                return value, start + index + 1
        raise MalformedError

    def fields(self, message: range, number: int) -> Iterator[range]:
        """The content of each field with this number."""
        at = message.start
        while at < message.stop:
            tag, start = self.varint(at, message.stop)
            if tag & 7 == 2:
                size, start = self.varint(start, message.stop)
                at = start + size
            elif tag & 7 == 0:
                at = self.varint(start, message.stop)[1]
            elif tag & 7 in _FIXED_SIZES:
                at = start + _FIXED_SIZES[tag & 7]
            else:
                raise MalformedError
            if at > message.stop or not tag >> 3:
                raise MalformedError
            if tag >> 3 == number:
                yield range(start, at)

    def field(self, message: range, number: int) -> range:
        """The first with this number. An absent field is an empty one."""
        return next(self.fields(message, number), range(0))

    def number(self, message: range, number: int) -> int:
        """The first whole number in a field, packed or not. An absent field is 0."""
        content = self.field(message, number)
        return self.varint(content.start, content.stop)[0] if content else 0

    def mapping(self, message: range) -> dict[str, range]:
        """Of a message whose first field maps text to messages."""
        return {
            self.read(self.field(entry, 1)).decode(errors="replace"): self.field(entry, 2)
            for entry in self.fields(message, 1)
        }
