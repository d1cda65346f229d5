"""The members of zips, as temporary files: what is deflated cannot be read from the middle."""

import contextlib
import os
import posixpath
import shutil
import tempfile
import threading
import weakref
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

Opener = Callable[[str], Any]  # from a path to an open file of bytes
_PIECE = 2**23


class Zips:
    """Has the paths `ARCHIVE/NAME`. It pickles without its copies."""

    def __init__(self, members: dict[str, tuple[str, str]] | None = None) -> None:
        self._members = members or {}
        self._directories: dict[str, dict[str, zipfile.ZipInfo]] = {}
        self._copies: OrderedDict[str, _Copy] = OrderedDict()
        self._last: tuple[str, zipfile.ZipFile] | None = None
        self._opened, self._lock = contextlib.ExitStack(), threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Zips, (self._members,)

    def __contains__(self, path: str) -> bool:
        return path in self._members

    def only(self, paths: list[str]) -> "Zips":
        return Zips({path: self._members[path] for path in paths if path in self})

    def add(self, archive: str, name: str) -> str:
        self._members[path := f"{archive}/{name}"] = archive, name
        return path

    def directory(self, archive: str, opener: Opener) -> dict[str, zipfile.ZipInfo]:
        with self._lock:
            if archive not in self._directories:
                entries = self._archive(archive, opener).infolist()
                self._directories[archive] = {each.filename: each for each in entries}
            return self._directories[archive]

    def entry(self, path: str, opener: Opener) -> zipfile.ZipInfo:
        archive, name = self._members[path]
        return self.directory(archive, opener)[name]

    def stamp(self, path: str, opener: Opener) -> list[str]:
        """It stays the same when the zip is written again, with more members."""
        entry = self.entry(path, opener)
        return [str(entry.file_size), str(entry.CRC)]

    def head(self, archive: str, name: str, opener: Opener) -> bytes:
        with self._lock, self._archive(archive, opener).open(name) as member:
            return member.read(1024)

    def unpacked(self, path: str, opener: Opener) -> str:
        """The name of its copy. Older copies go once they take more room than is left."""
        with self._lock:
            if path not in self._copies:
                archive, name = self._members[path]
                size = self.entry(path, opener).file_size
                spare = shutil.disk_usage(tempfile.gettempdir()).free - 2 * size
                spare -= sum(each.size for each in self._copies.values())
                while self._copies and spare < 0:
                    oldest = self._copies.popitem(last=False)[1]
                    oldest.remove()
                    spare += 2 * oldest.size
                with self._archive(archive, opener).open(name) as member:
                    self._copies[path] = _Copy(member, posixpath.basename(name))
            self._copies.move_to_end(path)
            return self._copies[path].name

    def is_packed(self, path: str) -> bool:
        """Whether it is a member that has no copy now."""
        return path in self._members and path not in self._copies

    def forget(self) -> None:
        self._directories.clear()

    def close(self) -> None:
        with self._lock:
            self._last = None
            self._opened.close()
            while self._copies:
                self._copies.popitem()[1].remove()

    def _archive(self, archive: str, opener: Opener) -> zipfile.ZipFile:
        if not self._last or self._last[0] != archive:
            self._last = None
            self._opened.close()
            self._last = archive, zipfile.ZipFile(self._opened.enter_context(opener(archive)))
        return self._last[1]


class _Copy:
    """It keeps the member's name, which may tell its format. Reading to the end checks the CRC."""

    def __init__(self, member: Any, name: str) -> None:
        folder = tempfile.mkdtemp(prefix="shardmill-zip-")
        self.remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.name = os.path.join(folder, os.path.basename(name))
        with open(self.name, "wb") as file:
            shutil.copyfileobj(member, file, _PIECE)
            self.size = file.tell()
