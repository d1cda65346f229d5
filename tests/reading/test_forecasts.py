"""`with_ops`, and the way back from predictions to the source."""

import json
import pickle

import numpy as np
import pytest
import torch
import xarray as xr

import shardmill
from shardmill.store.manifest import Manifest
from support.errors import refused
from support.forecasting import OPS, PARTS, assert_is_the_source, assert_saves_whole, atmosphere
from support.layouts import LAYOUTS
from support.sources import counting_on, counting_source, dates
from support.stored import assert_same_arrays
from support.trajectories import particles, write_hdf5
from support.workspace import Workspace

SOURCE = atmosphere()
MEMBERS = xr.concat([SOURCE, atmosphere(seed=1)], "member").assign_coords(member=["a", "b"])
CASES = {
    "grid": {},
    "patches": {
        "patches": {"size": {"lat": 2, "lon": 3}, "edge": "align", "wrap": ["lon"]},
        "statistics": {"per": ["lat", "level"]},
    },
    "series": {
        "data": MEMBERS,
        "source": {"series_dims": ["member"]},
        "statistics": {"per": ["member", "level"]},
    },
    "log1p": {"ops": f"log1p(key='rain') | {OPS}"},
}


def whole_batch(split, **more):
    return next(iter(split.loader(len(split), **more)))


def own_forecast(split, key="targets/channels"):
    batch = whole_batch(split)
    return split.to_forecast({key: batch[key]}, batch)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("plain"))
    return space.train(SOURCE, window=PARTS, statistics=True, output={"layout": "frames"})


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("members"))
    return space.train(window=PARTS, **CASES["series"]).with_ops("normalize")


