"""Fields in the names of files, and series with their own starts, ends and gaps."""

import datetime

import h5py
import numpy as np
import pytest
import xarray as xr

import shardmill
from shardmill.sources.fields import fields_of
from support.errors import refused, warnings_with
from support.layouts import LAYOUTS, assert_same_examples, by_id, hour_of, in_both, train_of
from support.lifetimes import HOURS, plain_windows, values
from support.sources import dates
from support.updates import assert_as_fresh

BY_BASIN = {"series_dims": ["basin"]}
ORDER = ["02", "007", "10"]


def flow(basin, hours, name="q", dtype="float32"):
    """A value is 100 times the basin's number, and the hour."""
    values = (100 * int(basin) + np.array(hours)).astype(dtype)
    return xr.Dataset({name: ("time", values)}, {"time": dates(hours)})


def basins(workspace, hours=HOURS, name="q", change=lambda x, basin: x, **options):
    for basin, own in hours.items():
        workspace.save(change(flow(basin, own, name, **options), basin), f"{basin}_{name}.nc")
    return str(workspace.root / f"{{basin}}_{name}.nc")


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("/a/{basin}_flow.txt", "/a/01_x_flow.txt", {"basin": "01_x"}),
        ("/a/{basin}_*.txt", "/a/01_x_flow.txt", {"basin": "01"}),
        ("/a/{basin}/{basin}.nc", "/a/01/02.nc", None),
        ("/a/**/{basin}.nc", "/a/b/c/01.nc", {"basin": "01"}),
        ("/a[1]/{x}_[ab].nc", "/a[1]/1_b.nc", {"x": "1"}),
        ("/{b}{t:%Y%m%d}.nc", "/x120200229.nc", {"b": "x1", "t": datetime.datetime(2020, 2, 29)}),
        ("/{t:%Y/%m}/{t:%Y%m%d}.nc", "/2020/02/20200203.nc", {"t": datetime.datetime(2020, 2, 3)}),
        ("/{t:%Y.%j}", "/2020.060", {"t": datetime.datetime(2020, 2, 29)}),
        ("/{t:%Y%m%d}.nc", "/latest.nc", None),
    ],
)
def test_fields_of_a_path(pattern, path, expected):
    assert fields_of(pattern, path) == expected


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_no_window_holds_a_step_that_its_series_lacks(workspace, dtype):
    path = basins(workspace, dtype=dtype)
    dataset = in_both(workspace, path, source=BY_BASIN, window={"size": 3})[1]
    assert values(dataset["train"]) == plain_windows(3)
    assert dataset.static.basin.values.tolist() == ORDER
    assert dataset["train"].left_out == {"edge": 6, "gap": 3 * 8 - len(plain_windows(3))}
    assert values(dataset["train"].with_window({"size": 4})) == plain_windows(4)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("missing", ["keep", "fail", "drop", {"fill": "mean"}])
def test_an_absent_step_is_no_missing_value(workspace, missing, layout):
    sections = {"missing": missing, "output": {"layout": layout}, "statistics": {}}
    result = workspace.build(basins(workspace), source=BY_BASIN, **sections)
    assert not warnings_with(result, "NaN")
    assert values(workspace.open()["train"]) == plain_windows(3)
    assert "missing" not in workspace.open()["train"].left_out


def test_a_nan_in_a_step_that_is_there_is_missing(workspace):
    path = basins(workspace, change=lambda x, basin: x.where(x.q != 203))
    assert warnings_with(workspace.build(path, source=BY_BASIN), "1 missing values (NaN) of 18")
    with refused("`q` has a missing value", "03:00", "basin 02"):
        workspace.dataset(path, source=BY_BASIN, missing="fail")


def test_selected_series_keep_their_own_gaps(workspace):
    source = BY_BASIN | {"select": {"basin": ["10", "02"], "time": {"from": str(dates(3))}}}
    expected = plain_windows(2, {"10": HOURS["10"], "02": HOURS["02"][1:]})
    assert values(train_of(workspace, basins(workspace), source=source)) == expected


def test_statistics_count_no_step_that_a_series_lacks(workspace):
    path = basins(workspace, change=lambda x, _: x.assign(wet=x.q > 0))
    found = workspace.dataset(path, source=BY_BASIN, statistics=True).statistics
    assert (found["q"]["count"], found["q"]["missing"]) == (len(plain_windows(1)), 0)
    assert found["q"]["mean"] == pytest.approx(np.mean(plain_windows(1)))
    assert (found["wet"]["mean"], found["wet"]["diff_std"]) == (1, 0)


def test_a_period_that_one_series_lacks_is_its_gap(workspace):
    source = BY_BASIN | {"resample": {"step": "2h", "sum": ["q"], "label": "start"}}
    split = train_of(workspace, basins(workspace), source=source, window={"size": 1})
    expected = [[a + b] for a, b in plain_windows(2) if a % 2 == 0]
    assert values(split) == expected


