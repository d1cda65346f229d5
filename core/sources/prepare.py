"""Runs a user's `source.prepare` function on the lazy dataset."""

import operator
import uuid
from collections.abc import Hashable

import xarray

from shardmill.basics.dates import with_dates
from shardmill.basics.errors import ShardmillError
from shardmill.config.imports import import_module
from shardmill.sources.axis import as_numbers
from shardmill.sources.lazy import chunks_of

_DASK_CHUNK_BYTES = 8 * 2**20


def with_numbers(dataset: xarray.Dataset) -> xarray.Dataset:
    """Coordinates as a file has them: dates as CF numbers, and no index."""
    labels = {name: as_numbers(coord.variable) for name, coord in dataset.coords.items()}
    labels = {name: variable.to_base_variable() for name, variable in labels.items()}
    data = {name: each.variable for name, each in dataset.data_vars.items()}
    return xarray.Dataset(data, xarray.Coordinates(labels, indexes={}), dataset.attrs)


def prepared(dataset: xarray.Dataset, target: str, dim: str | None) -> xarray.Dataset:
    """The function sees decoded dates, and Dask arrays, so that arithmetic stays lazy."""
    module, _, name = target.partition(":")
    try:
        function = operator.attrgetter(name)(import_module(module, "source.prepare"))
    except AttributeError:
        raise ShardmillError(f"source.prepare: {module} has no function `{name}`.") from None
    chunks = _dask_chunks(dataset, dim)
    data = {
        key: each.variable.chunk(
            {dim: chunks[dim] for dim in each.dims}, name=f"{key}-{uuid.uuid4().hex}"
        )
        for key, each in dataset.data_vars.items()
        if each.dtype.kind in "biufc"
    }
    lazy = with_dates(dataset).assign(data)
    for index in lazy.coords.keys() & lazy.dims - lazy.xindexes.keys():
        lazy = lazy.set_xindex([index])
    try:
        result = function(lazy)
    except Exception as error:
        raise ShardmillError(
            f"source.prepare: {target} raised {type(error).__name__}: {error}"
        ) from error
    if not isinstance(result, xarray.Dataset):
        raise ShardmillError(
            f"source.prepare: {target} returned {type(result).__name__}. Return an xarray.Dataset."
        )
    return with_numbers(result)


def _dask_chunks(dataset: xarray.Dataset, dim: str | None) -> dict[Hashable, int]:
    chunks = {name: max(size, 1) for name, size in dataset.sizes.items()}
    variables = [each.variable for each in dataset.data_vars.values() if each.size and each.ndim]
    if variables:
        largest = max(variables, key=lambda each: each.nbytes)
        along = dim if dim in largest.dims else largest.dims[0]
        stored = chunks_of(largest)[along]
        chunk_bytes = largest.nbytes // largest.sizes[along] * stored
        chunks[along] = stored * max(1, _DASK_CHUNK_BYTES // chunk_bytes)
    return chunks
