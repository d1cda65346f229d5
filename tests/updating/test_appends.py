"""A source that grows: only the new examples are written."""

import apache_beam as beam
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import shardmill
from shardmill.pipelines.cli import main
from support.chains import finish, read
from support.errors import refused
from support.sources import counting_source, with_nan
from support.stored import in_time_order, shard_lengths, starts, windows
from support.trajectories import particles, write_hdf5
from support.updates import append, array, assert_as_fresh, bytes_in, rebuilt, train
from support.workspace import Workspace

LAYOUTS = ["windows", "frames"]


def steps(source, start, stop=None):
    return source.isel(time=slice(start, stop))


def printed(*arguments) -> str:
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("layout", "length", "cells"),
    [*((x, 2005, 100) for x in LAYOUTS), ("windows", 20_005, None), ("frames", 50_005, 8)],
)
def test_a_tenth_more_writes_at_most_15_percent(workspace, layout, length, cells):
    source = counting_source(length + length // 10, cells=cells)
    path = workspace.save(steps(source, 0, length), chunks={"time": length // 10})
    config = workspace.config(path, output={"layout": layout, "shards": 4})
    shardmill.build(config)
    before, old = bytes_in(workspace.output), train(config).files
    append(path, steps(source, length))
    assert shardmill.build(config).status == "updated"
    written = [size for file, size in bytes_in(workspace.output).items() if file not in before]
    assert sum(written) <= 0.15 * sum(before.values())
    assert train(config).files[:4] == old
    assert len(train(config)) == source.sizes["time"] - 2


class TestAfterAnAppend:
    """22 steps, of which the last chunk has 2, and then 20 more."""

    @pytest.fixture(scope="class")
    @classmethod
    def space(cls, tmp_path_factory):
        space = Workspace(tmp_path_factory.mktemp("w"))
        source = with_nan(counting_source(42, cells=2), cell=1)
        source.t2m[30, 1] = 7  # a value in the permanent mask
        path = space.save(steps(source, 0, 22), chunks={"time": 10})
        space.file = space.config_file(path, statistics=True, missing="drop", output={"shards": 4})
        shardmill.build(space.file)
        append(path, steps(source, 22))
        space.planned = printed("plan", space.file)
        space.printed = printed("build", space.file)
        return space

    def test_plan_and_build_say_what_and_why(self, space):
        assert "a build would update it" in space.planned
        assert "updated version 2" in space.printed
        assert all("`train`: 20 examples are new" in x for x in (space.planned, space.printed))
        assert "do nothing" in printed("plan", space.file)
        assert "a full build was asked for" in printed("plan", space.file, "--full")

    def test_the_windows_across_the_old_end_are_there(self, space):
        assert starts(space.open()["train"]) == list(range(40))

    def test_new_shards_are_as_long_as_the_first(self, space):
        assert shard_lengths(space.open()["train"]) == [5] * 8

    def test_old_examples_keep_their_ids_and_places(self, space):
        old, new = (shardmill.open_dataset(space.output, n)["train"] for n in (1, 2))
        assert [x["_id"] for x in old] == [x["_id"] for x in new][:20]
        assert [x["_id"] for x in in_time_order(new)] == list(range(40))

    def test_statistics_stay_and_inspect_says_so(self, space):
        assert space.open().statistics["t2m"]["mean"] == 10.5
        assert "as first built, in version 1" in printed("inspect", space.output)
        assert "as first built" not in printed("inspect", space.output, "--version", 1)

    def test_the_loader_mixes_old_and_new(self, space):
        first, second = (x["t2m"][:, 0, 0] for x in space.open()["train"].loader(20))
        assert 4 <= (first < 20).sum() <= 16
        assert sorted([*first, *second]) == list(range(40))


def test_full_merges_the_segments_and_computes_statistics_anew(workspace):
    source = counting_source(21)
    path = workspace.save(steps(source, 0, 10))
    config = workspace.config(path, preprocess="normalize", output={"shards": 2})
    shardmill.build(config)
    append(path, steps(source, 10))
    rebuilt(config)
    assert shardmill.build(config, full=True).status == "built"
    assert workspace.open().statistics["t2m"]["mean"] == 10
    fresh = workspace.train(path, preprocess="normalize")
    assert [x["t2m"].tolist() for x in train(config)] == [x["t2m"].tolist() for x in fresh]
    assert len(train(config).files) == 2


def test_a_missing_value_in_new_steps_fails_the_build(workspace):
    source = with_nan(counting_source(12), time=9)
    path = workspace.save(steps(source, 0, 8))
    workspace.build(path, missing="fail")
    append(path, steps(source, 8))
    with refused("`t2m`", "2020-01-03"):
        workspace.build(path, missing="fail")
    assert workspace.open().version == 1


def test_an_axis_laid_out_into_the_future_fills_up(workspace):
    source = with_nan(counting_source(100), time=slice(40, None))
    path = workspace.save(source, chunks={"time": 10}, write_empty_chunks=False)
    config = workspace.config(path)
    assert rebuilt(config, "built").examples == {"train": 38}
    old = train(config).files
    array(path)[40:50] = np.arange(40, 50)
    rebuilt(config, "updated", "10 examples are new")
    assert starts(train(config)) == list(range(48))
    assert train(config).files[:1] == old


def test_other_windows_of_frames_cross_the_appends(workspace):
    source = with_nan(counting_source(16), time=12)
    path = workspace.save(steps(source, 0, 6))
    config = workspace.config(path, missing="drop", output={"layout": "frames"})
    shardmill.build(config)
    for start, stop in [(6, 7), (7, 12), (12, 13), (13, 16)]:
        append(path, steps(source, start, stop))
        rebuilt(config)
    assert starts(train(config)) == [*range(10), 13]
    assert windows(train(config).with_window(size=10)) == [[*range(n, n + 10)] for n in range(3)]


def test_new_files_under_a_glob_reach_only_the_open_split(workspace):
    source = counting_source(16)
    splits = {"train": {"to": "2020-01-02"}, "valid": {"from": "2020-01-03"}}
    config = workspace.config(workspace.root / "*.nc", splits=splits)
    workspace.save(steps(source, 0, 12), "0.nc")
    shardmill.build(config)
    old = train(config).files
    workspace.save(steps(source, 12), "1.nc")
    assert rebuilt(config).reasons == ["`valid`: 4 examples are new"]
    assert starts(workspace.open()["valid"]) == list(range(8, 14))
    assert train(config).files == old


def test_a_list_of_files_may_grow(workspace):
    paths = [workspace.save(steps(counting_source(8), n, n + 4), f"{n}.nc") for n in (0, 4)]
    workspace.build(paths[:1])
    assert rebuilt(workspace.config(paths)).reasons == ["`train`: 4 examples are new"]


def test_with_a_store_for_each_variable_steps_count_once_all_have_them(workspace):
    t2m = counting_source(12)
    sources = [t2m, -t2m.rename(t2m="q")]
    paths = [workspace.save(steps(each, 0, 7), chunks={"time": 5}) for each in sources]
    config = workspace.config(paths)
    shardmill.build(config)
    append(paths[0], steps(sources[0], 7))
    assert shardmill.build(config).status == "unchanged"
    append(paths[1], steps(sources[1], 7))
    assert rebuilt(config).reasons == ["`train`: 5 examples are new"]
    assert starts(train(config), "q") == [-step for step in range(10)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_new_station_gets_the_next_number_wherever_it_stands(workspace, layout):
    source = counting_source(7, members=3).assign_coords(member=["a", "b", "c"])
    source = with_nan(source, time=0, member=0).assign(height=("member", [1.0, 2.0, 3.0]))
    path = workspace.save(steps(source, 0, 6).isel(member=[1, 2]), "stations.nc")
    options = {"source": {"series_dims": ["member"]}, "output": {"layout": layout}}
    config = workspace.config(path, missing="drop", **options)
    shardmill.build(config)
    old = train(config).files
    workspace.save(source, "stations.nc")
    assert rebuilt(config).reasons == ["`train`: 6 examples are new"]
    assert workspace.open().static.member.values.tolist() == ["b", "c", "a"]
    assert starts(train(config)) == [*range(100, 105), *range(200, 205), *range(1, 5)]
    assert starts(train(config), "height") == [2] * 5 + [3] * 5 + [1] * 4
    assert train(config).files[:1] == old

    workspace.save(source.isel(member=[0, 2]), "stations.nc")
    rebuilt(config, "updated", "series have gone")
    assert starts(train(config)) == [*range(1, 5), *range(200, 205)]


def test_statistics_per_series_are_computed_anew_for_a_new_series(workspace):
    source = counting_source(5, members=3)
    path = workspace.save(source.isel(member=[0, 1]))
    options = {"source": {"series_dims": ["member"]}, "statistics": {"per": ["member"]}}
    workspace.build(path, **options)
    append(path, source.isel(member=[2]), "member")
    rebuilt(workspace.config(path, **options), "built", "per series")
    assert workspace.open().statistics["t2m"]["mean"].tolist() == [2, 102, 202]


@pytest.mark.parametrize(
    ("layout", "size"), [("windows", 3), ("frames", 3), ("windows", "all"), ("frames", "all")]
)
def test_trajectories_are_added_and_grow(workspace, layout, size):
    runs = [particles(0, 5, 3), particles(1, 7, 5), particles(2, 6, 9)]
    options = {"source": {"trajectories": True}, "output": {"layout": layout}}
    config = workspace.config(workspace.root / "*.h5", window={"size": size}, **options)
    write_hdf5(workspace.root / "b.h5", runs[:2])
    shardmill.build(config)
    old = train(config).files
    write_hdf5(workspace.root / "a.h5", runs[2:])
    rebuilt(config, "updated", "examples are new")
    assert train(config).files[:1] == old

    runs[0] = particles(0, 9, 3)
    write_hdf5(workspace.root / "b.h5", runs[:2])
    rebuilt(config)
    assert (train(config).files[:1] == old) == ((layout, size) != ("windows", "all"))
    whole = [run["position"] for run in runs]
    parts = whole if size == "all" else [x[n : n + 3] for x in whole for n in range(len(x) - 2)]
    assert windows(train(config), "position") == [each.tolist() for each in parts]
    rollouts = shardmill.GraphDataset(mode="rollout", data_path=workspace.output)
    for (features, _), positions in zip(rollouts, whole, strict=True):
        np.testing.assert_array_equal(features["position"], positions.transpose(1, 0, 2))
    assert shardmill.verify(workspace.output, source=100) == []


def test_a_trajectory_too_large_for_one_record_makes_the_build_whole(workspace):
    output = {"format": "array_record", "max_record_size": 4000}
    config = workspace.config(workspace.root / "*.h5", source={"trajectories": True}, output=output)
    write_hdf5(workspace.root / "a.h5", [particles(0, 4, 3), particles(1, 4, 5)])
    shardmill.build(config)
    write_hdf5(workspace.root / "b.h5", [particles(2, 4, 200)])
    rebuilt(config, "built")
    assert starts(train(config), "position") == [0, 1, 1000, 1001, 2000, 2001]


def test_a_variable_more_makes_the_build_whole(workspace):
    source = counting_source(5)
    config = workspace.config(workspace.save(source, "a.nc"))
    shardmill.build(config)
    workspace.save(xr.merge([source, source.rename(t2m="q")]), "a.nc")
    rebuilt(config, "built", "variables")
    assert starts(train(config), "q") == [0, 1, 2]


def test_ops_that_use_time_give_what_a_first_build_gives(workspace):
    source = counting_source(14, cells=2)
    path = workspace.save(steps(source, 0, 8))
    config = workspace.config(path, preprocess="normalize | time_features | stack_channels")
    shardmill.build(config)
    append(path, steps(source, 8))
    rebuilt(config)
    assert_as_fresh(config)


def test_a_source_and_a_dataset_in_a_bucket(workspace, bucket):
    source = counting_source(15)
    path = workspace.save(steps(source, 0, 10), chunks={"time": 5})
    config = workspace.config(bucket.upload(path), output={"path": f"{bucket.url}/out"})
    shardmill.build(config)
    bucket.proxy.reset()
    assert shardmill.build(config).status == "unchanged"
    assert not bucket.proxy.requests(r"t2m/c/\d")
    old = train(config).files
    append(path, steps(source, 10))
    bucket.upload(path)
    assert shardmill.build(config).reasons == ["`train`: 5 examples are new"]
    array(path)[12] = 99
    bucket.upload(path)
    assert shardmill.build(config).status == "updated"
    assert starts(train(config)) == [*range(12), 99]
    assert train(config).files[:1] == old


def test_a_pipeline_of_your_own_appends_only_if_you_vouch_for_it(workspace):
    source = counting_source(9)
    config = workspace.config(path := workspace.save(steps(source, 0, 6)))

    def run(**options):
        add = beam.MapTuple(lambda key, block: (key, block.assign(t2m=block.t2m + 100)))
        finish(read(config, **options) | add)
        return [each.status for each in shardmill.versions(workspace.output)]

    assert run() == run(incremental=True) == ["built"]
    append(path, steps(source, 6))
    assert run(incremental=True) == ["built", "updated"]
    assert starts(train(config)) == list(range(100, 107))
    assert run() == ["built", "updated", "built"]
    assert shardmill.plan(config).reasons == ["these have changed: the pipeline"]
