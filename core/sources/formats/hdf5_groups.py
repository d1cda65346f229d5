"""What an HDF5 group holds, by h5py's low-level calls, as its objects are slow to make."""

import dataclasses
import pickle
import uuid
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
        return uuid.uuid4().bytes


def numbers_at(top: h5py.Group, name: str) -> Any:
    """None unless an array of numbers has that name."""
    try:
        member = opened(top, name)
    except KeyError:
        return None
    return member if isinstance(member, h5d.DatasetID) and member.dtype.kind in "biuf" else None


def read(array: Any, key: tuple[slice, ...]) -> np.ndarray:
    """`key` has a slice within each axis, or is empty for all values."""
    whole, spaces = array.shape, (h5s.ALL, h5s.ALL)
    values = np.zeros([at.stop - at.start for at in key] or whole, array.dtype)
    if values.shape != whole:
        spaces = h5s.create_simple(values.shape), array.get_space()
        spaces[1].select_hyperslab(tuple(at.start for at in key), values.shape)
    array.read(*spaces, values)
    return values
