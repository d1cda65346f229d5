"""Finds and opens a source's files: Zarr stores, zipped or not, and NetCDF."""

import contextlib
import dataclasses
import glob
import posixpath
import re
import threading
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import fsspec
import numpy as np
import xarray
import zarr
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.zip import ZipFileSystem

from shardmill.errors import ShardmillError

REPEATED = "_repeated"
_OPEN_FILES = 32
_ZARR_GROUP_FILES = ("zarr.json", ".zgroup", ".zmetadata")
# The NetCDF and HDF5 libraries are not safe for threads, in opening and closing as in reading.
_NETCDF_LOCK = threading.RLock()
# Dates stay numbers: `shardmill.calendars` reads them for any year, and without objects.
_DECODING: dict[str, Any] = {
    "chunks": None,
    "cache": False,
    "decode_times": False,
    "decode_timedelta": False,
    "create_default_indexes": False,
}


@dataclasses.dataclass(frozen=True)
class Store:
    """A Zarr group, and where its keys can be listed."""

    group: zarr.Group
    fs: Any
    root: str


@dataclasses.dataclass(frozen=True)
class OpenFile:
    dataset: xarray.Dataset
    store: Store | None = None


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


def _rename_repeated_dims(dataset: xarray.Dataset) -> None:
    """xarray cannot index `adjacency(x, x)`, so it becomes `adjacency(x, x_repeated)`."""
    for variable in dataset.variables.values():
        if len(set(dims := variable.dims)) < len(dims):
            variable.dims = [f"{dim}{REPEATED * dims[:i].count(dim)}" for i, dim in enumerate(dims)]


class Files:
    """Keeps a few files open. It pickles without them, and without its credentials."""

    def __init__(self, group: str | None, storage_options: dict[str, Any] | None = None) -> None:
        self._group = group.strip("/") if group else None
        self.storage_options = storage_options or {}
        self._open: OrderedDict[str, OpenFile] = OrderedDict()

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
            found.sort(key=lambda text: re.sub(r"\d+", lambda run: run[0].zfill(24), text))
            paths += found if isinstance(fs, LocalFileSystem) else map(fs.unstrip_protocol, found)
        return list(dict.fromkeys(paths))

    def stamp(self, path: str) -> list[str]:
        """What a listing says of a file, for the source's fingerprint."""
        fs, name = self._locate(path)
        info = fs.info(name)
        return [str(info.get(key)) for key in ("size", "mtime", "ETag", "etag")]

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[OpenFile]:
        with reading(path):
            with _NETCDF_LOCK:
                if path not in self._open:
                    with warnings.catch_warnings():
                        warnings.simplefilter("ignore")
                        self._open[path] = self._open_new(path)
                        _rename_repeated_dims(self._open[path].dataset)
                    if len(self._open) > _OPEN_FILES:
                        self._open.popitem(last=False)[1].dataset.close()
                self._open.move_to_end(path)
                if (file := self._open[path]).store is None:
                    yield file
                    return
            yield file

    def close(self) -> None:
        with _NETCDF_LOCK:
            while self._open:
                self._open.popitem()[1].dataset.close()

    def _open_new(self, path: str) -> OpenFile:
        fs, name = self._locate(path)
        if any(fs.exists(f"{name}/{each}") for each in _ZARR_GROUP_FILES):
            return self._open_zarr(path, fs, name)
        if not fs.isfile(name):
            raise ShardmillError(
                f"source.path: {path} is a folder, but no Zarr group. "
                f"To read the files in it, give a glob such as {path}/*.nc."
            )
        signature = fs.cat_file(name, 0, 4)
        if signature.startswith(b"PK"):
            archive = ZipFileSystem(fs.open(name), skip_instance_cache=True)
            groups = [key for key in archive.find("") if key.endswith(_ZARR_GROUP_FILES)]
            if not groups:
                raise ShardmillError(f"source.path: {path} holds no Zarr store. Unpack it first.")
            top = min(groups, key=lambda key: key.count("/"))
            return self._open_zarr(path, archive, posixpath.dirname(top))
        if signature == b"GRIB":
            raise ShardmillError(f"source.path: {path} is GRIB. Convert it to NetCDF or Zarr.")
        return self._open_netcdf(path, fs, name, signature)

    def _open_netcdf(self, path: str, fs: Any, name: str, signature: bytes) -> OpenFile:
        is_local = isinstance(fs, LocalFileSystem)
        # The NetCDF library reads zeros past the end of a classic file; SciPy refuses.
        is_classic = signature in (b"CDF\x01", b"CDF\x02")
        engine = "scipy" if is_classic else "netcdf4" if is_local else "h5netcdf"
        dataset = xarray.open_dataset(
            name if is_local else fs.open(name), engine=engine, group=self._group, **_DECODING
        )
        if signature == b"CDF\x05" and fs.size(name) < sum(
            each.size * np.dtype(each.encoding.get("dtype", "u1")).itemsize
            for each in dataset.variables.values()
        ):
            raise ShardmillError(f"source.path: {path} is cut short. Fetch it again.")
        return OpenFile(dataset)

    def _open_zarr(self, path: str, fs: Any, root: str) -> OpenFile:
        store: Any
        if isinstance(fs, LocalFileSystem):
            store = zarr.storage.LocalStore(root, read_only=True)
        elif isinstance(fs, ZipFileSystem):
            store = zarr.storage.FsspecStore.from_mapper(fs.get_mapper(root), read_only=True)
        else:
            options = self.storage_options or None
            store = zarr.storage.FsspecStore.from_url(path, options, read_only=True)
        group = zarr.open_group(store, mode="r")
        if self._group:
            if not isinstance(inner := group.get(self._group), zarr.Group):
                raise ShardmillError(f"source.group: {path} has no group {self._group!r}.")
            group = inner
        try:
            dataset = xarray.open_dataset(store, engine="zarr", group=self._group, **_DECODING)
        except KeyError as error:
            if "dimension" not in str(error).lower():
                raise
            raise ShardmillError(
                f"source.path: the arrays in {path} have no dimension names, so their time axis "
                "is unknown. Add `dimension_names` (Zarr 3) or `_ARRAY_DIMENSIONS` (Zarr 2)."
            ) from None
        return OpenFile(dataset, Store(group, fs, posixpath.join(root, self._group or "")))
