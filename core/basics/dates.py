"""CF dates as the objects that users of xarray expect."""

import numpy as np
import xarray

from shardmill.basics.calendars import decode_dates


def with_dates(dataset: xarray.Dataset) -> xarray.Dataset:
    """Decodes CF dates: to datetime64 where NumPy has the calendar, else to cftime."""
    decoded = {}
    for name, variable in dataset.variables.items():
        units, calendar = variable.attrs.get("units"), variable.attrs.get("calendar", "standard")
        if decode_dates(np.zeros(0, variable.dtype), str(units), str(calendar)):
            decoded[name] = _decoded(variable.to_base_variable(), str(units), str(calendar))
    coords = {name: decoded.pop(name) for name in list(decoded) if name in dataset.coords}
    return dataset.assign_coords(coords).assign(decoded)


def _decoded(variable: xarray.Variable, units: str, calendar: str) -> xarray.Variable:
    """xarray warns where it has to choose cftime or a finer unit, so that choice is made here."""
    dates = decode_dates(variable.values, units, calendar)
    is_early = dates is not None and dates[1].calendar == "standard" and dates[1].is_early(dates[0])
    if dates and dates[1].is_gregorian and not is_early and variable.dtype.kind == "f":
        attrs = variable.attrs | {"units": dates[1].units}
        variable = xarray.Variable(variable.dims, dates[0], attrs, variable.encoding)
    return xarray.coders.CFDatetimeCoder(is_early or None, "s").decode(variable).load()
