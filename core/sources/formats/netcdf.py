"""NetCDF files, classic or on HDF5."""

import functools
import os
import posixpath
from typing import Any, Self

import numpy as np
import xarray

from shardmill.basics.calendars import FLOAT_FILL
from shardmill.basics.errors import ShardmillError
from shardmill.sources.formats.base import DECODING, Candidate
from shardmill.sources.formats.hdf5 import is_hdf5
from shardmill.sources.formats.trees import Ranks, Tree, no_group


class Netcdf(Tree):
    """The classic formats, and any other file that the NetCDF library may know."""

    endings = (".nc", ".nc4", ".nc3", ".cdf", ".netcdf")
    default_fill = FLOAT_FILL

    def __init__(self, file: Candidate) -> None:
        super().__init__(file.group)
        is_wide = file.head.startswith(b"CDF\x05")
        if is_wide and file.remote:
            raise ShardmillError(
                f"source.path: {file.path} is in NetCDF's 64-bit data format, which can be read "
                "from a disk only. Download it, or convert it to NetCDF-4."
            )
        # The NetCDF library reads zeros past the end of a classic file; SciPy refuses.
        is_old = file.head[:4] in (b"CDF\x01", b"CDF\x02")
        engine = "scipy" if is_old else "h5netcdf" if file.remote else "netcdf4"
        self._dataset = xarray.open_dataset(
            file.content(), engine=engine, group=file.group, **DECODING
        )
        if is_wide and os.path.getsize(file.name) < sum(
            each.size * np.dtype(each.encoding.get("dtype", "u1")).itemsize
            for each in self._dataset.variables.values()
        ):
            raise ShardmillError(f"source.path: {file.path} is cut short. Fetch it again.")

    @classmethod
    def open_if_own(cls, file: Candidate) -> Self:
        return cls(file)

    def _members(self, part: str) -> tuple[Ranks, list[str]]:
        return {}, []

    def _open_group(self, part: str) -> xarray.Dataset:
        return self._dataset

    def close(self) -> None:
        self._dataset.close()


class Netcdf4(Tree):
    """All groups share one handle, because the library reads every group's metadata to open."""

    default_fill = FLOAT_FILL

    def __init__(self, file: Candidate) -> None:
        super().__init__(file.group)
        kind = xarray.backends.H5NetCDFStore if file.remote else xarray.backends.NetCDF4DataStore
        self._store: Any = kind.open(file.content())
        try:
            self._find("")
        except KeyError:
            self.close()
            raise no_group(file) from None

    @classmethod
    def open_if_own(cls, file: Candidate) -> Self | None:
        return cls(file) if is_hdf5(file.head) else None

    def _find(self, part: str) -> Any:
        names = filter(None, f"{self._group}/{part}".split("/"))
        return functools.reduce(lambda group, name: group.groups[name], names, self._store.ds)

    def _members(self, part: str) -> tuple[Ranks, list[str]]:
        group = self._find(part)
        dims = {name: variable.dimensions for name, variable in group.variables.items()}
        return {name: len(own) for name, own in dims.items() if own != (name,)}, list(group.groups)

    def _open_group(self, part: str) -> xarray.Dataset:
        inner = posixpath.join(self._group, part).strip("/")
        store = self._store.get_child_store(inner) if inner else self._store
        return xarray.open_dataset(store, engine="store", **DECODING)

    def close(self) -> None:
        self._store.close()
