"""Ops in a build."""

import numpy as np
import pytest
import xarray as xr

import shardmill
from shardmill.planning import survey
from support.errors import refused
from support.plans import draft
from support.processes import run_command, run_script
from support.sources import counting_source, dates, with_nan
from support.stored import in_time_order, windows

PARTS = {"parts": {"inputs": {"offsets": [-1, 0]}, "targets": {"offsets": [1, 2]}}}


def weather(steps=12, lat=4, lon=6) -> xr.Dataset:
    rng = np.random.default_rng(0)
    return xr.Dataset(
        {
            "t2m": (("time", "lat", "lon"), rng.normal(280, 9, (steps, lat, lon)), {"units": "K"}),
            "z": (("time", "level", "lat", "lon"), rng.normal(5e4, 30, (steps, 2, lat, lon))),
            "orography": (("lat", "lon"), rng.uniform(0, 3000, (lat, lon))),
        },
        {
            "time": dates(6 * np.arange(steps)),
            "level": [500, 850],
            "lat": np.linspace(0, 60, lat),
            "lon": np.arange(lon) * 360 / lon,
        },
    ).astype("float32")


def first(split) -> dict:
    return in_time_order(split)[0]


def test_other_splits_values_change_no_byte_of_train(workspace):
    splits = {
        "train": [{"to": "2020-01-02"}, {"from": "2020-01-04"}],
        "valid": {"from": "2020-01-03", "to": "2020-01-03"},
    }
    source, changed = counting_source(20), counting_source(20)
    changed.t2m[8:12] = [1e6, np.nan, -3, 7]
    sections = {"splits": splits, "preprocess": "normalize"}
    assert workspace.plan(source, **sections).splits["train"].examples == 12
    assert workspace.shards(source, **sections) == workspace.shards(changed, **sections)


@pytest.mark.parametrize(
    "ops", ["normalize | coarsen(lat=3) | difference", "log1p | time_features | choice(2)"]
)
def test_block_size_and_threads_change_no_byte(workspace, monkeypatch, ops):
    monkeypatch.setattr(survey, "_SURVEY_BYTES", 10_000)
    path = workspace.save(weather(60, 9, 7), chunks={"time": 7})
    one, *others = (
        workspace.shards(path, preprocess=ops, execution={"block_size": size, "threads": threads})
        for size, threads in (("100MB", 1), (1, 3), (9000, 2))
    )
    assert others == [one, one]


@pytest.mark.parametrize(
    "ops",
    [
        "normalize('range') | coarsen(2) | time_features(local=True)",
        "normalize | difference(scale=True) | stack_channels(['*/*', 'orography'])",
    ],
)
def test_numpy_agrees_with_the_build(workspace, ops):
    source = xr.concat([weather(), weather() * 2], "member")
    sections = {"source": {"series_dims": "member"}, "window": PARTS}
    path, statistics = workspace.save(source), {"per": ["member", "level"]}
    config = workspace.config(path, preprocess=ops, statistics=statistics, **sections)
    shardmill.build(config)
    plan = draft(config)
    parts = (survey.survey_box(plan, box) for box in survey.list_boxes(plan))
    program = survey.conclude(plan, survey.Findings.merged(parts)).ops.bind(plan.splits["train"])

    for raw, built in zip(
        workspace.train(path, **sections), workspace.open()["train"], strict=True
    ):
        result = program.apply(raw, 0, 0)
        assert result.keys() == built.keys()
        for key, values in built.items():
            np.testing.assert_allclose(result[key], values, atol=1e-5, strict=True)


def test_normalize_by_range(workspace):
    assert workspace.windows(counting_source(5), preprocess="normalize(by='range')") == [
        [0, 0.25, 0.5],
        [0.25, 0.5, 0.75],
        [0.5, 0.75, 1],
    ]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.05), ("bfloat16", 0.3)])
