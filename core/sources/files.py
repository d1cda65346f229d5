"""Finds a source's files, tells their kind, and keeps a few of them open."""

import contextlib
import glob
import posixpath
import threading
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.zip import ZipFileSystem

from shardmill.errors import ShardmillError
from shardmill.sources.container import Container, OpenFile, Parts, natural_order
from shardmill.sources.hdf5 import open_if_plain
from shardmill.sources.netcdf import ClassicNetcdf, Netcdf4
from shardmill.sources.sequence_examples import HEADER, SequenceExamples, is_record_header
from shardmill.sources.zarr_store import ZarrStore

_OPEN_FILES = 32
_ZARR_GROUP_FILES = ("zarr.json", ".zgroup", ".zmetadata")
_HDF5 = b"\x89HDF"
# The NetCDF and HDF5 libraries are not safe for threads, in opening and closing as in reading.
_NETCDF_LOCK = threading.RLock()


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Names the file in whatever a library raises about it: they share no type of error."""
    try:
        yield
    except (ShardmillError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise ShardmillError(
            f"source.path: cannot read {path} ({reason}). Check that it is whole and readable."
        ) from error


class Files:
    """Keeps a few files open. It pickles without them, and without its credentials."""

    def __init__(self, group: str | None, storage_options: dict[str, Any] | None = None) -> None:
        self._group = group.strip("/") if group else None
        self.storage_options = storage_options or {}
        self._open: OrderedDict[str, Container] = OrderedDict()
        self._kinds: dict[str, type[Container]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Files, (self._group,)

    def _locate(self, path: str) -> tuple[Any, str]:
        return fsspec.url_to_fs(path, **self.storage_options)

    def expand(self, patterns: list[str]) -> list[str]:
        """The files that paths and globs name, each once. A glob's are in natural order."""
        paths = []
        for pattern in patterns:
            with reading(pattern):
                fs, name = self._locate(pattern)
                if fs.exists(name):
                    paths.append(pattern)
                    continue
                found = fs.glob(name) if glob.has_magic(name) else []
            found = [each for each in found if not posixpath.basename(each).startswith(".")]
            if not found:
                what = "matches no file" if glob.has_magic(name) else "does not exist"
                raise ShardmillError(f"source.path: {pattern} {what}. Check the path.")
            found.sort(key=natural_order)
            paths += found if isinstance(fs, LocalFileSystem) else map(fs.unstrip_protocol, found)
        return list(dict.fromkeys(paths))

    def stamp(self, path: str) -> list[str]:
        """What a listing says of a file, for the source's fingerprint."""
        fs, name = self._locate(path)
        info = fs.info(name)
        return [str(info.get(key)) for key in ("size", "mtime", "ETag", "etag")]

    def names_in(self, path: str) -> set[str]:
        """What a plain folder holds. Nothing for a file, a glob or a Zarr store."""
        with reading(path):
            fs, name = self._locate(path)
            if not fs.isdir(name) or _is_zarr(fs, name):
                return set()
            return {posixpath.basename(each) for each in fs.ls(name, detail=False)}

    def parts(self, path: str) -> Parts:
        """A file's trajectories."""
        with reading(path), _NETCDF_LOCK, warnings.catch_warnings(action="ignore"):
            return self._container(path).parts()

    def kind(self, path: str) -> type[Container]:
        if path not in self._kinds:
            with reading(path), _NETCDF_LOCK:
                self._container(path)
        return self._kinds[path]

    @contextlib.contextmanager
    def open(self, path: str, part: str = "") -> Iterator[OpenFile]:
        with reading(path):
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
        if _is_zarr(fs, name):
            return ZarrStore(path, fs, name, self._group, self.storage_options)
        if not fs.isfile(name):
            raise ShardmillError(
                f"source.path: {path} is a folder, but no Zarr group. "
                f"To read the files in it, give a glob such as {path}/*.nc."
            )
        head = fs.cat_file(name, 0, 516)
        # MATLAB puts 512 bytes of its own before the HDF5.
        if _HDF5 in (head[:4], head[512:]):
            return open_if_plain(path, fs, name, self._group) or Netcdf4(
                path, fs, name, self._group
            )
        if is_record_header(head[:HEADER]) or ".tfrecord" in posixpath.basename(name):
            return SequenceExamples(path, fs, name)
        if head.startswith(b"PK"):
            archive = ZipFileSystem(fs.open(name), skip_instance_cache=True)
            groups = [key for key in archive.find("") if key.endswith(_ZARR_GROUP_FILES)]
            if not groups:
                raise ShardmillError(f"source.path: {path} holds no Zarr store. Unpack it first.")
            top = min(groups, key=lambda key: key.count("/"))
            return ZarrStore(path, archive, posixpath.dirname(top), self._group, {})
        if head.startswith(b"GRIB"):
            raise ShardmillError(f"source.path: {path} is GRIB. Convert it to NetCDF or Zarr.")
        return ClassicNetcdf(path, fs, name, self._group, head[:4])


def _is_zarr(fs: Any, name: str) -> bool:
    return any(fs.exists(f"{name}/{each}") for each in _ZARR_GROUP_FILES)
