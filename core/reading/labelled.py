"""Examples and batches as xarray objects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray

from shardmill.basics.dates import with_dates
from shardmill.basics.errors import ShardmillError
from shardmill.store.lanes import PATCH
from shardmill.store.manifest import Manifest
from shardmill.store.schema import ISSUED, Offsets, Schema, are_rows
from shardmill.store.static import Static

EXAMPLE = "\0example"  # the batch's dimension, until it is clear that no other has its name
Variables = dict[str, xarray.Variable]
_OF_THE_UNITS = {"units", "valid_range", "valid_min", "valid_max", "actual_range", "GRIB_units"}


def times_after(time: Any, offsets: Any, step: float) -> np.ndarray:
    """At lengths of time, in steps, from values of the time axis. Whole numbers stay whole."""
    time, ahead = np.asarray(time), np.multiply(offsets, step)
    if time.dtype.kind == "f":
        return np.asarray(time.astype(float) + ahead, time.dtype)
    whole = np.rint(ahead).astype(np.int64)
    is_whole = np.allclose(ahead, whole, 1e-9, 1e-6)
    return np.asarray(time.astype(np.int64) + (whole if is_whole else ahead))


class Labels:
    """What the static data says of each example of a batch. Dates are CF numbers."""

    def __init__(self, batch: Mapping[str, np.ndarray], manifest: Manifest, static: Static) -> None:
        self._manifest, self._static, self._dim = manifest, static, manifest.time.dim
        for key in ["_patch"] * bool(manifest.patches) + ["_series"] * bool(manifest.series_dim):
            if key not in batch:
                raise ShardmillError(f"The examples lack their `{key}`. Pass them whole.")
        self._times = batch["_time"]
        self._series = batch.get("_series", np.zeros(len(self._times), int))
        self._patches = batch.get("_patch", np.zeros(len(self._times), int))
        self._rows = np.array(list(map(self._row, self._series, self._times)), np.int64)
        entries = static.layout["variables"].items()
        self._stored = {
            name: xarray.Variable(x["dims"], static.arrays[x["array"]], x["attrs"])
            for name, x in entries
        }
        self.coords = {name for name, x in entries if x["coordinate"]} | static.ragged.keys()
        for name, each in static.ragged.items():
            own = [each.values[series] for series in self._series]
            shape = each.values.shapes[self._series].max(axis=0, initial=0)
            values = np.zeros((len(own), *shape), each.values.dtype)
            for padded, array in zip(values, own, strict=True):
                padded[(*map(slice, array.shape), ...)] = array
            self._stored[name] = xarray.Variable((EXAMPLE, *each.dims), values, each.attrs)

    def _row(self, series: int, time: int) -> int:
        times = self._static.times(series)
        row = int(np.searchsorted(times, time))
        if row == len(times) or times[row] != time:
            raise ShardmillError(f"`_time` {time} is no step of this dataset.")
        return row

    def _taken(self, variable: xarray.Variable, **steps: xarray.Variable) -> xarray.Variable:
        """Each example's entries. Cells past the edge hold zero."""
        patches, series_dim = self._manifest.patches, self._manifest.series_dim
        picks = {series_dim: self._series, PATCH: self._patches}
        index: dict[Any, xarray.Variable] = {
            k: xarray.Variable(EXAMPLE, x) for k, x in picks.items()
        }
        is_real = xarray.Variable((), True)
        for dim, cells in patches.cells_of(self._patches).items():
            if variable.sizes.get(dim) == (total := patches.totals[dim]):
                index[dim] = xarray.Variable((EXAMPLE, dim), cells % total)
                is_real = is_real & xarray.Variable((EXAMPLE, dim), cells < total)
        index = {dim: x for dim, x in (index | steps).items() if dim in variable.dims}
        if not index:
            return variable.copy()
        taken = variable.isel(index)
        if not is_real.all():
            taken = taken.copy(data=taken.where(is_real, np.zeros((), taken.dtype)).data)
        order = (index[dim].dims[-1] if dim in index else dim for dim in variable.dims)
        return taken.transpose(*dict.fromkeys([EXAMPLE, *order]))

    def timeless(self) -> Variables:
        return {k: self._taken(x) for k, x in self._stored.items() if self._dim not in x.dims}

    def at_steps(self, dim: str, offsets: Offsets) -> Variables:
        """The coordinates along time, by their names in the source, for a window's axis."""
        if not are_rows(offsets):  # no other coordinate has a value between steps
            if self._dim not in self._stored:
                return {}
            own = self.reference_times()
            values = times_after(own.values[:, None], offsets, self._manifest.time.step)
            return {self._dim: xarray.Variable((EXAMPLE, dim), values, own.attrs)}
        rows = xarray.Variable((EXAMPLE, dim), self._rows[:, None] + np.array(offsets, np.int64))
        timed = {k: x for k, x in self._stored.items() if self._dim in x.dims and k in self.coords}
        return {name: self._taken(x, **{self._dim: rows}) for name, x in timed.items()}

    def reference_times(self) -> xarray.Variable:
        if self._dim not in self._stored:
            return xarray.Variable(EXAMPLE, self._times)
        rows = xarray.Variable(EXAMPLE, self._rows)
        return self._taken(self._stored[self._dim], **{self._dim: rows})

    def dataset(self, data: Variables, coords: Variables, static_data: bool) -> xarray.Dataset:
        """With the static variables that still fit: an op may have changed a dimension's size."""
        sizes = {dim: n for x in (data | coords).values() for dim, n in x.sizes.items()}
        for name, x in self.timeless().items():
            is_wanted = static_data or (name in self.coords and set(x.dims) <= sizes.keys())
            if is_wanted and name not in data and name not in coords and fits(sizes, x):
                (coords if name in self.coords else data)[name] = x
        dataset = xarray.Dataset(data, coords, self._static.layout["attrs"])
        return with_dates(dataset.set_coords(self.coords & data.keys()))