def test_denormalize_leads_back_through_channels_and_cast(workspace, dtype, tolerance):
    source = weather()
    ops = f"normalize | stack_channels | cast('{dtype}')"
    split = workspace.train(source, window=PARTS, preprocess=ops)
    feature, example = split.schema["targets/channels"], first(split)
    expected = np.stack([source.t2m[2:4], source.z[2:4, 0], source.z[2:4, 1]], -1)

    assert feature.channels == ("t2m", "z_500", "z_850")
    assert example["targets/channels"].dtype.name == dtype
    assert split.to_xarray(example)["targets/channel"].values.tolist() == list(feature.channels)
    for index in (slice(None), None, 0):  # an example, a batch, one step
        back = split.denormalize({"targets/channels": example["targets/channels"][index]})
        np.testing.assert_allclose(back["targets/channels"], expected[index], atol=tolerance)


def test_denormalize_per_series_needs_the_series(workspace):
    split = workspace.train(
        counting_source(3, members=2),
        source={"series_dims": "member"},
        statistics={"per": "member"},
        preprocess="normalize('range')",
    )
    assert windows(split) == [[0, 0.5, 1], [0, 0.5, 1]]
    back = split.denormalize({"t2m": np.ones((2, 3)), "_series": [1, 0]})
    assert back["t2m"].tolist() == [[102] * 3, [2] * 3]
    with refused("_series"):
        split.denormalize({"t2m": np.ones(3)})


def test_denormalize_refuses_what_it_cannot_undo(workspace):
    split = workspace.train(counting_source(3), preprocess="log1p")
    with refused("`t2m`"):
        split.denormalize(split[0])


@pytest.mark.parametrize(
    ("ops", "unit"),
    [
        ("difference", 1),
        ("difference(scale=True)", 5**0.5),
        ("normalize | difference", 34.8**0.5),
        ("normalize | difference(scale=True)", 5**0.5),
    ],
)
def test_targets_become_increments(workspace, ops, unit):
    split = workspace.train(counting_source(5) ** 2, window=PARTS, preprocess=ops)
    example = first(split)
    assert example["targets/t2m"] * unit == pytest.approx([4 - 1, 9 - 4], 1e-5)
    back = split.denormalize(example)
    assert back["targets/t2m"] == pytest.approx([3, 5], 1e-5)
    assert back["inputs/t2m"] == pytest.approx([0, 1], abs=1e-5)


def test_scaled_increments_need_the_statistics_lag(workspace):
    window = {"parts": {"inputs": {"offsets": [-1, 0]}, "targets": {"offsets": [4]}}}
    sections = {"window": window, "preprocess": "difference(scale=True)"}
    with refused("statistics.lag"):
        workspace.plan(counting_source(9), **sections)
    workspace.plan(counting_source(9), statistics={"lag": 4}, **sections)


def test_increments_beside_whole_windows_have_their_own_times(workspace):
    ops = "copy('t2m', 'change') | difference('change')"
    split = workspace.train(counting_source(3), preprocess=ops)
    labelled = split.to_xarray(split[0])
    assert labelled.change.values.tolist() == [1, 1]
    np.testing.assert_array_equal(labelled.increment_time, dates([6, 12]))


def test_a_value_too_large_for_float16_names_its_variable(workspace):
    source = counting_source(4).assign(pressure=("time", np.float32([0, 0, 0, 101325])))
    with refused("`pressure`", "float16"):
        workspace.build(source, preprocess="cast('float16')")
    with refused("`height`", "float16"):
        workspace.build(counting_source(4).assign(height=101325.0), preprocess="cast('float16')")
    assert not list(workspace.output.glob("versions/*"))


def test_a_step_in_no_example_is_not_refused(workspace):
    source = with_nan(counting_source(7), time=3)
    assert workspace.windows(source, missing="drop", preprocess="cast('int8')") == [
        [0, 1, 2],
        [4, 5, 6],
    ]


def test_coarsen_takes_the_grid_and_static_data_along(workspace):
    source = weather(3).transpose("time", "lon", "lat", "level")
    split = workspace.train(source, preprocess="coarsen(2)")
    expected = source.coarsen(lat=2, lon=2).mean()
    xr.testing.assert_allclose(split.to_xarray(split[0]), expected)


