"""What any folder can do with its files, with errors that name them."""

import abc
import datetime
import errno
import posixpath
from contextlib import AbstractContextManager
from typing import IO, Any, ClassVar

from shardmill.basics.errors import ShardmillError
from shardmill.remote.locating import reason_of
from shardmill.store import checksums
from shardmill.store.manifest import File


def _written_at(info: dict[str, Any]) -> float:
    """Each file system has its own key and type. Without any, the file counts as new."""
    keys = ("mtime", "LastModified", "updated", "created")
    when = next((info[key] for key in keys if info.get(key)), datetime.datetime.now())
    when = datetime.datetime.fromisoformat(when) if isinstance(when, str) else when
    return float(when.timestamp() if isinstance(when, datetime.datetime) else when)


class PlainFolder(abc.ABC):
    """Names are paths from the folder, with forward slashes."""

    # Its files have paths that the system's own calls take, it has a lock, and a read is cheap.
    is_local: ClassVar[bool]

    def __init__(self, fs: Any, location: str) -> None:
        self.fs, self.location = fs, location

    def path(self, name: str) -> str:
        """The path or URL of a file, as other programs take it."""
        return posixpath.join(self.location, name)

    def entries(self, name: str = "") -> list[str]:
        self.fs.invalidate_cache()
        folder = self.fs._strip_protocol(self.path(name))
        try:
            with self.reading(name):
                found = self.fs.ls(folder, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(posixpath.basename(each) for each in found if each.rstrip("/") != folder)

    def files_in(self, name: str) -> dict[str, dict[str, Any]]:
        """All files below a folder, by name, with their `size` and last write's `time`."""
        self.fs.invalidate_cache()
        folder = self.fs._strip_protocol(self.path(name))
        with self.reading(name):
            found = self.fs.find(folder, detail=True)
        return {
            name + path.removeprefix(folder): {"size": info["size"], "time": _written_at(info)}
            for path, info in found.items()
            if path != folder and not path.endswith("/")
        }

    def fetch(self, name: str, start: int | None = None, stop: int | None = None) -> bytes:
        """A file or a range of it, unchecked."""
        with self.reading(name):
            content: bytes = self.fs.cat_file(self.path(name), start=start, end=stop)
        return content

    def write(self, name: str, content: bytes) -> File:
        self._put(name, content)
        return File(path=name, size=len(content), crc32c=checksums.crc(content))

    def _put(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    def _refusal(self, setting: str, error: Exception, remedy: str) -> ShardmillError:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            remedy = "The disk is full: free some space"
        return ShardmillError(
            f"{setting}: cannot write to {self.location} ({reason_of(error)}). "
            f"{remedy}, or name another folder. Earlier versions are unharmed."
        )

    @abc.abstractmethod
    def reading(self, name: str) -> AbstractContextManager[None]:
        """Turns a store's failure into an error that names the file. That is no damage."""

    @abc.abstractmethod
    def writing(self, setting: str = "output.path") -> AbstractContextManager[None]:
        """Turns a refusal by the file system into an error that names the folder."""

    @abc.abstractmethod
    def make(self, name: str) -> None:
        """A folder, and those above it."""

    @abc.abstractmethod
    def create(self, name: str, *, durable: bool = True) -> AbstractContextManager[IO[bytes]]: ...

    @abc.abstractmethod
    def update(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """As `create`, but a file that others are reading or writing is at no time cut short."""

    @abc.abstractmethod
    def local_path(self, name: str) -> AbstractContextManager[str]:
        """For a library that writes to local paths only. Afterwards, the file is in the folder."""

    @abc.abstractmethod
    def publish(self, name: str, content: bytes, scratch: str) -> None:
        """Makes a file appear whole and in one step, unless it exists. `scratch` is a folder."""

    @abc.abstractmethod
    def attempt_at(self, content: bytes) -> str:
        """A suffix for a file's name, with which two attempts at it do not harm each other."""

    @abc.abstractmethod
    def sync(self, name: str) -> None:
        """Makes a file, or a folder's entries, outlast a loss of power."""

    @abc.abstractmethod
    def remove(self, name: str) -> None:
        """A folder, which another attempt may be removing too, or adding a file to."""

    @abc.abstractmethod
    def remove_if_empty(self, name: str) -> None: ...

    @abc.abstractmethod
    def delete(self, names: list[str]) -> None:
        """Files, which another attempt may be deleting too."""
