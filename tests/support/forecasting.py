"""A small source with all that a forecast has to put back."""

import numpy as np
import xarray as xr

from support.sources import dates

OPS = "normalize | difference(scale=True) | stack_channels"
PARTS = {"parts": {"inputs": {"offsets": [-1, 0]}, "targets": {"offsets": [1, 2, 3]}}}


def atmosphere(steps=9, seed=0) -> xr.Dataset:
    """`z` has its levels last, and `tide` has no latitude."""
    random = np.random.default_rng(seed)
    coords = {
        "time": dates(6 * np.arange(steps)),
        "lat": ("lat", [50.0, 40, 30, 20, 10], {"units": "degrees_north"}),
        "lon": ("lon", [0.0, 90, 180, 270], {"units": "degrees_east"}),
        "level": ("level", [500, 850], {"units": "hPa"}),
    }
    grid, shape = ("time", "lat", "lon"), (steps, 5, 4)
    z = random.normal([55_000, 14_000], [900, 300], (*shape, 2))
    variables = {
        "t2m": (
            grid,
            random.normal(280 + 20 * seed, 9, shape),
            {"units": "K", "long_name": "warmth"},
        ),
        "z": ((*grid, "level"), z, {"units": "m2 s-2"}),
        "rain": (grid, random.exponential(4, shape).round(), {"units": "mm"}),
        "tide": (("time", "lon"), random.normal(0, 1, (steps, 4)), {"units": "m"}),
        "orog": (grid[1:], random.uniform(0, 900, shape[1:]), {"units": "m"}),
    }
    return xr.Dataset(variables, coords, {"title": "Made up"}).astype("float32")


def assert_is_the_source(forecast, source, names=("t2m", "z", "rain", "tide"), series=()) -> None:
    """Looks each example up by its own labels."""
    assert set(forecast.data_vars) == set(names)
    for number in range(forecast.sizes["example"]):
        own = forecast.isel(example=number)
        np.testing.assert_array_equal(own.valid_time, own.time + own.lead_time)
        places = {x: own[x].values for x in (*source.dims, *series) if x in own.coords}
        expected = source.sel(places | {"time": own.valid_time.values})
        for name in names:
            wanted = expected[name].rename(time="lead_time")
            assert (own[name].dims, own[name].dtype) == (wanted.dims, np.float32)
            assert own[name].attrs == wanted.attrs
            rounding = 2e-6 * float(abs(source[name]).max())
            np.testing.assert_allclose(own[name], wanted, 0, rounding, err_msg=name)


def assert_saves_whole(dataset: xr.Dataset, folder) -> None:
    dataset.to_netcdf(folder / "saved.nc")
    dataset.to_zarr(folder / "saved.zarr", mode="w", consolidated=False, zarr_format=2)
    for saved in (
        xr.load_dataset(folder / "saved.nc"),
        xr.load_dataset(folder / "saved.zarr", consolidated=False),
    ):
        xr.testing.assert_identical(saved, dataset)
