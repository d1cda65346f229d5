"""`split.index` and `output.index`."""

import json
import shutil
import warnings
from pathlib import Path

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import shardmill
from shardmill import transforms
from support.errors import refused
from support.layouts import LAYOUTS, field, saved, sites
from support.patches import field_source
from support.sources import counting_on, counting_source, dates, with_nan
from support.stored import flip_a_byte, leftovers, shard_bytes
from support.trajectories import write_hdf5
from support.updates import append, array, rebuilt, train

RELEASED = Path(__file__).parents[1] / "released"
REDUCTIONS = {"mean": np.nanmean, "min": np.nanmin, "max": np.nanmax, "sum": np.nansum}
PARTS = {"parts": {"inputs": {"offsets": [-1, 0]}, "targets": {"offsets": [1, 2]}}}
SUM = {"total": {"sum": "t2m"}}
both_layouts = pytest.mark.parametrize("layout", LAYOUTS)


def every_reduction(*keys) -> dict:
    return {f"{key.replace('/', '.')}-{how}": {how: key} for key in keys for how in REDUCTIONS}


def reduced(how, values) -> float:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of values that are all NaN
        return REDUCTIONS[how](np.asarray(values, "float64"))


def assert_columns(index, asked, examples) -> None:
    """`examples` are before any op, and have NaN for padding."""
    assert len(index) == len(examples) > 0
    for name, column in asked.items():
        [(how, key)] = column.items()
        expected = [reduced(how, example[key]) for example in examples]
        np.testing.assert_allclose(index[name], expected, 1e-13, err_msg=name)


def without_shards(split):
    for file in split.files:
        Path(file).unlink()
    return split


def cut_from(source, row, offsets, edge) -> dict:
    """The example that a row of the index describes, in patches of 4 by 4 cells."""
    lat, lon = row.lat_cell + np.arange(4), (row.lon_cell + np.arange(4)) % 10
    lane = source.sel(member=row.member).isel(lat=lat[lat < 7], lon=lon)
    assert (row.lat, row.lon) == (lane.lat[0], lane.lon[0])
    assert edge == "pad" or lane.sizes["lat"] == 4
    step = source.indexes["time"].get_loc(row.time)
    return {name: x.values for name, x in lane.data_vars.items()} | {
        part + name: x.values
        for part, own in offsets.items()
        for name, x in lane.isel(time=step + np.array(own)).data_vars.items()
    }


@pytest.mark.parametrize(
    ("layout", "edge"), [("windows", "pad"), ("frames", "pad"), ("frames", "align")]
)
def test_patches_have_the_sources_values_whatever_the_ops_do(workspace, layout, edge):
    source = with_nan(field_source(steps=6), time=slice(2, 5), lat=slice(4), lon=slice(5))
    source = source.assign_coords(member=["b", "a"])
    asked = every_reduction("targets/t2m", "inputs/zonal", "inputs/index", "height", "soil")
    sections = {
        "source": {"series_dims": "member"},
        "window": PARTS,
        "patches": {
            "size": {"lat": 4, "lon": 4},
            "shift": {"lat": 2, "lon": 3},
            "edge": edge,
            "wrap": "lon",
        },
        "preprocess": "drop('t2m', 'soil') | clip(0, 1, key='height') | clip(2, 3, key='zonal')",
        "output": {"layout": layout, "index": asked},
    }
    split = workspace.train(source, **sections)
    ids = [example["_id"] for example in split]
    index = without_shards(split).index

    assert list(index) == ["_id", "time", "member", "lat", "lat_cell", "lon", "lon_cell", *asked]
    assert index["_id"].tolist() == ids != sorted(ids)
    assert isinstance(index.index, pd.RangeIndex)
    assert index["member"].dtype == "category"
    assert index["targets.t2m-mean"].isna().any()
    offsets = {"inputs/": [-1, 0], "targets/": [1, 2]}
    assert_columns(index, asked, [cut_from(source, x, offsets, edge) for x in index.itertuples()])
    if layout == "frames":
        other = {"inputs": {"offsets": [0]}, "targets": {"offsets": [1, 4]}}
        index = split.with_keys("wind").with_window(parts=other).index
        offsets = {"inputs/": [0], "targets/": [1, 4]}
        assert_columns(
            index, asked, [cut_from(source, x, offsets, edge) for x in index.itertuples()]
        )
        assert list(split.with_window(size=2).index)[7:] == list(every_reduction("height", "soil"))


