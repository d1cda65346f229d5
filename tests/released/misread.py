"""Sources that the release of format version 1 misread, and their datasets in `1-misread/`.

To write those, run this file with that release installed.
"""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import xarray as xr

import shardmill
from released.write import NEUTRAL
from support.sources import counting_on, counting_source
from support.stored_numbers import write_netcdf, write_zarr

FOLDER = Path(__file__).resolve().parent / "1-misread"


def saved(name, *datasets):
    for number, dataset in enumerate(datasets):
        dataset.to_netcdf(f"{name}-{number}.nc")
    return f"{name}-*.nc"


def stations(name):
    source = counting_source(4, members=2).drop_vars("member").assign(name=("member", ["a", "b"]))
    return saved(name, source.isel(time=[0, 1]), source.isel(time=[2, 3], member=[1, 0]))


def bounds(name):
    edges = np.array([305, 335, 366, 397, 425])
    time = xr.Variable("time", edges[1:], {"units": "days since 2000-01-01", "bounds": "ends"})
    return saved(
        name, counting_on(time).assign(ends=(("time", "nv"), np.c_[edges[:-1], edges[1:]]))
    )


def quantities(name):
    source = counting_source(4, members=2).rename(member="variable")
    return saved(name, source.assign_coords(variable=["p", "q"]))


def two_variables(name, steps=4):
    return saved(name, counting_source(steps).assign(u=lambda x: -x.t2m))


def floats(*values):
    return np.array(values, "f4")


# What writes each source, and the config's further sections.
SOURCES = {
    "range": (lambda x: write_netcdf(f"{x}.nc", floats(1, 255, 3, 5), valid_max=100.0), {}),
    "fill": (lambda x: write_zarr(f"{x}.zarr", floats(1, -9999, 3, 5), fill_value=-9999), {}),
    "zeros": (lambda x: write_zarr(f"{x}.zarr", floats(1, 0, 3, 5), 2, 0), {}),
    "stations": (stations, {}),
    "digits": (lambda x: saved(x, counting_on([20200130, 20200131, 20200201, 20200202])), {}),
    "bounds": (bounds, {"splits": {"train": {"to": 2000}}, "window": {"size": 1}}),
    "quantities": (quantities, {}),
    "step": (
        lambda x: saved(x, counting_source(hours=[0, 3, 6, 12, 18])),
        {"source": {"step": "6h"}},
    ),
    "unwritten": (lambda x: write_netcdf(f"{x}.nc", np.array([1, -32767, 3, 5], "i2")), {}),
    # These two it read rightly.
    "within-range": (lambda x: write_netcdf(f"{x}.nc", floats(1, 2, 3, 5), valid_max=100.0), {}),
    "parts": (
        two_variables,
        {
            "window": {"parts": {"inputs": {"offsets": [0], "variables": ["u", "t2m"]}}},
            "output": {"layout": "frames"},
        },
    ),
}


def write_source(name) -> dict:
    """In the working directory. Returns the config."""
    write, sections = SOURCES[name]
    config = {"window": {"size": 2}, "statistics": True, "execution": {"device": "cpu"}} | sections
    config["source"] = {"path": write(name)} | sections.get("source", {})
    return config | {"output": {"path": name} | sections.get("output", {})}


if __name__ == "__main__":
    NEUTRAL.mkdir()
    try:
        with contextlib.chdir(NEUTRAL):
            for each in SOURCES:
                shardmill.build(write_source(each))
        shutil.copytree(NEUTRAL, FOLDER, ignore=shutil.ignore_patterns("*.zarr", "*.nc", "scratch"))
    finally:
        shutil.rmtree(NEUTRAL)
