"""The time of day and of year, as sines and cosines."""

import functools
from typing import Any

import numpy as np

from shardmill.basics.coordinates import is_longitude
from shardmill.ops.arrays import NUMPY, Namespace
from shardmill.ops.graph import Level, Node
from shardmill.ops.places import longitudes
from shardmill.ops.registry import op
from shardmill.ops.scope import Scope
from shardmill.ops.step_times import StepTimes
from shardmill.store.schema import are_rows

KEYS = tuple(f"time_of_{span}_{wave}" for span in ("day", "year") for wave in ("sin", "cos"))


@op
def time_features(scope: Scope, local: bool = False) -> None:
    steps = StepTimes(scope)
    longitude = _longitude(scope) if local else None
    for prefix, like in steps.axes.items():
        for name, passed in (("time_of_day", steps.of_day), ("time_of_year", steps.of_year(like))):
            if are_rows(like.offsets):
                phase = steps.at_rows(like, passed(NUMPY, steps.times))
            else:
                phase = scope.derive(passed, steps.ticks(like), stepwise=True)
            if longitude and name == "time_of_day":
                phase = scope.derive(
                    _local, phase, longitude, dims=(*phase.dims, *longitude.dims), stepwise=True
                )
            for wave in ("sin", "cos"):
                node = scope.derive(
                    functools.partial(_wave, wave), phase, level=Level.EXAMPLE, stepwise=True
                )
                scope.put({f"{prefix}{name}_{wave}": node})


def _longitude(scope: Scope) -> Node:
    for name, node in scope.coords.items():
        is_ours = name not in scope.context.static.joined
        if is_ours and is_longitude(name, scope.attrs(name)) and not scope.is_bounds(name):
            return node
    return longitudes(scope)


def _local(xp: Namespace, phase: Any, longitude: Any) -> Any:
    return (
        xp.reshape(phase, [-1, *[1] * len(longitude.shape)])
        + xp.astype(longitude, np.float64) / 360
    )


def _wave(name: str, xp: Namespace, phase: Any) -> Any:
    return xp.astype(getattr(xp, name)(phase * (2 * np.pi)), np.float32)
