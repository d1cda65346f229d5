"""Members, stations and basins."""

import numpy as np
import xarray as xr

from support.errors import refused
from support.sources import counting_source
from support.stored import starts, stored_order, windows

MEMBERS = {"series_dims": ["member"]}


def test_every_member_gives_its_own_examples(workspace):
    split = workspace.train(counting_source(5, members=3), source=MEMBERS)
    assert starts(split) == [0, 1, 2, 100, 101, 102, 200, 201, 202]
    assert windows(split, "_series") == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert split[0]["t2m"].shape == (3,)


def test_a_dimension_stays_in_the_example_unless_it_is_a_series_dimension(workspace):
    (example,) = workspace.train(counting_source(3, members=2))
    assert example["t2m"].tolist() == [[0, 100], [1, 101], [2, 102]]
    assert "_series" not in example


def test_time_order_goes_series_by_series(workspace):
    split = workspace.train(counting_source(4, members=3), source=MEMBERS, shuffle=False)
    assert stored_order(split) == [0, 1, 100, 101, 200, 201]


def test_several_dimensions_are_numbered_in_c_order(workspace):
    sites = xr.DataArray(np.float32([0, 10, 20]), coords={"site": ["a", "b", "c"]})
    source = counting_source(3, members=2) + sites
    dataset = workspace.dataset(source, source={"series_dims": ["member", "site"]})
    assert starts(dataset["train"]) == [0, 10, 20, 100, 110, 120]
    assert dataset.static["site"].dims == ("series",)
    assert dataset.static["site"].values.tolist() == ["a", "b", "c", "a", "b", "c"]


def test_a_variable_that_all_series_share_comes_with_each(workspace):
    source = counting_source(3, members=2).assign(sun=("time", [7.0, 8.0, 9.0]))
    assert windows(workspace.train(source, source=MEMBERS), "sun") == [[7, 8, 9], [7, 8, 9]]


def test_numbers_that_differ_by_series_come_with_each_example(workspace):
    source = counting_source(3, members=2).assign(height=("member", [5.0, 50.0]))
    split = workspace.train(source.assign_coords(lat=("member", [48.0, 52.0])), source=MEMBERS)
    assert set(split[0]) == {"t2m", "height", "lat", "_id", "_time", "_series"}
    assert (windows(split, "height"), windows(split, "lat")) == ([5, 50], [48, 52])


def test_series_indexes_the_text_labels_in_the_static_data(workspace):
    source = counting_source(3, members=2).assign_coords(town=("member", ["Oslo", "Tromsø"]))
    dataset = workspace.dataset(source, source=MEMBERS)
    towns = dataset.static["town"].values
    assert {towns[e["_series"]]: e["t2m"][0] for e in dataset["train"]} == {
        "Oslo": 0,
        "Tromsø": 100,
    }
    assert "town" not in dataset["train"][0]


def test_ten_thousand_short_series_all_arrive(workspace):
    split = workspace.train(counting_source(4, members=10_000), source=MEMBERS)
    assert starts(split) == [100 * member + step for member in range(10_000) for step in (0, 1)]


def test_a_mistyped_series_dimension_is_an_error_that_names_the_right_one(workspace):
    with refused("series_dims", "membre", "member"):
        workspace.plan(counting_source(4, members=2), source={"series_dims": ["membre"]})


def test_time_cannot_be_a_series_dimension(workspace):
    with refused("series_dims", "time"):
        workspace.plan(counting_source(4), source={"series_dims": ["time"]})
