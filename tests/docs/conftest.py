"""The files that each page takes its reader to have. A page that is not named has them all."""

import contextlib
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import xarray as xr
import yaml

import shardmill
import shardmill.ops.program  # shardmill's own ops, before the registry is copied
from shardmill.ops import registry
from shardmill.pipelines.demo import weather
from support.trajectories import particles, write_hdf5

CONFIG = {
    "source": {"path": "weather.zarr"},
    "window": {"size": 4},
    "statistics": True,
    "output": {"path": "out"},
}


def save(source, **sections):
    source.to_zarr("weather.zarr", mode="w", consolidated=False)
    Path("config.yaml").write_text(yaml.safe_dump(CONFIG | sections))


def small_weather():
    """From October to the end of 2021."""
    return weather().sel(time=slice("2021-10", None)).isel(lat=slice(0, 4), lon=slice(0, 8))


@pytest.fixture(scope="session")
def usual_files(tmp_path_factory):
    """weather.zarr, the same as NetCDF in data/, config.yaml, and its dataset in out/."""
    with contextlib.chdir(tmp_path_factory.mktemp("usual")):
        save(source := small_weather())
        Path("data").mkdir()
        for month, steps in source.groupby("time.month"):
            steps.to_netcdf(f"data/2021-{month}.nc")
        shardmill.build("config.yaml")
        return Path.cwd()


def nothing():
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def no_dataset():
    shutil.rmtree("out")


def two_versions():
    shardmill.build(CONFIG | {"window": {"size": 2}})


def corrected_and_grown():
    shardmill.build("config.yaml")  # of the source in this folder
    source = small_weather()
    source["t2m"][3] += 1
    later = source.isel(time=slice(-20, None))
    later["time"] = later.time + np.timedelta64(5, "D")
    source.to_zarr("weather.zarr", mode="r+", consolidated=False)
    later.to_zarr("weather.zarr", append_dim="time", consolidated=False)


def frames():
    shardmill.build(CONFIG | {"output": {"path": "out", "layout": "frames"}})


def levels_in_2020():
    no_dataset()
    source = weather().isel(time=slice(0, 20))
    source["time"] = source.time - np.timedelta64(366, "D")
    save(source.assign(z=source.msl.expand_dims(level=[500, 700, 850], axis=1)))


def fine_grid():
    no_dataset()
    cells = {"lat": range(75, -76, -1), "lon": range(0, 360, 2)}
    save(weather().isel(time=slice(0, 6)).reindex(cells, method="nearest"))


def inputs_and_targets():
    parts = {"inputs": {"offsets": [-1, 0]}, "targets": {"offsets": [1, 2]}}
    shardmill.build(CONFIG | {"window": {"parts": parts}})


def particle_files():
    nothing()
    Path("lennard_jones").mkdir()
    for split in ("train", "valid", "test"):
        runs = [particles(n, steps=9, nodes=4 + n, dim=3, edges=6, context=2) for n in range(2)]
        write_hdf5(f"lennard_jones/{split}.h5", runs)


def particle_dataset():
    particle_files()
    source = {"path": "lennard_jones/train.h5", "trajectories": True}
    shardmill.build({"source": source, "window": {"size": 6}, "output": {"path": "out"}})


def solar_sources():
    """Three days at three sites."""
    nothing()

    def field(name, every, **coords):
        coords = {"time": xr.date_range("2021-06-01", "2021-06-04", freq=every), **coords}
        values = np.ones([len(labels) for labels in coords.values()], "float32")
        return xr.Dataset({name: (list(coords), values)}, coords)

    sites, grid = ["a", "b", "c"], {"lat": np.arange(45.0, 55), "lon": np.arange(10.0)}
    field("power", "30min", site=sites).to_netcdf("pv.nc")
    places = {"lat": [48.2, 50.1, 51.0], "lon": [3.3, 4.9, 6.0], "capacity": [4.0, 9.0, 2.0]}
    xr.Dataset({k: ("site", x) for k, x in places.items()}, {"site": sites}).to_netcdf("sites.nc")
    leads = np.arange(25) * np.timedelta64(1, "h")
    field("ir", "5min", **grid).to_zarr("sat.zarr", consolidated=False)
    field("t2m", "1h", **grid).to_zarr("era5.zarr", consolidated=False)
    field("ssrd", "6h", step=leads, **grid).to_zarr("nwp.zarr", consolidated=False)


CHANGES = {
    "README.md": no_dataset,
    "examples.md": levels_in_2020,
    "forecasts.md": inputs_and_targets,
    "graphs.md": particle_dataset,
    "joins.md": solar_sources,
    "layouts.md": frames,
    "patches.md": fine_grid,
    "scheduling.md": corrected_and_grown,
    "trajectories.md": particle_files,
    "tutorial.md": nothing,
    "versions.md": two_versions,
}


@pytest.fixture
def readers_folder(page, usual_files, tmp_path, monkeypatch):
    """Enters a folder with the page's files. What the page does to this process is undone."""
    monkeypatch.chdir(shutil.copytree(usual_files, tmp_path / "folder"))
    monkeypatch.setattr(registry, "_OPS", dict(registry._OPS))
    if change := CHANGES.get(page.name):
        change()
    with mock.patch.dict(os.environ):
        yield