@both_layouts
def test_execution_changes_no_bit_and_the_index_no_shard(workspace, layout):
    source = field_source(steps=4, lat=12, lon=12)[["t2m"]].astype("float64") ** 9
    path = workspace.save(source, chunks={"time": 2, "lat": 4, "lon": 4})
    output = {"layout": layout, "max_record_size": 2000}
    sections = {"patches": {"size": {"lat": 11, "lon": 12}, "shift": {"lat": 1}}}
    plain = workspace.train(path, output=output, **sections)
    splits = [
        workspace.train(path, output=output | {"index": SUM}, execution=execution, **sections)
        for execution in ({"transport": "inline"}, {"block_size": 2000})  # the last cuts slabs
    ]
    assert shard_bytes(plain) == shard_bytes(splits[0]) == shard_bytes(splits[1])
    pd.testing.assert_frame_equal(splits[0].index, splits[1].index, check_exact=True)
    assert_columns(splits[1].index, SUM, list(plain))


def test_slabs_count_a_key_that_no_piece_holds(workspace):
    source = counting_source(5, cells=600)
    source["rain"] = source.t2m.isel(cell=0) * 2
    output = {"max_record_size": 2000, "index": {"rain": {"sum": "rain"}}}
    sections = {"preprocess": "drop('rain')", "shuffle": False, "execution": {"block_size": 5000}}
    index = workspace.train(source, output=output, **sections).index
    assert index["rain"].tolist() == [6, 12, 18]


@both_layouts
@pytest.mark.parametrize(
    ("missing", "means"), [({"fill": 10}, [0.5, 5.5, 6.5, 3.5]), ("drop", [0.5, 3.5])]
)
def test_filled_values_count_and_dropped_examples_have_no_row(workspace, layout, missing, means):
    output = {"layout": layout, "index": {"mean": {"mean": "t2m"}}}
    sections = {"window": {"size": 2}, "missing": missing, "shuffle": False, "output": output}
    split = workspace.train(with_nan(counting_source(5), time=2), **sections)
    assert split.index["mean"].tolist() == means


@both_layouts
def test_trajectories_have_their_names_lengths_and_sizes(workspace, layout):
    runs = {
        name: {
            "position": np.arange(steps * nodes * 2.0).reshape(steps, nodes, 2),
            "mass": np.arange(nodes) + steps,
        }
        for name, steps, nodes in (("long", 5, 2), ("wide", 3, 4))
    }
    asked = every_reduction("position", "mass")
    split = workspace.train(
        write_hdf5(workspace.root / "runs.h5", runs),
        source={"trajectories": True},
        window={"size": "all"},
        output={"layout": layout, "index": asked},
    )
    names = split.index["trajectory"]
    assert sorted(names) == ["runs.h5/long", "runs.h5/wide"]
    assert_columns(split.index, asked, [runs[name[-4:]] for name in names])
    if layout == "frames":
        index = split.with_window(size=3).index.sort_values("_id")
        assert index["time"].tolist() == [0, 1, 2, 0]
        assert index["position-min"].tolist() == [0, 4, 8, 0]


@both_layouts
def test_joined_and_static_keys(workspace, layout):
    grid = {"lat": np.arange(20.0), "lon": np.arange(20) * 18.0}
    rain = with_nan(field("rain", 6, **grid), "rain", lat=9)
    join = {
        "radar": {"path": rain, "around": {"lat": 4, "lon": 4}},
        "slow": {"path": field("heat", [0, 3, 6]), "align": "linear"},
        "land": {"path": field("height", None, **grid), "around": {"lat": 2, "lon": 2}},
    }
    window = {"parts": {"a": {"offsets": [0, 1], "variables": ["power", "rain", "heat", "height"]}}}
    asked = every_reduction("a/power", "a/rain", "a/heat", "a/height")
    config = saved(
        workspace,
        sites([9.5, 3, 15], [1, 180, 100], 6),
        source={"series_dims": "site"},
        join=join,
        window=window,
    )
    plain = workspace.train(config["source"]["path"], **config | {"output": {"layout": "frames"}})
    output = {"output": {"layout": layout, "index": asked}, "preprocess": "keep('power')"}
    split = workspace.train(config["source"]["path"], **config | output)
    assert_columns(split.index, asked, list(plain))
    if layout == "frames":
        window["parts"]["a"]["offsets"] = [0, 2, 3]
        assert_columns(split.with_window(window).index, asked, list(plain.with_window(window)))


