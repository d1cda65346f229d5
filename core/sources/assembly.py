"""Puts xarray's objects together without reading a value, or building an index.

`xarray.core.indexing` is what xarray's guide to backends prescribes for a lazy array.
"""

import dataclasses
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


def dataset_of(
    variables: Mapping[Any, xarray.Variable], coords: Container[Hashable], attrs: Mapping[Any, Any]
) -> xarray.Dataset:
    """`coords` names those of the variables that are coordinates."""
    labels = {name: each for name, each in variables.items() if name in coords}
    data = {name: each for name, each in variables.items() if name not in coords}
    return xarray.Dataset(data, xarray.Coordinates(labels, indexes={}), attrs)
