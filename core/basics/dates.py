"""CF dates as the objects that users of xarray expect."""

import cftime
import numpy as np
import xarray

from shardmill.basics.calendars import NO_TIME, Clock, decode_dates

NUMPY_UNITS = {"seconds": "s", "microseconds": "us", "nanoseconds": "ns"}


def with_dates(dataset: xarray.Dataset) -> xarray.Dataset:
    """Decodes CF dates: to datetime64 where NumPy has the calendar, else to cftime.

    xarray's own decoder swaps the warning filters, which is not safe on a thread.
    """
    decoded = {}
    for name, variable in dataset.variables.items():
        if "units" not in variable.attrs:
            continue
        own = {key: variable.attrs[key] for key in ("units", "calendar") if key in variable.attrs}
        how = str(own["units"]), str(own.get("calendar", "standard"))
        origin = decode_dates(np.zeros(1, variable.dtype), *how)
        if origin and (dates := decode_dates(variable.values, *how)):
            attrs = {key: value for key, value in variable.attrs.items() if key not in own}
            is_julian = all(clock.is_early(ticks) for ticks, clock in (origin, dates))
            decoded[name] = xarray.Variable(variable.dims, _objects(*dates, is_julian), attrs, own)
    coords = {name: decoded.pop(name) for name in list(decoded) if name in dataset.coords}
    return dataset.assign_coords(coords).assign(decoded) if coords or decoded else dataset.copy()


def _objects(ticks: np.ndarray, clock: Clock, is_julian: bool) -> np.ndarray:
    """As xarray has it, the standard calendar is Julian if its origin and a date are early."""
    if clock.calendar == "proleptic_gregorian" or (clock.calendar == "standard" and not is_julian):
        return ticks.astype(f"M8[{NUMPY_UNITS[clock.tick]}]")
    absent = ticks == NO_TIME
    if clock.tick == "nanoseconds":
        ticks, clock = ticks // 1000, Clock(clock.calendar, "microseconds")
    dates = cftime.num2date(np.where(absent, 0, ticks), clock.units, clock.calendar)
    return np.where(absent, np.nan, dates)
