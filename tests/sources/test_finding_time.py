"""Time, wherever a file keeps it; and the questions where it could be read in two ways."""

import h5py
import numpy as np
import pytest
import xarray as xr

from support.errors import refused, warnings_with
from support.sources import START_SECONDS, counting_on, counting_source, dates
from support.stored import in_time_order, starts, windows

COARSER = [0, 3, 6, 9, *range(12, 61, 6)]
FINER = [*range(0, 151, 15), *range(160, 201, 10)]


def minutes(values):
    time = xr.Variable("time", values, {"units": "minutes since 2020-01-01"})
    return xr.Dataset({"t2m": ("time", np.array(values, "f4"))}, {"time": time})


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (counting_source(hours=COARSER), ["3h from 2020-01-01 to 2020-01-01T12", "6h"]),
        (minutes(FINER), ["10min from 2020-01-01T02:30", "15min"]),
        (minutes([0, 10, 20, 30, 40, 50, 65, 80, 95]), ["15min from 2020-01-01T00:50"]),
        (counting_source(hours=[0, 6, 12, 15, 18, 24, 30]), ["3h from 2020-01-01T12"]),
    ],
)
def test_a_lasting_change_of_step_is_no_jitter(workspace, source, words):
    with refused("the step changes", "source.step", *words):
        workspace.plan(source)


@pytest.mark.parametrize(
    ("times", "unit", "step"),
    [(COARSER, "h", 3), (COARSER, "h", 6), (FINER, "min", 15), (FINER, "min", 10)],
)
def test_a_given_step_takes_only_its_windows(workspace, times, unit, step):
    source = counting_source(hours=times) if unit == "h" else minutes(times)
    every = [times[n : n + 3] for n in range(len(times) - 2)]
    expected = [x for x in every if np.diff(x).tolist() == [step, step]]
    assert workspace.windows(source, source={"step": f"{step}{unit}"}) == expected


def test_a_long_period_of_a_longer_step_gets_a_warning(workspace):
    plan = workspace.plan(counting_source(hours=[*range(30), *range(30, 61, 3)]))
    assert warnings_with(plan, "3h from 2020-01-02T06", "gaps")


@pytest.mark.parametrize("days", [[1], [1, 16], [1, 11, 21]])
def test_months_and_their_parts_are_no_change(workspace, days):
    times = [f"{y}-{m:02}-{d:02}" for y in (2019, 2020) for m in range(1, 13) for d in days]
    plan = workspace.plan(counting_on(np.array(times, "M8[ns]")))
    assert plan.splits["train"].examples == len(times) - 2


def test_a_jittered_clock_is_no_change(workspace):
    hours = 6 * np.arange(20_000) + np.random.default_rng(0).uniform(-1.4, 1.4, 20_000)
    assert workspace.plan(counting_source(hours=hours)).splits["train"].examples == 19_998


@pytest.mark.parametrize("files", [1, 2])
def test_wrfs_text_gives_dates_and_a_gap(workspace, files):
    hours = [0, 6, 12, 24, 30, 36]
    texts = [str(x)[:19].replace("T", "_").encode() for x in dates(hours)]
    source = xr.Dataset({"t2m": ("Time", np.array(hours, "f4")), "Times": ("Time", texts)})
    parts = [source.isel(Time=rows) for rows in np.array_split(np.arange(6), files)]
    paths = [workspace.save(x, f"{9 - n}.nc", format="NETCDF3_64BIT") for n, x in enumerate(parts)]
    train = workspace.train(paths[::-1])
    assert windows(train) == [[0, 6, 12], [24, 30, 36]]
    assert (in_time_order(train)[0]["_time"], train.left_out["gap"]) == (START_SECONDS, 3)


@pytest.mark.parametrize(
    ("labels", "first"),
    [
        ([20200130, 20200131, 20200201, 20200202], "2020-01-30"),
        ([20200130.0, 20200131.0, 20200201.0, 20200202.0], "2020-01-30"),
        ([201911, 201912, 202001, 202002], "2019-11-01"),
        ([2019364, 2019365, 2020001, 2020002], "2019-12-30"),
        ([2020013112, 2020013118, 2020020100, 2020020106], "2020-01-31T12"),
        (["2020-01-30", "2020-01-31", "2020-02-01", "2020-02-02"], "2020-01-30"),
        ([f"2020-01-01T0{n}:00+01:00" for n in range(1, 5)], "2020-01-01"),
    ],
)
@pytest.mark.parametrize("dim", ["time", "date"])
def test_digits_and_text_are_dates(workspace, labels, first, dim):
    train = workspace.train(workspace.save(counting_on(labels, dim), "a.nc"))
    assert windows(train) == [[0, 1, 2], [1, 2, 3]]
    assert in_time_order(train)[0]["_time"] == np.datetime64(first, "s").astype(int)


