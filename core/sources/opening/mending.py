"""Mends one file before the join: `source.prepare_file`, and then `source.rename`."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray

from shardmill.basics.errors import ShardmillError
from shardmill.config import model
from shardmill.sources.absences import LOST, has_same_labels
from shardmill.sources.decoding import Decoding
from shardmill.sources.files import Files
from shardmill.sources.lazy import PIECE, Piece, assembled, file_variable, lazy_dataset, with_dims
from shardmill.sources.opening.naming import with_named_time
from shardmill.sources.prepare import prepared, raised
from shardmill.sources.times import time_coordinate

_REFERENCES = ("bounds", "climatology", "grid_mapping")


@dataclasses.dataclass(frozen=True, eq=False)
class _Preparation:
    """All that a worker needs to prepare a file again."""

    path: str
    part: str
    dims: Mapping[Hashable, tuple[Hashable, ...]]  # that a plain HDF5 file's axes were given
    config: model.Source

    def __call__(self, files: Files) -> xarray.Dataset:
        dataset = with_dims(lazy_dataset(files, self.path, self.part, self.config), self.dims)
        return prepared(dataset, str(self.config.prepare_file), None, self.path)


@dataclasses.dataclass(frozen=True, eq=False)
class _PreparedPiece(Piece):
    preparation: _Preparation | None = None
    is_stored = False

    def fetch(self, files: Files, key: tuple[Any, ...]) -> np.ndarray:
        variable = files.made(self.preparation).variables[self.name]
        try:
            return np.asarray(variable[key].compute(scheduler="synchronous").values)
        except (ShardmillError, MemoryError):
            raise
        except Exception as error:
            what = f"source.prepare_file: computing `{self.name}` of {self.path}"
            raise raised(what, error) from error


def mended(
    dataset: xarray.Dataset, path: str, part: str, config: model.Source, files: Files
) -> xarray.Dataset:
    if config.prepare_file:
        dims = {name: each.dims for name, each in dataset.variables.items()}
        # The credentials are the worker's to add.
        public = config.model_copy(update={"storage_options": {}, "path": None})
        own = _Preparation(path, part, {} if files.kind(path).names_dims else dims, public)
        dataset = _lazily(files.made(own), dataset, own, files)
    dataset = _renamed(dataset, config.rename, path) if config.rename else dataset
    dataset = with_named_time(dataset, path, config, files)
    time = str(config.sample_dim)  # which may name the variable that has the times
    if config.prepare or time in dataset.dims or time not in dataset.variables:
        return dataset
    along = dataset.variables[time].dims
    if len(along) != 1 or time_coordinate(dataset, str(along[0])) == time:
        return dataset
    return _renamed(dataset, {along[0]: time}, path, has_variables=False)


def _lazily(
    dataset: xarray.Dataset, stored: xarray.Dataset, own: _Preparation, files: Files
) -> xarray.Dataset:
    """Dask's graphs hold the user's functions, which do not travel."""
    variables, pieces = {}, (each.encoding.get(PIECE) for each in stored.variables.values())
    had = {x.dims: x.absent for x in pieces if x and x.absent is not None}
    absent = {dims: x for dims, x in had.items() if has_same_labels(stored, dataset, dims)}
    if had and not any(each.dims in absent for each in dataset.data_vars.values()):
        files.notes[own.path].warnings.append(f"source.prepare_file {LOST}")
    for name, each in dataset.variables.items():
        before = stored.variables[name].encoding.get(PIECE) if name in stored.variables else None
        as_it_is = Decoding(each.dtype, each.dtype, unwritten=before and before.decoding.unwritten)
        flags = absent.get(each.dims)
        piece = _PreparedPiece(own.path, own.part, name, each.dims, as_it_is, {}, flags, own)
        variables[name] = file_variable(files, piece, each, each.dtype)
    return assembled(variables, set(dataset.coords), dataset.attrs)


def _renamed(
    dataset: xarray.Dataset, names: Mapping[Any, str], path: str, has_variables: bool = True
) -> xarray.Dataset:
    """Unlike `Dataset.rename`, it may give several dimensions one name."""
    sizes: dict[Hashable, int] = {}
    for old, size in dataset.sizes.items():
        if sizes.setdefault(new := names.get(old, old), size) != size:
            raise _clash(path, f"dimensions `{new}`, of {sizes[new]:,} and {size:,} entries")
    dims = {name: [names.get(x, x) for x in each.dims] for name, each in dataset.variables.items()}
    for name, own in dims.items():
        if len(set(own)) < len(own):
            raise _clash(path, f"dimensions of one name in `{name}`")
    dataset, names = with_dims(dataset, dims), names if has_variables else {}
    variables: dict[Hashable, xarray.Variable] = {}
    for old, variable in dataset.variables.items():
        if variables.setdefault(new := names.get(old, old), variable) is not variable:
            raise _clash(path, f"variables `{new}`")
        for key in variable.attrs.keys() & _REFERENCES:
            variable.attrs[key] = names.get(str(variable.attrs[key]), variable.attrs[key])
    labels = {name for name, each in variables.items() if each.dims == (name,)}
    return assembled(variables, {names.get(x, x) for x in dataset.coords} | labels, dataset.attrs)


def _clash(path: str, what: str) -> ShardmillError:
    return ShardmillError(
        f"source.rename: {path} would have two {what}. Rename the other too, or drop one in "
        "`source.prepare_file`."
    )
