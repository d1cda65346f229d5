"""Gives the axes of plain arrays the names in `source.dims`, and guesses those for `init`."""

import itertools
import re
from collections.abc import Hashable

import xarray

from shardmill.basics.errors import ShardmillError
from shardmill.config.model import Dims
from shardmill.sources.assembly import dataset_of
from shardmill.sources.times import CLOCKS

_Variables = dict[Hashable, xarray.Variable]


def _stem(name: Hashable) -> str:
    """The dimension that `x-coordinate` stands for."""
    return re.sub(r"[-_]coord(inate)?s?$", "", str(name))


def _is_clock(name: Hashable) -> bool:
    return bool(CLOCKS.fullmatch(str(name).lower()))


def with_named_axes(dataset: xarray.Dataset, dims: Dims) -> xarray.Dataset:
    """An array such as `x-coordinate` becomes the coordinate `x`."""
    variables: _Variables = dict(dataset.variables)
    every = list(itertools.chain(*dims.values())) if isinstance(dims, dict) else dims
    labels: dict[Hashable, str] = {}
    for dim in dict.fromkeys(every):
        alike = [x for x in variables if _stem(x) == dim or (_is_clock(x) and _is_clock(dim))]
        if alike := [x for x in alike if variables[x].ndim == 1]:
            labels[dim if dim in alike else alike[0]] = dim
    arrays = {name: each for name, each in variables.items() if name not in labels}
    named = _by_name(arrays, dims) if isinstance(dims, dict) else _by_shape(arrays, dims)
    sizes: dict[str, int] = {}
    for name, own in named.items():
        for dim, size in zip(own, variables[name].shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise ShardmillError(
                    f"source.dims.{name}: its `{dim}` has {size:,} entries, and that of another "
                    f"array {sizes[dim]:,}. Give the two axes different names."
                )
        variables[name] = _with_dims(variables[name], own)
    for name, dim in labels.items():
        if dim not in sizes:
            continue
        size = variables[name].size
        # PDEBench's times have one entry after the last step.
        if size - sizes[dim] in ((0, 1) if _is_clock(dim) else (0,)) and dim not in arrays:
            variables[dim] = _with_dims(variables.pop(name)[: sizes[dim]], [dim])
        elif _is_clock(dim) or name == dim:
            raise ShardmillError(
                f"source.dims: `{dim}` has {sizes[dim]:,} entries, but its coordinate `{name}` has "
                f"{size:,}. Check the order of the names."
            )
    coords = {name for name, each in variables.items() if each.dims == (name,)}
    return dataset_of(variables, coords, dataset.attrs)


def _by_name(arrays: _Variables, dims: dict[str, list[str]]) -> dict[Hashable, list[str]]:
    for name, own in dims.items():
        if name in arrays and arrays[name].ndim != len(own):
            raise ShardmillError(
                f"source.dims.{name}: has the shape {arrays[name].shape}. Give one name for each "
                f"axis, and not {len(own)}."
            )
    return {name: own for name, own in dims.items() if name in arrays}


def _by_shape(arrays: _Variables, dims: list[str]) -> dict[Hashable, list[str]]:
    """The largest array with that many axes has them all. Another must fit some in just one way."""
    whole = [each for each in arrays.values() if each.ndim == len(dims)]
    sizes = dict(zip(dims, max(whole, key=lambda x: x.size).shape, strict=True)) if whole else {}
    named = {}
    for name, each in arrays.items():
        ways = itertools.combinations(sizes, each.ndim)
        fitting = [list(way) for way in ways if tuple(sizes[x] for x in way) == each.shape]
        if len(fitting) == 1:
            named[name] = fitting[0]
    return named


def _with_dims(variable: xarray.Variable, dims: list[str]) -> xarray.Variable:
    chunks, variable = variable.encoding["preferred_chunks"], variable.copy(deep=False)
    pairs = zip(variable.dims, dims, strict=True)
    variable.encoding["preferred_chunks"] = {new: chunks[x] for x, new in pairs if x in chunks}
    variable.dims = tuple(dims)
    return variable


def likely_dims(dataset: xarray.Dataset) -> Dims | None:
    """For the largest array, where the times fit one of its axes, and not plainly the first."""
    lengths = {x: y.size for x, y in sorted(dataset.variables.items()) if y.ndim == 1}
    largest = max(dataset.variables.values(), key=lambda x: (x.ndim, x.size), default=None)
    steps = next((size for name, size in lengths.items() if _is_clock(name)), None)
    if largest is None or largest.ndim < 2 or not steps or largest.encoding.get("labels"):
        return None
    dims, shape = [""] * largest.ndim, largest.shape
    for name, size in reversed(lengths.items()):  # space is last, in the order x, y, z
        free = [axis for axis, own in enumerate(shape) if own == size and not dims[axis]]
        if free and not _is_clock(name) and (_stem(name) != name or name in ("x", "y", "z")):
            dims[free[-1]] = _stem(name)
    fitting = [axis for axis, own in enumerate(shape) if steps - own in (0, 1) and not dims[axis]]
    if len(fitting) != 1 or (fitting == [0] and shape[0] == steps):
        return None
    dims[fitting[0]] = "time"
    dims = [name or (f"axis{axis}" if axis else "run") for axis, name in enumerate(dims)]
    arrays = {x: y for x, y in dataset.variables.items() if y.ndim > 1 or _stem(x) == x}
    named, stop = _by_shape(arrays, dims), fitting[0] + 1
    others = {
        name: [*dims[:stop], *map(str, each.dims[stop:])]
        for name, each in arrays.items()
        if name not in named and each.shape[:stop] == shape[:stop]
    }
    return {str(x): y for x, y in (named | others).items() if y} if others else dims