def test_other_numbers_stay_numbers(workspace):
    assert (
        workspace.plan(counting_on(200001 + np.arange(20))).extent == "time 200001 to time 200020"
    )
    as_given = workspace.plan(counting_on(20200101 + np.arange(4)), source={"step": 1})
    assert as_given.extent == "time 20200101 to time 20200104"


def test_digits_of_another_calendar_ask_for_it(workspace):
    labels = [20010228, 20010229, 20010230, 20010301]
    with refused("20010229", "calendar"):
        workspace.plan(counting_on(labels))
    source = counting_on(xr.Variable("time", labels, {"calendar": "360_day"}))
    assert workspace.windows(source) == [[0, 1, 2], [1, 2, 3]]


def test_dates_in_a_data_variable_are_the_time(workspace):
    source = xr.Dataset({"t2m": ("obs", np.arange(5.0)), "date": ("obs", dates([0, 1, 2, 5, 6]))})
    assert workspace.windows(source) == [[0, 1, 2]]


def test_dates_with_a_gap_beside_a_counter_ask_which_is_the_time(workspace):
    source = counting_on(np.arange(5)).assign_coords(valid=("time", dates([0, 1, 2, 5, 6])))
    with refused("source.sample_dim", "`valid` shows a gap"):
        workspace.plan(source)
    assert workspace.windows(source, source={"sample_dim": "valid"}) == [[0, 1, 2]]
    assert len(workspace.windows(source, source={"sample_dim": "time"})) == 3


def monthly_means():
    """Of 2000 and 2001, each stamped at its end. `t2m` counts them."""
    edges = np.arange("2000-01", "2002-02", dtype="M8[M]").astype("M8[ns]")
    source = counting_on(edges[1:]).assign(time_bnds=(("time", "nv"), np.c_[edges[:-1], edges[1:]]))
    source.time.attrs["bounds"], source.time.encoding["units"] = (
        "time_bnds",
        "days since 2000-01-01",
    )
    return source


@pytest.mark.parametrize("cuts", [[], [7]])
def test_bounds_decide_the_split(workspace, cuts):
    parts = (monthly_means().isel(time=rows) for rows in np.split(np.arange(24), cuts))
    paths = [workspace.save(part, f"{n}.nc") for n, part in enumerate(parts)]
    splits = {"train": {"to": 2000}, "test": {"from": 2001}}
    dataset = workspace.dataset(paths, window={"size": 1}, splits=splits)
    assert [starts(x) for x in dataset.values()] == [list(range(12)), list(range(12, 24))]
    chosen = workspace.train(paths, window={"size": 1}, source={"select": {"time": {"to": 2000}}})
    assert starts(chosen) == list(range(12))


def test_a_stride_over_sums_points_to_resample(workspace):
    source = counting_source(hours=range(24))
    source.t2m.attrs["cell_methods"] = "area: mean time: sum"
    strided = workspace.plan(source, window={"size": 2, "stride": "6h"})
    assert warnings_with(strided, "`t2m`", "one step in 6", "resample")
    assert workspace.plan(source, window={"size": 2, "shift": "6h"}).warnings == []


@pytest.mark.parametrize(("day", "count"), [("2020-10-25", 1), ("2020-06-14", 0)])
def test_an_hour_that_comes_twice_in_autumn_is_named(workspace, day, count):
    times = np.datetime64(day, "ns") + np.array([0, 1, 2, 2, 3, 4], "m8[h]")
    plan = workspace.plan(counting_on(times), source={"duplicates": "first"})
    assert len(warnings_with(plan, f"{day}T02", "daylight saving")) == count


@pytest.mark.parametrize("form", ["dimension", "second dimension", "data", "text"])
def test_a_file_for_each_step(workspace, form):
    for hour in (0, 1, 2, 4):
        step, time = xr.Dataset({"t2m": ("x", [float(hour)])}), dates([hour])
        step = {
            "dimension": lambda x, t: x.assign_coords(time=t, reference_time=t),
            "second dimension": lambda x, t: x.expand_dims(time=t, reference_time=t - 5 * 10**9),
            "data": lambda x, t: x.assign(valid_time=t[0]),
            "text": lambda x, t: x.assign(valid_time=str(t[0])[:19]),
        }[form](step, time)
        workspace.save(step, f"{9 - hour}.nc")
    assert np.ravel(workspace.windows(workspace.root / "*.nc")).tolist() == [0, 1, 2]


def test_the_national_water_model(workspace, public_archives):
    source = {"variables": ["streamflow"], "series_dims": ["feature_id"]}
    train = workspace.train(public_archives / "nwm/*", source=source, window={"size": 6})
    values = np.array([example["streamflow"] for example in train], np.float64)
    assert (values.shape, np.nanmean(values)) == ((342, 6), pytest.approx(28.747424, abs=1e-6))


def test_a_ragged_array_of_stations_is_refused(workspace):
    source = counting_source(6).assign(count=("station", [3, 3], {"sample_dimension": "time"}))
    with refused("`count`", "ragged"):
        workspace.plan(source, source={"variables": ["t2m"]})


