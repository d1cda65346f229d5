"""From stored numbers to values: fills, ranges, packing and signs, in every format."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

from shardmill.pipelines.cli import main
from support.errors import refused, warnings_with
from support.sources import counting_source
from support.stored import starts
from support.stored_numbers import write_netcdf, write_plain, write_zarr

NAN = np.nan
ONE = {"window": {"size": 1}}
HALVES = {"scale_factor": 0.5, "add_offset": 10.0}


def assert_values(workspace, path, expected, **source):
    found = starts(workspace.train(path, source=source, **ONE))
    np.testing.assert_array_equal(found, expected)


def i2(*values):
    return np.array(values, "i2")


# The stored type and values, the attributes, and what they mean.
CASES = {
    "range": ("u1", [0, 255, 100], {"valid_range": [0, 100]}, [0, NAN, 100]),
    "least": ("f4", [-1, 0.1, 5], {"valid_min": 0.1}, [NAN, np.float32(0.1), 5]),
    "most": ("f8", [-1, 255, 100], {"valid_max": 100}, [-1, NAN, 100]),
    "packed range": ("i2", [0, 100, 101], HALVES | {"valid_range": [0, 100]}, [10, 60, NAN]),
    "unpacked range": ("i2", [-1, 0, 81], HALVES | {"valid_range": [10.0, 50.5]}, [NAN, 10, 50.5]),
    "negative scale": ("i2", [-1, 0, 1], {"scale_factor": -2.0, "valid_min": 0.0}, [2, 0, NAN]),
    "several": ("f4", [1, -9, -8], {"missing_value": [-9.0, -8.0]}, [1, NAN, NAN]),
    "text": ("f4", [1, -9999, 2], {"missing_value": "-9999.f"}, [1, NAN, 2]),
    "wider": ("f4", [1, 1e20, 2], {"missing_value": 1e20}, [1, NAN, 2]),
    "unfit": ("i2", [0, 1, 2], HALVES | {"missing_value": 1e20}, [10, 10.5, 11]),
    "unsigned": ("i1", [1, -2, -1], {"_Unsigned": "true", "missing_value": -1}, [1, 254, NAN]),
    "implied unsigned": ("i1", [1, -2, -1], {"valid_range": [0, -2]}, [1, 254, NAN]),
    "wide byte range": ("i1", [1, -2, -1], {"valid_range": [0, 255]}, [1, 254, 255]),
    "range left over": ("f4", [280, 290, 300], {"valid_range": [7500, 65535]}, [280, 290, 300]),
    "whole unpacked range": (
        "i2",
        [-1600, 1600, 8000],
        {"scale_factor": 1 / 16, "add_offset": 273.0, "valid_range": [150, 380]},
        [173, 373, NAN],
    ),
    "unsigned range": (
        "i2",
        [1, -6, -5],
        {"_Unsigned": "true", "valid_range": [0, -6]},
        [1, 65530, NAN],
    ),
}
WRITERS = {
    "a.nc": write_netcdf,
    "a.h5": write_plain,
    "a.zarr": lambda path, values, **attrs: write_zarr(path, values, fill_value=7, **attrs),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("case", CASES)
def test_attributes_mean_the_same_in_every_format(workspace, case, name):
    dtype, values, attrs, expected = CASES[case]
    path = WRITERS[name](workspace.root / name, np.array(values, dtype), **attrs)
    assert_values(workspace, path, expected)


def test_plain_hdf5_is_unpacked(workspace):
    attrs = {"scale_factor": [0.5], "add_offset": [-32.0], "_FillValue": np.uint8(255)}
    path = write_plain(workspace.root / "a.h5", np.array([0, 255, 100], "u1"), **attrs)
    assert_values(workspace, path, [-32, NAN, 18])


def test_a_packed_step_that_was_never_written_is_missing(workspace):
    path = write_netcdf(workspace.root / "a.nc", i2(0, 2, 4), written=[0, 2], **HALVES)
    assert_values(workspace, path, [10, NAN, 12])


def test_whole_numbers_that_were_never_written_ask_what_they_are(workspace):
    path = write_netcdf(workspace.root / "a.nc", i2(0, 2, 4), written=[0, 2])
    with refused("`t2m` holds -32767", "missing_values"):
        workspace.build(path)
    assert_values(workspace, path, [0, NAN, 4], missing_values={"t2m": -32767})
    assert_values(workspace, path, [0, -32767, 4], missing_values={"t2m": []})


def test_a_fill_value_such_as_minus_9999_is_missing(workspace):
    values = np.array([1, -9999, 3, 5], "f4")
    path = write_zarr(workspace.root / "a.zarr", values, fill_value=-9999)
    assert not (workspace.root / "a.zarr/t2m/c/1").exists()
    dataset = workspace.dataset(path, missing="drop", statistics=True, **ONE)
    assert (starts(dataset["train"]), dataset.statistics["t2m"]["mean"]) == ([1, 3, 5], 3)
    assert_values(workspace, write_plain(workspace.root / "a.h5", values, -9999), [1, NAN, 3, 5])


def test_zeros_stay_where_zarr_2_has_its_default_fill(workspace):
    path = write_zarr(workspace.root / "a.zarr", np.array([0, 2, 0, 1], "f4"), 2, 0)
    assert_values(workspace, path, [0, 2, 0, 1])
    assert warnings_with(workspace.plan(path), "`t2m`", "stays 0", "missing_values")
    assert_values(workspace, path, [NAN, 2, NAN, 1], missing_values=0)
    assert not warnings_with(workspace.plan(path, source={"missing_values": {"t2m": []}}), "stays")


def test_a_range_that_packing_has_left_behind_is_not_used(workspace):
    values = np.array([280, 290, 300], "f4")
    path = write_netcdf(workspace.root / "a.nc", values, valid_range=i2(7500, 32000))
    assert_values(workspace, path, values)
    assert warnings_with(workspace.plan(path), "`t2m`", "valid range")


def test_a_wrong_range_can_be_set_aside(workspace):
    path = write_netcdf(workspace.root / "a.nc", np.array([5, 6, 7], "f4"), valid_max=1.0)
    assert_values(workspace, path, [5, 6, 7], missing_values={"t2m": []})


def test_missing_values_are_in_the_variables_units(workspace):
    path = write_netcdf(workspace.root / "a.nc", i2(-999, -2018, 0), **HALVES)
    assert_values(workspace, path, [-489.5, NAN, 10], missing_values=[-999])


def test_missing_values_go_by_variable_and_spare_labels(workspace):
    source = counting_source(3).assign(q=lambda x: x.t2m, x=("x", [1, 2]))
    source = source.assign(height=("x", [1.0, 5.0]))
    rules = {"rename": {"q": "rain"}, "missing_values": {"rain": [1]}}
    train = workspace.train(source, source=rules, **ONE)
    np.testing.assert_array_equal([starts(train), starts(train, "rain")], [[0, 1, 2], [0, NAN, 2]])
    static = workspace.dataset(source, source={"missing_values": 1}).static
    np.testing.assert_array_equal([static.x, static.height], [[1, 2], [NAN, 5]])
    with refused("source.missing_values", "'t2n'", "t2m"):
        workspace.plan(source, source={"missing_values": {"t2n": 0}})


def test_nanoseconds_with_a_fill_value_stay_exact(workspace):
    times = np.datetime64("2020-01-01", "ns") + np.arange(1, 5) * 1001
    source = xr.Dataset({"t2m": ("time", np.arange(4.0))}, {"time": times})
    encoding = {"time": {"units": "nanoseconds since 1970-01-01", "_FillValue": -1, "dtype": "i8"}}
    train = workspace.train(workspace.save(source, "a.nc", encoding=encoding), shuffle=False, **ONE)
    assert [example["_time"] for example in train] == times.astype("i8").tolist()


def test_plan_says_how_each_variable_was_read(workspace):
    attrs = HALVES | {"_FillValue": -1, "valid_max": 90, "units": "K"}
    path = write_netcdf(workspace.root / "a.nc", i2(0, 1, 2), **attrs)
    with xr.open_dataset(path) as source:
        other = workspace.save(xr.Dataset({"lsm": ("x", [0, 1]), "q": source.t2m.drop_encoding()}))
    config = workspace.config_file([path, other], source={"variables": ["t2m", "lsm"]})
    printed = " ".join(CliRunner().invoke(main, ["plan", config]).stdout.split())
    assert "t2m time K int16 * 0.5 + 10 -1, above 90 lsm static" in printed
    assert "time: `time`, hours since 2020-01-01" in printed
    assert "left out: q, as it is not in source.variables" in printed


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"valid_range": [None, 2]}, [-9, 1, 3]),
        ({"valid_range": ["0", "2"]}, [NAN, 1, NAN]),
        ({"missing_value": ["-9", "1"]}, [NAN, NAN, 3]),
    ],
)
def test_lists_of_text_and_null_in_json(workspace, tmp_path, attrs, expected):
    path = write_zarr(tmp_path / "a.zarr", np.array([-9, 1, 3], "f4"), **attrs)
    assert_values(workspace, path, expected)


def test_a_range_that_hides_the_data_is_asked_about(workspace, tmp_path):
    values = np.linspace(250, 300, 64, dtype="f4")
    path = write_netcdf(tmp_path / "a.nc", values, valid_range=np.array([15000, 31000], "i4"))
    with refused("valid range", "a.nc", "source.missing_values"):
        workspace.build(path, **ONE)
    assert_values(workspace, path, values, missing_values={"t2m": []})


def unwritten(dtype, static=False):
    fill = netCDF4.default_fillvals[dtype]
    source = counting_source(hours=range(6))
    counts = np.array([1, 2, 3, 4, 5, fill], dtype)
    return source.assign(count=("cell" if static else "time", counts)), str(fill)


@pytest.mark.parametrize(("dtype", "static"), [("u2", False), ("i4", True)])
def test_any_unwritten_whole_number_is_asked_about(workspace, dtype, static):
    source, fill = unwritten(dtype, static)
    with refused("`count`", fill, "source.missing_values"):
        workspace.build(workspace.save(source, "a.nc"))


def as_it_is(dataset, path):
    return dataset


@pytest.mark.parametrize("keys", [{}, {"prepare_file": f"{__name__}:as_it_is"}])
def test_an_unwritten_number_in_a_later_file(workspace, keys):
    source, fill = unwritten("i2")
    first = source.isel(time=slice(3))
    first["count"].encoding["_FillValue"] = -1
    paths = [workspace.save(first, "0.nc"), workspace.save(source.isel(time=slice(3, 6)), "1.nc")]
    with refused("`count`", fill):
        workspace.build(paths, source=keys)


def test_the_fill_value_of_hdf5_with_dimension_scales(workspace, tmp_path):
    with h5py.File(path := str(tmp_path / "a.h5"), "w") as file:
        file.create_dataset("time", data=np.arange(3)).make_scale("time")
        array = file.create_dataset("t2m", (3,), "f4", fillvalue=-9999)
        array[:2] = 1, 2
        array.dims[0].attach_scale(file["time"])
    assert_values(workspace, path, [1, 2, NAN])
