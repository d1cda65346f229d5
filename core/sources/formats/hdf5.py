"""Plain HDF5 files. Their values are h5py's, and `dim_names.py` names their dimensions."""

import functools
import posixpath
from typing import Any, Self

import h5py
import numpy as np
import xarray
from xarray.core.indexing import IndexingSupport

from shardmill.sources.assembly import LazyArray, lazy_variable
from shardmill.sources.decoding import BLANK
from shardmill.sources.formats.base import Candidate
from shardmill.sources.formats.trees import Ranks, Tree, no_group
from shardmill.sources.opening.dim_names import unnamed_dims


def is_hdf5(head: bytes) -> bool:
    """MATLAB puts 512 bytes of its own before the HDF5."""
    return b"\x89HDF" in (head[:4], head[512:516])


class PlainHdf5(Tree):
    endings = (".h5", ".hdf5", ".hdf", ".he5")
    names_dims = False
    # Edges are checked only when all groups have been seen, and a kept group holds no handle.
    _parts_kept = 4096

    def __init__(self, file: h5py.File, group: str | None) -> None:
        super().__init__(group)
        self._file, self._top = file, file[group or "/"]

    @classmethod
    def open_if_own(cls, file: Candidate) -> Self | None:
        """Not NetCDF-4, which names dimensions by attaching scales."""
        if not is_hdf5(file.head):
            return None
        root = h5py.File(file.content(), "r")

        def has_scales(member: bytes) -> bool | None:
            return h5py.h5a.exists(root.id, b"DIMENSION_LIST", obj_name=member) or None

        if "_NCProperties" in root.attrs or h5py.h5o.visit(root.id, has_scales):
            root.close()
            return None
        if not isinstance(root.get(file.group or "/"), h5py.Group):
            root.close()
            raise no_group(file)
        return cls(root, file.group)

    def _members(self, part: str) -> tuple[Ranks, list[str]]:
        members = dict(self._top[part or "."].items())
        ranks = {name: each.ndim for name, each in members.items() if _is_array(each)}
        return ranks, [name for name, each in members.items() if isinstance(each, h5py.Group)]

    def _open_group(self, part: str) -> xarray.Dataset:
        group, variables = self._top[part or "."], {}
        for name, array in group.items():
            if _is_array(array):
                dims = unnamed_dims(name, array.ndim)
                chunks = dict(zip(dims, array.chunks or (), strict=False))
                read = functools.partial(self._read, posixpath.join(part, name), array.dtype)
                lazy = LazyArray(array.shape, array.dtype, read, IndexingSupport.OUTER_1VECTOR)
                variables[name] = lazy_variable(dims, lazy, _attrs(array), chunks)
                if array.dtype.kind in "iuf":
                    variables[name].encoding[BLANK] = array.fillvalue
                # Dimension labels are HDF5's own way to name axes, where there are no scales.
                if "DIMENSION_LABELS" in array.attrs:
                    variables[name].encoding["labels"] = [axis.label for axis in array.dims]
        return xarray.Dataset(variables, attrs=_attrs(group))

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
