"""Which chunks a Zarr store holds. Zarr reads an absent one as its fill value, without a word."""

import dataclasses
import json
import math
import os
import posixpath
import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import xarray
import zarr
from fsspec.implementations.local import LocalFileSystem

from shardmill.arithmetic.runs import Ints
from shardmill.sources.axis import Axis
from shardmill.sources.decoding import USED_UP, Decoding
from shardmill.sources.formats.written import AbsentChunks, Written
from shardmill.sources.times import time_coordinate

_CHUNK_KEY, _NUMBER = re.compile(r"c|(c[./])?\d+([./]\d+)*"), re.compile(r"\d+")
_EMPTY = 2**64 - 1
_MOST_ASKED = 2000  # of a web server, each time that a store is opened
_MOST_STAMPED = 100_000  # files in a store on a web server, of which a build may read only a few
_UNCHECKED = (
    "Absent Zarr chunks would read as the fill value unnoticed: a web server cannot list them, and "
    f"this one has more than {_MOST_ASKED:,} to ask for, or does not answer HEAD requests. To have "
    "them checked, give the store's gs:// or s3:// URL, or download it."
)

_Places = dict[str, tuple[int, ...]]  # of an array's files, in its grid
_Files = dict[tuple[int, ...], tuple[str, dict[str, Any]]]


@dataclasses.dataclass(frozen=True)
class Store:
    """A Zarr group, where its keys can be listed, and where each variable is below it."""

    group: zarr.Group
    fs: Any
    root: str
    keys: dict[Hashable, str]
    answers: dict[str, _Files | None]  # of a web server, by an array's folder

    @property
    def can_list(self) -> bool:
        return "http" not in self.fs.protocol

    def array(self, name: Hashable) -> Any:
        return self.group[self.keys[name]]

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

    def chunk_files(self, name: Hashable) -> _Files | None:
        """By its place in the grid: each file of an array, and what the listing says of it.

        A web server is asked for each file that there could be. None if it does not tell.
        """
        folder = posixpath.join(self.root, self.keys[name])
        if not self.can_list:
            if folder not in self.answers:
                self.answers[folder] = self._asked(folder, self.array(name))
            return self.answers[folder]
        self.fs.invalidate_cache()
        if isinstance(self.fs, LocalFileSystem):
            # fsspec does not look into linked folders, but Zarr reads through them.
            walk = os.walk(folder, followlinks=True)
            paths = (f"{root}/{x}".replace(os.sep, "/") for root, _, names in walk for x in names)
            infos: dict[str, Any] = {path: {} for path in paths}
        else:
            infos = self.fs.find(folder, detail=True)
        start = len(self.fs._strip_protocol(folder)) + 1
        return {
            tuple(map(int, _NUMBER.findall(path, start))): (path, info)
            for path, info in infos.items()
            if _CHUNK_KEY.fullmatch(path, start)
        }

    def _asked(self, folder: str, array: Any) -> _Files | None:
        grid = np.ndindex(*_grid(array.shape, array.shards or array.chunks))
        places = {posixpath.join(folder, array.metadata.encode_chunk_key(at)): at for at in grid}
        found = self.fs.present(list(places))
        return None if found is None else {places[x]: (x, info) for x, info in found.items()}


def written_part(
    store: Store, stored: xarray.Dataset, dataset: xarray.Dataset, dim: str | None
) -> Written:
    """All but the steps at either end that have no chunk yet. `dataset` is a part of `stored`."""
    arrays = {str(x): store.array(x) for x, y in dataset.variables.items() if y.ndim and y.size}
    if (places := _listed(store, arrays)) is None:
        return Written(warnings=[_UNCHECKED])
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
    if written.any() and any(fills[name] == "NaN" for name in lacking if name in dataset.data_vars):
        start, stop = int(written.argmax()), len(written) - int(written[::-1].argmax())
    for name, (counts, length) in lacking.items():
        first = np.maximum(np.arange(len(counts)) * length, start)
        last = np.minimum((np.arange(len(counts)) + 1) * length, stop) - 1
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


def _file_count(arrays: Iterable[Any]) -> int:
    return sum(math.prod(_grid(x.shape, x.shards or x.chunks)) for x in arrays)


def _listed(store: Store, arrays: dict[str, Any]) -> dict[str, _Places] | None:
    if not store.can_list and _file_count(arrays.values()) > _MOST_ASKED:
        return None
    places = {}
    for name, array in arrays.items():
        if (files := store.chunk_files(name)) is None:
            return None
        places[name] = {key: at for at, (key, _) in files.items() if len(at) == array.ndim}
    return places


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
