"""Lazy datasets that hold no file open, so that they can travel to a worker."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.sources.assembly import LazyArray, dataset_of, lazy_variable
from shardmill.sources.axis import as_numbers, holds_dates
from shardmill.sources.files import Files

_EAGER_BYTES = 2**16


@dataclasses.dataclass(frozen=True)
class Piece:
    """A variable in one file."""

    path: str
    name: Hashable
    dims: tuple[Hashable, ...]
    part: str = ""


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where each step of a variable is: the number of its piece, and its row there."""

    dim: str
    pieces: list[Piece]
    piece: np.ndarray
    row: np.ndarray

    def take(self, steps: slice | Ints) -> "Origin":
        return Origin(self.dim, self.pieces, self.piece[steps], self.row[steps])


def file_variable(
    files: Files, place: Piece | Origin, like: xarray.Variable, dtype: np.dtype
) -> xarray.Variable:
    """A variable in one file, or in several along time. A read opens only the files it needs."""
    sizes = dict(like.sizes) | ({place.dim: len(place.row)} if isinstance(place, Origin) else {})
    array = LazyArray(tuple(sizes.values()), dtype, _Reader(files, place, sizes, dtype))
    return lazy_variable(like.dims, array, dict(like.attrs), chunks_of(like))


@dataclasses.dataclass(frozen=True)
class _Reader:
    files: Files
    place: Piece | Origin
    sizes: dict[Hashable, int]
    dtype: np.dtype

    def __call__(self, key: tuple[Any, ...]) -> np.ndarray:
        wanted = {
            dim: np.arange(*each.indices(size)) if isinstance(each, slice) else np.atleast_1d(each)
            for (dim, size), each in zip(self.sizes.items(), key, strict=True)
        }
        shape = [len(indices) for indices in wanted.values()]
        if 0 in shape:
            result = np.empty(shape, self.dtype)
        elif isinstance(self.place, Piece):
            result = self._read(self.place, wanted)
        else:
            result = np.empty(shape, self.dtype)
            own = self.place.take(wanted[self.place.dim])
            for number in np.unique(own.piece):
                here = own.piece == number
                target = tuple(here if dim == own.dim else slice(None) for dim in wanted)
                result[target] = self._read(own.pieces[number], wanted | {own.dim: own.row[here]})
        scalars = [axis for axis, each in enumerate(key) if isinstance(each, int | np.integer)]
        return result.squeeze(tuple(scalars))

    def _read(self, piece: Piece, wanted: dict[Hashable, Ints]) -> np.ndarray:
        from_file, afterwards = {}, {}
        for dim in piece.dims:
            low, high = int(wanted[dim].min()), int(wanted[dim].max()) + 1
            # NetCDF reads a list of indices one by one, so a dense one is read as a slice.
            is_dense = high - low <= 2 * len(wanted[dim])
            from_file[dim] = slice(low, high) if is_dense else wanted[dim]
            if is_dense and not np.array_equal(wanted[dim], np.arange(low, high)):
                afterwards[dim] = wanted[dim] - low
        with self.files.open(piece.path, piece.part) as file:
            variable = file.dataset(piece.part).variables[piece.name].to_base_variable()
            # By position: a plain HDF5 file does not know the names that its axes were given.
            loaded = xarray.Variable(piece.dims, variable[tuple(from_file.values())].values)
        values = loaded.isel(afterwards).set_dims(list(self.sizes)).values
        for fill in _unmasked_fills(variable, file.default_fill):
            if (is_fill := values == fill).any():
                values = np.where(is_fill, np.nan, values)
        return values.astype(self.dtype, copy=False)


def _unmasked_fills(variable: xarray.Variable, default: float | None) -> Iterator[Any]:
    """Values that stand for none, and that xarray leaves as they are."""
    encoding = variable.encoding
    if variable.dtype.kind != "f" or variable.dtype.itemsize < 4:
        return
    if default is not None and "_FillValue" not in encoding:
        yield default
    if variable.dtype.itemsize == 4 and not _is_packed(variable):
        for key in ("_FillValue", "missing_value"):
            # A float32 1e20 does not equal the float64 1e20 that an attribute may give.
            if (given := np.ravel(encoding.get(key, []))).dtype == np.float64:
                yield from given[np.abs(given) < np.finfo(np.float32).max].astype(np.float32)


def _is_packed(variable: xarray.Variable) -> bool:
    return "scale_factor" in variable.encoding or "add_offset" in variable.encoding


