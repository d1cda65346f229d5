"""Patches, against plain loops over the source."""

import random
from collections import Counter

import apache_beam as beam
import numpy as np
import pytest
import xarray as xr
import xarray_beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import shardmill
from shardmill import transforms
from shardmill.planning import survey
from support.chains import finish, read
from support.errors import refused, warnings_with
from support.patches import cut, field_source, patch_cells, random_patches
from support.plans import draft, tasks_of
from support.sources import HOUR, START_SECONDS, dates
from support.stored import assert_same_arrays, assert_same_split, shard_bytes

GRID = {"lat": 7, "lon": 10}
SERIES = {"source": {"series_dims": ["member"]}}
PADDED = {"size": {"lon": 4, "lat": 3}, "shift": {"lat": 2}, "edge": "pad"}
FRAMES = {"output": {"layout": "frames"}}


def place(example):
    """The series, the first step and the patch."""
    step = (int(example["_time"]) - START_SECONDS) // (6 * HOUR)
    return int(example.get("_series", 0)), step, int(example["_patch"])


def expected_example(source, patches, series, step, patch, outside=0) -> dict:
    cells = patch_cells(GRID, patches)[patch]
    own = source.isel(member=series, time=slice(step, step + 3)).transpose("time", ...)
    example = {
        name: cut(x.values, x.dims, cells, outside)
        for name, x in own.variables.items()
        if name != "time" and ({"time", "member"} | set(cells)) & set(source[name].dims)
    }
    if patches.get("edge") == "pad" and set(cells) - set(patches.get("wrap", [])):
        example["_inside"] = cut(np.ones([GRID[dim] for dim in cells], bool), list(cells), cells)
    return example


def assert_cut_from(split, source, patches) -> None:
    for example in split:
        expected = expected_example(source, patches, *place(example))
        assert set(example) == {*expected, "_id", "_time", "_series", "_patch"}
        assert_same_arrays({key: example[key] for key in expected}, expected)


@pytest.mark.parametrize("seed", range(10))
def test_random_patches_are_those_of_a_plain_loop(workspace, seed):
    rng, source = random.Random(seed), field_source(steps=6)
    patches = random_patches(rng, GRID)
    source["t2m"][:, :, :4, :5] = np.nan
    for _ in range(3):
        source["t2m"][rng.randrange(6), rng.randrange(2), rng.randrange(7), rng.randrange(10)] = (
            np.nan
        )
    mask, missing = source.t2m.isnull().all(["time", "member"]), rng.choice(["keep", "drop"])
    holes = (source.t2m.isnull() & ~mask).transpose("member", "time", "lat", "lon").values
    kept, left_out = [], Counter()
    for series in range(2):
        for step in range(6):
            for patch, cells in enumerate(patch_cells(GRID, patches)):
                own = cut(holes[series, step : step + 3], ["time", *GRID], cells)
                if step > 3:
                    left_out["edge"] += 1
                elif missing == "drop" and cut(mask, GRID, cells, outside=True).all():
                    left_out["masked_patch"] += 1
                elif missing == "drop" and own.any():
                    left_out["missing"] += 1
                else:
                    kept.append((series, step, patch))
    chunks = {"time": rng.choice([1, 4]), "lat": rng.choice([2, 7]), "lon": rng.choice([3, 10])}

    split = workspace.train(
        workspace.save(source, chunks=chunks),
        **SERIES,
        patches=patches,
        missing=missing,
        shuffle=False,
        execution={"block_size": rng.choice([2000, 4000, 10**6])},
        output={"layout": ["windows", "frames"][seed % 2], "shards": 3},
    )

    assert list(map(place, split)) == kept
    assert split.left_out == left_out
    assert len({int(example["_id"]) for example in split}) == len(kept)
    assert_cut_from(split, source, patches)


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_patches_inside_the_mask_are_left_out(workspace, layout):
    values = np.ones((5, 4, 4), "float32")
    values[:, :, :2] = np.nan
    source = xr.Dataset({"sst": (("time", "y", "x"), values)}, {"time": dates(6 * np.arange(5))})
    split = workspace.train(
        source, patches={"size": {"y": 2, "x": 2}}, missing="drop", output={"layout": layout}
    )
    assert sorted(map(place, split)) == [(0, step, patch) for step in range(3) for patch in (1, 3)]
    assert split.left_out["masked_patch"] == 3 * 2


