"""Plain HDF5 files. Their values are h5py's, and `unnamed.py` names their dimensions."""

import functools
import posixpath
from typing import Any

import h5py
import numpy as np
import xarray
from xarray.core.indexing import IndexingSupport

from shardmill.basics.errors import ShardmillError
from shardmill.remote.ranged import RangedFile
from shardmill.sources.assembly import LazyArray, lazy_variable
from shardmill.sources.formats.base import OpenFile, Ranks, Tree
from shardmill.sources.opening.dim_names import unnamed_dims


def open_if_plain(path: str, content: str | RangedFile, group: str | None) -> "PlainHdf5 | None":
    """None for NetCDF-4, which names dimensions by attaching scales."""
    file = h5py.File(content, "r")

    def has_scales(member: bytes) -> bool | None:
        return h5py.h5a.exists(file.id, b"DIMENSION_LIST", obj_name=member) or None

    if "_NCProperties" in file.attrs or h5py.h5o.visit(file.id, has_scales):
        file.close()
        return None
    if not isinstance(file.get(group or "/"), h5py.Group):
        file.close()
        raise ShardmillError(f"source.group: {path} has no group {group!r}.")
    return PlainHdf5(file, group)


class PlainHdf5(Tree):
    names_dims = False
    # Edges are checked only when all groups have been seen, and a kept group holds no handle.
    _parts_kept = 4096

    def __init__(self, file: h5py.File, group: str | None) -> None:
        super().__init__(group)
        self._file, self._top = file, file[group or "/"]

    def _members(self, part: str) -> tuple[Ranks, list[str]]:
        members = dict(self._top[part or "."].items())
        ranks = {name: each.ndim for name, each in members.items() if _is_array(each)}
        return ranks, [name for name, each in members.items() if isinstance(each, h5py.Group)]

    def _open_group(self, part: str) -> OpenFile:
        group, variables = self._top[part or "."], {}
        for name, array in group.items():
            if _is_array(array):
                dims = unnamed_dims(name, array.ndim)
                chunks = dict(zip(dims, array.chunks or (), strict=False))
                read = functools.partial(self._read, posixpath.join(part, name), array.dtype)
                lazy = LazyArray(array.shape, array.dtype, read, IndexingSupport.OUTER_1VECTOR)
                variables[name] = lazy_variable(dims, lazy, _attrs(array), chunks)
        return OpenFile(xarray.Dataset(variables, attrs=_attrs(group)))

    def _read(self, name: str, dtype: np.dtype, key: tuple[Any, ...]) -> np.ndarray:
        array = self._top[name]
        if dtype.kind == "O" and h5py.check_string_dtype(dtype):
            array = array.asstr(errors="replace")
        return np.asarray(array[key], dtype)

    def close(self) -> None:
        self._file.close()


def _is_array(member: Any) -> bool:
    return isinstance(member, h5py.Dataset) and member.shape is not None


def _attrs(member: Any) -> dict[str, Any]:
    """Those that are text or numbers."""
    attrs: dict[str, Any] = {}
    for key, value in member.attrs.items() if h5py.h5a.get_num_attrs(member.id) else ():
        if isinstance(value, bytes):
            attrs[key] = value.decode(errors="replace")
        elif isinstance(value, str) or np.asarray(value).dtype.kind in "biuf":
            attrs[key] = value
    return attrs
