"""The worked examples of joins, resampling and warm-up."""

import numpy as np
import pytest
import xarray as xr

from support.sources import dates

LAYOUTS = pytest.mark.parametrize("layout", ["windows", "frames"])


def in_order(split):
    return sorted(split, key=lambda example: example["_id"])


def grid(name, cells, hours):
    """Over 32 by 32 degrees. A value says its hour, and its cell's centre."""
    centres = (np.arange(cells) + 0.5) * 32 / cells
    values = np.add.outer(np.add.outer(np.multiply(hours, 1e4), centres * 100), centres)
    coords = {"time": dates(hours), "lat": centres, "lon": centres}
    return xr.Dataset({name: (("time", "lat", "lon"), values)}, coords)


@LAYOUTS
@pytest.mark.parametrize("descending", [None, "fine", "coarse"])
def test_each_patch_has_the_coarse_cells_under_it(space, layout, descending):
    sources = {"fine": grid("fine", 32, range(3)), "coarse": grid("coarse", 8, range(3))}
    if descending:
        sources[descending] = sources[descending].isel(lat=slice(None, None, -1))
    train = space.train(
        sources["fine"],
        join={"low": {"path": space.save(sources["coarse"]), "around": {"lat": 2, "lon": 2}}},
        patches={"size": {"lat": 8, "lon": 8}},
        window={"size": 2},
        output={"layout": layout},
    )
    assert len(train) == 2 * 16
    assert train.schema["coarse"].dims == ("time", "low_lat", "low_lon")
    for example in train:
        under = example["fine"].reshape(2, 2, 4, 2, 4).mean(axis=(2, 4))
        np.testing.assert_array_equal(example["coarse"], under[:, ::-1] if descending else under)
        centres = example["lat"].reshape(2, 4).mean(axis=1)
        assert sorted(example["low_lat"]) == sorted(centres)


@LAYOUTS
def test_six_hourly_sums_of_hours_begin_at_six(space, layout):
    source = xr.Dataset({"x": ("time", np.arange(20.0))}, {"time": dates(range(20))})
    resample = {"step": "6h", "sum": ["x"]}
    train = space.train(
        source, source={"resample": resample}, window={"size": 1}, output={"layout": layout}
    )
    examples = in_order(train)
    assert [example["x"].item() for example in examples] == [21, 57, 93]
    assert train.to_xarray(examples[0])["time"].values == dates([6])


@LAYOUTS
def test_a_test_year_with_a_year_of_history_has_a_year_of_examples(space, layout):
    days = xr.date_range("2010-01-01", "2019-12-31")
    source = xr.Dataset({"q": ("time", np.arange(len(days), dtype="float32"))}, {"time": days})
    parts = {
        "inputs": {"offsets": {"from": -364, "to": 0}, "warm_up": True},
        "targets": {"offsets": [0]},
    }
    splits = {"train": {"to": 2018}, "test": {"from": 2019}}
    dataset = space.dataset(
        source, window={"parts": parts}, splits=splits, output={"layout": layout}
    )
    assert len(dataset["test"]) == 365
    assert len(dataset["train"]) == len(days) - 365 - 364
    for day, example in enumerate(in_order(dataset["test"]), len(days) - 365):
        assert example["inputs/q"].tolist() == list(range(day - 364, day + 1))
        assert example["targets/q"].tolist() == [day]
