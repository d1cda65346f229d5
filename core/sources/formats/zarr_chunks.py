"""Which chunks a Zarr store holds. Zarr reads an absent one as its fill value, without a word."""

import dataclasses
import math
import posixpath
from collections import Counter
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.sources.axis import Axis, time_coordinate
from shardmill.sources.files import Files
from shardmill.sources.formats.base import Store

_EMPTY = 2**64 - 1
_MOST_ASKED = 2000  # of a web server, each time that a store is opened
_UNCHECKED = (
    "Absent Zarr chunks would read as the fill value unnoticed: a web server cannot list them, and "
    f"this one has more than {_MOST_ASKED:,} to ask for, or does not answer HEAD requests. To have "
    "them checked, give the store's gs:// or s3:// URL, or download it."
)

_Places = dict[str, tuple[int, ...]]  # of an array's files, in its grid


@dataclasses.dataclass(frozen=True)
class AbsentChunks:
    """For each stretch of time in which a variable lacks chunks, its ends and their number."""

    variable: str
    fill: str
    counts: Ints
    first: Axis | None = None  # None for a static variable or a coordinate
    last: Axis | None = None


@dataclasses.dataclass(frozen=True)
class Written:
    """A file's steps from `start` to `stop`, and the chunks that are absent among them."""

    start: int = 0
    stop: int | None = None
    trimmed: int = 0  # the steps outside
    absent: list[AbsentChunks] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    @property
    def left_out(self) -> Counter[str]:
        return +Counter(not_written=self.trimmed)

    def of(self, dataset: xarray.Dataset, dim: str | None) -> xarray.Dataset:
        return dataset.isel({dim: slice(self.start, self.stop)}) if self.trimmed else dataset


def written_part(
    files: Files, path: str, dataset: xarray.Dataset, dim: str | None, part: str = ""
) -> Written:
    """All but the steps at either end for which a Zarr store has no chunk yet."""
    if not files.kind(path).may_lack_chunks:
        return Written()
    with files.open(path, part) as file:
        assert file.store is not None
        arrays = {
            str(name): file.store.array(name)
            for name, variable in dataset.variables.items()
            if variable.ndim and variable.size
        }
        if (places := (_listed if file.store.can_list else _asked)(file.store, arrays)) is None:
            return Written(warnings=[_UNCHECKED])
        held = {name: _held_chunks(file.store, places[name], x) for name, x in arrays.items()}
        fills = {name: _fill(file.dataset.variables[name], array) for name, array in arrays.items()}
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


def describe_absent(absent: list[AbsentChunks], times: Axis) -> list[str]:
    """One warning per variable that lacks chunks within `times`."""
    found: dict[str, list[tuple[Any, str, int, str]]] = {}
    for each in absent:
        if each.first is None or each.last is None:
            found.setdefault(each.variable, []).append((0, "", int(each.counts[0]), each.fill))
            continue
        first, last, used = _seconds(each.first), _seconds(each.last), _seconds(times)
        inside = np.ones(len(first), bool)
        if each.first.kind == times.kind:
            inside = used.searchsorted(last, "right") > used.searchsorted(first)
        if inside.any():
            where = f", the first at {each.first.format(int(inside.argmax()))}"
            entry = (first[inside][0], where, int(each.counts[inside].sum()), each.fill)
            found.setdefault(each.variable, []).append(entry)
    return [
        f"`{name}` lacks {sum(entry[2] for entry in entries):,} of its Zarr chunks"
        f"{min(entries)[1]}. They read as the fill value, {min(entries)[3]}. Zarr leaves out "
        "chunks that hold only that value; if these should hold data, the store is incomplete."
        for name, entries in found.items()
    ]


def _seconds(axis: Axis) -> np.ndarray:
    return axis.values / axis.clock.per_second if axis.clock else axis.values


def _fill(variable: xarray.Variable, array: Any) -> str:
    """What an absent chunk reads as, once xarray has decoded it."""
    fill = array.fill_value
    masked = [variable.encoding.get(key) for key in ("_FillValue", "missing_value")]
    if fill is not None and (fill != fill or any(np.any(fill == each) for each in masked)):
        return "NaN"
    scale, offset = variable.encoding.get("scale_factor"), variable.encoding.get("add_offset")
    if scale is None and offset is None:
        return str(fill or 0)
    return f"{float(fill or 0) * (scale or 1) + (offset or 0):g}"


def _grid(shape: tuple[int, ...], lengths: tuple[int, ...]) -> list[int]:
    return [-(-size // length) for size, length in zip(shape, lengths, strict=True)]


def _listed(store: Store, arrays: dict[str, Any]) -> dict[str, _Places]:
    return {
        name: {key: at for at, (key, _) in store.chunk_files(name).items() if len(at) == array.ndim}
        for name, array in arrays.items()
    }


def _asked(store: Store, arrays: dict[str, Any]) -> dict[str, _Places] | None:
    """As `_listed`, by asking a web server for each file that there could be."""
    grids = {name: _grid(x.shape, x.shards or x.chunks) for name, x in arrays.items()}
    if sum(map(math.prod, grids.values())) > _MOST_ASKED:
        return None
    possible = {
        posixpath.join(store.root, store.keys[name], x.metadata.encode_chunk_key(at)): (name, at)
        for name, x in arrays.items()
        for at in np.ndindex(*grids[name])
    }
    if (present := store.fs.present(list(possible))) is None:
        return None
    places: dict[str, _Places] = {name: {} for name in arrays}
    for key in present:
        name, at = possible[key]
        places[name][key] = at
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
    return [np.frombuffer(each[:entries], "<u8")[::2].reshape(inner) != _EMPTY for each in indexes]