@both_layouts
def test_a_joined_patchs_padding_does_not_count(workspace, layout):
    cells = {"lat": np.arange(3.0), "lon": np.arange(2.0)}
    join = {
        "near": {"path": field("rain", 4, **cells) + 1},
        "land": {"path": field("height", None, **cells) + 1},
        "slow": {"path": field("heat", [0, 3], **cells) + 1, "align": "linear"},
    }
    join = {name: own | {"interpolate": "nearest"} for name, own in join.items()}
    asked = every_reduction("a/rain", "a/heat", "a/height")
    config = saved(
        workspace,
        field("t2m", 4, **cells),
        join=join,
        window={
            "parts": {"a": {"offsets": [0, 1], "variables": ["t2m", "rain", "heat", "height"]}}
        },
        patches={"size": {"lat": 2}, "edge": "pad"},
    )
    output = {"output": {"layout": layout, "index": asked}}
    split = workspace.train(config["source"]["path"], **config | output)
    examples = [{key: np.where(x == 0, np.nan, x) for key, x in each.items()} for each in split]
    assert any(np.isnan(example["a/heat"]).any() for example in examples)
    assert_columns(split.index, asked, examples)


@pytest.mark.parametrize(
    "axis",
    [xr.date_range("2001-02-28", periods=4, calendar="360_day", use_cftime=True), [0.5, 1, 1.5, 2]],
)
def test_time_is_as_the_source_has_it(workspace, axis):
    index = workspace.train(counting_on(axis), shuffle=False).index
    assert index["time"].tolist() == list(axis[:2])


def test_several_series_dimensions_and_a_splits_own_window(workspace):
    dataset = workspace.dataset(
        field("t2m", 6, member=[5, 7], site=["x", "y"]),
        source={"series_dims": ["member", "site"]},
        splits={
            "train": {"to": "2020-01-01T02"},
            "test": {"from": "2020-01-01T03", "window": {"parts": {"a": {"offsets": [0]}}}},
        },
        preprocess="drop('member')",
        shuffle=False,
        output={"index": SUM},
    )
    index = dataset["train"].index
    assert index["member"].tolist() == [5, 5, 7, 7]
    assert index["site"].tolist() == ["x", "y", "x", "y"]
    assert list(dataset["test"].index) == list(index)[:-1] == ["_id", "time", "member", "site"]


@both_layouts
def test_it_follows_appends_corrections_and_damage(workspace, layout):
    source = counting_source(9)
    path = workspace.save(source.isel(time=slice(5)), chunks={"time": 1})
    config = workspace.config(path, output={"layout": layout, "index": SUM, "keep": 1})

    def check() -> None:
        split = train(config)
        assert_columns(split.index, SUM, list(split))
        assert split.index["time"].tolist() == [split.to_xarray(x).time.values[0] for x in split]
        assert not leftovers(workspace.output)

    shardmill.build(config)
    first = set(workspace.output.rglob("*-tallies-*"))
    append(path, source.isel(time=slice(5, None)))
    rebuilt(config)
    check()
    array(path)[8] = 100
    rebuilt(config)
    check()
    [kept] = first & set(workspace.output.rglob("*-tallies-*"))
    flip_a_byte(kept)
    assert kept.name in shardmill.verify(workspace.output)[0]
    kept.unlink()
    rebuilt(config, "updated", kept.name)
    check()
    source.isel(time=slice(1, None)).to_zarr(path, mode="w", consolidated=False)
    rebuilt(config)
    check()


def test_an_interrupted_build_resumes_with_the_tallies_that_are_whole(
    workspace, before_commit, caplog
):
    path = workspace.save(counting_source(40, cells=50), chunks={"time": 10})
    config = workspace.config(path, output={"index": SUM}, execution={"block_size": 2400})

    def interrupt():
        raise KeyboardInterrupt

    before_commit(interrupt)
    with pytest.raises(KeyboardInterrupt):
        shardmill.build(config)
    flip_a_byte(next(workspace.output.glob("scratch/*/tallies-*")))
    with caplog.at_level("INFO", "shardmill"):
        shardmill.build(config)
    assert "Resuming" in caplog.text
    assert_columns(train(config).index, SUM, list(train(config)))
    assert not leftovers(workspace.output)


