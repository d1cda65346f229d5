"""A dataset's folder, local or remote: its files, its versions and the commit."""

import contextlib
import datetime
import errno
import functools
import os
import posixpath
import re
import uuid
from collections.abc import Iterable, Iterator
from typing import IO, Any

from fsspec.implementations.local import LocalFileSystem

from shardmill import urls
from shardmill.errors import DamagedDatasetError, ShardmillError
from shardmill.remote.locating import is_in_bucket, locate, reason_of
from shardmill.store import checksums
from shardmill.store.manifest import File, Manifest

MARKER = "shardmill.txt"
_PIECE = 8 * 2**20
_OURS = {MARKER, "versions", "data", "scratch"}
# File browsers and file systems put these into any folder.
_INCIDENTAL = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
# Users put files beside the shards, such as another library's indexes.
_DATA_FILE = re.compile(
    r"data/[^/]+/[^/]+-[0-9a-f]{8,}\.(tfrecord|index|array_record|npz|json\.zst)"
)


def _written_at(info: dict[str, Any]) -> float:
    """Each file system has its own key and type. Without any, the file counts as new."""
    keys = ("mtime", "LastModified", "updated", "created")
    when = next((info[key] for key in keys if info.get(key)), datetime.datetime.now())
    when = datetime.datetime.fromisoformat(when) if isinstance(when, str) else when
    return float(when.timestamp() if isinstance(when, datetime.datetime) else when)


class Folder:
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

    def data_files(self, build: str = "") -> dict[str, dict[str, Any]]:
        """Those that shardmill has written, of one build or of all."""
        found = self.files_in(f"data/{build}".rstrip("/"))
        return {name: info for name, info in found.items() if _DATA_FILE.fullmatch(name)}

    def is_marked(self) -> bool:
        return MARKER in self.entries()

    def versions(self) -> list[int]:
        names = self.entries("versions")
        return sorted(int(name[:-5]) for name in names if re.fullmatch(r"[1-9]\d*\.json", name))

    def manifest(self, version: int | None = None) -> Manifest:
        versions = self.versions()
        if not versions:
            raise ShardmillError(
                f"{self.location}: holds no shardmill dataset. "
                "Give the `output.path` of a build that has finished."
            )
        if version is not None and version not in versions:
            known = ", ".join(map(str, versions))
            raise ShardmillError(f"{self.location}: has no version {version!r}; it has {known}.")
        name = f"versions/{version or versions[-1]}.json"
        return Manifest.parse(self.fetch(name), self.path(name))

    def damage(self, file: File, what: str) -> DamagedDatasetError:
        return DamagedDatasetError(
            f"{self.path(file.path)}: {what}. "
            "Restore the file, or build the dataset again with --full."
        )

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

    def check_size(self, file: File) -> None:
        try:
            with self.reading(file.path):
                size = self.fs.size(self.path(file.path))
        except FileNotFoundError:
            size = None
        self._require_size(file, size)

    def _require_size(self, file: File, size: int | None) -> None:
        if size is None:
            raise self.damage(file, "is absent")
        if size != file.size:
            raise self.damage(file, f"has {size:,} bytes and should have {file.size:,}")

    def lacking(self, files: Iterable[File]) -> File | None:
        """The first that is absent or has another size. One listing shows that for a folder."""
        listings = functools.cache(self.files_in)
        for file in files:
            if listings(posixpath.dirname(file.path)).get(file.path, {}).get("size") != file.size:
                return file
        return None

    def check_sizes(self, files: Iterable[File]) -> None:
        if file := self.lacking(files):
            self.check_size(file)

    def read(self, file: File) -> bytes:
        """A whole file, checked against the manifest."""
        try:
            content = self.fetch(file.path)
        except FileNotFoundError:
            raise self.damage(file, "is absent") from None
        self._require_size(file, len(content))
        if checksums.crc(content) != file.crc32c:
            raise self.damage(file, "does not match its checksum")
        return content

    def is_whole(self, file: File) -> bool:
        """Reads all of it."""
        if not self.fs.isfile(path := self.path(file.path)) or self.fs.size(path) != file.size:
            return False
        crc = 0
        for start in range(0, file.size, _PIECE):
            crc = checksums.extend(crc, self.fetch(file.path, start, start + _PIECE))
        return crc == file.crc32c

    def check_usable(self) -> None:
        """Refuses a folder that holds anything but a dataset. Writes nothing."""
        if self.fs.isfile(self._root):
            raise ShardmillError(f"output.path: {self.location} is a file. Name a folder.")
        entries = set(self.entries()) - _INCIDENTAL
        if foreign := sorted(entries - _OURS if MARKER in entries else entries):
            raise ShardmillError(
                f"output.path: {self.location} holds files that shardmill did not write "
                f"({', '.join(foreign[:3])}). Name a new or empty folder, or move them."
            )
        if self.versions():
            self.manifest()

    def mark(self) -> None:
        if not self.is_marked():
            self.check_usable()
            self._make("")
            self.write(MARKER, b"A shardmill dataset. The highest of versions/ lists its files.\n")

    def begin(self, build: str) -> None:
        """Makes room for a build's files, in `data/BUILD` and `scratch/BUILD`."""
        self.check_usable()
        self.mark()
        for name in ("versions", f"scratch/{build}", f"data/{build}"):
            self._make(name)

    def _make(self, name: str) -> None:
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
        if self.is_local:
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
        if self.is_local:
            with contextlib.suppress(FileNotFoundError):
                self.fs.rm(self.path(name), recursive=True)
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

    def has_committed(self, build: str, version: int) -> bool:
        return version in self.versions() and self.manifest(version).build == build

    def version_of(self, build: str) -> int | None:
        newest_first = reversed(self.versions())
        return next((each for each in newest_first if self.manifest(each).build == build), None)

    def is_in_use(self, build: str) -> bool:
        """Its own version may be pruned while later ones still list its files."""
        return any(build in self.manifest(each).builds() for each in reversed(self.versions()))

    def require_next(self, build: str, version: int) -> None:
        """That no other build has made this version, or a later one while `prune` took this one."""
        if max(self.versions(), default=0) >= version and not self.has_committed(build, version):
            raise ShardmillError(
                f"output.path: another build committed version {version} of {self.location} "
                "while this one ran. That version stands; build again to add one."
            )

    def commit(self, manifest: Manifest) -> None:
        """Makes the manifest appear, whole and in one step, unless its version exists."""
        content = manifest.model_dump_json(indent=1).encode()
        target = self.path(f"versions/{manifest.version}.json")
        self.require_next(manifest.build, manifest.version)
        for name in (f"data/{manifest.build}", "data", ""):
            self.sync(name)
        with self.writing(), contextlib.suppress(FileExistsError):
            if self.is_local:
                draft = self.write(f"scratch/{manifest.build}/{uuid.uuid4().hex}.json", content)
                os.link(self.path(draft.path), target)
            elif manifest.version not in self.versions():  # not every store enforces the mode
                self.fs.pipe_file(target, content, mode="create")
        self.sync("versions")
        self.require_next(manifest.build, manifest.version)

    def abandon(self, build: str) -> None:
        """Removes what a failed build wrote, unless it failed only after its commit."""
        if not self.is_in_use(build):
            self.remove(f"data/{build}")
        self.remove(f"scratch/{build}")