def test_aligned_patches_of_era5(workspace, public_data):
    path = public_data / "era5-2mt-2019-03-uk.nc"
    sections = {
        "source": {"variables": ["t2m"]},
        "window": {"size": 14},
        "patches": {"size": {"latitude": 16, "longitude": 16}, "edge": "align"},
    }
    assert workspace.plan(path, **sections).splits["train"].examples == 731 * 3 * 4
    split = workspace.train(path, **sections, **FRAMES)
    t2m = xr.load_dataset(path).t2m
    times, values = t2m.time.values.astype("datetime64[s]").astype(int), t2m.values
    seen = set()
    for example in split:
        step, (row, column) = times.searchsorted(example["_time"]), divmod(example["_patch"], 4)
        y, x = [0, 16, 17][row], [0, 16, 32, 33][column]
        expected = values[step : step + 14, y : y + 16, x : x + 16].astype("float32")
        assert np.array_equal(example["t2m"], expected)
        seen.add((step, y, x))
    assert len(seen) == len(split) == 731 * 3 * 4
    assert sum(map(len, shard_bytes(split))) < 1.2 * 4 * values.size  # the patches hold 1.9 times


@pytest.fixture(scope="module")
def path(space):
    return space.save(field_source(), chunks={"time": 4, "lat": 2, "lon": 4})


@pytest.fixture(scope="module")
def padded(space, path):
    return space.dataset(path, **SERIES, patches=PADDED, statistics=True)


def test_static_data_is_stored_once_and_uncut(padded):
    xr.testing.assert_equal(padded.static["height"], field_source()["height"])
    assert field_source()["height"].values[0, :4].tobytes() not in shard_bytes(padded["train"])[0]
    assert_cut_from(padded["train"], field_source(), PADDED)


def test_to_xarray_has_the_patchs_own_coordinates(padded):
    split = padded["train"]
    labelled = split.to_xarray(next(x for x in split if place(x) == (1, 2, 4)))
    expected = field_source().isel(member=1, time=slice(2, 5), lat=slice(2, 5), lon=slice(4, 8))
    for name in ("t2m", "height", "soil"):
        xr.testing.assert_equal(labelled[name].reset_coords(drop=True), expected[name])


def test_to_xarray_cuts_text_and_coordinates_that_change_with_time(workspace):
    source = field_source(steps=3)[["wind"]].transpose("time", ...)
    source = source.assign_coords(
        label=("lon", list("abcdefghij")), track=source.wind[:, 0].variable
    )
    split = workspace.train(source, patches={"size": {"lat": 3, "lon": 5}}, shuffle=False)
    expected = source.isel(lon=slice(5, 10), lat=slice(3, 6))
    xr.testing.assert_equal(split.to_xarray(split[3]), expected)


def test_ops_at_read_time_see_patches_in_numpy_and_tensorflow(padded):
    split, ops = padded["train"], "normalize(key=['t2m', 'height'])"
    batch = next(iter(split.loader(20, shuffle=False, ops=ops)))
    tensors = next(split.tf_examples(ops).batch(20).as_numpy_iterator())
    for key in ("t2m", "height"):
        figures, raw = padded.statistics[key], np.stack([split[n][key] for n in range(20)])
        for found in (batch, tensors):
            np.testing.assert_allclose(
                found[key], (raw - figures["mean"]) / figures["std"], 0, 1e-5
            )