def test_a_bucket_has_the_index_and_so_has_its_cache(workspace, s3_bucket):
    url = f"{s3_bucket.url}/out"
    workspace.build(counting_source(5), shuffle=False, output={"path": url, "index": SUM})
    split = shardmill.open_dataset(url, cache=workspace.root / "cache")["train"]
    assert split.index["total"].tolist() == [3, 6, 9]


def test_an_own_pipeline_counts_its_blocks_after_its_steps(workspace):
    path = workspace.save(counting_source(40), chunks={"time": 10})
    config = workspace.config(path, output={"index": SUM}, execution={"block_size": 48})
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        _ = (
            pipeline
            | transforms.PlanBuild(config, shardmill.ShardSelector(0, 2))
            | transforms.ListBlocks()
            | transforms.ReadBlocks()
            | beam.MapTuple(lambda key, block: (key, block * 2))
            | transforms.WindowBlocks()
            | transforms.ShuffleIntoShards()
            | transforms.WriteShards()
            | transforms.Commit()
        )
    index = train(config).index
    assert 0 < len(index) < 38
    steps = (index["time"] - dates(0)) // np.timedelta64(6, "h")
    assert index["total"].tolist() == (6 * steps + 6).tolist()


@pytest.mark.parametrize("name", sorted(x.name for x in (RELEASED / "1").iterdir() if x.is_dir()))
def test_an_older_dataset_has_an_index(name):
    split = shardmill.open_dataset(RELEASED / "1" / name)["train"]
    index, examples = split.index, list(split)
    assert index["_id"].tolist() == [x["_id"] for x in examples]
    unit = "s" if "trajectories" not in name else None
    times = index["time"].to_numpy(f"M8[{unit}]" if unit else None).astype("int64")
    assert times.tolist() == [x["_time"] for x in examples]
    if "patches" in name:
        assert index["x"].tolist() == [x["_patch"] for x in examples]
    if "trajectories" in name:
        assert index["trajectory"].tolist() == [f"{name}.h5/{x['_series']}" for x in examples]


def test_an_older_dataset_is_unchanged_and_gains_plans_as_it_grows(tmp_path):
    from released.write import NEUTRAL, grid

    output = shutil.copytree(RELEASED / "1/windows-zstd", tmp_path / "windows-zstd")
    manifest = output / "versions/1.json"
    manifest.write_text(manifest.read_text().replace(str(NEUTRAL), str(tmp_path)))
    config = json.loads(manifest.read_text())["config"]
    grid(3).to_zarr(f"{output}.zarr", consolidated=False)
    assert shardmill.plan(config).status == "unchanged"
    grid(3, 9).to_zarr(f"{output}.zarr", mode="w", consolidated=False)
    rebuilt(config)
    ids = [example["_id"] for example in train(config)]
    assert without_shards(train(config)).index["_id"].tolist() == ids


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ({"a": {"mean": "t2m"}}, ["output.index.a.mean", "'inputs/t2m' or 'targets/t2m'"]),
        ({"a": {"max": "targets/t2n"}}, ["output.index.a.max", "Did you mean 'targets/t2m'?"]),
        ({"a": {"median": "inputs/t2m"}}, ["output.index.a.median", "unknown key"]),
        ({"a": {"min": "inputs/t2m", "max": "inputs/t2m"}}, ["output.index.a", "has min and max"]),
        ({"a": None}, ["output.index.a", "no reduction"]),
        ({"a": "inputs/t2m"}, ["output.index.a", "mean, min, max, sum"]),
        ({"_id": {"min": "inputs/t2m"}}, ["output.index._id", "a letter or digit first"]),
        *(
            ({name: {"min": "inputs/t2m"}}, [f"output.index.{name}", "that name already"])
            for name in ("time", "member", "lat", "lat_cell")
        ),
    ],
)
def test_a_bad_column_is_refused_by_plan(workspace, index, words):
    sections = {"source": {"series_dims": "member"}, "patches": {"size": {"lat": 4}}}
    with refused(*words):
        workspace.plan(field_source(), window=PARTS, output={"index": index}, **sections)
