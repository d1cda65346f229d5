"""Runs a user's `source.prepare` or `prepare_file` on a lazy dataset."""

import operator
import sysconfig
import traceback
import uuid
from collections.abc import Hashable

import xarray

from shardmill.basics.dates import with_dates
from shardmill.basics.errors import ShardmillError
from shardmill.config.imports import import_module
from shardmill.sources.axis import as_numbers
from shardmill.sources.lazy import chunks_of

_DASK_CHUNK_BYTES = 8 * 2**20
UNTOUCHED = "untouched"  # in the encoding of a result's variable: whether it is as it was given


def with_numbers(dataset: xarray.Dataset) -> xarray.Dataset:
    """Coordinates as a file has them: dates as CF numbers, and no index."""
    labels = {name: as_numbers(coord.variable) for name, coord in dataset.coords.items()}
    labels = {name: variable.to_base_variable() for name, variable in labels.items()}
    data = {name: each.variable for name, each in dataset.data_vars.items()}
    return xarray.Dataset(data, xarray.Coordinates(labels, indexes={}), dataset.attrs)


def raised(what: str, error: Exception, module: str | None = None) -> ShardmillError:
    """With the last line of the user's own code that it passed."""
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    lines = [
        f" at {frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (name := frame.f_globals.get("__name__", "")) == module
        or not (name.startswith("shardmill.") or frame.f_code.co_filename.startswith(libraries))
    ]
    return ShardmillError(f"{what} raised {type(error).__name__}{''.join(lines[-1:])}: {error}")


def prepared(
    dataset: xarray.Dataset, target: str, dim: str | None, path: str | None = None
) -> xarray.Dataset:
    """The function sees decoded dates, and Dask arrays, so that arithmetic stays lazy.

    With a `path`, it is `source.prepare_file`.
    """
    where = "source.prepare_file" if path else "source.prepare"
    module, _, name = target.partition(":")
    try:
        function = operator.attrgetter(name)(import_module(module, where))
    except AttributeError:
        raise ShardmillError(f"{where}: {module} has no function `{name}`.") from None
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
    given = {key: _identity(each) for key, each in data.items()}
    try:
        result = function(lazy, path) if path else function(lazy)
    except Exception as error:
        raise raised(f"{where}: {target}{f', on {path},' * bool(path)}", error, module) from error
    if not isinstance(result, xarray.Dataset):
        raise ShardmillError(
            f"{where}: {target} returned {type(result).__name__}. Return an xarray.Dataset."
        )
    result = with_numbers(result)
    for key, each in result.variables.items():
        each.encoding = each.encoding | {UNTOUCHED: given.get(key) == _identity(each)}
    return result


def _identity(variable: xarray.Variable) -> tuple[Hashable, ...]:
    """Dask gives the result of every operation a new name, even of one that is in place."""
    return variable.dims, variable.chunks and variable.data.name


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
