"""Writes numbers and attributes exactly as given, where xarray would encode them."""

import h5py
import netCDF4
import numpy as np
import zarr

HOURS = {"units": "hours since 2020-01-01"}


def write_netcdf(path, values, format="NETCDF4", written=None, **attrs) -> str:
    """`t2m` along an hourly time. Only the steps in `written` are written."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension("time", len(values))
        time = file.createVariable("time", "i4", ("time",))
        time[:], time.units = np.arange(len(values)), HOURS["units"]
        fill = attrs.pop("_FillValue", None)
        variable = file.createVariable("t2m", values.dtype, ("time",), fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        for step in range(len(values)) if written is None else written:
            variable[step] = values[step]
    return str(path)


def write_zarr(path, values, format=3, fill_value=np.nan, **attrs) -> str:
    """A chunk for each step. Zarr leaves out those that hold only the fill value."""
    group = zarr.open_group(path, mode="w", zarr_format=format)
    arrays = {"t2m": (values, fill_value, attrs), "time": (np.arange(len(values)), 0, HOURS)}
    for name, (own, fill, about) in arrays.items():
        dims = {"dimension_names": ["time"]} if format == 3 else {}
        about = about | ({} if dims else {"_ARRAY_DIMENSIONS": ["time"]})
        chunks = (1,) if name == "t2m" else own.shape
        group.create_array(name, data=own, chunks=chunks, fill_value=fill, attributes=about, **dims)
    return str(path)


def write_plain(path, values, fillvalue=None, **attrs) -> str:
    with h5py.File(path, "w") as file:
        file.create_dataset("t2m", data=values, fillvalue=fillvalue).attrs.update(attrs)
    return str(path)