def write_runs(path, labels=(), **more):
    """`u` is 100 * run + step, for 5 runs, 20 steps and 8 cells."""
    run, step, _ = np.indices((5, 20, 8))
    with h5py.File(path, "w") as file:
        file.update({"u": 100.0 * run + step} | more)
        for axis, label in enumerate(labels):
            file["u"].dims[axis].label = label
    return path


@pytest.mark.parametrize(
    ("arrays", "source"),
    [
        ({"t": np.arange(20) / 10}, {}),
        ({"labels": ["run", "time", "x"]}, {}),
        ({}, {"rename": {"u_dim1": "time"}}),
    ],
)
def test_in_plain_hdf5_time_is_the_axis_that_something_points_to(workspace, arrays, source):
    train = workspace.train(write_runs(workspace.root / "a.h5", **arrays), source=source)
    expected = np.arange(3)[:, None] + 100 * np.arange(5)
    assert len(train) == 18
    np.testing.assert_array_equal(in_time_order(train)[0]["u"][..., 0], expected)


def test_where_nothing_does_the_axes_must_be_named(workspace):
    path = write_runs(workspace.root / "a.h5")
    with refused("`u`", "(5, 20, 8)", "sample_dim: time", "dims: [run, time, x]"):
        workspace.plan(path)
    assert workspace.plan(path, source={"sample_dim": "time"}).steps == 5


def dated_by_name(dataset, path):
    return dataset.assign_coords(time=dates([int(path[-4])])[0])


def test_the_rows_of_an_image_are_not_time(workspace):
    for hour in range(3):
        with h5py.File(workspace.root / f"{hour}.h5", "w") as file:
            file["t2m"] = np.full((6, 4), float(hour))
    with refused("`t2m`", "(6, 4)", "prepare_file"):
        workspace.plan(workspace.root / "*.h5")
    source = {"prepare_file": f"{__name__}:dated_by_name"}
    [example] = workspace.train(workspace.root / "*.h5", source=source)
    assert (example["t2m"].shape, example["t2m"][:, 0, 0].tolist()) == ((3, 6, 4), [0, 1, 2])


def test_a_noisy_clock_is_no_change_of_step(workspace):
    times = np.cumsum(np.random.default_rng(3).normal(60, 9, 20_000).clip(35, 85))
    assert workspace.plan(minutes(times)).splits["train"].examples == 20_000 - 2


@pytest.mark.parametrize(
    ("times", "step", "expected"),
    [
        ([100, 115, 130, 145, 160, 180, 190, 200, 210, 220, 230], "15min", [100, 115, 130]),
        ([0, 6, 12, 15, 21, 27, 30, 33, 36], "6min", [0, 15]),
    ],
)
def test_with_a_step_no_window_has_another(workspace, times, step, expected):
    train = workspace.train(minutes(times), source={"step": step})
    assert [each[0] for each in windows(train)] == expected


def test_hour_24_is_the_next_midnight(workspace):
    source = counting_on([2020010112, 2020010118, 2020010124, 2020010206])
    assert workspace.windows(source) == [[0, 1, 2], [1, 2, 3]]


@pytest.mark.parametrize("at", [0, 2])
def test_a_fill_among_digits_does_not_make_them_numbers(workspace, at):
    days = np.insert([20200129.0, 20200130, 20200131, 20200201, 20200202], at, np.nan)
    assert workspace.plan(counting_on(days)).extent == "2020-01-29 to 2020-02-02"
    with refused("-9999", "holds dates"):
        workspace.plan(counting_on(np.nan_to_num(days, nan=-9999).astype(int)))


@pytest.mark.parametrize(
    "clocks",
    [
        [[0, 1, 2, 3], [9, 10, 11, 12]],
        [[4, 5, 6, 7], [0, 1, 2, 3]],
        [[0, 2, 4, 6, 8], [10, 11, 12, 13]],
    ],
)
def test_a_clock_beside_positions_is_followed_over_files(workspace, clocks):
    parts = (xr.Dataset({"t2m": ("time", np.float32(t)), "t": ("time", t)}) for t in clocks)
    paths = [workspace.save(part, f"{n}.nc") for n, part in enumerate(parts)]
    with refused("`t` shows a gap", "source.sample_dim"):
        workspace.plan(paths)
    told = workspace.windows(paths, source={"sample_dim": "t", "step": 1})
    assert told
    assert all(np.diff(each).tolist() == [1, 1] for each in told)


def as_it_is(dataset):
    return dataset


def test_prepare_does_not_hide_a_guessed_axis(workspace, tmp_path):
    path = str(write_runs(tmp_path / "a.h5"))
    plan = workspace.plan(path, source={"prepare": f"{__name__}:as_it_is"})
    assert warnings_with(plan, "first axis as `time`", "source.sample_dim")