def test_a_step_that_a_joined_series_lacks_is_unmatched(workspace):
    main = basins(workspace, dict.fromkeys(["10", "02", "007"], range(10)))
    join = {"rain": {"path": basins(workspace, name="rain"), **BY_BASIN}}
    parts = {"x": {"offsets": [0, 2]}}
    split = train_of(workspace, main, source=BY_BASIN, join=join, window={"parts": parts})
    expected = [
        [100 * int(basin) + hour, 100 * int(basin) + hour + 2]
        for basin, own in HOURS.items()
        for hour in own
        if hour + 2 in own
    ]
    assert values(split, "x/rain") == values(split, "x/q") == sorted(expected)
    assert split.left_out["unmatched"] == 24 - len(expected)
    assert values(split.with_window({"size": 3}), "rain") == plain_windows(3)
    assert not warnings_with(workspace.build(main, source=BY_BASIN, join=join), "NaN")


def test_each_series_brings_its_static_data(workspace):
    def placed(dataset, basin):
        return dataset.assign(area=2.0 * int(basin)).assign_coords(lat=int(basin) / 2, height=2)

    path = basins(workspace, change=placed)
    for basin in HOURS:
        workspace.save(xr.Dataset({"slope": 3.0 * int(basin)}), f"{basin}_about.nc")
    join = {"about": {"path": str(workspace.root / "{basin}_about.nc"), **BY_BASIN}}
    split = train_of(workspace, path, source=BY_BASIN, join=join)
    for example in split:
        number = example["q"][0] // 100
        assert [example[x] for x in ("area", "lat", "slope")] == [
            2 * number,
            number / 2,
            3 * number,
        ]
        assert "height" not in example


def test_files_by_series_day_and_variable(workspace):
    for basin in ("01", "02"):
        for day in (0, 1):
            for name in ("q", "rain"):
                own = flow(basin, range(24 * day, 24 * day + 24), name).expand_dims(basin=["x"])
                workspace.save(own, f"{name}/{basin}_2020010{day + 1}.nc")
    split = workspace.train(workspace.root / "*/{basin}_{time:%Y%m%d}.nc", source=BY_BASIN)
    expected = plain_windows(3, dict.fromkeys(["01", "02"], range(48)))
    assert values(split) == values(split, "rain") == expected


def test_two_fields_label_two_dimensions(workspace):
    for model, member in [("a", "1"), ("a", "2"), ("b", "2")]:
        own = flow(int(member) + 10 * (model == "b"), range(3)).assign(bias=float(member))
        workspace.save(own, f"{model}/r{member}.nc")
    source = {"series_dims": ["model", "member"]}
    split = train_of(workspace, workspace.root / "{model}/r{member}.nc", source=source)
    found = [(x["_series"], x["q"][0], x["bias"]) for x in by_id(split) if not hour_of(x)]
    assert found == [(0, 100, 1), (1, 200, 2), (3, 1200, 2)]


@pytest.mark.parametrize("ending", ["h5", "nc", "zarr"])
def test_a_name_gives_a_file_its_time(workspace, ending):
    minutes = [0, 5, 10, 20, 25]
    for minute in minutes:
        path, image = (
            workspace.root / f"radar_2020010100{minute:02}.{ending}",
            np.full((2, 3), minute),
        )
        if ending == "nc":  # whose own time says nothing
            xr.Dataset({"rate": (("time", "y", "x"), image[None])}, {"time": [0]}).to_netcdf(path)
        elif ending == "zarr":
            workspace.save(xr.Dataset({"rate": (("y", "x"), image)}), path)
        else:
            with h5py.File(path, "w") as file:
                file["rate"] = image
    (workspace.root / f"radar_latest.{ending}").write_text("")
    split = train_of(workspace, workspace.root / f"radar_{{time:%Y%m%d%H%M}}.{ending}")
    start = np.datetime64("2020-01-01", "s").astype(int)
    found = [((x["_time"] - start) // 60, x["rate"][:, 1, 2].tolist()) for x in by_id(split)]
    assert found == [(0, [0, 5]), (5, [5, 10]), (20, [20, 25])]


def test_a_path_that_exists_has_no_fields(workspace):
    workspace.save(flow("1", range(4)), "{basin}.nc")
    workspace.save(flow("2", range(4)), "2.nc")
    assert values(workspace.train(workspace.root / "{basin}.nc")) == plain_windows(
        3, {"1": range(4)}
    )


def test_fields_in_a_bucket(workspace, bucket):
    basins(workspace)
    for path in workspace.root.glob("*.nc"):
        bucket.upload(path)
    split = workspace.train(f"{bucket.url}/{{basin}}_q.nc", source=BY_BASIN)
    assert values(split) == plain_windows(3)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("missing", ["keep", "drop"])
def test_a_rebuild_finds_what_a_series_has_gained(workspace, layout, missing):
    sections = {"source": BY_BASIN, "missing": missing, "output": {"layout": layout}}
    config = workspace.config(basins(workspace), **sections)
    shardmill.build(config)
    assert shardmill.build(config).status == "unchanged"
    for hours, change in [
        ({"10": range(5, 12)}, lambda x, basin: x),
        ({"02": range(2, 10)}, lambda x, basin: x.where(x.q != 205)),
        ({"11": range(4)}, lambda x, basin: x),
        ({"007": range(2, 8)}, lambda x, basin: x),
    ]:
        basins(workspace, hours, change=change)
        shardmill.build(config)
        assert_as_fresh(config)


@pytest.mark.parametrize(
    ("function", "warns"), [("dataset * 1", False), ("dataset.isel(time=slice(1, None))", True)]
)
def test_gaps_outlast_a_function_that_keeps_the_labels(workspace, monkeypatch, function, warns):
    (workspace.root / f"keeps{warns}.py").write_text(f"def f(dataset):\n    return {function}\n")
    monkeypatch.syspath_prepend(workspace.root)
    source = BY_BASIN | {"prepare": f"keeps{warns}:f"}
    result = workspace.build(basins(workspace), source=source)
    assert bool(warnings_with(result, "no gap")) == warns
    assert len(workspace.open()["train"]) == (3 * 7 if warns else len(plain_windows(3)))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x.rename(q="flow"), ["has `q`", "10_q.nc"]),
        (lambda x: x.assign(q=x.q.assign_attrs(units="m")), ["the units of `q`", "10_q.nc"]),
        (lambda x: x.expand_dims(basin=["a", "b"]), ["has 2 of its own"]),
        (lambda x: x.expand_dims(level=[1, 2]), ["the dimensions of `q`"]),
    ],
)
def test_series_that_disagree_are_refused(workspace, change, words):
    path = basins(workspace, change=lambda x, basin: change(x) if basin == "10" else x)
    with refused(*words):
        workspace.plan(path, source=BY_BASIN)


