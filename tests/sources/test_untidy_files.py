"""Files as archives and tools really write them: the right values, or an error with the cause."""

import shutil
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from support.errors import refused, warnings_with
from support.sources import HOUR, START_SECONDS, counting_on, counting_source, dates
from support.stored import in_time_order

GAPPED = [0, 6, 12, 36, 42, 48]


def save_all(workspace, sources) -> list[str]:
    return [workspace.save(source, f"f{number}.nc") for number, source in enumerate(sources)]


def halves(**scalars):
    """Six steps in two datasets. Each scalar is (first value, second value, attributes)."""
    return [
        counting_source(6)
        .isel(time=slice(3 * half, 3 * half + 3))
        .assign_coords({name: ((), each[half], each[2]) for name, each in scalars.items()})
        for half in (0, 1)
    ]


def steps(source):
    return [source.isel(time=step) for step in range(source.sizes["time"])]


def examples(plan) -> int:
    return plan.splits["train"].examples


@pytest.mark.parametrize(
    "sources",
    [
        [halves()[0], halves()[1].rename(time="valid_time")],
        [counting_source(4).isel(time=3, drop=True), *steps(counting_source(3))],
    ],
    ids=["renamed", "step without its time"],
)
def test_a_variable_with_time_in_only_some_files_is_an_error(workspace, sources):
    with refused("f0.nc", "f1.nc", "t2m"):
        workspace.plan(save_all(workspace, sources))


@pytest.mark.parametrize(
    ("name", "scalar"),
    [
        ("isobaricInhPa", (500.0, 850.0, {"units": "hPa"})),
        ("heightAboveGround", (2.0, 10.0, {"positive": "up"})),
        ("lat", (50.0, -30.0, {})),
        ("station", ("Oslo", "Lima", {})),
        ("realization", (1, 2, {})),
        ("number", (0, 1, {})),
    ],
)
def test_a_variable_is_not_continued_on_another_level_place_or_member(workspace, name, scalar):
    other = counting_source(6).rename(t2m="rain").assign_coords({name: scalar[0]})
    with refused("f1.nc", "f2.nc", name):
        workspace.plan(save_all(workspace, [other, *halves(**{name: scalar})]))


def test_each_file_may_have_its_own_stamps(workspace):
    sources = halves(issued=(*dates([0, 18]), {}), step=(0, 18, {"units": "hours"}))
    assert examples(workspace.plan(save_all(workspace, sources))) == 4


def test_variables_of_unequal_length_without_times_are_an_error(workspace):
    early, late = (half.drop_vars("time") for half in halves())
    with refused("`t2m` has 6", "`rain` has 3"):
        workspace.plan(save_all(workspace, [early, late, late.rename(t2m="rain")]))


def on_times(name, times, units=""):
    source = counting_on(times).rename(t2m=name)
    source.time.attrs = {"units": units} if units else {}
    return source


HOURS = 25567 + np.arange(12) / 24  # as days from 1950 to 2020-01-01


@pytest.mark.parametrize(
    ("rough", "exact", "units"),
    [
        (np.float32(np.arange(12) / 10), np.arange(12) / 10, ""),
        (np.cumsum(np.full(12, 0.1)), np.arange(1, 13) / 10, ""),
        (np.cumsum(np.full(12, 0.1)) * 10, np.arange(1, 13), ""),
        (np.float32(HOURS), HOURS, "days since 1950-01-01"),
        (np.float32(HOURS), HOURS, "days since 1950-1-1 0:0:0"),
        (HOURS.round(5), HOURS, "days since 1950-01-01"),
    ],
)
def test_times_that_differ_by_rounding_are_the_same(workspace, rough, exact, units):
    sources = [on_times("t2m", rough, units), on_times("rain", exact, units)]
    plan = workspace.plan(save_all(workspace, sources))
    assert (plan.steps, plan.warnings) == (12, [])


