"""NetCDF files, classic or on HDF5."""

import functools
import os
import posixpath
from typing import Any

import numpy as np
import xarray

from shardmill.basics.errors import ShardmillError
from shardmill.remote.ranged import RangedFile
from shardmill.sources.formats.base import DECODING, OpenFile, Ranks, Tree


class ClassicNetcdf(Tree):
    def __init__(
        self, path: str, content: str | RangedFile, group: str | None, signature: bytes
    ) -> None:
        super().__init__(group)
        is_local = isinstance(content, str)
        # The NetCDF library reads zeros past the end of a classic file; SciPy refuses.
        is_old = signature in (b"CDF\x01", b"CDF\x02")
        engine = "scipy" if is_old else "netcdf4" if is_local else "h5netcdf"
        if signature == b"CDF\x05" and not is_local:
            raise ShardmillError(
                f"source.path: {path} is in NetCDF's 64-bit data format, which can be read from a "
                "disk only. Download it, or convert it to NetCDF-4."
            )
        opened: Any = content
        self._dataset = xarray.open_dataset(opened, engine=engine, group=group, **DECODING)
        if signature == b"CDF\x05" and os.path.getsize(str(content)) < sum(
            each.size * np.dtype(each.encoding.get("dtype", "u1")).itemsize
            for each in self._dataset.variables.values()
        ):
            raise ShardmillError(f"source.path: {path} is cut short. Fetch it again.")

    def _members(self, part: str) -> tuple[Ranks, list[str]]:
        return {}, []

    def _open_group(self, part: str) -> OpenFile:
        return OpenFile(self._dataset, is_netcdf=True)

    def close(self) -> None:
        self._dataset.close()


class Netcdf4(Tree):
    """All groups share one handle, because the library reads every group's metadata to open."""

    def __init__(self, path: str, content: str | RangedFile, group: str | None) -> None:
        super().__init__(group)
        self._store: Any
        if isinstance(content, str):
            self._store = xarray.backends.NetCDF4DataStore.open(content)
        else:
            self._store = xarray.backends.H5NetCDFStore.open(content)
        try:
            self._find("")
        except KeyError:
            self.close()
            raise ShardmillError(f"source.group: {path} has no group {group!r}.") from None

    def _find(self, part: str) -> Any:
        names = filter(None, f"{self._group}/{part}".split("/"))
        return functools.reduce(lambda group, name: group.groups[name], names, self._store.ds)

    def _members(self, part: str) -> tuple[Ranks, list[str]]:
        group = self._find(part)
        dims = {name: variable.dimensions for name, variable in group.variables.items()}
        return {name: len(own) for name, own in dims.items() if own != (name,)}, list(group.groups)

    def _open_group(self, part: str) -> OpenFile:
        inner = posixpath.join(self._group, part).strip("/")
        store = self._store.get_child_store(inner) if inner else self._store
        return OpenFile(xarray.open_dataset(store, engine="store", **DECODING), is_netcdf=True)

    def close(self) -> None:
        self._store.close()