@pytest.mark.parametrize(
    ("name", "pattern", "words"),
    [
        ("20200230.nc", "{time:%Y%m%d}.nc", ["`20200230`", "no date as %Y%m%d"]),
        ("jan.nc", "{time}.nc", ["`jan`", "{time:%Y%m%d}"]),
        ("a.nc", "{time:%Y}.nc", ["matches no file"]),
    ],
)
def test_a_name_that_is_no_time_is_refused(workspace, name, pattern, words):
    workspace.save(xr.Dataset({"rate": ("x", [1.0, 2.0])}), name)
    with refused(*words):
        workspace.plan(workspace.root / pattern)


def test_stacked_files_give_the_examples_of_one_file(workspace):
    hours = dict.fromkeys(["1", "2"], range(6))
    whole = xr.concat([flow(x, y) for x, y in hours.items()], "basin")
    first, second = (
        workspace.train(each, source=BY_BASIN, preprocess="normalize")
        for each in (basins(workspace, hours), whole.assign_coords(basin=list(hours)))
    )
    assert_same_examples(first, second)


@pytest.mark.parametrize("seed", range(4))
def test_random_lifetimes_give_what_a_plain_loop_gives(workspace, seed):
    rng = np.random.default_rng(seed)
    own, other = (
        {
            basin: [x for x in range(rng.integers(6), rng.integers(32, 41)) if rng.random() < 0.93]
            for basin in rng.permutation(["1", "2", "3"]).tolist()
        }
        for _ in range(2)
    )
    back, ahead, is_warm = int(rng.integers(1, 4)), int(rng.integers(1, 3)), bool(seed % 2)
    parts = {
        "x": {"offsets": [-back, 0], "warm_up": is_warm},
        "y": {"offsets": [ahead], "variables": ["q"]},
    }

    def widened(dataset, basin):
        return dataset.expand_dims(cell=np.arange(4.0), axis=1)

    split = in_both(
        workspace,
        basins(workspace, own, change=widened),
        source=BY_BASIN,
        join={"rain": {"path": basins(workspace, other, "rain"), **BY_BASIN}},
        window={"parts": parts},
        patches={"size": {"cell": 2}},
        splits={"test": {"from": str(dates(15))}},
        execution={"block_size": 300},
    )[1]["test"]
    expected = [
        [100 * int(basin) + x for x in (hour - back, hour, hour + ahead, hour - back, hour)]
        for basin in own
        for hour in range(15 + back * (not is_warm), 41)
        if all(x in own[basin] for x in range(hour - back, hour + ahead + 1))
        and all(x in other[basin] for x in (hour - back, hour))
    ]
    found = [[*x["x/q"][:, 1], *x["y/q"][:, 0], *x["x/rain"]] for x in split]
    assert sorted(found) == sorted(2 * expected)


def test_messages_about_a_join_fit_its_series(workspace):
    main = basins(workspace, dict.fromkeys(["1", "2", "3"], range(10)))
    rain = basins(workspace, {"1": range(10), "2": [0], "3": [0, 1]}, "rain")
    plan = workspace.plan(main, source=BY_BASIN, join={"rain": {"path": rain, **BY_BASIN}})
    assert warnings_with(plan, "join.rain", "lack 57% of its steps, as basin 2 does")
    with pytest.raises(shardmill.ShardmillError, match="duplicates") as caught:
        workspace.plan(main, source=BY_BASIN, join={"rain": {"path": rain}})
    assert "trajectories" not in str(caught.value)
