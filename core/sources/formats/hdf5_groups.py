"""What an HDF5 group holds, by h5py's low-level calls, which take a tenth as long as its objects."""

import dataclasses
import pickle
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5g, h5o, h5p, h5s


class Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    details: tuple[Any, ...]  # its chunks, its fill value and its attributes


@dataclasses.dataclass(frozen=True)
class Contents:
    arrays: dict[str, Array]  # in h5py's order
    groups: list[str]
    attrs: bytes


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def opened(top: h5py.Group, name: str) -> Any:
    return h5o.open(top.id, (name or ".").encode(errors="surrogateescape"))


def contents_of(top: h5py.Group, part: str) -> Contents:
    group, names, arrays, groups = opened(top, part), list[bytes](), {}, []
    is_tracked = group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
    group.links.iterate(names.append, idx_type=h5.INDEX_CRT_ORDER if is_tracked else h5.INDEX_NAME)
    for name in names:
        try:
            member = h5o.open(group, name)
        except KeyError:  # a link that leads nowhere
            continue
        if isinstance(member, h5g.GroupID):
            groups.append(_text(name))
        elif isinstance(member, h5d.DatasetID) and (shape := member.shape) is not None:
            arrays[_text(name)] = Array(shape, dtype := member.dtype, _details(member, dtype))
    return Contents(arrays, groups, _attrs(group, h5py.Group))


def _details(array: Any, dtype: np.dtype) -> tuple[Any, ...]:
    plist, fill = array.get_create_plist(), np.zeros(1, dtype if dtype.kind in "iuf" else bool)
    if dtype.kind in "iuf" and plist.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
        plist.get_fill_value(fill)
    chunks = plist.get_chunk() if plist.get_layout() == h5d.CHUNKED else None
    return chunks, fill.tobytes(), _attrs(array, h5py.Dataset)


def _attrs(member: Any, kind: type) -> bytes:
    """Equal only for members whose attributes are."""
    if not h5a.get_num_attrs(member):
        return b""
    try:
        return pickle.dumps(dict(kind(member).attrs))
    except (TypeError, OSError):  # references, or a type that NumPy lacks
        return repr(h5o.get_info(member).addr).encode()


def read(top: h5py.Group, name: str, array: Array, key: tuple[slice, ...]) -> np.ndarray:
    """Of numbers. `key` has a slice within each axis, or is empty for all values."""
    stored = opened(top, name)
    shape = tuple(at.stop - at.start for at in key) if key else array.shape
    values, spaces = np.zeros(shape, array.dtype), (h5s.ALL, h5s.ALL)
    if shape != array.shape:
        spaces = h5s.create_simple(shape), stored.get_space()
        spaces[1].select_hyperslab(tuple(at.start for at in key), shape)
    stored.read(*spaces, values)
    return values
