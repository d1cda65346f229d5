"""Predictions as a forecast, in the source's variables, units and coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray

from shardmill.basics.dates import NUMPY_UNITS
from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import NUMPY
from shardmill.reading.exports import arrays_of, of_batch, renamed, savable
from shardmill.reading.fields import Field, Fields
from shardmill.reading.labelled import EXAMPLE, Labels, Variables, fits, times_after
from shardmill.reading.units import as_array
from shardmill.reading.views import StoredView, View
from shardmill.store.manifest import Time
from shardmill.store.records import Arrays
from shardmill.store.schema import Offsets, are_rows

# Until it is clear that the source has no such names.
_LEAD, _TIME, _VALID = "\0lead_time", "\0time", "\0valid_time"


def to_forecast(view: View, predictions: Mapping[str, Any], given: Any) -> xarray.Dataset:
    batch = arrays_of(given, "to_forecast")
    if not isinstance(predictions, Mapping):
        raise ShardmillError("to_forecast: give predictions by key, as in {'targets/t2m': values}.")
    predictions = {key: as_array(values) for key, values in predictions.items()}
    if not batch["_time"].ndim:
        batch, predictions = ({k: x[None] for k, x in own.items()} for own in (batch, predictions))
    fields = Fields(view, batch, NUMPY, "to_forecast")
    predicted = fields.predicted(predictions, has_all_steps=True)
    offsets = tuple(sorted({offset for field in predicted for offset in field.offsets}))
    if not all(are_rows(field.offsets) for field in predicted):
        offsets = tuple(map(float, offsets))
    values, owners = _in_source_units(fields, predicted, offsets)

    def labelled(own: StoredView, batch: Arrays) -> xarray.Dataset:
        attrs, data = own.static.layout["variable_attrs"], Variables()
        for name, field in owners.items():
            dims, about = (EXAMPLE, _LEAD, *field.content.dims), attrs.get(field.content.variable)
            data[name] = _without_padding(
                xarray.Variable(dims, batch[f"\0{name}"], about), own, batch
            )
        result = _with_labels(data, offsets, own, batch)
        places = {k: x.variable for k, x in result.coords.items() if x.dtype.kind == "f"}
        return result.assign_coords({k: _without_padding(x, own, batch) for k, x in places.items()})

    small = {key: x for key, x in batch.items() if key.startswith("_") or _is_label(view, key)}
    result = of_batch(
        view, small | {f"\0{k}": x for k, x in values.items()}, labelled, "to_forecast"
    )
    ours = (_LEAD, _TIME, _VALID)
    return savable(renamed(result, {name: name[1:] for name in ours}), "_")


def _is_label(view: View, key: str) -> bool:
    """Such as a patch's latitudes, which an op may have changed along with its cells."""
    feature = view.schema.get(key)
    return bool(feature and feature.dims == (key,) and not feature.changed_units)


def _in_source_units(
    fields: Fields, predicted: list[Field], offsets: Offsets
) -> tuple[Arrays, dict[str, Field]]:
    """By variable, with NaN at the lead times at which it is not predicted."""
    values: Arrays = {}
    owners: dict[str, Field] = {}
    filled: set[tuple[str, float]] = set()
    for field in predicted:
        own = fields.added_up(field, 1.0, 0.0, np.float64)
        own = np.expm1(own) if field.content.log1p else own
        if (name := field.name) not in values:
            dtype = np.float64 if field.feature.dtype == "float64" else np.float32
            values[name] = np.full((len(own), len(offsets), *own.shape[2:]), np.nan, dtype)
        steps = {(name, offset) for offset in field.offsets}
        if (other := owners.setdefault(name, field)).sizes != field.sizes or filled & steps:
            raise fields.error(f"`{other.key}` and `{field.key}` both hold `{name}`. Give one.")
        values[name][:, np.searchsorted(offsets, field.offsets)] = own
        filled |= steps
    return values, owners


def _without_padding(variable: xarray.Variable, view: StoredView, batch: Arrays) -> xarray.Variable:
    patches = view.manifest.patches
    for dim, cells in patches.cells_of(batch["_patch"]).items() if patches.pads else ():
        if EXAMPLE in variable.dims and variable.sizes.get(dim) == cells.shape[1]:
            is_real = xarray.Variable((EXAMPLE, dim), cells < patches.totals[dim])
            variable = variable.copy(data=variable.where(is_real).data)
    return variable


def _with_labels(
    data: Variables, offsets: Offsets, view: StoredView, batch: Arrays
) -> xarray.Dataset:
    labels, time = Labels(batch, view.manifest, view.static), view.manifest.time
    sizes = {dim: size for each in data.values() for dim, size in each.sizes.items()}
    start = labels.reference_times()
    if (valid := labels.at_steps(_LEAD, offsets).get(time.dim)) is None:  # the axis has no labels
        valid = xarray.Variable(
            (EXAMPLE, _LEAD), times_after(start.data[:, None], offsets, time.step)
        )
    coords = {_LEAD: _lead_times(offsets, time), _TIME: start, _VALID: valid}
    for each in coords.values():
        each.attrs.pop("bounds", None)
    for key in (key for key in batch if key in sizes and _is_label(view, key)):
        own = xarray.Variable(
            (EXAMPLE, key), batch[key], view.static.layout["variable_attrs"].get(key)
        )
        coords |= {key: own} if fits(sizes, own) else {}
    return labels.dataset(data, coords, static_data=False)


def _lead_times(offsets: Offsets, time: Time) -> xarray.Variable:
    if (clock := time.clock) and (months := clock.months_in(time.step)) and are_rows(offsets):
        return xarray.Variable(_LEAD, np.array(offsets) * months, {"units": "months"})
    ahead = times_after(0, offsets, time.step)
    if not clock:
        return xarray.Variable(_LEAD, ahead)
    return xarray.Variable(_LEAD, np.rint(ahead).astype(f"m8[{NUMPY_UNITS[clock.tick]}]"))
