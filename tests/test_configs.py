"""Each config in configs/ plans against a small source of the kind that it describes."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import shardmill
from support.trajectories import particles, write_hdf5, write_sequence_examples

CONFIGS = Path(__file__).resolve().parents[1] / "configs"


@pytest.fixture(autouse=True)
def _in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)


def ones(**coords) -> xr.DataArray:
    shape = [len(labels) for labels in coords.values()]
    return xr.DataArray(np.ones(shape, "float32"), coords, dims=list(coords))


def counts(plan) -> dict[str, int]:
    return {name: split.examples for name, split in plan.splits.items()}


def shapes(plan) -> dict[str, tuple]:
    schema = plan.splits["train"].schema
    return {key: feature.shape for key, feature in schema.items() if not key.startswith("_")}


def test_every_config_has_a_test():
    for path in CONFIGS.iterdir():
        assert f"test_{path.stem}" in globals()


def test_grid(workspace):
    time = xr.date_range("2017-12-22", "2020-01-10T18", freq="6h")
    grid = {"latitude": np.arange(90.0, -1, -30), "longitude": np.arange(0.0, 360, 30)}
    source = {
        "t2m": ones(time=time, **grid),
        "z": ones(time=time, level=[250, 500, 850], **grid),
        "land_sea_mask": ones(**grid),
    }
    workspace.save(xr.Dataset(source), "era5.zarr")

    plan = shardmill.plan(CONFIGS / "grid.yaml")

    # An example needs one step before its reference time, and four after.
    assert counts(plan) == {"train": 40 - 5, "valid": 730 - 2, "test": 10 - 2}
    assert shapes(plan) == {
        "inputs/t2m": (2, 2, 3),
        "inputs/z": (2, 2, 2, 3),
        "targets/t2m": (4, 2, 3),
    }


def test_cmip(workspace):
    grid = {"lat": [-45.0, 45.0], "lon": [0.0, 120.0, 240.0]}
    for name in ("tas", "pr"):
        for year, months in ((1995, 61), (2000, 36)):  # both hold January 2000
            time = xr.date_range(f"{year}-01-16", periods=months, freq="30D", calendar="360_day")
            field = ones(time=time, **grid).to_dataset(name=name)
            workspace.save(field, f"cmip/{name}_Amon_model_{year}.nc")
    workspace.save(ones(**grid).to_dataset(name="orog"), "cmip/orog_fx_model.nc")

    plan = shardmill.plan(CONFIGS / "cmip.yaml")

    assert counts(plan) == {"train": (60 - 12) // 3 + 1, "valid": (36 - 12) // 3 + 1}
    assert shapes(plan) == {"tas": (12, 2, 3), "pr": (12, 2, 3)}
    assert plan.steps_left_out == {"duplicate": 1}


def test_stations(workspace):
    station = ["01013500", "01022500", "01030500"]
    field = ones(station=station, time=xr.date_range("2009-01-01", "2010-12-31"))
    source = {"rain": field, "temperature": field, "discharge": field}
    workspace.save(xr.Dataset(source | {"area": ones(station=station)}), "gauges.nc")

    plan = shardmill.plan(CONFIGS / "stations.yaml")

    each = 365 - 29
    assert counts(plan) == {"train": 3 * each, "valid": 2 * each, "test": each}
    assert not plan.splits["train"].exact
    assert shapes(plan) == {
        "inputs/rain": (30,),
        "inputs/temperature": (30,),
        "targets/discharge": (1,),
        "area": (),
    }


def test_particles(workspace):
    (folder := workspace.root / "lennard_jones").mkdir()
    for name in ("train", "valid", "test"):
        write_hdf5(folder / f"{name}.h5", [particles(0, 10, 4, dim=3), particles(1, 8, 5, dim=3)])

    plan = shardmill.plan(CONFIGS / "particles.yaml")

    assert counts(plan) == {"train": 4 + 2, "valid": 4 + 2, "test": 2}
    assert shapes(plan) == {
        "inputs/position": (6, None, 3),
        "targets/position": (1, None, 3),
        "particle_type": (None,),
    }


def test_meshes(workspace):
    (folder := workspace.root / "meshes").mkdir()
    runs = [particles(n, steps=9, nodes=3 + n, edges=4 + n, context=2) for n in range(5)]
    for name in ("train", "test"):
        write_sequence_examples(folder / f"{name}.tfrecord", runs)

    plan = shardmill.plan(CONFIGS / "meshes.yaml")

    assert counts(plan) == {"train": 3 * 4, "valid": 2 * 4, "test": 5}
    assert shapes(plan) == {
        "inputs/position": (5, None, 2),
        "inputs/step_context": (5, 2),
        "targets/position": (1, None, 2),
        "key": (),
        **dict.fromkeys(["particle_type", "senders", "receivers"], (None,)),
    }