def test_coarse_longitudes_are_right_across_the_seam(workspace):
    source = weather(3).assign_coords(lon=[330, 340, 350, 0, 10, 20])
    dataset = workspace.dataset(source, preprocess="coarsen(lon=2)")
    assert dataset.static.lon.values == pytest.approx([335, 355, 15])


def test_cell_bounds_are_no_variable_to_normalize(workspace):
    source = weather(3, lat=2).assign(lat_bounds=(("lat", "end"), [[-30.0, 30], [30, 90]]))
    source.lat.attrs["bounds"] = "lat_bounds"
    dataset = workspace.dataset(source, preprocess="normalize")
    assert dataset.static.lat_bounds.values.tolist() == [[-30, 30], [30, 90]]


@pytest.mark.parametrize(
    ("calendar", "year", "days", "march"),
    [
        ("standard", 2020, 366, 60),
        ("standard", 1900, 365, 59),
        ("noleap", 2020, 365, 59),
        ("all_leap", 2021, 366, 60),
        ("360_day", 2299, 360, 60),
        ("julian", 1900, 366, 60),
    ],
)
def test_time_features_in_each_calendar(workspace, calendar, year, days, march):
    time = xr.date_range(f"{year}-03-01", periods=3, freq="6h", calendar=calendar, use_cftime=True)
    source = counting_source(3).assign_coords(time=time)
    example = workspace.train(source, preprocess="time_features")[0]
    angles = 2 * np.pi * (march + np.array([0, 0.25, 0.5])) / days

    assert example["time_of_day_sin"] == pytest.approx([0, 1, 0], abs=1e-6)
    assert example["time_of_day_cos"] == pytest.approx([1, 0, -1], abs=1e-6)
    assert example["time_of_year_sin"] == pytest.approx(np.sin(angles), abs=1e-6)
    assert example["time_of_year_cos"] == pytest.approx(np.cos(angles), abs=1e-6)


def test_local_time_follows_the_longitude_in_each_part(workspace):
    split = workspace.train(weather(4, lon=4), window=PARTS, preprocess="time_features(local=True)")
    # The inputs start at midnight UTC, and the targets at noon.
    assert split[0]["inputs/time_of_day_sin"][0] == pytest.approx([0, 1, 0, -1], abs=1e-6)
    assert split[0]["targets/time_of_day_cos"][0] == pytest.approx([-1, 0, 1, 0], abs=1e-6)


def test_varying_shapes_are_stored_and_read_back(workspace):
    path = workspace.save(counting_source(30, cells=2))
    sections = {"preprocess": "choice([0, 3])", "output": {"shards": 2}}
    workspace.build(path, **sections)
    split = workspace.open()["train"]
    examples = list(split)

    assert split.schema["t2m"].shape == (None, 2)
    assert {len(example["t2m"]) for example in examples} == {0, 1, 2, 3}
    assert sorted(example["_id"] for example in examples) == list(range(28))
    for index, example in enumerate(examples):
        assert set(example["t2m"].ravel() - example["_id"]) <= {0, 1, 2}
        np.testing.assert_array_equal(split[index]["t2m"], example["t2m"])
    assert shardmill.verify(workspace.output) == []
    again = workspace.train(path, execution={"block_size": 1, "transport": "inline"}, **sections)
    assert windows(again) == windows(split)


def test_text_of_steps_and_of_series_is_looked_up(workspace):
    (table := workspace.root / "table.txt").write_text("rain\nsun\nOslo\nBern\n")
    source = counting_source(3, members=2).assign_coords(member=["Bern", "Oslo"])
    source["sky"] = ("time", ["sun", "fog", "rain"])
    split = workspace.train(
        workspace.save(source, "text.nc"),
        source={"series_dims": "member"},
        preprocess=[
            f"lookup('{table}', key='sky')",
            f"lookup('{table}', inkey='member', outkey='labels') | onehot(4)",
        ],
    )
    assert windows(split, "sky") == [[1, -1, 0]] * 2
    assert windows(split, "labels") == [[0, 0, 0, 1], [0, 0, 1, 0]]


