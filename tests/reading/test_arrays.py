"""Axes, types, static data, and the way back to xarray."""

import numpy as np
import pytest
import xarray as xr

from support.errors import refused
from support.sources import counting_on, counting_source, dates
from support.stored import in_time_order

TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64"


@pytest.fixture
def weather():
    return xr.Dataset(
        {
            "t2m": (("time", "lat"), np.arange(8.0).reshape(4, 2), {"units": "K"}),
            "height": ("lat", [5.0, 50.0], {"units": "m"}),
        },
        coords={"time": dates([0, 6, 12, 18]), "lat": ("lat", [52.0, 48.0], {"units": "degrees"})},
        attrs={"title": "Weather"},
    )


def test_the_window_axis_comes_first_and_the_others_keep_their_order(workspace):
    values = np.arange(24.0).reshape(2, 3, 4)
    (example,) = workspace.train(xr.Dataset({"t2m": (("x", "time", "level"), values)}))
    np.testing.assert_array_equal(example["t2m"], values.transpose(1, 0, 2))


def test_types_stay_as_they_are(workspace):
    arrays = {name: np.array([0, 1, 100]).astype(name) for name in TYPES.split()}
    arrays["large"] = np.array([2**62 + 1, -(2**62) - 1, 0])
    arrays["special"] = np.array([np.inf, -0.0, 1e-45], "float32")
    (example,) = workspace.train(xr.Dataset({k: ("time", v) for k, v in arrays.items()}))
    for name, values in arrays.items():
        assert (example[name].dtype, example[name].tobytes()) == (values.dtype, values.tobytes())


def test_big_endian_values_come_back_little_endian(workspace):
    source = xr.Dataset({"t2m": ("time", np.array([1, 2, 3], ">f4"))})
    (example,) = workspace.train(workspace.save(source, zarr_format=2))
    assert (example["t2m"].dtype.str, example["t2m"].tolist()) == ("<f4", [1, 2, 3])


@pytest.mark.parametrize("name", ["packed.nc", "packed.zarr"])
def test_packed_integers_are_decoded_then_rounded_to_float32(workspace, name):
    packing = {"scale_factor": 0.01, "add_offset": 273.15}
    source = xr.Dataset({"t2m": ("time", np.int16([-1234, 7, 31000]), packing)})
    (example,) = workspace.train(workspace.save(source, name))
    np.testing.assert_array_equal(example["t2m"], np.float32([260.81, 273.22, 583.15]), strict=True)


def test_variables_chooses_the_keys(workspace):
    source = counting_source(3).assign(rain=lambda source: -source.t2m)
    assert set(workspace.train(source, source={"variables": ["rain"]})[0]) == {
        "rain",
        "_id",
        "_time",
    }


def test_a_variable_cannot_take_the_name_of_a_reserved_key(workspace):
    with refused("_id"):
        workspace.plan(counting_source(3).rename(t2m="_id"), source={"variables": ["_id"]})


def test_the_reserved_keys_are_int64_scalars(workspace):
    example = workspace.train(counting_source(3, members=1), source={"series_dims": ["member"]})[0]
    for key in ("_id", "_time", "_series"):
        assert (example[key].dtype, example[key].shape) == (np.int64, ())


def test_static_variables_and_coordinates_are_stored_once(workspace, weather):
    dataset = workspace.dataset(weather)
    xr.testing.assert_identical(dataset.static["height"], weather["height"])
    assert set(dataset["train"][0]) == {"t2m", "_id", "_time"}


def test_static_scalars_text_and_dates_survive(workspace):
    extras = {"depth": 2.5, "model": "Gaia", "issued": dates([24])[0]}
    static = workspace.dataset(counting_source(3).assign(extras)).static
    assert {name: static[name].values[()] for name in extras} == extras


def test_attributes_that_json_lacks_survive(workspace, weather):
    weather["t2m"].attrs = {"valid_range": np.float32([0, 400]), "worst": np.nan, "n": np.int8(3)}
    split = workspace.train(workspace.save(weather, "weather.nc"))
    attrs = split.to_xarray(split[0])["t2m"].attrs
    assert (list(attrs["valid_range"]), attrs["n"]) == ([0, 400], 3)
    assert np.isnan(attrs["worst"])


def test_to_xarray_restores_dimensions_coordinates_and_attributes(workspace, weather):
    split = workspace.train(weather, window={"size": 2, "stride": 2})
    restored = split.to_xarray(in_time_order(split)[1])
    xr.testing.assert_identical(restored["t2m"], weather["t2m"].isel(time=[1, 3]))
    assert restored.attrs["title"] == "Weather"


@pytest.mark.parametrize(
    "axis",
    [
        dates([0, 6.25, 11.75, 18, 48, 54.5, 60]),
        dates([0]) + np.arange(7) * np.timedelta64(100, "ms"),
        xr.date_range("2021-01-01", periods=7, freq="MS"),
        xr.date_range("2299-02-27", periods=7, calendar="360_day", use_cftime=True),
        np.array([0.1, 0.2, 0.3, 0.4, 0.7, 0.8, 0.9]),
    ],
    ids=["jitter and a gap", "milliseconds", "months", "360-day", "fractions"],
)
def test_to_xarray_gives_the_exact_times(workspace, axis):
    source = counting_on(axis)
    split = workspace.train(source)
    for example in split:
        steps = example["t2m"].astype(int)
        np.testing.assert_array_equal(split.to_xarray(example)["time"], source["time"][steps])


def test_to_xarray_labels_the_series(workspace):
    source = counting_source(3, members=2).assign_coords(member=["control", "warm"])
    split = workspace.train(source, source={"series_dims": ["member"]})
    assert split.to_xarray(in_time_order(split)[1])["member"].item() == "warm"


def test_to_xarray_gives_each_part_its_own_time_dimension(workspace):
    parts = {"inputs": {"offsets": [-1, 0]}, "targets": {"offsets": [2]}}
    split = workspace.train(counting_source(4), window={"parts": parts})
    restored = split.to_xarray(split[0])
    assert restored["inputs/t2m"].dims == ("inputs/time",)
    np.testing.assert_array_equal(restored["inputs/time"], dates([0, 6]))
    np.testing.assert_array_equal(restored["targets/time"], dates([18]))
