"""One source in every format gives the same examples, from the config that `init` proposes."""

import json
import warnings
from pathlib import Path

import icechunk
import numpy as np
import pytest
import xarray as xr

import shardmill
from support.assisting import built, init, run
from support.grib import write_grib
from support.layouts import by_id, hour_of
from support.sources import dates

HOURS = [*range(0, 60, 6), *range(66, 240, 6)]
VALUES = np.random.default_rng(0).normal(280, 9, (len(HOURS), 2, 3)).astype("float32")
SOURCE = xr.Dataset(
    {"t2m": (("time", "latitude", "longitude"), VALUES)},
    {"time": dates(HOURS), "latitude": [10.0, 20.0], "longitude": [0.0, 5.0, 10.0]},
)
ROWS = SOURCE.to_dataframe().reset_index().sample(frac=1, random_state=0)


def as_references(workspace):
    from kerchunk.hdf import SingleHdf5ToZarr

    references = SingleHdf5ToZarr(workspace.save(SOURCE, "data.nc"), inline_threshold=0)
    Path("data.json").write_text(json.dumps(references.translate()))


def as_repository(workspace):
    storage = icechunk.local_filesystem_storage("data.icechunk")
    session = icechunk.Repository.create(storage).writable_session("main")
    SOURCE.to_zarr(session.store, consolidated=False)
    session.commit("all")


WRITERS = {
    "data.zarr": lambda workspace: workspace.save(SOURCE, "data.zarr"),
    "data.grib": lambda workspace: write_grib(SOURCE, workspace.root / "data.grib"),
    "data.parquet": lambda workspace: ROWS.to_parquet("data.parquet", index=False),
    "data.csv": lambda workspace: ROWS.to_csv("data.csv", index=False),
    "data.json": as_references,
    "data.icechunk": as_repository,
}


@pytest.fixture(params=WRITERS)
def path(request, workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        WRITERS[request.param](workspace)
    return request.param


def test_the_examples_are_the_same(workspace, path):
    split = workspace.train(path, source={"series_dims": ["latitude", "longitude"]})
    starts = [n for n, hour in enumerate(HOURS[:-2]) if HOURS[n + 2] == hour + 12]
    cells, examples = VALUES.reshape(len(HOURS), -1).T, by_id(split)
    assert [hour_of(x) for x in examples] == [HOURS[n] for n in starts] * 6
    expected = [cell[n : n + 3] for cell in cells for n in starts]
    np.testing.assert_allclose([x["t2m"] for x in examples], expected, atol=5e-5, rtol=0)


def test_the_proposed_config_builds_and_verifies(path):
    config, _ = init(path)
    assert all(len(split) for split in built().values())
    assert shardmill.plan("config.yaml").status == "unchanged"
    assert run("verify", "--source", 5, config["output"]["path"]).exit_code == 0
