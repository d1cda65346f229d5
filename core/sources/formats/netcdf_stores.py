"""xarray's view of a NetCDF-4 file, without the parts of `open_dataset` that cost the most."""

from typing import Any

import xarray

from shardmill.sources.assembly import dataset_of
from shardmill.sources.formats.base import Candidate


def open_store(file: Candidate) -> Any:
    if file.remote:
        return xarray.backends.H5NetCDFStore.open(file.content())
    import netCDF4  # as xarray does, only once it is needed

    # Given a name, xarray would look the handle up in its cache of files at every call.
    with xarray.backends.netCDF4_.NETCDF4_PYTHON_LOCK:
        handle = netCDF4.Dataset(file.name)
    return xarray.backends.NetCDF4DataStore(handle)


def dataset_in(store: Any) -> xarray.Dataset:
    """With `AS_STORED`."""
    stored, own = store.load()
    variables, attrs, coords = xarray.conventions.decode_cf_variables(
        stored, own, mask_and_scale=False, decode_times=False, decode_timedelta=False
    )
    return dataset_of(
        variables, coords | {x for x in variables if variables[x].dims == (x,)}, attrs
    )
