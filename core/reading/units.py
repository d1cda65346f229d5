"""The way back from the ops' units to the source's."""

import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shardmill.basics.errors import ShardmillError, suggest
from shardmill.reading.views import StoredView, View
from shardmill.store.lanes import lane_of, of_lanes
from shardmill.store.schema import DATASET, Feature


def as_array(values: Any) -> np.ndarray:
    """Also of a PyTorch tensor that is on a device, has a gradient, or is of a type of its own."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat" in str(values.dtype) else values
    if hasattr(values, "graph") and not hasattr(values, "numpy"):
        raise ShardmillError(
            "A tensor inside `tf.function` has no values yet. Make this call outside of it."
        )
    return np.asarray(values)


def by_dataset(
    view: View, arrays: Mapping[str, Any], caller: str
) -> Iterator[tuple[StoredView, Any]]:
    """Each stored view, and an index of its examples among the arrays', which may be none."""
    if len(view.stored) == 1:
        yield view.stored[0], ...
        return
    if DATASET not in arrays:
        raise ShardmillError(f"{caller}: each dataset of a mix has its own units. Give `_dataset`.")
    numbers = as_array(arrays[DATASET])
    yield from ((stored, numbers == number) for number, stored in enumerate(view.stored))


def denormalize(view: View, arrays: Mapping[str, Any]) -> dict[str, Any]:
    results = dict(arrays)
    if not any(feature.changed_units for feature in view.schema.values()):
        warnings.warn(
            "denormalize: this split is in the source's units, so there is nothing to undo. "
            "After `loader(ops=...)`, call that of `split.with_ops(...)`, which knows those ops "
            "and `dataset.statistics`.",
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
            raise no_way_back("denormalize", key)
        if feature.has_scaling:
            values = as_array(values)
            scale, offset = _fitted(scaling_of(view, key, arrays, "denormalize"), feature, values)
            if not _fits(scale.shape, values.shape):
                raise ShardmillError(
                    f"denormalize: `{key}` has the shape {values.shape}, which its scales of the "
                    f"shape {scale.shape} do not fit. Give it the axes ({', '.join(feature.dims)})."
                )
            precise = values.astype(np.float64) * scale + offset
            if any(feature.expm1):
                precise = np.asarray(precise)
                np.expm1(precise, out=precise, where=np.squeeze(feature.expm1))
            results[key] = precise if feature.dtype == "float64" else precise.astype(np.float32)
    return results


def _fitted(scaling: np.ndarray, feature: Feature, values: np.ndarray) -> np.ndarray:
    """A prediction may lack the window axis, and its examples must still meet their own scales."""
    if scaling.ndim == len(feature.shape) + 1:
        return scaling.reshape(2, *itertools.dropwhile((1).__eq__, scaling.shape[1:]))
    axis = scaling.ndim - len(feature.shape)
    is_step = feature.offsets and values.ndim == scaling.ndim - 2 and scaling.shape[axis] == 1
    return scaling.squeeze(axis) if is_step else scaling


def _fits(scales: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """A single number, such as 0, stands for itself in every place."""
    pairs = zip(scales[::-1], shape[::-1], strict=False)
    return not shape or (len(scales) <= len(shape) and all(a in (1, b) for a, b in pairs))


def no_way_back(caller: str, key: str) -> ShardmillError:
    return ShardmillError(
        f"{caller}: the ops on `{key}` are more than a scale and an offset. "
        "Leave it out, and undo them with `dataset.statistics`."
    )


def scaling_of(view: View, key: str, arrays: Mapping[str, Any], caller: str) -> np.ndarray:
    """The key's scale and then its offset, with an axis of examples where those differ in them."""
    rank, parts = len(view.schema[key].shape), []
    for stored, rows in by_dataset(view, arrays, caller):
        both = (_scaling(stored, part, key, arrays, rows, caller) for part in ("scale", "offset"))
        parts.append((rows, np.broadcast_arrays(*both)))
    if len(parts) == 1:
        return np.stack(parts[0][1])
    shape = np.broadcast_shapes(*(x.shape[x.ndim - rank :] for _, (x, _) in parts))
    result = np.empty((2, *parts[0][0].shape, *shape))
    for rows, (scale, offset) in parts:
        result[0, ...][rows], result[1, ...][rows] = scale, offset
    return result


def _scaling(
    view: StoredView, part: str, key: str, arrays: Mapping[str, Any], rows: Any, caller: str
) -> np.ndarray:
    feature, patches = view.schema[key], view.manifest.patches
    if not feature.has_scaling:
        return np.full([1] * len(feature.shape), float(part == "scale"))
    values = view.static.named(f"{part}/{view.reader.name}/{feature.frame or key}")
    if values.ndim == len(feature.shape):
        return np.asarray(values)
    needed = ["_series"] * (len(values) > patches.count) + ["_patch"] * bool(patches)
    for name in (name for name in needed if name not in arrays):
        raise ShardmillError(f"{caller}: `{key}` is scaled per {name[1:]}. Give `{name}` too.")
    return of_lanes(values, lane_of({x: as_array(arrays[x])[rows] for x in needed}, patches))