def test_rounded_times_keep_their_values_together_and_take_the_exact_time(workspace):
    units = "days since 1950-01-01"
    sources = [on_times("t2m", np.float32(HOURS), units), on_times("rain", HOURS[2:], units)]
    select = {"time": {"from": "2020-01-01T04", "to": "2020-01-01T07"}}
    split = workspace.train(save_all(workspace, sources), source={"select": select})
    assert [
        (x["_time"] - START_SECONDS, x["t2m"].tolist(), x["rain"].tolist())
        for x in in_time_order(split)
    ] == [(4 * HOUR, [4, 5, 6], [2, 3, 4]), (5 * HOUR, [5, 6, 7], [3, 4, 5])]


@pytest.mark.parametrize("options", [{}, {"prepare": "support.recipes:add_double"}])
@pytest.mark.parametrize(
    ("units", "first", "hour"),
    [("days since 1950-01-01", 25567, 1 / 24), ("seconds since 1970-01-01", START_SECONDS, HOUR)],
)
def test_float32_dates_stay_on_the_hour_across_a_gap(workspace, units, first, hour, options):
    hours = np.r_[0:48, 2400:2448]
    source = on_times("t2m", np.float32(first + hours * hour), units)
    path, window = workspace.save(source, "a.nc"), {"size": 2, "shift": "24h"}
    found = in_time_order(workspace.train(path, window=window, source=options))
    assert [(x["_time"] - START_SECONDS) / HOUR for x in found] == [0, 24, 2400, 2424]


def test_a_label_finds_a_float32_time_among_float64_files(workspace):
    sources = [on_times("t2m", np.float32([0.1, 0.2, 0.3])), on_times("t2m", [0.4, 0.5])]
    select = {"time": {"to": 0.3}}
    assert workspace.plan(save_all(workspace, sources), source={"select": select}).steps == 3


def test_times_that_differ_by_more_than_rounding_are_not_the_same(workspace):
    days, units = np.arange(5.0), "days since 2020-01-01"
    sources = [on_times("t2m", days, units), on_times("rain", days + 1 / 24, units)]
    with refused("no time in common"):
        workspace.plan(save_all(workspace, sources))


def test_step_files_keep_projections_static_and_join_their_bounds(workspace):
    source = counting_on([0.5, 1.5, 2.5]).assign(
        crs=0, rotated_pole=np.array(b"", "S1"), bounds=(("time", "end"), [[0, 1], [1, 2], [2, 3]])
    )
    source.time.attrs = {"units": "days since 2020-01-01", "bounds": "bounds"}
    dataset = workspace.dataset(save_all(workspace, steps(source)))
    example = dataset["train"][0]
    assert example.keys() == {"t2m", "_id", "_time"}
    assert example["t2m"].tolist() == [0, 1, 2]
    assert dataset.static["crs"].item() == 0
    np.testing.assert_array_equal(dataset.static["bounds"].values[:, 1], dates([24, 48, 72]))


def test_a_field_with_one_step_beside_longer_ones_is_static(workspace):
    mask = xr.Dataset({"land": (("time", "cell"), [[0.0, 1.0]])}, {"time": dates([0])})
    dataset = workspace.dataset(save_all(workspace, [mask, counting_source(4, cells=2)]))
    assert len(dataset["train"]) == 2
    assert dataset.static["land"].values.tolist() == [0, 1]


def test_standard_files_on_either_side_of_1582_agree(workspace):
    def days(year, calendar="standard"):
        return counting_on(xr.date_range(year, periods=3, calendar=calendar, use_cftime=True))

    assert examples(workspace.plan(save_all(workspace, [days("1600"), days("1500")]))) == 2
    with refused("calendar"):
        workspace.plan(save_all(workspace, [days("1400", "proleptic_gregorian"), days("1500")]))


@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize(("dim", "name"), [("obs", "time"), ("Time", "XTIME")])
def test_dates_in_an_auxiliary_coordinate_show_gaps(workspace, dim, name, files):
    source = xr.Dataset({"t2m": (dim, GAPPED)}, {name: (dim, dates(GAPPED))})
    pieces = [source.isel({dim: rows}) for rows in np.split(np.arange(6), files)]
    assert workspace.windows(save_all(workspace, pieces)) == [[0, 6, 12], [36, 42, 48]]