def test_blocks_are_cut_in_space_and_change_no_byte(space, path, padded):
    sections = {**SERIES, "patches": PADDED, "execution": {"block_size": 1500}}
    boxes = [x.box for x in tasks_of(draft(space.config(path, **sections)))]
    cells = [np.prod([box[dim].stop - box[dim].start for dim in GRID]) for box in boxes]
    assert max(cells) <= 7 * 10 // 2
    assert space.shards(path, **sections) == shard_bytes(padded["train"])


@pytest.mark.parametrize(
    ("patches", "statistics"),
    [
        (PADDED, {"per": ["lat"]}),
        ({"size": {"lat": 2, "lon": 3}, "shift": {"lon": 5}}, {"weights": "latitude"}),
        (PADDED | {"edge": "align", "wrap": ["lon"]}, {"per": ["member", "lon"]}),
    ],
)
def test_statistics_count_each_cell_once(space, path, monkeypatch, patches, statistics):
    monkeypatch.setattr(survey, "_SURVEY_BYTES", 1000)  # so that it is cut in space too
    found = space.dataset(path, **SERIES, patches=patches, statistics=statistics).statistics
    source = field_source().astype("float64")
    for name, values in source.items():
        dims = [dim for dim in values.dims if dim not in statistics.get("per", [])]
        weights = np.cos(np.deg2rad(source.lat)) if "weights" in statistics else xr.DataArray(1.0)
        weights = weights if "lat" in values.dims else xr.DataArray(1.0)
        expected = {
            "mean": values.weighted(weights).mean(dims),
            "std": values.weighted(weights).std(dims),
            "max": values.max(dims),
            "count": values.count(dims),
        }
        if "time" in dims:
            expected["diff_std"] = values.diff("time").weighted(weights).std(dims)
        for key, wanted in expected.items():
            np.testing.assert_allclose(found[name][key], wanted, 1e-6, 1e-6, err_msg=name + key)


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_fill_normalize_and_denormalize_leave_the_padding_zero(workspace, layout):
    source = field_source(steps=4)
    source["t2m"][1, 0, 6, 9] = source["t2m"][2, 1, 0, 0] = np.nan
    split = workspace.train(
        source,
        **SERIES,
        patches=PADDED,
        missing={"fill": "mean"},
        statistics={"per": ["lat"]},
        preprocess="normalize(key=['t2m', 'height'])",
        output={"layout": layout},
    )
    filled = source.assign(t2m=source.t2m.fillna(source.t2m.mean(["time", "member", "lon"])))
    normal = filled.copy()
    for key in ("t2m", "height"):
        dims = set(source[key].dims) - {"lat"}
        normal[key] = (filled[key] - source[key].mean(dims)) / source[key].std(dims)
    for example in split:
        scaled, raw = (expected_example(x, PADDED, *place(example)) for x in (normal, filled))
        back = split.denormalize(example)
        for key in ("t2m", "height", "wind"):
            np.testing.assert_allclose(example[key], scaled[key], atol=1e-4, err_msg=key)
        for key in ("t2m", "height"):
            np.testing.assert_allclose(back[key] * example["_inside"], raw[key], atol=1e-4)
    with refused("_patch"):
        split.denormalize({"t2m": example["t2m"]})


def test_an_op_that_is_not_cell_by_cell_sees_each_patch(space, path):
    patches = {"size": {"lat": 4, "lon": 4}, "shift": {"lat": 3, "lon": 3}, "wrap": ["lon"]}
    sections = {**SERIES, "patches": patches, "preprocess": "coarsen(lat=2, lon=2)"}
    split = space.train(path, **sections)
    for example in split:
        raw = expected_example(field_source(), patches, *place(example))
        for key in ("t2m", "height"):
            means = raw[key].reshape(*raw[key].shape[:-2], 2, 2, 2, 2).mean((-3, -1))
            np.testing.assert_allclose(example[key], means, 1e-5)
    assert dict(split.to_xarray(example).t2m.sizes) == {"time": 3, "lat": 2, "lon": 2}
    assert_same_split(space.train(path, **sections, **FRAMES), split)


