"""Reads a member's values."""

import concurrent.futures
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.patches import Box
from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.sources.axis import as_numbers
from shardmill.sources.copies import Column
from shardmill.sources.member import Member
from shardmill.sources.prepare import raised

_VARIABLE_READS = 8
PIECE_BYTES = 32 * 2**20


def read_box(member: Member, box: Box, names: list[str] | None = None) -> xarray.Dataset:
    """The windowed variables within a box, or those named, read side by side."""
    names = list(member.variables) if names is None else names
    if len(names) == 1 or member.reads_in_turn:
        data = {name: _read(member, name, box) for name in names}
    else:
        with concurrent.futures.ThreadPoolExecutor(_VARIABLE_READS) as pool:
            loaded = pool.map(lambda name: _read(member, name, box), names)
            data = dict(zip(names, loaded, strict=True))
    for name, variable in data.items():
        _require_written(member, name, variable)
    dims = {dim for variable in data.values() for dim in variable.dims}
    coords = {dim: _read(member, dim, box) for dim in dims if dim in member.dataset.coords}
    return xarray.Dataset(data, coords, member.dataset.attrs)


def read_places(member: Member, name: str, places: Mapping[str, slice | Ints]) -> xarray.Variable:
    _require_written(member, name, variable := _read(member, name, places))
    return variable


def along_chunks(member: Member, name: str, box: Box) -> Iterator[Box]:
    """A variable's box in pieces that share no chunk, and are small if the chunks allow."""
    variable = member.variables[name]
    box = {str(dim): box.get(str(dim), slice(0, size)) for dim, size in variable.sizes.items()}
    size = math.prod(at.stop - at.start for at in box.values()) * variable.dtype.itemsize
    for dim in dict.fromkeys((member.dim, *box)) if size > PIECE_BYTES else ():
        if len(edges := np.flatnonzero(np.diff(member.chunk_numbers(name, dim, at := box[dim])))):
            middle = at.start + int(edges[len(edges) // 2]) + 1
            for half in (slice(at.start, middle), slice(middle, at.stop)):
                yield from along_chunks(member, name, box | {dim: half})
            return
    yield box


def _require_written(member: Member, name: str, variable: xarray.Variable) -> None:
    """It looks at what the user's functions give, since they may have dealt with the fills."""
    pieces = member.pieces(name) if name in member.view.raw.variables else []
    fills = {x.decoding.unwritten for x in pieces if x.name == name or not member.view.prepare}
    for fill in (x for x in fills if x is not None and (variable.values == x).any()):
        raise ShardmillError(
            f"source: `{name}` holds {fill}, which NetCDF gives where nothing was written, and "
            f"whole numbers have no NaN. Set `source.missing_values: {{{name}: [{fill}]}}` to read "
            f"it as floats with NaN there, or `{{{name}: []}}` if it is a real value."
        )


def read_whole(member: Member, name: str) -> np.ndarray:
    """One windowed variable, as `[series, rows, ...]`."""
    box = {dim: slice(0, member.dataset.sizes[dim]) for dim in (*member.series_dims, member.dim)}
    values = member.stacked(xarray.Dataset({name: _read(member, name, box)}), name, box)
    return values.reshape(member.series_count, *values.shape[len(member.series_dims) :])


def copy_column(member: Member, column: Column) -> None:
    assert member.copy is not None
    member.copy.write(column, _decoded(member, column.variable, column.box))


def _read(member: Member, name: Hashable, box: Mapping[str, Any]) -> xarray.Variable:
    if member.copy and name in member.copy.columns:
        return member.copy.read(str(name), member.variables[str(name)], box)
    return _decoded(member, name, box)


def _decoded(member: Member, name: Hashable, box: Mapping[str, Any]) -> xarray.Variable:
    variable = member.dataset.variables[name]
    places = {  # past its end, a periodic dimension starts again
        dim: np.r_[at] % size if isinstance(at, slice) and at.stop > size else at
        for dim, size in variable.sizes.items()
        if (at := box.get(str(dim))) is not None
    }
    variable = member.cells(name, places)
    try:
        return variable.compute(scheduler="synchronous").drop_encoding()
    except (ShardmillError, MemoryError):
        raise
    except Exception as error:
        if not member.view.prepare:
            raise
        raise raised(f"source.prepare: computing `{name}`", error) from error


def read_static(member: Member) -> xarray.Dataset:
    """All but the windowed variables, loaded. Several series dimensions become `series`."""
    dataset = member.dataset.drop_vars(member.variables)
    variables = {name: as_numbers(_read(member, name, {})) for name in dataset.variables}
    for name in dataset.data_vars:
        _require_written(member, str(name), variables[name])
    if member.timeline.axis.kind != "position":
        variables[member.dim] = member.timeline.axis.as_variable(member.dataset[member.dim].attrs)
    series = dict(zip(member.series_dims, member.series_shape, strict=True))
    for dim in series.keys() - variables.keys():
        variables[dim] = xarray.Variable(dim, np.arange(series[dim]))
    for name, variable in variables.items():
        if series.keys() & set(variable.dims):
            variable = variable.set_dims(series | dict(variable.sizes))
            values = variable.values.reshape(member.series_count, *variable.shape[len(series) :])
            dims = (member.stored_series_dim, *variable.dims[len(series) :])
            variables[name] = xarray.Variable(dims, values, variable.attrs)
    data = {name: variables.pop(name) for name in dataset.data_vars}
    return xarray.Dataset(data, xarray.Coordinates(variables, {}), dataset.attrs)