def test_dates_that_differ_by_series_give_a_warning(workspace):
    dims = ("station", "obs")
    source = xr.Dataset({"t2m": (dims, [GAPPED] * 2)}, {"time": (dims, dates([GAPPED] * 2))})
    plan = workspace.plan(source, source={"sample_dim": "obs", "series_dims": "station"})
    assert warnings_with(plan, "`time`", "not used")


@pytest.mark.parametrize(
    ("units", "calendar", "values", "expected"),
    [
        ("days since 2000-02-28", "365_days", [0, 1], "2000-03-01T00"),
        ("months since 1960-01-01", "standard", [1, 2], "1960-03-01T00"),
        ("months since 1960-01-01", "standard", [0.5, 1.5], "1960-02-15T12"),
        ("years since 1850", "standard", [100, 101], "1951-01-01T00"),
        ("common_years since 0001-01-01", "noleap", [1999, 2000], "2001-01-01T00"),
        ("days since 0000-01-01", "noleap", [730000, 730001], "2000-01-02T00"),
        ("day as %Y%m%d.%f", "standard", [20200131.25, 20200201.25], "2020-02-01T06"),
        ("hours since 2020-01-01 06", "standard", [0, 1], "2020-01-01T07"),
        ("hours since 2020-1-1 0:0:0.0 -6:00", "standard", [0, 1], "2020-01-01T07"),
        ("days since 19500101", "standard", [0, 1], "1950-01-02T00"),
    ],
)
def test_unusual_units_that_read_one_way_are_dates(workspace, units, calendar, values, expected):
    source = counting_on(values)
    source.time.attrs = {"units": units, "calendar": calendar}
    # `prepare` has xarray decode them as well.
    options = {"prepare": "support.recipes:add_double"}
    window = {"size": 1, "at": [expected + ":00"]}
    path = workspace.save(source, "a.nc")
    assert examples(workspace.plan(path, window=window)) == 1
    assert examples(workspace.plan(path, source=options, window=window)) == 1


@pytest.mark.parametrize(
    ("units", "calendar"),
    [
        ("days since 0000-01-01", "standard"),
        ("common_years since 0001-01-01", "standard"),
        ("months since 1960-01-31", "standard"),
        ("days since 01-02-2020", "standard"),
        ("hours since 2020-01-01 00:00 EST", "standard"),
        ("days since 2020-01-01", "lunar"),
        ("day as %Y%m%d.%f", "standard"),
    ],
)
def test_other_units_that_look_like_dates_are_an_error(workspace, units, calendar):
    source = counting_on([0, 1, 2], dim="T")
    source["T"].attrs = {"units": units, "calendar": calendar}
    with refused(units, calendar, "source.prepare"):
        workspace.plan(workspace.save(source, "a.nc"))


@pytest.mark.parametrize("units", ["hours since 2020-01-01", "seconds since launch"])
def test_what_netcdf_never_wrote_is_nan_or_a_row_without_a_time(workspace, units):
    path = workspace.root / "a.nc"
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", 4)
        file.createVariable("time", "i4", "time").units = units
        file["time"][:3] = [0, 1, 2]
        file.createVariable("t2m", "f4", "time")[:2] = [0, 1]
    assert workspace.plan(path).steps_left_out == {"no_time": 1}
    np.testing.assert_array_equal(in_time_order(workspace.train(path))[0]["t2m"], [0, 1, np.nan])


@pytest.mark.parametrize("dims", [("x", "x"), ("time", "x", "x")])
def test_a_variable_with_one_dimension_twice_cannot_be_stored(workspace, dims):
    path = workspace.save(counting_source(3, cells=2).rename(cell="x"), "a.nc")
    with netCDF4.Dataset(path, "a") as file:
        file.createVariable("pairs", "f4", dims)[:] = 1
    assert warnings_with(workspace.plan(path), "`pairs`", "twice")
    with refused("`pairs`", "twice"):
        workspace.plan(path, source={"variables": ["t2m", "pairs"]})


