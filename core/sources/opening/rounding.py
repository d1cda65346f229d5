"""Finds the times that several files have, and have rounded differently."""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from shardmill.sources.axis import Axis


def with_shared_times(
    axes: dict[str, Axis],
    find_roundings: Callable[[], dict[str, float]],
    by_variable: Iterable[list[str]],
) -> dict[str, Axis]:
    """Each such time, in every file, as the most exact one has it.

    `axes` are by path, on one clock. `find_roundings` gives `rounding_of` each file's coordinate,
    and `by_variable` has each variable's paths.
    """
    first = next(iter(axes.values()))
    if first.kind == "position":
        return axes
    if len({axis.values.dtype for axis in axes.values()}) > 1:
        axes = {path: _widened(axis) for path, axis in axes.items()}
    if len(groups := set(map(tuple, by_variable))) == 1:
        return axes
    roundings = find_roundings()
    present = {path: axis.values[~axis.absent()] for path, axis in axes.items()}
    rounding = max(roundings.values()) * (first.clock.per_second if first.clock else 1)
    steps = [
        np.diff(np.unique(np.concatenate([present[path] for path in paths]))) for paths in groups
    ]
    if not any(map(len, steps)):
        return axes
    step = min(float(each.min()) for each in steps if len(each))
    # A time may have been rounded twice, or summed up. No variable's own steps are ever joined.
    slack = min(max(2 * rounding, step / 1000), step / 4)
    pooled = np.concatenate([present[path] for path in sorted(axes, key=roundings.__getitem__)])
    times, seen_at = np.unique(pooled, return_index=True)
    is_new = np.concatenate([[True], np.diff(times) > slack])
    if is_new.all():
        return axes
    best = pooled[np.minimum.reduceat(seen_at, np.flatnonzero(is_new))][np.cumsum(is_new) - 1]
    result = {}
    for path, axis in axes.items():
        values = axis.values.copy()
        values[~axis.absent()] = best[times.searchsorted(present[path])]
        result[path] = dataclasses.replace(axis, values=values)
    return result


def _widened(axis: Axis) -> Axis:
    """By way of text, so that a float32 0.1 becomes 0.1."""
    if axis.values.dtype.kind != "f" or axis.values.itemsize == 8:
        return axis
    return dataclasses.replace(axis, values=axis.values.astype(str).astype(np.float64))
