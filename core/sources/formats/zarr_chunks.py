"""Which chunks a Zarr store holds. Zarr reads an absent one as its fill value, without a word."""

import dataclasses
import functools
import json
import math
import posixpath
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray
import zarr

from shardmill.arithmetic.runs import Ints
from shardmill.sources.axis import Axis
from shardmill.sources.decoding import USED_UP, Decoding
from shardmill.sources.formats.chunk_lists import ChunkLists, Chunks, Shelf, chunk_stamp
from shardmill.sources.formats.written import AbsentChunks, Written
from shardmill.sources.times import time_coordinate

_EMPTY = 2**64 - 1
_MOST_ASKED = 2000  # of a web server, each time that a store is opened
_MOST_STAMPED = 100_000  # files in a store on a web server, of which a build may read only a few
_UNCHECKED = (
    "Absent Zarr chunks would read as the fill value unnoticed: a web server cannot list them, and "
    f"this one has more than {_MOST_ASKED:,} to ask for, or does not answer HEAD requests. To have "
    "them checked, give the store's gs:// or s3:// URL, or download it."
)

_Places = dict[str, tuple[int, ...]]  # of an array's files, in its grid


@dataclasses.dataclass(frozen=True)
class Store:
    """A Zarr group, where its keys can be listed, and where each variable is below it."""

    group: zarr.Group
    fs: Any
    root: str
    keys: dict[Hashable, str]
    path: str
    is_plain: bool  # a folder, and no zip or index
    lists: ChunkLists
    span: tuple[str, range] | None  # the time dimension, and the rows that are needed
    answers: dict[str, Chunks | None]  # of a web server, by an array's key

    @property
    def can_list(self) -> bool:
        return "http" not in self.fs.protocol

    @functools.cached_property
    def array(self) -> Callable[[Hashable], Any]:
        group, keys = self.group, self.keys
        return functools.cache(lambda name: group[keys[name]])

    def outgrown(self, names: Iterable[Hashable]) -> Hashable | None:
        """An array whose own metadata gives another shape than the consolidated one."""
        file = ".zarray" if self.group.metadata.zarr_format == 2 else "zarr.json"
        paths = {name: posixpath.join(self.root, self.keys[name], file) for name in names}
        count = len(paths)
        found = self.fs.cat_ranges(list(paths.values()), [None] * count, [None] * count)
        for name, own in zip(paths, found, strict=True):
            if isinstance(own, bytes) and tuple(json.loads(own)["shape"]) != self.array(name).shape:
                return name
        return None

    def is_too_large_to_stamp(self) -> bool:
        return not self.can_list and _file_count(map(self.array, self.keys)) > _MOST_STAMPED

    def chunk_files(self, variables: Mapping[Any, xarray.Variable]) -> dict[Any, Chunks] | None:
        """Of each array, at least those within the `span`.

        None if that is left to others, or a web server does not tell.
        """
        if not self.can_list:
            asked = {name: own for name in variables if (own := self._asked(name)) is not None}
            return asked if len(asked) == len(variables) else None
        shelves = {name: self._shelves(name, each.dims) for name, each in variables.items()}
        found = self.lists.of(self.fs, [x for own in shelves.values() for x in own])
        if found is None:
            return None
        return {x: {k: v for y in own for k, v in found[y].items()} for x, own in shelves.items()}

    def _asked(self, name: Hashable) -> Chunks | None:
        """A web server is asked for each file that there could be."""
        if (key := self.keys[name]) not in self.answers:
            array, folder = self.array(name), posixpath.join(self.root, key)
            grid = np.ndindex(*_grid(array.shape, array.shards or array.chunks))
            places = {f"{folder}/{array.metadata.encode_chunk_key(at)}": at for at in grid}
            found = self.fs.present(list(places))
            self.answers[key] = found and {
                places[x]: (x[len(folder) + 1 :], chunk_stamp(self.fs, x, found[x])) for x in found
            }
        return self.answers[key]

    def _shelves(self, name: Hashable, dims: tuple[Hashable, ...]) -> list[Shelf]:
        array = self.array(name)
        lengths = array.shards or array.chunks
        whole = Shelf(
            self.path, posixpath.join(self.root, self.keys[name]), array.shape, self.is_plain
        )
        if not self.is_plain or array.ndim < 2 or not math.prod(array.shape):
            return [whole]
        grid = _grid(array.shape, lengths)
        numbers = range(grid[0])
        if self.span and self.span[0] == dims[0]:
            numbers = range(self.span[1][0] // lengths[0], self.span[1][-1] // lengths[0] + 1)
        return whole.divided(self.fs, array.metadata.encode_chunk_key((0, 0)), grid, numbers)


def written_part(
    store: Store, stored: xarray.Dataset, dataset: xarray.Dataset, dim: str | None
) -> Written | None:
    """All but the steps at either end that have no chunk yet. `dataset` is a part of `stored`.

    None if that depends on chunks outside the store's `span`.
    """
    arrays = {str(x): store.array(x) for x, y in dataset.variables.items() if y.ndim and y.size}
    is_too_many = not store.can_list and _file_count(arrays.values()) > _MOST_ASKED
    if is_too_many or (places := _listed(store, stored, arrays)) is None:
        return Written(warnings=[] if store.can_list else [_UNCHECKED])
    held = {name: _held_chunks(store, places[name], x) for name, x in arrays.items()}
    fills = {name: _fill(stored.variables[name], array) for name, array in arrays.items()}
    written = np.zeros(dataset.sizes.get(dim, 0), bool)
    absent, lacking = [], {}
    for name, array in arrays.items():
        grid = _grid(array.shape, array.chunks)
        if name in dataset.coords and fills[name] != "NaN" and math.prod(array.chunks) == 1:
            continue  # a single label may well be 0
        if dim is None or dim not in dataset[name].dims:
            if count := math.prod(grid) - len(held[name]):
                absent.append(AbsentChunks(name, fills[name], np.array([count])))
            continue
        axis = dataset[name].dims.index(dim)
        present = np.bincount(held[name][:, axis], minlength=grid[axis])
        if name in dataset.data_vars:
            written |= np.repeat(present > 0, array.chunks[axis])[: len(written)]
        lacking[name] = (math.prod(grid) // grid[axis] - present, array.chunks[axis])
    start, stop = 0, len(written)
    low, high = (store.span[1].start, store.span[1].stop) if store.span else (start, stop)
    if any(fills[name] == "NaN" for name in lacking if name in dataset.data_vars):
        if (low > start and not written[low]) or (high < stop and not written[high - 1]):
            return None
        if written.any():
            start = 0 if low else int(written.argmax())
            stop -= 0 if high < stop else int(written[::-1].argmax())
    for name, (counts, length) in lacking.items():
        edges = np.arange(len(counts) + 1) * length
        first, last = np.maximum(edges[:-1], start), np.minimum(edges[1:], stop) - 1
        counts = counts * ((last >= low) & (first < high))
        found = (counts > 0) & (first <= last)
        if found.any() and name in dataset.coords:
            absent.append(AbsentChunks(name, fills[name], counts[found].sum(keepdims=True)))
        elif found.any() and dim:
            times = Axis.of(dataset, dim, time_coordinate(dataset, dim))
            ends = times.take(first[found]), times.take(last[found])
            absent.append(AbsentChunks(name, fills[name], counts[found], *ends))
    return Written(start, stop, len(written) - (stop - start), absent)


def _fill(variable: xarray.Variable, array: Any) -> str:
    """What an absent chunk reads as, once it is decoded."""
    if variable.dtype.kind not in "iuf":
        return str(array.fill_value or 0)
    fill = Decoding.of(variable)(np.array([array.fill_value or 0], variable.dtype))[0]
    return (
        "NaN"
        if fill != fill
        else f"{fill:g}"
        if variable.attrs.keys() & USED_UP[:2]
        else str(array.fill_value or 0)
    )


def _grid(shape: tuple[int, ...], lengths: tuple[int, ...]) -> list[int]:
    return [-(-size // length) for size, length in zip(shape, lengths, strict=True)]


def _listed(
    store: Store, stored: xarray.Dataset, arrays: dict[str, Any]
) -> dict[str, _Places] | None:
    if (found := store.chunk_files({name: stored.variables[name] for name in arrays})) is None:
        return None
    return {
        name: {
            posixpath.join(store.root, store.keys[name], key): at
            for at, (key, _) in found[name].items()
            if len(at) == array.ndim
        }
        for name, array in arrays.items()
    }


def _file_count(arrays: Iterable[Any]) -> int:
    return sum(math.prod(_grid(x.shape, x.shards or x.chunks)) for x in arrays)


def _held_chunks(store: Store, keys: _Places, array: Any) -> Ints:
    """The grid position of each chunk that exists, one row each."""
    positions = np.array(list(keys.values()), np.int64).reshape(-1, array.ndim)
    if array.shards and keys:
        inner = [shard // chunk for shard, chunk in zip(array.shards, array.chunks, strict=True)]
        held = _shard_indexes(store, list(keys), array, inner)
        positions = np.concatenate(
            [np.argwhere(flags) + at * inner for at, flags in zip(positions, held, strict=True)]
        )
    return positions[(positions < _grid(array.shape, array.chunks)).all(axis=1)]


def _shard_indexes(store: Store, keys: list[str], array: Any, inner: list[int]) -> list[np.ndarray]:
    """For each shard, which of its chunks exist: a listing does not show inside it."""
    codec = array.metadata.codecs[0].to_dict()["configuration"]
    entries = 16 * math.prod(inner)
    size = entries + 4 * any(each["name"] == "crc32c" for each in codec["index_codecs"])
    start, stop = (0, size) if codec["index_location"] == "start" else (-size, None)
    indexes = store.fs.cat_ranges(keys, [start] * len(keys), [stop] * len(keys), on_error="raise")
    tables = [np.frombuffer(each[:entries], "<u8").reshape(*inner, 2) for each in indexes]
    # An index at the end is lost with the end, and then fails its checksum.
    for key, table, length in zip(keys, tables, store.fs.sizes(keys) if stop else (), strict=False):
        if table[table[..., 0] != _EMPTY].sum(axis=1).max(initial=0) > length:
            raise EOFError(f"its shard {key} is cut short")
    return [table[..., 0] != _EMPTY for table in tables]
