"""Batches and forecasts as datasets for users, which Zarr and NetCDF can hold."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray

from shardmill.basics.dates import with_dates
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.reading.labelled import EXAMPLE, Labels, label_batch, label_example
from shardmill.reading.units import as_array, by_dataset
from shardmill.reading.views import StoredView, View
from shardmill.store.records import Arrays
from shardmill.store.schema import DATASET


def arrays_of(batch: Any, caller: str) -> Arrays:
    if not isinstance(batch, Mapping) or "_time" not in batch:
        raise ShardmillError(f"{caller} takes an example or a batch, with its `_time`.")
    return {key: as_array(values) for key, values in batch.items()}


def to_xarray(view: View, given: Mapping[str, Any], separator: str | None) -> xarray.Dataset:
    arrays = arrays_of(given, "to_xarray")
    if not isinstance(separator, str | None):
        raise ShardmillError(f"separator: must be text, such as '_', not {separator!r}.")
    if not arrays["_time"].ndim:
        own = next(x for x, rows in by_dataset(view, arrays, "to_xarray") if np.any(rows))
        result = label_example(arrays, own.schema, own.manifest, own.static)
        return result if separator is None else savable(result, separator)
    for key in arrays.keys() - {*view.schema, "_mask"}:
        raise ShardmillError(
            f"to_xarray: there is no key {key!r}. {suggest(key, view.schema)} "
            "After ops, call it on `split.with_ops(...)`."
        )
    if any(len(values) != len(arrays["_time"]) for values in arrays.values() if values.ndim):
        raise ShardmillError("to_xarray takes a batch that has its examples on the first axis.")

    def labelled(own: StoredView, batch: Arrays) -> xarray.Dataset:
        result, dim = (
            label_batch(batch, own.schema, own.manifest, own.static),
            own.manifest.time.dim,
        )
        if dim in result.variables or dim in result.dims:
            return result
        times = Labels(batch, own.manifest, own.static).reference_times()
        return result.assign_coords(with_dates(xarray.Dataset({dim: times})).variables)

    return savable(of_batch(view, arrays, labelled, "to_xarray"), separator or "_")


def of_batch(
    view: View, batch: Arrays, labelled: Callable[[StoredView, Arrays], xarray.Dataset], caller: str
) -> xarray.Dataset:
    """Along `example`, and without the padding."""
    if "_mask" in batch:
        batch = {key: values[batch["_mask"]] for key, values in batch.items()}
    parts = list(by_dataset(view, batch, caller))
    results = [labelled(own, {k: x[rows] for k, x in batch.items()}) for own, rows in parts]
    result = results[0]
    if len(parts) > 1:
        result = _joined(results, [own.manifest.time.calendar for own, _ in parts]).isel(
            {EXAMPLE: np.argsort(np.argsort(batch[DATASET], stable=True))}
        )
    result = result.assign_coords({x: (EXAMPLE, batch[x]) for x in ("_id", DATASET) if x in batch})
    return renamed(result, {EXAMPLE: "example"})


def _joined(parts: list[xarray.Dataset], calendars: list[Any]) -> xarray.Dataset:
    """What the datasets of a mix differ in goes by example. What only some have is left out."""
    joined, first = {}, parts[0]
    for name, variable in first.variables.items():
        each = [part.variables[name] for part in parts if name in part.variables]
        shapes = {tuple(x for x in own.sizes.items() if x[0] != EXAMPLE) for own in each}
        if len(each) < len(parts) or len(shapes) > 1:
            continue
        if len(set(map(_kind, each, calendars))) > 1:
            each = list(map(_as_text, each))
        joined[name] = each[0]
        if EXAMPLE in variable.dims or not all(map(each[0].equals, each)):
            each = [
                own.to_base_variable().set_dims({EXAMPLE: part.sizes[EXAMPLE], **own.sizes})
                for own, part in zip(each, parts, strict=True)
            ]
            joined[name] = xarray.Variable.concat(each, EXAMPLE, combine_attrs="drop_conflicts")
    return xarray.Dataset(joined, attrs=first.attrs).set_coords(first.coords.keys() & joined.keys())


def _kind(variable: xarray.Variable, calendar: Any) -> Any:
    """No array holds two of these."""
    kind = variable.dtype.kind
    return calendar if kind == "O" else kind if kind in "MmSU" else "number"


def _as_text(variable: xarray.Variable) -> xarray.Variable:
    text = variable.values.astype(str)
    if variable.dtype.kind == "O" and text.size:  # cftime's dates
        text = np.char.replace(text, " ", "T")
    return xarray.Variable(variable.dims, text)


def renamed(dataset: xarray.Dataset, names: Mapping[Any, str]) -> xarray.Dataset:
    """Whatever has one of the new names already makes room."""
    taken = {*dataset.variables, *dataset.dims} - names.keys()
    names = {x: f"source_{x}" for x in names.values() if x in taken} | dict(names)
    variables = {
        names.get(name, name): xarray.Variable(
            [names.get(dim, dim) for dim in x.dims], x.data, x.attrs, x.encoding
        )
        for name, x in dataset.variables.items()
    }
    if len(variables) < len(dataset.variables):
        raise ShardmillError("separator: two keys would get the same name. Give another.")
    coords = [names.get(name, name) for name in dataset.coords]
    return xarray.Dataset(variables, attrs=dataset.attrs).set_coords(coords)


def savable(dataset: xarray.Dataset, separator: str) -> xarray.Dataset:
    """NetCDF has no `/` in names, no floats of 16 bits, and only numbers and text as attributes."""
    own = map(str, (*dataset.variables, *dataset.dims))
    result = renamed(dataset, {x: x.replace("/", separator) for x in own if "/" in x})
    result.attrs = _attributes(result.attrs)
    for variable in result.variables.values():
        variable.attrs = _attributes(variable.attrs)
        if "float16" in variable.dtype.name:
            variable.data = variable.data.astype(np.float32)
    return result


def _attributes(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    def is_plain(value: Any) -> bool:
        kinds = set(map(type, value if isinstance(value, list) else [value]))
        return bool(kinds) and (kinds <= {int, float} or kinds == {str})

    return {name: x if is_plain(x) else json.dumps(x) for name, x in attrs.items()}
