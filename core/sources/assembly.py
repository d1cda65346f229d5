"""Puts xarray's objects together without reading a value, or building an index.

`xarray.core.indexing` is what xarray's guide to backends prescribes for a lazy array.
"""

import dataclasses
import functools
from collections.abc import Callable, Container, Hashable, Mapping
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing
from xarray.core.indexing import IndexingSupport


@dataclasses.dataclass(eq=False)
class LazyArray(BackendArray):
    """`read` takes a tuple with an index for each axis, of the kinds that `support` names."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[Any, ...]], np.ndarray]
    support: IndexingSupport = IndexingSupport.OUTER

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, self.support, self.read)


def lazy_variable(
    dims: Any, array: BackendArray, attrs: Any = None, chunks: Mapping[Any, int] | None = None
) -> xarray.Variable:
    data = indexing.LazilyIndexedArray(array)
    return xarray.Variable(dims, data, attrs, {"preferred_chunks": chunks or {}})


def indices_of(key: tuple[Any, ...], sizes: Mapping[Any, int]) -> dict[Any, np.ndarray]:
    return {
        dim: np.arange(*each.indices(size)) if isinstance(each, slice) else np.atleast_1d(each)
        for (dim, size), each in zip(sizes.items(), key, strict=True)
    }


def squeezed(values: np.ndarray, key: tuple[Any, ...]) -> np.ndarray:
    return values.squeeze(tuple(n for n, x in enumerate(key) if isinstance(x, int | np.integer)))


def computed_variable(
    compute: Callable[[dict[str, np.ndarray]], np.ndarray],
    sizes: Mapping[Any, int],
    dtype: np.dtype,
    attrs: Any,
    chunks: Mapping[Any, int],
) -> xarray.Variable:
    """`compute` takes some indices along each dimension, and must pickle."""
    read = functools.partial(_computed, compute, dict(sizes), dtype)
    return lazy_variable(list(sizes), LazyArray(tuple(sizes.values()), dtype, read), attrs, chunks)


def _computed(compute: Any, sizes: dict[str, int], dtype: np.dtype, key: Any) -> np.ndarray:
    wanted = indices_of(key, sizes)
    shape = [len(indices) for indices in wanted.values()]
    values = np.empty(shape, dtype) if 0 in shape else compute(wanted)
    return squeezed(values.astype(dtype, copy=False), key)


def dataset_of(
    variables: Mapping[Any, xarray.Variable], coords: Container[Hashable], attrs: Mapping[Any, Any]
) -> xarray.Dataset:
    """`coords` names those of the variables that are coordinates."""
    labels = {name: each for name, each in variables.items() if name in coords}
    data = {name: each for name, each in variables.items() if name not in coords}
    every = data | labels
    if any(name in each.dims for name, each in data.items()):  # which xarray makes coordinates
        return xarray.Dataset(data, xarray.Coordinates(labels, indexes={}), attrs)
    # The constructor aligns and merges, which takes longer than reading a small file's header.
    own = {name: each.to_base_variable() for name, each in every.items()}
    return xarray.Dataset._construct_direct(own, set(labels), attrs=dict(attrs), indexes={})


def data_of(dataset: xarray.Dataset) -> dict[Hashable, xarray.Variable]:
    """As `data_vars`, which would build a `DataArray` for each."""
    variables = dataset.variables
    return {name: variables[name] for name in dataset.data_vars}