def widened(variable: xarray.Variable, dtype: np.dtype) -> xarray.Variable:
    """As `astype`, which would read it all."""
    array = LazyArray(variable.shape, dtype, functools.partial(_read_as, variable, dtype))
    return lazy_variable(variable.dims, array, variable.attrs, chunks_of(variable))


def _read_as(variable: xarray.Variable, dtype: np.dtype, key: tuple[Any, ...]) -> np.ndarray:
    return variable[key].values.astype(dtype)


def origins_in(
    path: str, part: str, dataset: xarray.Dataset, dim: str | None, first_row: int
) -> dict[Hashable, Origin]:
    """Of the variables along `dim` in a dataset that is one file's, from this row on."""
    stop = first_row + dataset.sizes.get(dim, 0)  # narrow types, as each worker loads these
    rows = np.arange(first_row, stop, dtype=np.int32 if stop < 2**31 else np.int64)
    zeros = np.zeros(len(rows), np.int8)
    return {
        name: Origin(dim, [Piece(path, name, variable.dims, part)], zeros, rows)
        for name, variable in dataset.variables.items()
        if dim and dim in variable.dims and name not in dataset.coords
    }


def chunks_of(variable: xarray.Variable) -> dict[Hashable, int]:
    """The chunk's length on each dimension. It is 1 where any length reads equally well."""
    if variable.chunks:
        return {dim: max(sizes, default=1) for dim, sizes in variable.chunksizes.items()}
    return dict.fromkeys(variable.dims, 1) | variable.encoding.get("preferred_chunks", {})


def lazy_dataset(files: Files, path: str, part: str = "") -> xarray.Dataset:
    """One file's decoded variables. Small coordinates are read now, and the rest when indexed."""
    variables = {}
    with files.open(path, part) as file:
        stored = file.dataset(part)
        for name, variable in stored.variables.items():
            piece = Piece(path, name, variable.dims, part)
            variables[name] = file_variable(files, piece, variable, _dtype(variable))
    return _assembled(variables, set(stored.coords) | _describing_others(variables), stored.attrs)


def with_dims(dataset: xarray.Dataset, dims: dict[Hashable, list[str]]) -> xarray.Dataset:
    """A lazy dataset with other names for the axes of these variables."""
    variables = {name: each.copy(deep=False) for name, each in dataset.variables.items()}
    for name, own in dims.items():
        chunks = chunks_of(variable := variables[name])
        renamed = {new: chunks[old] for old, new in zip(variable.dims, own, strict=True)}
        variable.dims, variable.encoding = own, {"preferred_chunks": renamed}
    labels = {name for name, own in dims.items() if own == [name]}
    return _assembled(variables, set(dataset.coords) | labels, dataset.attrs)


def _assembled(
    variables: dict[Hashable, xarray.Variable], coords: set[Hashable], attrs: dict[Any, Any]
) -> xarray.Dataset:
    if "time" in variables and holds_dates(variables["time"]):
        coords.add("time")
    for name in coords:
        if variables[name].dims == (name,) or variables[name].nbytes <= _EAGER_BYTES:
            variables[name].load()
    for name, variable in variables.items():
        if holds_dates(variable) or (name in coords and variable.dtype.kind == "m"):
            variables[name] = as_numbers(variable)
    return dataset_of(variables, coords, attrs)


def _dtype(variable: xarray.Variable) -> np.dtype:
    is_whole = np.dtype(variable.encoding.get("dtype", float)).kind in "iu"
    is_label = variable.attrs.get("axis") == "T" or holds_dates(variable)
    if _is_packed(variable) and is_whole and not is_label:
        return np.dtype(np.float32)
    return variable.dtype.newbyteorder("=") if variable.dtype.kind in "iufc" else variable.dtype


def _describing_others(variables: dict[Hashable, xarray.Variable]) -> set[Hashable]:
    """Bounds and grid mappings are coordinates. Bounds of dates get the units that they imply."""
    names: set[Hashable] = set()
    for variable in variables.values():
        for key in ("bounds", "climatology", "grid_mapping"):
            if (name := str(variable.attrs.get(key))) in variables:
                names.add(name)
                if key != "grid_mapping" and holds_dates(variable):
                    for implied in {"units", "calendar"} & variable.attrs.keys():
                        variables[name].attrs.setdefault(implied, variable.attrs[implied])
    return names
