"""Static data and examples as xarray objects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray

from shardmill.basics.dates import with_dates
from shardmill.basics.errors import ShardmillError
from shardmill.store.lanes import PATCH
from shardmill.store.manifest import Manifest
from shardmill.store.schema import ISSUED, Schema, are_rows
from shardmill.store.static import Static


def times_after(time: Any, offsets: Any, step: float) -> np.ndarray:
    """At lengths of time, in steps, from one value of the time axis. Whole numbers stay whole."""
    ahead = np.multiply(offsets, step)
    if time.dtype.kind == "f":
        return np.asarray(float(time) + ahead, time.dtype)
    whole = np.rint(ahead).astype(np.int64)
    return np.asarray(int(time) + (whole if np.allclose(ahead, whole, 1e-9, 1e-6) else ahead))


def label_example(
    example: Mapping[str, Any], schema: Schema, manifest: Manifest, static: Static
) -> xarray.Dataset:
    if "_time" not in example or np.ndim(example["_time"]):
        raise ShardmillError("to_xarray takes one example, with its `_time`, and not a batch.")
    series, patch = int(example.get("_series", 0)), int(example.get("_patch", 0))
    time_dim, times = manifest.time.dim, static.times(series)
    if manifest.patches and "_patch" not in example:
        raise ShardmillError("to_xarray takes an example with its `_patch`.")
    row = int(np.searchsorted(times, example["_time"]))
    if row == len(times) or times[row] != example["_time"]:
        raise ShardmillError(f"`_time` {example['_time']} is no step of this dataset.")
    stored = static.undecoded()
    if manifest.series_dim is not None:
        stored = stored.isel({manifest.series_dim: series})
    stored = stored.assign_coords(
        {name: (x.dims, x.values[series], x.attrs) for name, x in static.ragged.items()}
    )
    timed = [name for name, coord in stored.coords.items() if time_dim in coord.dims]
    whole = [
        name
        for name, x in stored.variables.items()
        if manifest.patches.cuts_any(x.dims) or PATCH in x.dims
    ]
    stored = stored.isel({PATCH: patch}, missing_dims="ignore")
    result = stored.drop_vars([*timed, *whole])
    for name in [x for x in result.dims if x in result.variables and x not in result.xindexes]:
        box = result.variables[name]  # which had the series' dimension too
        result.coords[name] = (box.dims, box.values, box.attrs)
    for key, feature in schema.items():
        if key.startswith(ISSUED) and key in example:
            clock = {"units": manifest.time.units, "calendar": manifest.time.calendar}
            attrs = {"standard_name": "forecast_reference_time", **clock}
            result.coords[key] = ((), np.asarray(example[key]), attrs)
        if key not in example or (
            key.startswith("_") and not feature.shape and not feature.variable
        ):
            continue
        attrs = static.layout["variable_attrs"].get(feature.variable, {})
        if feature.changed_units:
            attrs = {name: value for name, value in attrs.items() if name != "units"}
        if feature.channels:
            result.coords[feature.dims[-1]] = list(feature.channels)
        result[key] = (feature.dims, np.asarray(example[key]), attrs)
        if feature.offsets is not None and time_dim in feature.dims[0]:
            dim, offsets = feature.dims[0], np.array(feature.offsets[: len(example[key])])
            if not are_rows(feature.offsets):  # no other coordinate has a value between steps
                if time_dim in timed:
                    axis = stored.variables[time_dim]
                    values = times_after(axis.values[row], offsets, manifest.time.step)
                    result.coords[dim] = (dim, values, axis.attrs)
                continue
            for name in timed:
                steps = stored.variables[name].isel({time_dim: row + offsets})
                dims = [dim if each == time_dim else each for each in steps.dims]
                values = manifest.patches.cut(steps.values, list(map(str, steps.dims)), patch)
                if _fits(result, dims, values):
                    label = dim.removesuffix(time_dim) + str(name)
                    result.coords[label] = (dims, values, steps.attrs)
    for name in whole:  # labels and fields that are not in the example, such as text
        field = stored.variables[name]
        dims = list(field.dims)
        values = manifest.patches.cut(field.values, list(map(str, dims)), patch)
        if name not in result.variables and name not in timed and _fits(result, dims, values):
            result[name] = (dims, values, field.attrs)
    return with_dates(result.set_coords([x for x in whole if x in stored.coords and x in result]))


def _fits(dataset: xarray.Dataset, dims: list[Any], values: np.ndarray) -> bool:
    """An op may have changed the size of a dimension."""
    return all(dataset.sizes.get(dim, n) == n for dim, n in zip(dims, values.shape, strict=True))
