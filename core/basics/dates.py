"""CF dates as the objects that users of xarray expect."""

import warnings

import numpy as np
import xarray

from shardmill.basics.calendars import decode_dates


def with_dates(dataset: xarray.Dataset) -> xarray.Dataset:
    """Decodes CF dates: to datetime64 where NumPy has the calendar, else to cftime."""
    decoded = {}
    for name, variable in dataset.variables.items():
        units, calendar = variable.attrs.get("units"), variable.attrs.get("calendar", "standard")
        if decode_dates(np.zeros(0, variable.dtype), str(units), str(calendar)):
            coder = xarray.coders.CFDatetimeCoder(time_unit="s")
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", xarray.SerializationWarning)
                decoded[name] = coder.decode(variable.to_base_variable(), name).load()
    coords = {name: decoded.pop(name) for name in list(decoded) if name in dataset.coords}
    return dataset.assign_coords(coords).assign(decoded)
