"""A remote file for libraries that seek about in it."""

import io
from typing import Any

from fsspec.caching import BlockCache

_BLOCK = 2**18
_BLOCKS_KEPT = 32


class RangedFile(io.RawIOBase):
    """Small reads share cached blocks, and a large one is one request for just its bytes.

    The clients' own files read up to 50 MB ahead at each seek.
    """

    def __init__(self, fs: Any, name: str, size: int | None) -> None:
        self._fs, self._name, self._position = fs, name, 0
        # A web server need not tell the size.
        self._whole = fs.cat_file(name) if size is None else None
        self._size = len(self._whole or b"") if size is None else size
        self._blocks = BlockCache(_BLOCK, self._fetch, self._size, _BLOCKS_KEPT)

    def _fetch(self, start: int, stop: int) -> bytes:
        stop = min(stop, self._size)
        if self._whole is not None:
            return bytes(self._whole[start:stop])
        content = self._fs.cat_file(self._name, start=start, end=stop) if start < stop else b""
        if len(content) < stop - start:  # HDF5 would take the rest for zeros
            raise OSError("it has become shorter since it was opened")
        return content

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        if start >= stop:
            return b""
        fetch = self._fetch if stop - start >= _BLOCK else self._blocks._fetch
        content, self._position = fetch(start, stop), stop
        return content

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)
