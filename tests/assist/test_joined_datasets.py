"""`to_xarray`, `plan`, `inspect` and the report know every source."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml

import shardmill
from support.assisting import band, drawn, run, tags
from support.chains import finish, read
from support.joined_archives import field, power, runs, solar_job
from support.sources import dates
from support.stored import in_time_order

LAYOUTS = pytest.mark.parametrize("layout", ["windows", "frames"])


def saved(config, path):
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


@pytest.fixture(scope="module", params=["windows", "frames", "frames with ops"])
def solar(request, space):
    """The config, once it is built. Forecasts are out from 03:00."""
    layout, _, ops = request.param.partition(" with ")
    config = solar_job(
        space,
        splits={"train": {"to": "2020-01-01T11:59"}, "test": {"from": "2020-01-01T12:00"}},
        statistics=True,
        preprocess="copy('targets/power', 'again')" if ops else None,
        output={"path": str(space.root / request.param), "layout": layout},
    )
    shardmill.build(config)
    return config


def opened(config):
    return shardmill.open_dataset(config["output"]["path"])


def test_to_xarray_labels_each_source_in_time_and_space(solar):
    train = opened(solar)["train"]
    example = in_time_order(train)[-1]
    for split in (train, train.with_keys(["ir", "ssrd", "targets/capacity"])):
        found = split.to_xarray({key: example[key] for key in split.schema})
        assert (found["site"].item(), found["targets/capacity"].item()) == ("b", 20)
        assert found["sky/ir"].dims == ("sky/time", "sat_lat", "sat_lon")
        assert found["sky/ir"].attrs == {"units": "K", "long_name": "brightness"}
        np.testing.assert_array_equal(found["sky/time"], dates([8, 8.5, 9]))
        assert found["sky/ir"].sel(sat_lat=54, sat_lon=3).values.tolist() == [8, 8.5, 9]
        np.testing.assert_array_equal(found["weather/time"], dates([10, 11]))
        assert found.coords["_issued/nwp"].values == dates([6])[0]
        np.testing.assert_allclose(found["weather/ssrd"], [610, 611])


@pytest.mark.parametrize(
    ("main", "joined", "offsets", "times"),
    [
        (dates([0, 1]), dates([-1, 0, 1, 2, 3]), ["-1h", "2h"], dates([-1, 2])),
        ([10, 20], [5, 10, 15, 20, 25], {"from": 0, "to": 1}, [10, 15, 20]),
        ([1, 2], [1, 1.5, 2], {"from": 0, "to": 1}, [1, 1.5, 2]),
        ([0.5, 1.0], [0.5, 0.75, 1.0], {"from": 0, "to": 1}, [0.5, 0.75, 1]),
        (
            np.array([0, 1], "M8[s]"),
            np.arange(0, 2000, 250).astype("M8[ms]"),
            ["250ms"],
            np.array([250], "M8[ms]"),
        ),
    ],
    ids=["outside", "whole", "halves", "floats", "milliseconds"],
)
def test_to_xarray_has_times_that_the_first_source_lacks(space, main, joined, offsets, times):
    first, second = (
        xr.Dataset({name: ("time", np.zeros(len(axis)))}, {"time": axis})
        for name, axis in (("a", main), ("b", joined))
    )
    parts = {"now": {"offsets": [0]}, "own": {"offsets": offsets, "variables": ["b"]}}
    train = space.train(
        first, join={"other": {"path": space.save(second)}}, window={"parts": parts}
    )
    np.testing.assert_array_equal(train.to_xarray(in_time_order(train)[0])["own/time"], times)


@LAYOUTS
def test_each_patch_is_labelled_and_drawn_with_its_own_box(workspace, report, layout):
    fine = field("t2m", range(3), np.arange(4) + 0.5, np.arange(4) + 0.5)
    fine["orog"] = fine.lat * 10 + 0 * fine.lon
    coarse = field("z", range(3), np.arange(4) * 2 - 1.0, np.arange(4) * 2 - 1.0)
    coarse["sea"] = coarse.lon + 0 * coarse.lat
    workspace.build(
        fine,
        join={"low": {"path": workspace.save(coarse), "around": {"lat": 3, "lon": 3}}},
        patches={"size": {"lat": 2, "lon": 2}},
        window={"parts": {"inputs": {"offsets": [0], "variables": ["t2m", "z", "orog"]}}},
        output={"layout": layout},
    )
    train = workspace.open()["train"]
    example = next(each for each in train if each["_patch"] == 2)
    for split in (train, train.with_keys(["z", "inputs/orog"])):
        found = split.to_xarray({key: example[key] for key in split.schema})
        assert "_patch" not in found.dims
        assert found["inputs/z"].indexes["low_lat"].tolist() == [1, 3, 5]
        assert found["sea"].sel(low_lat=3).values.tolist() == [-1, 1, 3]
        assert found["inputs/orog"].sel(lon=0.5).values.tolist() == [25, 35]
    window = report(workspace.output).all("article")[0]
    pictures = {x.one("code").words: x for x in window.all("div", "picture")}
    assert list(pictures) == ["inputs/t2m", "inputs/z", "inputs/orog", "sea"]
    assert pictures["inputs/z"].one("div", "up-name").words == "↑ low_lat"


def test_plan_inspect_and_the_notebook_count_every_shard(solar, tmp_path):
    path = solar["output"]["path"]
    files = list(Path(path).glob("data/*/test*-of-*"))
    files = [each for each in files if each.suffix not in (".index", ".npz")]
    assert len(files) == (1 if solar["output"]["layout"] == "windows" else 3)
    test, size = opened(solar)["test"], sum(each.stat().st_size for each in files)
    assert sorted(test.files) == sorted(map(str, files))
    assert shardmill.plan(solar).splits["test"].shards == len(files)
    facts = json.loads(run("inspect", path, "--json").stdout)
    assert (facts["splits"]["test"]["shards"], facts["splits"]["test"]["bytes"]) == (
        len(files),
        size,
    )
    assert facts["joined_variables"] == {
        "sites": ["capacity", "lat", "lon"],
        "sat": ["ir"],
        "nwp": ["ssrd"],
    }
    text = run("inspect", path).stdout
    assert re.search(rf"test +22 +{len(files)} ", text)
    assert re.search(r"join.sat +ir +around: \{lat: 2, lon: 2\}", text)
    assert re.search(r"_issued/nwp +int64 +its forecast run's time", text)
    assert re.search(rf">22</td><td[^>]*>{len(files)}<", test._repr_html_())


def test_plan_says_how_each_source_is_read(workspace):
    config = solar_job(workspace)
    rain = field("tp", [0, 0, *range(1, 25)]).assign(note=("time", ["x"] * 26), lsm=lambda x: x.lat)
    packing = {"tp": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    config["join"]["rain"] = {
        "path": workspace.save(rain, encoding=packing),
        "variables": ["tp"],
        "duplicates": "first",
        "resample": {"step": "6h", "sum": ["tp"]},
        "align": "previous",
    }
    path = saved(config, workspace.root / "config.yaml")
    text = run("plan", path).stdout
    for line in (
        "join.sites: static\n",
        "join.sat: 52 steps of 30min, 2019-12-31T22:00:00 to 2020-01-01T23:30:00; align: exact; "
        "around: (lat: 2, lon: 2)",
        "align: exact; interpolate: linear",
        "forecast runs with 18 lead times along `step`, 0h to 17h; delay: 3h; max_age: any",
        "join.rain: 4 steps of 6h, 2020-01-01T06:00:00 to 2020-01-02; align: previous",
        "resampled from 25 steps of 1h, each period named by its end",
        "steps left out: 1 duplicate",
        "as it is not in join.rain.variables",
    ):
        assert line in text
    assert re.search(r"tp +time +.*0\.5.* +-1 +sum", text)
    joined = json.loads(run("plan", path, "--json").stdout)["joined"]
    assert (joined["nwp"]["steps"], joined["nwp"]["step"]) == (4, "6h")
    assert (joined["sat"]["around"], joined["sat"]["variables"]["ir"]["units"]) == (
        {"lat": 2, "lon": 2},
        "K",
    )
    assert joined["sites"]["variables"]["capacity"]["time"] == ""
    assert sorted(joined["rain"]["variables_left_out"]) == ["lsm", "note"]


@LAYOUTS
def test_sizes_and_counters_count_the_joined_steps(workspace, layout):
    join = {"sat": {"path": workspace.save(field("ir", range(24)))}}
    source = power().isel(site=0, drop=True)
    config = workspace.config(source, join=join, window={"size": 12}, output={"layout": layout})
    layouts = shardmill.plan(config).layouts
    assert (layouts.frames, layouts.recommended) == (24 * (1 + 36) * 4, "frames")
    counters = finish(read(config)).metrics().query()["counters"]
    found = {each.key.metric.name: each.result for each in counters}
    files = workspace.open()["train"].files
    assert (found["bytes_read"], found["shards"]) == (24 * (1 + 36) * 4, len(files))
    assert found["bytes_written"] == sum(Path(each).stat().st_size for each in files)


def test_the_report_shows_every_source(solar, report):
    page = report(solar["output"]["path"])
    assert [row[:3] for row in page.one(id="sources").rows()] == [
        ["source", "", ""],
        ["join.sites", "capacity, lat, lon", ""],
        ["join.sat", "ir", "around: {lat: 2, lon: 2}"],
        ["join.nwp", "ssrd", "forecast: {delay: 3h}; interpolate: linear"],
    ]
    # No run is out before 03:00, and then a joined source's steps pass the splits' edges.
    assert band(page, "train", 24) == "mmm#######mm............"
    assert band(page, "test", 24) == "............m###########"
    assert tags(page) == ["exact", "exact"]
    assert "train 2020-01-01 02:00 to 2020-01-01 11:00" in page.words
    assert "test 2020-01-01 12:00 to 2020-01-02 01:00" in page.words
    assert "6 unmatched a joined source has no answer" in page.words
    assert "of join.sat times -1h, -30min, 0 from _time" in page.words
    assert "ir diff over 30min" in page.one(id="statistics").words
    cards = {card.get("data-key") for card in page.one(id="values").all("div", "card")}
    assert {"sky/ir", "weather/ssrd"} <= cards
    assert not {"_issued/nwp", "sat_lat"} & cards
    window = page.all("article")[0]
    hour = int(opened(solar)["train"][int(window.get("data-position"))]["_time"]) // 3600 % 24
    pictures = {x.one("code").words: x for x in window.all("div", "picture")}
    titles = [x.words[-5:] for x in pictures["sky/ir"].all("figcaption")]
    assert titles == [f"{hour - 1:02}:00", f"{hour - 1:02}:30", f"{hour:02}:00"]
    extent = f"2020-01-01 {hour + 1:02}:00 to 2020-01-01 {hour + 2:02}:00"
    assert pictures["weather/ssrd"].one("div", "across-name").words == extent


def test_an_example_above_the_budget_gives_only_true_values(solar):
    found, train = drawn(solar["output"]["path"], 40), opened(solar)["train"]
    assert found.is_cut
    for key in found.examples[0].keys() & train.schema.keys():
        whole, values = np.asarray(train[found.positions[0]][key]), found.examples[0][key]
        np.testing.assert_array_equal(values, whole[tuple(map(slice, np.shape(values)))])


@LAYOUTS
def test_a_warm_up_leaves_out_no_start_of_a_resampled_source(workspace, report, layout):
    workspace.build(
        power(range(1, 25)).isel(site=0, drop=True),
        source={"resample": {"step": "2h", "sum": ["power"]}},
        window={"parts": {"past": {"offsets": [-2, -1, 0], "warm_up": True}}},
        splits={"train": {"to": "2020-01-01T12:00"}, "test": {"from": "2020-01-01T14:00"}},
        output={"layout": layout},
    )
    page = report(workspace.output)
    assert (band(page, "train", 12), band(page, "test", 12)) == ("uu####......", "......######")
    assert "test 2020-01-01 10:00 to 2020-01-02 00:00, with the warm-up" in page.words
    assert "resample: {step: 2h, sum: [power], label: end}" in page.one(id="sources").words
    test = workspace.open()["test"]
    found = test.to_xarray(in_time_order(test)[0])["past/power"]
    np.testing.assert_array_equal(found["past/time"], dates([10, 12, 14]))
    assert (found.values.tolist(), found.attrs["cell_methods"]) == ([19, 23, 27], "time: sum")


def test_runs_whose_valid_times_pass_a_split_are_not_drawn_in_it(workspace, report):
    workspace.build(
        runs(range(0, 48, 6), [0, 6, 12]),
        source={"forecast": {"lead": "step"}},
        window={"size": 2},
        splits={"train": {"to": "2020-01-01"}, "test": {"from": "2020-01-02"}},
    )
    page = report(workspace.output)
    assert (band(page, "train", 8), band(page, "test", 8)) == ("#u......", "....###u")


def test_days_and_months_of_one_variable_are_drawn_at_their_own_times(workspace, report):
    months, days = (
        xr.Dataset(
            {name: ("time", np.zeros(count))}, {"time": xr.date_range("2021-02", None, count, step)}
        )
        for name, count, step in (("a", 2, "MS"), ("b", 40, "D"))
    )
    parts = {"months": {"offsets": [0, 1]}, "days": {"offsets": ["1D"], "variables": ["b"]}}
    workspace.build(months, join={"daily": {"path": workspace.save(days)}}, window={"parts": parts})
    picture = report(workspace.output).all("div", "picture")[-1]
    assert re.findall(r"2021-\S+", picture.one("div", "across-name").words) == [
        "2021-02-01",
        "2021-03-01",
    ]
