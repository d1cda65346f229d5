"""Lists, reads and writes the files in any folder, local or remote, with errors that name them."""

import contextlib
import datetime
import errno
import os
import posixpath
import shutil
from collections.abc import Iterator
from typing import IO, Any

from fsspec.implementations.local import LocalFileSystem

from shardmill.basics import urls
from shardmill.basics.errors import ShardmillError
from shardmill.remote.locating import is_in_bucket, locate, reason_of
from shardmill.store import checksums
from shardmill.store.manifest import File


def _written_at(info: dict[str, Any]) -> float:
    """Each file system has its own key and type. Without any, the file counts as new."""
    keys = ("mtime", "LastModified", "updated", "created")
    when = next((info[key] for key in keys if info.get(key)), datetime.datetime.now())
    when = datetime.datetime.fromisoformat(when) if isinstance(when, str) else when
    return float(when.timestamp() if isinstance(when, datetime.datetime) else when)


class PlainFolder:
    """Names are paths from the folder, with forward slashes."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        try:
            self.fs, self._root = locate(os.fspath(location))
        except Exception as error:  # the stores' clients share no type of error
            raise ShardmillError(f"{location}: cannot be opened. {reason_of(error)}") from None
        self.is_local = isinstance(self.fs, LocalFileSystem)
        url = urls.public(os.fspath(location)).rstrip("/")
        self.location: str = self._root if self.is_local else url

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

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Turns a store's failure into an error that names the file. That is no damage."""
        try:
            yield
        except (FileNotFoundError, NotADirectoryError, ShardmillError, MemoryError):
            raise
        except Exception as error:
            if self.is_local:
                raise
            raise ShardmillError(
                f"{self.path(name)}: cannot be read ({reason_of(error)}). Check that the store "
                "answers and that your credentials allow it, and try again."
            ) from None

    def fetch(self, name: str, start: int | None = None, stop: int | None = None) -> bytes:
        """A file or a range of it, unchecked."""
        with self.reading(name):
            content: bytes = self.fs.cat_file(self.path(name), start=start, end=stop)
        return content

    def make(self, name: str) -> None:
        if not is_in_bucket(self.location):  # which has no folders: s3fs would make the bucket
            with self.writing():
                self.fs.makedirs(self.path(name).rstrip("/"), exist_ok=True)

    @contextlib.contextmanager
    def writing(self, setting: str = "output.path") -> Iterator[None]:
        """Turns a refusal by the file system into an error that names the folder."""
        try:
            yield
        except (ShardmillError, MemoryError):
            raise
        except Exception as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                remedy = "The disk is full: free some space"
            elif not self.is_local:  # the stores' clients share no type of error
                remedy = "Check that the bucket exists, answers and lets you write"
            elif isinstance(error, OSError):
                remedy = "Check it"
            else:
                raise
            raise ShardmillError(
                f"{setting}: cannot write to {self.location} ({reason_of(error)}). "
                f"{remedy}, or name another folder. Earlier versions are unharmed."
            ) from (error if self.is_local else None)

    @contextlib.contextmanager
    def create(self, name: str, *, durable: bool = True) -> Iterator[IO[bytes]]:
        with self.writing(), self.fs.open(self.path(name), "wb") as file:
            try:
                yield file
                if not self.is_local:
                    file.close()
            except BaseException:
                if is_in_bucket(self.location):  # where closing would publish what is there
                    with contextlib.suppress(Exception):
                        file.discard()
                    file.closed = True
                raise
            if durable and self.is_local:
                file.flush()
                os.fsync(file.fileno())

    @contextlib.contextmanager
    def update(self, name: str) -> Iterator[IO[bytes]]:
        """A local file that other threads and processes are writing other parts of."""
        flags = os.O_WRONLY | os.O_CREAT
        with self.writing(), open(os.open(self.path(name), flags, 0o666), "wb") as file:
            yield file

    def write(self, name: str, content: bytes) -> File:
        # gcsfs sends one request, whose boundary has a bare LF. A CR before it passes for its own.
        if self.is_local or content.endswith(b"\r"):
            with self.create(name) as file:
                file.write(content)
        else:
            with self.writing():
                self.fs.pipe_file(self.path(name), content)
        return File(path=name, size=len(content), crc32c=checksums.crc(content))

    def sync(self, name: str) -> None:
        """Forces a local file, or a local folder's entries, to the disk."""
        if self.is_local:
            with self.writing():
                descriptor = os.open(self.path(name), os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def remove(self, name: str) -> None:
        """Another attempt may be removing it too, or adding a file that it will then remove."""
        if self.is_local:
            shutil.rmtree(self.path(name), ignore_errors=True)  # goes on past what has vanished
            try:
                self.fs.rm(self.path(name), recursive=True)  # says why anything is left
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                    raise
            return
        with self.writing(), contextlib.suppress(FileNotFoundError):
            if found := self.fs.find(self.path(name)):
                self.fs.rm(found)

    def remove_if_empty(self, name: str) -> None:
        if self.is_local:
            with contextlib.suppress(OSError):
                os.rmdir(self.path(name))

    def delete(self, names: list[str]) -> None:
        """Files, which another attempt may be deleting too."""
        with self.writing():
            for group in [[name] for name in names] if self.is_local else [names] * bool(names):
                with contextlib.suppress(FileNotFoundError):
                    self.fs.rm([self.fs._strip_protocol(self.path(name)) for name in group])