@pytest.mark.parametrize(
    ("ops", "layout"), [("stack_channels", "frames"), ("reshape((3, 4))", "windows")]
)
def test_padding_stays_zero_where_an_op_moves_cells(workspace, ops, layout):
    values = np.arange(1, 16, dtype="float32").reshape(3, 5)
    source = xr.Dataset({"z": (("time", "level"), values)}, {"time": dates([0, 6, 12])})
    patches = {"size": {"level": 4}, "shift": {"level": 2}, "edge": "pad"}
    split = workspace.train(source, patches=patches, preprocess=ops, output={"layout": layout})
    found = {int(x["_patch"]): x.get("channels", x.get("z"))[0].tolist() for x in split}
    assert found == {0: [1, 2, 3, 4], 1: [3, 4, 5, 0]}


def test_a_mean_that_would_take_in_padding_is_refused(space, path):
    with refused("coarsen", "padding", "edge: align"):
        space.plan(path, **SERIES, patches=PADDED, preprocess="coarsen(lon=2)")


def test_keep_warns_of_missing_values_and_not_of_the_mask(workspace):
    source = field_source(steps=4)
    source["t2m"][:, :, :3, :4] = source["t2m"][1, 0, 5, 5] = np.nan
    result = workspace.build(
        source, **SERIES, patches={"size": {"lat": 3, "lon": 4}, "edge": "pad"}
    )
    assert warnings_with(result, "`t2m` has 1 missing values (NaN) of 560")


@pytest.mark.parametrize(
    ("patches", "words"),
    [
        ({"size": {"latt": 2}}, ["patches.size.latt", "lat"]),
        ({"size": {"time": 2}}, ["patches.size.time"]),
        ({"size": {"member": 1}}, ["patches.size.member"]),
        ({"size": {"lat": 8}}, ["patches.size.lat", "7 cells", "pad"]),
        ({"size": {"lat": 0}}, ["patches.size.lat"]),
        ({"size": 4}, ["patches.size", "each dimension"]),
        ({"size": {"lat": 2}, "wrap": ["lon"]}, ["patches.wrap", "lon"]),
        ({"size": {"lat": 2}, "edge": "mirror"}, ["patches.edge", "align"]),
    ],
)
def test_mistakes(space, path, patches, words):
    with refused(*words):
        space.plan(path, **SERIES, patches=patches)


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_a_users_chunks_are_cut_into_patches_that_wrap(workspace, layout):
    source, patches = field_source(steps=4), PADDED | {"wrap": ["lon"]}
    config = {
        **SERIES,
        "window": {"size": 3},
        "patches": patches,
        "execution": {"block_size": 1500},
        "output": {"path": str(workspace.output), "layout": layout},
    }
    chunks = beam.Pipeline(FnApiRunner()) | xarray_beam.DatasetToChunks(source, {"lon": 3})
    finish(chunks | transforms.ChunksToBlocks(config, source))
    assert len(workspace.open()["train"]) == 2 * 2 * 3 * 3
    assert_cut_from(workspace.open()["train"], source, patches)


def test_a_selector_keeps_the_patches_of_its_blocks(workspace, path):
    config = workspace.config(path, **SERIES, patches=PADDED, execution={"block_size": 1500})
    finish(read(config, shardmill.ShardSelector(1, 3)))
    split = workspace.open()["train"]
    assert 0 < len(set(map(place, split))) == 2 * 6 * 9 - split.left_out["not_selected"] < 2 * 6 * 9
    assert_cut_from(split, field_source(), PADDED)


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_padded_coordinates_verify_after_ops(workspace, layout):
    source = field_source(5).isel(member=0, drop=True)
    workspace.build(source, patches=PADDED, preprocess="normalize", output={"layout": layout})
    assert shardmill.verify(workspace.output, source=100) == []
