"""The time of day and of year, as sines and cosines."""

import functools
from typing import Any

import numpy as np

from shardmill.basics.calendars import DAY, Clock
from shardmill.basics.coordinates import is_longitude
from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Level, Node
from shardmill.ops.registry import op
from shardmill.ops.scope import Scope
from shardmill.store.ragged import Ragged


@op
def time_features(scope: Scope, local: bool = False) -> None:
    context = scope.context
    if context.clock is None:
        raise ShardmillError(f"`{context.time_dim}` has no dates, and so no time of day or year.")
    times, row = context.static.named("times"), scope.step
    if isinstance(times, Ragged):
        first_rows = scope.of_source(times.starts[:-1], ())
        times, row = times.values, scope.derive(lambda xp, a, b: a + b, row, first_rows)
    phases = _phases(times, context.clock)
    longitude = _longitude(scope) if local else None
    windows = {node.dims[0]: node for node in scope.nodes.values() if node.offsets}
    if not windows:
        raise ShardmillError("no key has a window axis here. Put this op earlier.")
    for dim, like in windows.items():
        for name, table in phases.items():
            phase = scope.derive(
                functools.partial(_at_steps, table, np.array(like.offsets)),
                row,
                *[like] * (like.shape[0] is None),
                dims=(dim,),
                offsets=like.offsets,
                stepwise=True,
            )
            if longitude and name == "time_of_day":
                phase = scope.derive(
                    _local, phase, longitude, dims=(dim, *longitude.dims), stepwise=True
                )
            for wave in ("sin", "cos"):
                node = scope.derive(
                    functools.partial(_wave, wave), phase, level=Level.EXAMPLE, stepwise=True
                )
                key = f"{dim.removesuffix(context.time_dim)}{name}_{wave}"
                scope.put({key: node})


def _phases(times: np.ndarray, clock: Clock) -> dict[str, np.ndarray]:
    """For each row, how much of its day and of its own year has passed, from 0 to 1."""
    day = DAY * clock.per_second
    starts = clock.year_starts(int(times.min()), int(times.max()))
    year = starts.searchsorted(times, "right") - 1
    of_year = (times - starts[year]) / np.diff(starts)[year]
    return {"time_of_day": times % day / day, "time_of_year": of_year}


def _longitude(scope: Scope) -> Node:
    for name, node in scope.coords.items():
        if is_longitude(name, scope.attrs(name)) and not scope.is_bounds(name):
            return node
    raise ShardmillError("local time needs a coordinate lon or longitude, or in degrees_east.")


def _at_steps(table: np.ndarray, offsets: np.ndarray, xp: Namespace, row: Any, *like: Any) -> Any:
    """Where windows differ in length, the array `like` has that of this one."""
    own = xp.constant(offsets)[: xp.length(like[0])] if like else xp.constant(offsets)
    rows = xp.minimum(xp.maximum(row + own, 0), len(table) - 1)
    return xp.take(xp.constant(table), rows, axis=0)


def _local(xp: Namespace, phase: Any, longitude: Any) -> Any:
    return (
        xp.reshape(phase, [-1, *[1] * len(longitude.shape)])
        + xp.astype(longitude, np.float64) / 360
    )


def _wave(name: str, xp: Namespace, phase: Any) -> Any:
    return xp.astype(getattr(xp, name)(phase * (2 * np.pi)), np.float32)