@pytest.mark.filterwarnings("ignore")
def test_zarr_with_native_dates(workspace):
    group = zarr.open_group(workspace.root / "a.zarr", mode="w")
    for name, values in (("time", dates(GAPPED)), ("t2m", np.float32(GAPPED))):
        group.create_array(name, data=values, dimension_names=["time"])
    assert workspace.windows(workspace.root / "a.zarr") == [[0, 6, 12], [36, 42, 48]]


def test_absent_chunks_of_coordinates_and_packed_variables_give_what_they_read_as(workspace):
    packing = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 250.0, "_FillValue": -1}
    source = counting_source(4, cells=2).assign_coords(cell=[10.0, 20.0])
    path = workspace.save(source, chunks={"time": 1}, encoding={"t2m": packing}, zarr_format=3)
    shutil.rmtree(Path(path, "t2m/c/1"))
    shutil.rmtree(Path(path, "cell/c"))
    plan = workspace.plan(path)
    assert warnings_with(plan, "`t2m` lacks 1", "fill value, 250.")
    assert warnings_with(plan, "`cell` lacks 1", "NaN")


def test_chunks_in_a_linked_folder_are_written(workspace):
    path = workspace.save(counting_source(4, cells=2), chunks={"time": 1}, zarr_format=3)
    last = Path(path, "t2m/c/3")
    last.symlink_to(last.rename(workspace.root / "elsewhere"))
    assert examples(workspace.plan(path)) == 2


@pytest.mark.parametrize("pattern", ["*/t.nc", "**/*.nc"])
def test_a_glob_looks_into_linked_folders_once_and_not_into_hidden_ones(workspace, pattern):
    early, late = halves()
    workspace.save(early, "years/2019/t.nc")
    workspace.save(early, "years/.snapshot/t.nc")
    workspace.save(late, "other disk/t.nc")
    (workspace.root / "years/2020").symlink_to("../other disk")
    (workspace.root / "years/0-first").symlink_to("2019")
    assert workspace.plan(f"{workspace.root}/years/{pattern}").steps == 6


def test_brackets_in_the_name_of_a_folder_are_no_pattern(workspace, monkeypatch):
    workspace.save(counting_source(6), "run[1]/a.nc")
    workspace.save(counting_source(4), "run1/a.nc")
    assert workspace.plan(f"{workspace.root}/run[12]/*.nc").steps == 4
    monkeypatch.chdir(workspace.root / "run[1]")
    assert workspace.plan("*.nc").steps == 6


def test_a_zip_file_of_two_stores_is_an_error(workspace):
    for name in ("both/a.zarr", "both/more/b.zarr"):
        workspace.save(counting_source(3), name)
    with refused("several Zarr stores", "a.zarr"):
        workspace.plan(shutil.make_archive(workspace.root / "z", "zip", workspace.root / "both"))


def test_a_float64_missing_value_masks_a_float32_variable(workspace):
    path = workspace.root / "a.nc"
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", 3)
        file.createVariable("t2m", "f4", "time")[:] = [1e20, 1, -999.9]
        file["t2m"].setncattr("missing_value", np.float64([1e20, -999.9]))
    np.testing.assert_array_equal(workspace.train(path)[0]["t2m"], [np.nan, 1, np.nan])


def test_two_spellings_of_a_power_are_the_same_units(workspace):
    paths = []
    for hours, units in (([0, 6], "m s**-1"), ([12, 18], "m s-1")):
        source = counting_source(hours=hours)
        source["t2m"].attrs["units"] = units
        paths.append(workspace.save(source, f"{hours[0]}.nc"))
    assert workspace.windows(paths) == [[0, 6, 12], [6, 12, 18]]


def test_a_plain_folder_gets_a_glob_for_its_own_files(workspace):
    for name, half in zip("ab", halves(), strict=True):
        workspace.save(half, f"runs/{name}.nc")
        (path := workspace.root / f"runs/{name}.nc").rename(path.with_suffix(".h5"))
    (workspace.root / "runs/README.md").touch()
    with refused("runs/*.h5"):
        workspace.plan(str(workspace.root / "runs"))
