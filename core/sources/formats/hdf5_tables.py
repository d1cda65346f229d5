"""HDF5 arrays of compound type. Each field is a variable."""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np
import xarray
from xarray.core.indexing import IndexingSupport

from shardmill.config.model import Dims
from shardmill.sources.assembly import LazyArray, lazy_variable
from shardmill.sources.opening.dim_names import unnamed_dims

_TIME = re.compile(r"t|(valid_?)?(date|time|date_?time|time_?stamp)s?(_utc)?", re.IGNORECASE)
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def fields_of(
    tables: dict[str, tuple[h5py.Dataset, dict[str, Any]]], taken: Iterable[str], dims: Dims | None
) -> dict[str, xarray.Variable]:
    """Of a group's tables, each with its attributes. Names that clash become `TABLE_FIELD`."""
    names = {table: _names(*each) for table, each in tables.items()}
    counts = Counter([*taken, *(name for own in names.values() for name in own.values())])
    variables = {}
    for table, (array, attrs) in tables.items():
        own = {x: f"{table}_{y}" if counts[y] > 1 else y for x, y in names[table].items()}
        rows = [own[field] for field, name in names[table].items() if name == "time"]
        if not rows or array.ndim > 1 or isinstance(dims, list):
            rows = unnamed_dims(table, array.ndim)
        chunks = dict(zip(rows, array.chunks or (), strict=False))
        for field, name in own.items():
            dtype, read = array.dtype[field], functools.partial(_read, array, field)
            lazy = LazyArray(array.shape + dtype.shape, dtype.base, read, IndexingSupport.BASIC)
            axes = [*rows, *unnamed_dims(name, lazy.ndim)[array.ndim :]]
            variables[name] = lazy_variable(axes, lazy, _attrs(field, attrs), chunks)
    return variables


def _names(array: h5py.Dataset, attrs: dict[str, Any]) -> dict[str, str]:
    """By field. The one that has the times is `time`."""
    names = {field: field for field in array.dtype.names}
    times = [x for x in names if _TIME.fullmatch(x) or (x == "index" and _attrs(x, attrs))]
    return names | {times[0]: "time"} if len(times) == 1 else names


def _attrs(field: str, attrs: dict[str, Any]) -> dict[str, Any]:
    """A table has `FIELD_units`. pandas notes there which integers are dates."""
    for key in (f"{field}_kind", f"{field}_dtype"):
        if found := re.match(r"datetime64(?:\[(\w+))?", str(attrs.get(key))):
            return {"units": f"{_UNITS[found[1] or 'ns']} since 1970-01-01"}
    return {x: attrs[f"{field}_{x}"] for x in ("units", "calendar") if f"{field}_{x}" in attrs}


def _read(array: h5py.Dataset, field: str, key: tuple[Any, ...]) -> np.ndarray:
    dtype = array.dtype[field].base
    values = np.asarray(array.fields(field)[key[: array.ndim]], dtype)[..., *key[array.ndim :]]
    if dtype.kind == "O" and h5py.check_string_dtype(dtype):
        return np.asarray(np.frompyfunc(lambda x: x.decode(errors="replace"), 1, 1)(values), object)
    return values