@pytest.mark.parametrize("where", ["build", "reader"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", CASES)
def test_a_batchs_own_targets_are_the_source(workspace, case, layout, where):
    sections = {"data": SOURCE, "ops": OPS, "statistics": True, **CASES[case]}
    source, ops = sections.pop("data"), sections.pop("ops")
    sections |= {"preprocess": ops} if where == "build" else {}
    split = workspace.train(source, window=PARTS, output={"layout": layout}, **sections)
    forecast = own_forecast(split.with_ops(ops) if where == "reader" else split)
    assert forecast["t2m"].dims[:2] == ("example", "lead_time")
    assert forecast.sizes["example"] == len(split)
    assert forecast["lat"].attrs == {"units": "degrees_north"}
    assert_is_the_source(forecast, source)
    assert_saves_whole(forecast, workspace.root)


@pytest.mark.parametrize(
    ("built", "read"),
    [
        ("log1p(key='rain') | normalize", "difference(scale=True) | stack_channels"),
        ("normalize | stack_channels", "difference"),
        ("log1p(key='rain')", OPS),
    ],
)
def test_the_ops_may_be_shared_between_the_build_and_the_reader(workspace, built, read):
    split = workspace.train(SOURCE, window=PARTS, preprocess=built, statistics=True)
    assert_is_the_source(own_forecast(split.with_ops(read)), SOURCE)


@pytest.mark.parametrize(
    "ops",
    [
        "stack_channels",
        "normalize(by='range') | stack_channels(fold=['level', 'lon'])",
        "normalize | difference(key='t2m', scale=True) | stack_channels | value_range(0, 1, 0, 4)",
        "normalize | time_features | solar | difference | stack_channels",
        "normalize | difference | stack_channels(key=['t2m', 'z', 'rain', 'tide', 'orog'])",
        "stack_channels(key=['t2m', 'z']) | difference(key='rain') | stack_channels",
    ],
)
def test_other_ops_lead_back_too(plain, ops):
    assert_is_the_source(own_forecast(plain.with_ops(ops)), SOURCE)


def test_keys_that_are_not_stacked_lead_back(plain):
    split = plain.with_ops("log1p(key='rain') | normalize(key='z') | difference(key=['z', 't2m'])")
    batch = whole_batch(split)
    targets = {key: x for key, x in batch.items() if key.startswith("targets/")}
    assert_is_the_source(split.to_forecast(targets, batch), SOURCE)


def test_predicted_increments_add_up_from_the_last_input(plain):
    split = plain.with_ops("difference")
    batch = whole_batch(split)
    forecast = split.to_forecast({"targets/t2m": np.ones_like(batch["targets/t2m"])}, batch)
    start = SOURCE["t2m"].sel(time=forecast.time).values[:, None]
    np.testing.assert_allclose(forecast["t2m"], start + np.arange(1, 4)[:, None, None], 1e-6)
    assert list(forecast.lead_time) == [np.timedelta64(hours, "h") for hours in (6, 12, 18)]


def test_a_coarsened_forecast_has_the_coarse_coordinates(plain):
    forecast = own_forecast(plain.with_ops(f"{OPS} | coarsen(lon=2)"))
    assert_is_the_source(forecast, SOURCE.coarsen(lon=2).mean())


def test_tensors_with_gradients_and_single_examples_are_taken(plain):
    split = plain.with_ops(OPS)
    batch = next(iter(split.to_torch(2)))
    predictions = batch["targets/channels"].clone().requires_grad_()
    assert_is_the_source(split.to_forecast({"targets/channels": predictions}, batch), SOURCE)
    rough = split.to_forecast({"targets/channels": predictions.to(torch.bfloat16)}, batch)
    assert 0 < abs(rough["t2m"] - SOURCE["t2m"].sel(time=rough.valid_time)).max() < 0.5
    example = split[0]
    assert_is_the_source(
        split.to_forecast({"targets/channels": example["targets/channels"]}, example), SOURCE
    )


def test_padding_is_no_part_of_a_forecast(workspace):
    patches = {"size": {"lat": 3}, "edge": "pad"}
    split = workspace.train(SOURCE, window=PARTS, patches=patches, preprocess=OPS)
    batch = next(iter(split.loader(16, remainder="pad")))
    forecast = split.to_forecast({"targets/channels": batch["targets/channels"]}, batch)
    assert forecast["_id"].values.tolist() == batch["_id"][:10].tolist()
    is_padding = forecast["t2m"].isnull().all(["lead_time", "lon"])
    np.testing.assert_array_equal(is_padding, ~batch["_inside"][:10])
    np.testing.assert_array_equal(forecast["lat"].isnull(), is_padding)
    assert_is_the_source(forecast.isel(lat=[0, 1]), SOURCE)


@pytest.mark.parametrize(
    ("axis", "leads"),
    [
        (xr.date_range("2001-01", periods=6, freq="MS"), [1, 2, 3]),
        (
            xr.date_range("2001-02-27", periods=6, calendar="360_day", use_cftime=True),
            np.arange(1, 4).astype("m8[D]"),
        ),
        (np.arange(6) * 0.25, [0.25, 0.5, 0.75]),
        (np.arange(6) * 10, [10, 20, 30]),
        (None, [1, 2, 3]),
    ],
    ids=["months", "360-day", "fractions", "numbers", "positions"],
)
def test_valid_times_are_the_sources_own(workspace, axis, leads):
    source = counting_on(range(6)).drop_vars("time") if axis is None else counting_on(axis)
    forecast = own_forecast(workspace.train(source, window=PARTS), "targets/t2m")
    steps = forecast["t2m"].values.astype(int)
    np.testing.assert_array_equal(forecast.valid_time, source.time.values[steps])
    np.testing.assert_array_equal(forecast.time, source.time.values[steps[:, 0] - 1])
    np.testing.assert_array_equal(forecast.lead_time, leads)
    assert_saves_whole(forecast, workspace.root)


def test_parts_with_their_own_lead_times_share_one_axis(workspace):
    source = counting_source(hours=range(6)).assign(q=lambda x: -x["t2m"]).rename(time="valid_time")
    source = source.expand_dims(example=["only"], axis=1)
    parts = {
        "near": {"offsets": [1, 2], "variables": ["t2m"]},
        "far": {"offsets": [3], "variables": ["t2m", "q"]},
    }
    split = workspace.train(source, source={"sample_dim": "valid_time"}, window={"parts": parts})
    batch = whole_batch(split)
    forecast = split.to_forecast(batch, batch).sortby("time").isel(source_example=0)
    np.testing.assert_array_equal(forecast["t2m"][-1], [3, 4, 5])
    np.testing.assert_array_equal(forecast["q"][-1], [np.nan, np.nan, -5])
    np.testing.assert_array_equal(forecast.valid_time[-1], dates([3, 4, 5]))


def test_trajectories_have_their_own_times(workspace):
    runs = [particles(n, steps=5 + n, nodes=4) for n in range(2)]
    write_hdf5(workspace.root / "runs.h5", runs)
    split = workspace.train(workspace.root / "runs.h5", source={"trajectories": True}, window=PARTS)
    split = split.with_keys("position").with_ops("difference")
    batch = whole_batch(split)
    forecast = split.to_forecast({"targets/position": batch["targets/position"]}, batch)
    for series, own in zip(batch["_series"], forecast["position"], strict=True):
        np.testing.assert_allclose(own, runs[series]["position"][own.valid_time.values], 1e-6)


def test_mistakes_are_refused_at_the_call(plain):
    split = plain.with_ops(OPS)
    batch = whole_batch(split)
    right = batch["targets/channels"]
    for wrong in (right[1:], right[:, :2], right[..., 1:], right[:, 0], right.swapaxes(2, 3)):
        with refused("`targets/channels` has the shape", "must have (5, 3, 5, 4, 5)"):
            split.to_forecast({"targets/channels": wrong}, batch)
    with refused("no key 'targets/channel'", "targets/channels"):
        split.to_forecast({"targets/channel": right}, batch)
    with refused("predictions by key"):
        split.to_forecast(right, batch)
    with refused("a batch, with its `_time`"):
        split.to_forecast(batch, {"targets/channels": right})
    with refused("lacks its value at the offset 0"):
        split.to_forecast({"targets/channels": right}, {"_time": batch["_time"]})


@pytest.mark.parametrize(
    ("ops", "words"),
    [
        (
            "difference(key='t2m') | copy('targets/t2m', 'inputs/t2m') | difference(key='t2m')",
            "increments of increments",
        ),
        ("normalize | clip(0) | log1p", "more than a scale and an offset"),
        ("difference(key='t2m') | copy('targets/t2m', 'inputs/t2m')", "lacks its value"),
    ],
)
def test_ops_without_a_way_back_are_refused(plain, ops, words):
    with refused("to_forecast", words):
        own_forecast(plain.with_ops(ops), "targets/t2m")


def as_the_first_release_stored_it(split):
    path = next(iter(split.files)).partition("/data/")[0]
    with open(f"{path}/versions/1.json", "r+b") as file:
        content = json.load(file)
        for feature in content["splits"]["train"]["features"].values():
            feature.pop("between", None), feature.pop("contents", None)
        file.seek(file.truncate(0))
        file.write(Manifest.model_validate(content).to_bytes())
    return shardmill.open_dataset(path)["train"]


def test_a_dataset_of_the_first_release_leads_back_or_says_why_not(workspace):
    source = SOURCE.drop_vars("tide").transpose("time", "level", ...)
    ops = "normalize | difference(scale=True) | time_features | stack_channels"
    older = as_the_first_release_stored_it(workspace.train(source, window=PARTS, preprocess=ops))
    assert not older.schema["targets/channels"].contents
    assert_is_the_source(own_forecast(older), source, ("t2m", "z", "rain"))
    counts = source[["t2m", "rain"]].assign(rain=source["rain"].astype("int16"))
    ops = "difference | cast('float32', key='rain')"  # whole numbers get no increments
    older = as_the_first_release_stored_it(workspace.train(counts, window=PARTS, preprocess=ops))
    assert_is_the_source(own_forecast(older, "targets/rain"), source, ["rain"])
    unclear = workspace.train(source, window=PARTS, preprocess="difference(key='z')")
    with refused("earlier release", "--full"):
        own_forecast(as_the_first_release_stored_it(unclear), "targets/z")


def test_with_ops_gives_what_a_build_with_them_gives(workspace, plain):
    built = workspace.train(SOURCE, window=PARTS, preprocess=OPS)
    split = pickle.loads(pickle.dumps(plain.with_ops("normalize").with_ops(OPS.partition("|")[2])))
    assert split.schema == built.schema
    assert split.schema["inputs/channels"].channels == ("rain", "t2m", "tide", "z_500", "z_850")
    for ours, theirs in zip(split, built, strict=True):
        np.testing.assert_allclose(ours["targets/channels"], theirs["targets/channels"], atol=1e-5)
    assert_same_arrays(whole_batch(split), whole_batch(plain, ops=OPS))
    assert_same_arrays(split[-1], {k: x[-1] for k, x in whole_batch(split, shuffle=False).items()})


def test_with_ops_composes_with_keys_and_windows(plain):
    split = plain.with_ops("normalize | copy('t2m', '{key}_too')").with_keys("t2m_too")
    split = split.with_ops("cast('float16')")
    assert list(split.schema) == ["inputs/t2m_too", "targets/t2m_too", "_id", "_time"]
    longer = plain.with_ops("normalize").with_window(size=7)
    back = longer.denormalize(longer[0])
    np.testing.assert_allclose(back["t2m"], plain.with_window(size=7)[0]["t2m"], 1e-6)
    assert abs(longer[0]["t2m"]).max() < 5
    few = plain.with_ops("normalize").with_keys("t2m")
    assert_same_arrays(few.with_window(size=7)[0], longer.with_keys("t2m")[0])
    assert "more/t2m" in few.with_window(parts=PARTS["parts"] | {"more": {"offsets": [4]}}).schema
    with refused("there is no op 'normalise'"):
        plain.with_ops("normalise")


def test_tf_examples_follow_with_ops(workspace):
    split = workspace.train(counting_source(4)).with_ops("value_range(0, 1, 0, 4)")
    found = [x["t2m"].numpy().tolist() for x in split.tf_examples("clip(max=0.5)")]
    assert sorted(found) == [[0, 0.25, 0.5], [0.25, 0.5, 0.5]]


def test_changed_values_do_not_claim_the_sources_units(plain):
    split = plain.with_ops("normalize(key='t2m')")
    labelled = split.to_xarray(split[0])
    assert labelled["inputs/t2m"].attrs == {"long_name": "warmth"}
    assert labelled["inputs/rain"].attrs == {"units": "mm"}


@pytest.mark.parametrize("window", [PARTS, {"size": 2}], ids=["parts", "size"])
def test_a_labelled_batch_is_its_examples_and_saves_whole(workspace, window):
    source = MEMBERS.assign_attrs(final=True, history={"by": "a model"}, none=None)
    split = workspace.train(
        source,
        source={"series_dims": ["member"]},
        window=window,
        patches={"size": {"lat": 3}, "edge": "pad"},
        preprocess="normalize(key='t2m') | cast('float16', key='t2m')",
    )
    batch = split.to_xarray(next(iter(split.loader(6, shuffle=False))))
    assert batch.attrs["history"] == '{"by": "a model"}'
    for number in range(6):
        example = split.to_xarray(split[number], separator="_")
        for name, variable in example.variables.items():
            assert batch.isel(example=number).variables[name].identical(variable), name
    assert ("inputs_t2m" if window is PARTS else "t2m") in example
    for each in (batch, example):
        assert_saves_whole(each, workspace.root)


def test_a_batch_of_other_ops_is_not_labelled_in_part(plain):
    with refused("no key", "channels", "with_ops"):
        plain.to_xarray(whole_batch(plain, ops="stack_channels"))


def test_each_member_of_a_mix_leads_back_to_its_own_source(workspace, plain):
    warm = atmosphere(seed=1).assign_coords(lat=lambda x: x.lat.copy(data=x.lat - 60))
    other = workspace.train(warm, window=PARTS, preprocess=OPS)
    mixed = shardmill.mix([plain.with_ops(OPS), other]).take([9, 0, 7, 3, 1])
    batch = whole_batch(mixed, shuffle=False)
    forecast = mixed.to_forecast({"targets/channels": batch["targets/channels"]}, batch)
    assert forecast["_dataset"].values.tolist() == [1, 0, 1, 0, 0]
    assert_is_the_source(forecast.isel(example=[1, 3, 4]), SOURCE)
    assert_is_the_source(forecast.isel(example=[0, 2]), warm)
    assert_saves_whole(mixed.to_xarray(batch), workspace.root)
    assert mixed.to_xarray(mixed[0])["lat"].values.tolist() == warm.lat.values.tolist()
    kelvin = mixed.denormalize(batch)["inputs/channels"]
    for row, source in enumerate([warm, SOURCE]):
        expected = source["t2m"].sel(time=forecast.time[row])
        np.testing.assert_allclose(kelvin[row, -1, ..., 1], expected, 1e-6)
        np.testing.assert_array_equal(mixed.denormalize(mixed[row])["inputs/channels"], kelvin[row])
    of_one = whole_batch(mixed.take([0, 2]))  # has the form of any other batch
    assert mixed.to_forecast(of_one, of_one)["lat"].dims == ("example", "lat")
    with refused("Give `_dataset`"):
        mixed.denormalize({"inputs/channels": batch["inputs/channels"]})


def test_members_that_were_treated_differently_do_not_lead_back(plain):
    with refused("mix: `inputs/t2m` has the changed_units"):
        shardmill.mix([plain.with_ops("normalize(key='t2m')"), plain])
    for last, key in (("", "t2m"), (" | stack_channels", "channels")):
        splits = [plain.with_ops(f"normalize{x}{last}") for x in ("", " | difference(key='t2m')")]
        with refused(f"`targets/{key}` holds increments in member 1, and values in member 0"):
            shardmill.mix(splits)
    copies = (f"copy('targets/{name}', 'x') | keep('x')" for name in ("t2m", "rain"))
    with refused("different things in `x`"):
        own_forecast(shardmill.mix(map(plain.with_ops, copies)), "x")


def test_single_steps_of_a_batch_meet_their_own_scales(members):
    for split in (members, shardmill.mix([members, members]).with_keys(["z", "_*"])):
        batch = whole_batch(split)
        own = {key: x for key, x in batch.items() if key.startswith("_")}
        found = split.denormalize(own | {"targets/z": batch["targets/z"][:, 0]})["targets/z"]
        np.testing.assert_array_equal(found, split.denormalize(batch)["targets/z"][:, 0])
        for wrong in (np.s_[..., :1], np.s_[:3], np.s_[:, 0, 0]):
            with refused("denormalize: `targets/z` has the shape", "lat, lon, level"):
                split.denormalize(own | {"targets/z": batch["targets/z"][wrong]})


def test_a_mix_claims_no_units_or_calendar_that_its_members_do_not_share(workspace, plain):
    days = xr.date_range("2001-02-28", periods=9, calendar="360_day", use_cftime=True)
    model = SOURCE.assign(t2m=(SOURCE["t2m"] - 273).assign_attrs(units="degC", long_name="warmth"))
    other = workspace.train(model.assign_coords(time=days), window=PARTS, shuffle=False)
    mixed = shardmill.mix([plain, other]).take([0, 5])
    batch = whole_batch(mixed, shuffle=False)
    forecast = mixed.to_forecast({x: batch[x] for x in ("targets/t2m", "targets/rain")}, batch)
    assert forecast["t2m"].attrs == {"long_name": "warmth"}
    assert forecast["rain"].attrs == {"units": "mm"}
    assert np.datetime64(forecast.time.values[0]) == plain.index["time"][0]
    assert forecast.valid_time.values[1, 0] == "2001-02-30T00:00:00"
    for each in (forecast, mixed.to_xarray(batch)):
        assert_saves_whole(each, workspace.root)
