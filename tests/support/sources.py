"""Sources whose values count the steps, so that a wrong window is plain to see."""

import numpy as np
import xarray as xr

START = np.datetime64("2020-01-01T00", "ns")
START_SECONDS = 1_577_836_800
HOUR = 3600


def dates(hours) -> np.ndarray:
    """The times that many hours after 2020-01-01. NaN gives NaT."""
    return START + np.rint(np.asarray(hours, "float64") * HOUR).astype("timedelta64[s]")


def counting_source(steps=None, *, hours=None, cells=None, members=None) -> xr.Dataset:
    """One float32 variable, `t2m`, from 2020-01-01.

    With `steps` it is six-hourly and counts 0, 1, 2, ... With `hours` each value is its hour.
    `cells` repeats the value along `cell`. `members` adds `member`, and 100 for each member.
    """
    if hours is None:
        values, hours = np.arange(steps), 6 * np.arange(steps)
    else:
        values = np.asarray(hours)
    field = xr.DataArray(values.astype("float32"), dims="time", coords={"time": dates(hours)})
    if members is not None:
        labels = np.arange(members)
        field = field + xr.DataArray(100 * labels, dims="member", coords={"member": labels})
    if cells is not None:
        field = field.expand_dims(cell=cells, axis=-1)
    return field.astype("float32").to_dataset(name="t2m")


def counting_on(axis, dim="time") -> xr.Dataset:
    """`t2m` counts 0, 1, 2, ... along any coordinate."""
    return xr.Dataset({"t2m": (dim, np.arange(len(axis), dtype="float32"))}, coords={dim: axis})


def with_nan(source: xr.Dataset, variable="t2m", **positions) -> xr.Dataset:
    """A copy with NaN at the given positions, or everywhere if none is given."""
    source = source.copy(deep=True)
    source[variable][positions] = np.nan
    return source