def fits(sizes: Mapping[Any, int], variable: xarray.Variable) -> bool:
    return all(sizes.get(dim, size) == size for dim, size in variable.sizes.items())


def label_batch(
    batch: Mapping[str, np.ndarray], schema: Schema, manifest: Manifest, static: Static
) -> xarray.Dataset:
    """Along `EXAMPLE`."""
    labels, time_dim = Labels(batch, manifest, static), manifest.time.dim
    data, coords = Variables(), Variables()
    for key, feature in ((key, x) for key, x in schema.items() if key in batch):
        if key.startswith(ISSUED):
            clock = {"units": manifest.time.units, "calendar": manifest.time.calendar}
            attrs = {"standard_name": "forecast_reference_time", **clock}
            coords[key] = xarray.Variable(EXAMPLE, batch[key], attrs)
        if key.startswith("_") and not feature.shape and not feature.variable:
            continue
        if batch[key].ndim != 1 + len(feature.dims):
            raise ShardmillError(
                f"to_xarray: `{key}` does not have the axes ({', '.join(feature.dims)}) in each "
                "example. Call it on the split whose examples these are."
            )
        attrs = static.layout["variable_attrs"].get(feature.variable, {})
        if feature.changed_units:
            attrs = {name: value for name, value in attrs.items() if name not in _OF_THE_UNITS}
        if feature.channels:
            coords[feature.dims[-1]] = xarray.Variable(feature.dims[-1], list(feature.channels))
        data[key] = xarray.Variable((EXAMPLE, *feature.dims), batch[key], attrs)
    sizes = {dim: size for each in data.values() for dim, size in each.sizes.items()}
    windows = {x.dims[0]: x.offsets for key, x in schema.items() if key in data and x.offsets}
    for dim, offsets in windows.items():
        found = labels.at_steps(dim, offsets[: sizes[dim]]) if time_dim in dim else {}
        prefix = dim.removesuffix(time_dim)
        coords |= {prefix + name: x for name, x in found.items() if fits(sizes, x)}
    return labels.dataset(data, {k: x for k, x in coords.items() if k not in data}, True)


def label_example(
    example: Mapping[str, Any], schema: Schema, manifest: Manifest, static: Static
) -> xarray.Dataset:
    batch = {key: np.asarray(example[key])[None] for key in schema if key in example}
    result = label_batch(batch, schema, manifest, static).isel({EXAMPLE: 0}, missing_dims="ignore")
    lost = {x: result.variables[x] for x in result.dims if x in result.variables}
    return result.assign_coords({k: x for k, x in lost.items() if k not in result.xindexes})