def test_a_config_imports_a_users_op(workspace):
    (workspace.root / "my_ops.py").write_text(
        "import shardmill\n"
        "@shardmill.register_op\n"
        "def shifted(by):\n"
        "    return lambda example: {'t2m': example['t2m'] + by}\n"
    )
    config = workspace.config_file(counting_source(3), imports="my_ops", preprocess="shifted(10)")
    done = run_command("build", config, cwd=workspace.root)
    assert done.returncode == 0, done.stderr
    assert windows(workspace.open()["train"]) == [[10, 11, 12]]
    with refused("imports", "absent_ops"):
        workspace.plan(counting_source(3), imports="absent_ops", preprocess="log1p")


def test_plan_gives_the_schema_and_mistakes_without_data_or_tensorflow(workspace):
    path = workspace.save(weather())
    for chunk in workspace.root.glob("*.zarr/t2m/c/*/*/*"):
        chunk.write_bytes(b"not a chunk")
    good = workspace.config(path, preprocess="normalize | coarsen(2) | stack_channels")
    script = """
        import shardmill
        feature = shardmill.plan(given).splits["train"].schema["channels"]
        try:
            shardmill.plan(given | {"preprocess": "normalize | coarsen(4)"})
        except shardmill.ShardmillError as error:
            answer = [feature.shape, feature.channels, str(error), "tensorflow" in sys.modules]
    """
    shape, channels, error, has_tensorflow = run_script(script, good, cwd=workspace.root)

    assert (shape, channels) == ([3, 2, 3, 3], ["t2m", "z_500", "z_850"])
    assert error.endswith("normalize | coarsen(4)\n                ^^^^^^^^^^")
    assert not has_tensorflow
    assert not workspace.output.exists()


def test_a_value_that_no_example_holds_is_not_refused(workspace):
    source = counting_source(4)
    source["rain"] = with_nan(source, time=0)["t2m"]  # step 0 is an input, and never a target
    parts = {
        "inputs": {"offsets": [0], "variables": ["t2m"]},
        "targets": {"offsets": [1], "variables": ["rain"]},
    }
    split = workspace.train(source, window={"parts": parts}, preprocess="cast('int16')")
    assert [each["targets/rain"].tolist() for each in in_time_order(split)] == [[1], [2], [3]]


def test_a_value_that_only_the_second_part_holds_is_refused(workspace):
    with refused("cast", "t2m"):
        workspace.train(
            with_nan(counting_source(6), time=5), window=PARTS, preprocess="cast('int16')"
        )


def test_a_variable_in_two_parts_goes_through_a_per_step_op_once(workspace):
    seen = []

    @shardmill.register_op(per_step=True, compiled=False)
    def watch():
        return lambda values: seen.extend(values.tolist()) or values

    workspace.train(counting_source(8), window=PARTS, preprocess="watch")
    assert [seen.count(step) for step in range(2, 8)] == [1] * 6


def test_parts_that_ops_treat_differently_stay_different(workspace):
    ops = "clip(max=1, key='inputs/t2m') | clip(max=2, key='targets/t2m')"
    (example,) = workspace.train(counting_source(4), window=PARTS, preprocess=ops)
    assert (example["inputs/t2m"].tolist(), example["targets/t2m"].tolist()) == ([0, 1], [2, 2])


def test_a_padded_batch_denormalizes(workspace):
    split = workspace.train(counting_source(4), preprocess="normalize", shuffle=False)
    (batch,) = split.loader(3, remainder="pad", shuffle=False)
    restored = split.denormalize(batch)
    np.testing.assert_allclose(
        restored["t2m"][restored["_mask"]], [[0, 1, 2], [1, 2, 3]], atol=1e-6
    )
