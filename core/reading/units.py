"""The way back from the ops' units to the source's."""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardmill.basics.errors import ShardmillError, suggest
from shardmill.reading.views import StoredView, View
from shardmill.store.lanes import lane_of, of_lanes


def denormalize(view: View, arrays: Mapping[str, Any]) -> dict[str, Any]:
    results = dict(arrays)
    if not any(feature.changed_units for feature in view.schema.values()):
        warnings.warn(
            "denormalize: this split is in the source's units, so there is nothing to undo. "
            "In place of `loader(ops=...)`, use `split.with_ops(...)`, and its `denormalize`.",
            stacklevel=3,
        )
    for key, values in arrays.items():
        if key == "_mask":
            continue
        if (feature := view.schema.get(key)) is None:
            raise ShardmillError(
                f"denormalize: there is no key {key!r}. {suggest(key, view.schema)}"
            )
        if feature.changed_units and not feature.has_scaling:
            raise ShardmillError(
                f"denormalize: the ops on `{key}` are more than a scale and an offset. "
                "Leave it out, and undo them with `dataset.statistics`."
            )
        if feature.has_scaling:
            scale, offset = (_scaling(view.stored[0], x, key, arrays) for x in ("scale", "offset"))
            precise = np.asarray(values).astype(np.float64) * scale + offset
            if any(feature.expm1):
                precise = np.asarray(precise)
                np.expm1(precise, out=precise, where=np.squeeze(feature.expm1))
            results[key] = precise if feature.dtype == "float64" else precise.astype(np.float32)
    return results


def _scaling(view: StoredView, part: str, key: str, arrays: Mapping[str, Any]) -> np.ndarray:
    feature, patches = view.schema[key], view.manifest.patches
    values = view.static.named(f"{part}/{view.reader.name}/{feature.frame or key}")
    if values.ndim > len(feature.shape):
        needed = ["_series"] * (len(values) > patches.count) + ["_patch"] * bool(patches)
        for name in (name for name in needed if name not in arrays):
            raise ShardmillError(
                f"denormalize: `{key}` is scaled per {name[1:]}. Give `{name}` too."
            )
        own = {name: np.asarray(arrays[name]) for name in needed}
        return of_lanes(values, lane_of(own, patches))
    # Leading axes of length 1 go, so that a prediction may lack the window axis.
    return values.reshape(tuple(itertools.dropwhile((1).__eq__, values.shape)))
