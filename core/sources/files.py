"""Finds a source's files, tells their kind, and keeps a few of them open."""

import contextlib
import glob
import os
import posixpath
import statistics
import threading
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.zip import ZipFileSystem

from shardmill.basics.errors import ShardmillError
from shardmill.basics.urls import is_web
from shardmill.remote.locating import locate, reason_of
from shardmill.remote.ranged import RangedFile
from shardmill.sources.formats.base import Container, OpenFile, Parts, natural_order
from shardmill.sources.formats.hdf5 import open_if_plain
from shardmill.sources.formats.netcdf import ClassicNetcdf, Netcdf4
from shardmill.sources.formats.sequence_examples import SequenceExamples, is_record_header
from shardmill.sources.formats.zarr_store import ZarrStore
from shardmill.store.records import HEADER

_OPEN_FILES = 32
_ZARR_GROUP_FILES = ("zarr.json", ".zgroup", ".zmetadata")
_HDF5 = b"\x89HDF"
# The NetCDF and HDF5 libraries are not safe for threads, in opening and closing as in reading.
_NETCDF_LOCK = threading.RLock()


class Files:
    """Keeps a few files open. It pickles without them, and without its credentials."""

    def __init__(self, group: str | None, storage_options: dict[str, Any] | None = None) -> None:
        self._group = group.strip("/") if group else None
        self.storage_options = storage_options or {}
        self._open: OrderedDict[str, Container] = OrderedDict()
        self._kinds: dict[str, type[Container]] = {}
        self._stamps: dict[str, list[str]] = {}
        self._infos: dict[str, dict[str, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Files, (self._group,)

    def _locate(self, path: str) -> tuple[Any, str]:
        return locate(path, self.storage_options)

    @contextlib.contextmanager
    def reading(self, path: str) -> Iterator[None]:
        """Names the file in whatever a library raises about it: they share no type of error."""
        try:
            yield
        except (ShardmillError, MemoryError):
            raise
        except Exception as error:
            is_remote = "://" in path
            remedy = ", and that the store answers and lets you in" if is_remote else ""
            # A traceback would show the client's own words, which may hold credentials.
            raise ShardmillError(
                f"source.path: cannot read {path} ({reason_of(error, self.storage_options)}). "
                f"Check that it is whole and readable{remedy}."
            ) from (None if is_remote else error)

    def _info(self, path: str) -> dict[str, Any]:
        """A store is asked once, and not at all about the files that a glob has listed."""
        if path in self._infos:
            return self._infos[path]
        fs, name = self._locate(path)
        info: dict[str, Any] = _web_info(fs, name) if is_web(path) else fs.info(name)
        if not isinstance(fs, LocalFileSystem):
            self._infos[path] = info
        return info

    def expand(self, patterns: list[str]) -> list[str]:
        """The files that paths and globs name, each once. A glob's are in natural order."""
        paths = []
        for pattern in patterns:
            with self.reading(pattern):
                fs, name = self._locate(pattern)
                is_glob = glob.has_magic(name.partition("?")[0] if is_web(pattern) else name)
                is_local = isinstance(fs, LocalFileSystem)
                if not (is_glob and is_web(pattern)):
                    with contextlib.suppress(*((OSError,) if is_local else (FileNotFoundError,))):
                        self._info(pattern)
                        paths.append(pattern)
                        continue
                listed = {} if not is_glob else _on_disk(name) if is_local else _listed(fs, name)
            found = [each for each in listed if not posixpath.basename(each).startswith(".")]
            if not found:
                what = "matches no file" if is_glob else "does not exist"
                raise ShardmillError(f"source.path: {pattern} {what}. Check the path.")
            found.sort(key=natural_order)
            if is_local or is_web(pattern):
                paths += found
            else:
                infos = {fs.unstrip_protocol(each): listed[each] for each in found}
                self._infos |= infos
                paths += infos
        return list(dict.fromkeys(paths))

    def stamp(self, path: str) -> list[str]:
        """What a listing said of a file before it was first opened. Empty if it says too little."""
        if path not in self._stamps:
            with self.reading(path):
                self._stamps[path] = stamp_of(*self._locate(path), self._info(path))
        return self._stamps[path]

    def is_folder(self, path: str) -> bool:
        """Whether it is a Zarr store whose chunks are files."""
        with self.reading(path):
            fs, name = self._locate(path)
            is_local = isinstance(fs, LocalFileSystem)
            return not (fs.isfile(name) if is_local else self._info(path)["type"] == "file")

    def forget(self) -> None:
        """Makes it look at the files anew."""
        self.close()
        for path in list(self._infos)[:1]:
            self._locate(path)[0].invalidate_cache()
        self._infos.clear()
        self._stamps.clear()

    def names_in(self, path: str) -> set[str]:
        """What a plain folder holds. Nothing for a file, a glob or a Zarr store."""
        with self.reading(path):
            fs, name = self._locate(path)
            if is_web(path) or not fs.isdir(name) or _zarr_file(fs, name):
                return set()
            return {posixpath.basename(each) for each in fs.ls(name, detail=False)}

    def parts(self, path: str) -> Parts:
        """A file's trajectories."""
        with self.reading(path), _NETCDF_LOCK, warnings.catch_warnings(action="ignore"):
            return self._container(path).parts()

    def kind(self, path: str) -> type[Container]:
        if path not in self._kinds:
            with self.reading(path), _NETCDF_LOCK:
                self._container(path)
        return self._kinds[path]

    @contextlib.contextmanager
    def open(self, path: str, part: str = "") -> Iterator[OpenFile]:
        with self.reading(path):
            with _NETCDF_LOCK:
                container = self._container(path)
                file = container.open(part)
                if not container.is_thread_safe:
                    yield file
                    return
            yield file

    def close(self) -> None:
        with _NETCDF_LOCK:
            while self._open:
                self._open.popitem()[1].close()

    def _container(self, path: str) -> Container:
        if path not in self._open:
            with warnings.catch_warnings(action="ignore"):
                self._open[path] = self._open_new(path)
            self._kinds[path] = type(self._open[path])
            if len(self._open) > _OPEN_FILES:
                self._open.popitem(last=False)[1].close()
        self._open.move_to_end(path)
        return self._open[path]

    def _open_new(self, path: str) -> Container:
        fs, name = self._locate(path)
        is_local = isinstance(fs, LocalFileSystem)
        info = self._info(path)
        if self.is_folder(path):
            if is_web(path) or _zarr_file(fs, name):
                return ZarrStore(path, fs, name, self._group)
            endings = (posixpath.splitext(each)[1] for each in self.names_in(path))
            ending = statistics.mode(sorted(filter(None, endings)) or [".nc"])
            raise ShardmillError(
                f"source.path: {path} is a folder, but no Zarr group. "
                f"To read the files in it, give a glob such as {path}/*{ending}."
            )
        self.stamp(path)
        content = name if is_local else RangedFile(fs, name, info["size"])
        if isinstance(content, str):
            head = fs.cat_file(name, start=0, end=516)
        else:
            head = content.read(516)
            content.seek(0)
        # MATLAB puts 512 bytes of its own before the HDF5.
        if _HDF5 in (head[:4], head[512:]):
            return _hdf5(path, content, self._group)
        if is_record_header(head[:HEADER]) or ".tfrecord" in posixpath.basename(name):
            return SequenceExamples(path, fs, name)
        if head.startswith(b"PK"):
            archive = ZipFileSystem(
                fs.open(name) if is_local else content, skip_instance_cache=True
            )
            return ZarrStore(path, archive, _store_in(archive, path), self._group)
        if head.startswith(b"GRIB"):
            raise ShardmillError(f"source.path: {path} is GRIB. Convert it to NetCDF or Zarr.")
        return ClassicNetcdf(path, content, self._group, head[:4])


def stamp_of(fs: Any, name: str, info: dict[str, Any]) -> list[str]:
    """A file's size, and what changes whenever it is written."""
    if isinstance(fs, LocalFileSystem):
        # A copy can keep the time of the last write, but not that of the inode's last change.
        stat = os.stat(name)
        return [str(x) for x in (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)]
    keys = ("generation", "ETag", "etag", "mtime", "LastModified", "Last-Modified", "created")
    return next(([str(info.get("size")), str(info[key])] for key in keys if info.get(key)), [])


def _hdf5(path: str, content: str | RangedFile, group: str | None) -> Container:
    if plain := open_if_plain(path, content, group):
        return plain
    if not isinstance(content, str):
        content.seek(0)
    return Netcdf4(path, content, group)


def _store_in(archive: ZipFileSystem, path: str) -> str:
    """The folder of a zip file's one Zarr store."""
    keys = (key for key in archive.find("") if posixpath.basename(key) in _ZARR_GROUP_FILES)
    folders = set(map(PurePosixPath, map(posixpath.dirname, keys)))
    stores = sorted(str(each) for each in folders if folders.isdisjoint(each.parents))
    if len(stores) != 1:
        what = f"several Zarr stores, such as {stores[0]}" if stores else "no Zarr store"
        raise ShardmillError(f"source.path: {path} holds {what}. Unpack it first.")
    return "" if stores == ["."] else stores[0]


def _zarr_file(fs: Any, name: str) -> str | None:
    """The file that makes a folder a Zarr group."""
    return next(filter(fs.exists, (f"{name.rstrip('/')}/{x}" for x in _ZARR_GROUP_FILES)), None)


def _web_info(fs: Any, url: str) -> dict[str, Any]:
    """To a web server a Zarr store is absent, forbidden, empty or a page of links."""
    failure, info = None, {}
    try:
        info = dict(fs.info(url))
    except Exception as error:
        if getattr(error, "status", 0) not in (401, 403) and type(error) is not FileNotFoundError:
            raise
        failure = error
    is_file = info.get("size") and info.get("mimetype") != "text/html"
    if not is_file and (key := _zarr_file(fs, url)):
        return dict(fs.info(key), type="directory")
    if failure:
        raise failure
    return info


def _on_disk(pattern: str) -> dict[str, dict[str, Any]]:
    """As a shell finds them. fsspec would pass over linked folders, and look into hidden ones."""
    # A folder that exists is meant as it is spelled, even with brackets in its name.
    root = next(folder for folder in Path(pattern).parents if os.path.isdir(folder))
    found = glob.glob(str(Path(pattern).relative_to(root)), root_dir=root, recursive=True)
    once: dict[Path, str] = {}  # where `latest` is a link to a folder beside it, the folder counts
    for path in sorted((root / each for each in found), key=lambda x: (x.parent.is_symlink(), x)):
        once.setdefault(path.parent.resolve() / path.name, path.as_posix())
    return {path: {} for path in once.values()}


def _listed(fs: Any, pattern: str) -> dict[str, dict[str, Any]]:
    """Left to itself, fsspec passes over a folder that a store fails to list."""

    def on_error(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    options = {"on_error": on_error} if fs.async_impl else {}
    return dict(fs.glob(pattern, detail=True, **options))
