"""Checks that the files of one source describe the same grid, in the same units."""

from collections.abc import Hashable

import numpy as np
import xarray

from shardmill.coordinates import is_vertical
from shardmill.errors import ShardmillError


def disagreement(what: str, first: str, second: str, detail: str) -> ShardmillError:
    return ShardmillError(
        f"source.path: {first} and {second} disagree in {what} ({detail}). "
        "Make them agree, or leave one out."
    )


def require_same_units(
    name: Hashable, variables: tuple[xarray.Variable, xarray.Variable], paths: tuple[str, str]
) -> None:
    first, second = (str(each.attrs.get("units", "none")).strip() for each in variables)
    if first != second:
        raise disagreement(f"the units of `{name}`", *paths, f"{first} and {second}")


def require_same_sizes(datasets: dict[str, xarray.Dataset], dim: str) -> None:
    seen: dict[Hashable, tuple[str, int]] = {}
    for path, dataset in datasets.items():
        for name, size in dataset.sizes.items():
            first, expected = seen.setdefault(name, (path, size))
            if name != dim and size != expected:
                detail = f"`{name}` has {expected} and {size} entries"
                raise disagreement(_grid_of(dataset, name), first, path, detail)


def _grid_of(dataset: xarray.Dataset, name: Hashable) -> str:
    dims = set(dataset[name].dims)
    users = [each for each, data in dataset.data_vars.items() if dims and dims <= set(data.dims)]
    return f"the grid of `{users[0]}`" if users else "their grid"


def _equal(first: xarray.Variable, second: xarray.Variable) -> bool:
    if set(first.dims) == set(second.dims):
        second = second.compute().transpose(*first.dims)
    if first.shape != second.shape:
        return False
    kinds = first.dtype.kind + second.dtype.kind
    if "f" in kinds and set(kinds) <= set("iuf"):
        # One download has its grid in float32 and the next in float64.
        return bool(np.allclose(first.values, second.values, 2e-7, 1e-10, equal_nan=True))
    return bool(np.array_equal(first.values, second.values))


def shared_statics(
    datasets: dict[str, xarray.Dataset], dim: str
) -> dict[Hashable, xarray.Variable]:
    """The variables and coordinates without `dim`. Each must be the same wherever it occurs."""
    seen: dict[Hashable, tuple[str, xarray.Variable]] = {}
    varying = set()
    for path, dataset in datasets.items():
        for name, variable in dataset.variables.items():
            if dim in variable.dims or name == dim:
                continue
            first, known = seen.setdefault(name, (path, variable))
            if first == path or _equal(known.load(), variable):
                if name in dataset.data_vars or name in dataset.dims:
                    require_same_units(name, (known, variable), (first, path))
                continue
            # A file's own stamp, or the height of one variable among several, says nothing
            # about the whole. The same variable on another level is another grid.
            shared = datasets[first].data_vars.keys() & dataset.data_vars.keys()
            is_level = bool(shared) and is_vertical(name, variable.attrs)
            is_note = name in dataset.data_vars and variable.dtype.kind in "OSUT"
            if (variable.ndim == 0 and not is_level) or is_note:
                varying.add(name)
            else:
                what = _grid_of(dataset, name) if name in dataset.coords else f"`{name}`"
                raise disagreement(what, first, path, f"`{name}` has other values")
    return {name: variable for name, (_, variable) in seen.items() if name not in varying}
