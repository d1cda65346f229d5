"""The sun's height and its flux at the top of the atmosphere."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shardmill.basics.calendars import DAY, Duration
from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Node
from shardmill.ops.places import places
from shardmill.ops.registry import op
from shardmill.ops.scope import Scope
from shardmill.ops.step_times import StepTimes
from shardmill.ops.values import clipped

KEYS = ("cos_zenith", "toa_solar")
_SOLAR_CONSTANT = 1361.0  # W/m²
_YEAR = 365.2422  # days
_J2000 = 10957.5  # days since 1970
_MODEL_YEAR = 730.5  # 2002 since J2000: halfway between two leap years
_DEGREE = math.pi / 180
# Within a piece of a period, the sun keeps its declination and its distance.
_PIECES_PER_DAY, _MOST_PIECES = 4, 32


@op
def solar(scope: Scope, period: str | int | None = None) -> None:
    steps = StepTimes(scope)
    clock, length = steps.clock, _days(period, scope.context.step / steps.clock.per_second)
    day, is_real = DAY * clock.per_second, clock.calendar in ("standard", "proleptic_gregorian")
    pace = 1.0 if is_real else _YEAR * DAY / clock.year_seconds
    latitude, longitude = places(scope)

    def of_angle(function: Callable[[Any], Any], node: Node) -> Node:
        return scope.derive(lambda xp, x: function(x * _DEGREE), node)

    where = of_angle(np.sin, latitude), of_angle(np.cos, latitude), of_angle(np.copy, longitude)
    for prefix, like in steps.axes.items():
        ticks = steps.ticks(like)
        if is_real:
            date = scope.derive(lambda xp, x: xp.astype(x, np.float64) / day - _J2000, ticks)
        else:
            of_year = scope.derive(steps.of_year(like), ticks)
            date = scope.derive(lambda xp, x: x * _YEAR + _MODEL_YEAR, of_year)
        dims = (like.dims[0], *latitude.dims)
        both = scope.derive(
            functools.partial(_cosine_and_flux, length, pace),
            date,
            scope.derive(steps.of_day, ticks),
            *where,
            dims=(dims[0], "", *dims[1:]),
        )
        for n, name in enumerate(KEYS):
            node = scope.derive(lambda xp, x, n=n: x[:, n], both, dims=dims, stepwise=True)
            scope.put({prefix + name: node})


def _days(period: str | int | None, step_seconds: float) -> float:
    if period is None:
        return 0.0
    if isinstance(period, str):
        try:
            duration = Duration.parse(period)
        except ValueError as error:
            raise ShardmillError(f"period {error}.") from None
        if duration.in_months:
            raise ShardmillError("months and years differ in length. Give the period in days.")
    seconds = period * step_seconds if isinstance(period, int) else float(duration.amount)
    if seconds <= 0:
        raise ShardmillError(f"period must be above 0, not {period!r}.")
    return seconds / DAY


def _sun(xp: Namespace, date: Any) -> tuple[Any, Any, Any]:
    """The sine of the declination, the equation of time as an angle, and the flux.

    `date` counts days since J2000. After Meeus, Astronomical Algorithms, chapters 25 and 28.
    """
    centuries = date / 36525
    mean = (280.46646 + 36000.76983 * centuries - 0.0057) * _DEGREE  # less the aberration
    anomaly = (357.52911 + 35999.05029 * centuries) * _DEGREE
    eccentricity = 0.016708634 - 0.000042037 * centuries
    centre = (1.914602 - 0.004817 * centuries) * xp.sin(anomaly) + 0.019993 * xp.sin(2 * anomaly)
    centre = (centre + 0.000289 * xp.sin(3 * anomaly)) * _DEGREE
    longitude, tilt = mean + centre, (23.439291 - 0.0130042 * centuries) * _DEGREE
    ascension = xp.arctan2(xp.cos(tilt) * xp.sin(longitude), xp.cos(longitude))
    nearness = (1 + eccentricity * xp.cos(anomaly + centre)) / (1 - eccentricity * eccentricity)
    equation = (mean - ascension) % (2 * math.pi)
    return xp.sin(tilt) * xp.sin(longitude), equation, _SOLAR_CONSTANT * nearness * nearness


def _cosine_and_flux(
    length: float, pace: float, xp: Namespace, date: Any, of_day: Any, *where: Any
) -> Any:
    """`[steps, 2, ...]`, over `length` days of the calendar, each of which is `pace` real ones."""
    sin_latitude, cos_latitude, longitude = where
    axes = (slice(None), *[None] * (1 + len(longitude.shape)))
    pieces = min(max(1, math.ceil(length * _PIECES_PER_DAY)), _MOST_PIECES)
    cosine = flux = 0.0
    for ago in ((n + 0.5) * length / pieces for n in range(pieces)):
        sine, equation, strength = _sun(xp, date[axes] - ago * pace)
        hour = (of_day[axes] - ago % 1 - 0.5) * (2 * math.pi) + equation + longitude
        a, b = sine * sin_latitude, xp.sqrt(1 - sine * sine) * cos_latitude
        if length:
            own = _mean_above_zero(xp, a, b, hour, math.pi * length / pieces)
        else:
            own = a + b * xp.cos(hour)
        own = clipped(xp, own, 0, None, np.dtype(np.float64))
        cosine, flux = cosine + own / pieces, flux + own * (strength / pieces)
    return xp.concatenate([xp.astype(x, np.float32) for x in (cosine, flux)], 1)


def _mean_above_zero(xp: Namespace, a: Any, b: Any, middle: Any, half: float) -> Any:
    """Of `max(0, a + b cos(hour))`, for hour angles within `half` of `middle`."""
    sunset = xp.arccos(clipped(xp, (0 - a) / b, -1, 1, np.dtype(np.float64)))
    sunrise, ends = 0 - sunset, []
    for hour in (middle - half, middle + half):
        days = xp.floor(hour / (2 * math.pi) + 0.5)
        hour = hour - days * (2 * math.pi)
        hour = xp.where(hour > sunset, sunset, xp.where(hour < sunrise, sunrise, hour))
        ends.append((days, hour))
    (first_day, first), (last_day, last) = ends
    # In this order, the terms of a night cancel exactly.
    halves = 2 * (last_day - first_day)
    hours = halves * sunset + (last - first)
    return (a * hours + b * (halves * xp.sin(sunset) + (xp.sin(last) - xp.sin(first)))) / (2 * half)
