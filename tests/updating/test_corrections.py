"""Old data that changes: no stale example survives, and untouched segments stay."""

import os
import shutil

import numpy as np
import pytest

import shardmill
from support.errors import refused
from support.sources import counting_source, with_nan
from support.stored import in_time_order, shard_lengths, starts, windows
from support.trajectories import particles, write_hdf5
from support.updates import append, array, assert_as_fresh, consolidate, rebuilt, train

SERIES = {"series_dims": ["member"]}


def in_two_segments(workspace, **sections):
    """Steps 0 to 9, and then 10 to 19."""
    source = counting_source(20)
    path = workspace.save(source.isel(time=slice(10)), chunks={"time": 5})
    config = workspace.config(path, **sections)
    shardmill.build(config)
    append(path, source.isel(time=slice(10, None)))
    shardmill.build(config)
    return path, config


def test_a_correction_rebuilds_just_the_segments_that_hold_it(workspace):
    path, config = in_two_segments(workspace)
    values = np.arange(20)
    for step, kept in [(2, [0, 1, 1]), (15, [1, 0, 0]), (9, [0, 0, 0])]:  # by shard
        before = train(config).files
        array(path)[step] = values[step] = -step
        rebuilt(config, "updated", "`t2m` has changed")
        assert [file in before for file in train(config).files] == kept
        assert windows(train(config)) == [values[n : n + 3].tolist() for n in range(18)]


def test_a_missing_step_is_filled_in(workspace):
    path = workspace.save(with_nan(counting_source(10), time=4))
    config = workspace.config(path, missing="drop")
    shardmill.build(config)
    assert starts(train(config)) == [0, 1, 5, 6, 7]
    array(path)[4] = 4
    rebuilt(config)
    assert starts(train(config)) == list(range(8))


def test_a_hole_that_moves_between_patches_is_found_among_many_examples(workspace):
    source = with_nan(counting_source(3000, cells=8), time=9, cell=2)
    path = workspace.save(source.isel(time=slice(10)))
    options = {"patches": {"size": {"cell": 1}}, "output": {"layout": "frames"}}
    config = workspace.config(path, missing="drop", **options)
    shardmill.build(config)
    append(path, source.isel(time=slice(10, None)))
    shardmill.build(config)
    array(path)[9, 2:4] = [9, np.nan]
    rebuilt(config)
    [batch] = train(config).loader(len(train(config)))
    assert not np.isnan(batch["t2m"]).any()


@pytest.mark.parametrize("preprocess", [None, "stack_channels"])
def test_changed_static_data_rebuilds_records_only_through_ops(workspace, preprocess):
    path = workspace.save(counting_source(4, members=2).assign(height=("member", [1.0, 2.0])))
    config = workspace.config(path, source=SERIES, preprocess=preprocess)
    shardmill.build(config)
    old = train(config).files
    array(path, "height")[1] = 5
    rebuilt(config, "updated", "static data")
    assert (train(config).files == old) == (preprocess is None)
    assert_as_fresh(config)


def test_a_changed_label_that_an_op_has_put_into_the_records(workspace):
    table = workspace.root / "soils.txt"
    table.write_text("sand\nclay\n")
    source = counting_source(4, members=2).assign(soil=("member", ["sand", "sand"]))
    ops = f"lookup('{table}', key='soil') | cast('float32', key='soil') | stack_channels"
    config = workspace.config(workspace.save(source, "a.nc"), source=SERIES, preprocess=ops)
    shardmill.build(config)
    workspace.save(source.assign(soil=("member", ["sand", "clay"])), "a.nc")
    rebuilt(config)
    assert_as_fresh(config)


def test_a_changed_context_reaches_the_examples_that_hold_its_history(workspace):
    def write(steps, first):
        runs = [particles(0, steps, context=1), particles(1, 12, 5, context=1)]
        runs[0]["step_context"][0] = first
        return write_hdf5(workspace.root / "runs.h5", runs)

    window = {"parts": {"inputs": {"offsets": [0]}, "targets": {"offsets": [1]}}}
    options = {"source": {"trajectories": True}, "preprocess": "context_history"}
    config = workspace.config(write(5, 1), window=window, **options)
    shardmill.build(config)
    write(9, 1)
    rebuilt(config)
    write(9, -1)
    rebuilt(config)
    assert_as_fresh(config)


def test_a_changed_scale_factor(workspace):
    packing = {"dtype": "int16", "scale_factor": 1.0, "_FillValue": -1}
    path = workspace.save(counting_source(5), encoding={"t2m": packing})
    workspace.build(path)
    array(path).attrs["scale_factor"] = 2.0
    consolidate(path)
    rebuilt(workspace.config(path))
    assert starts(workspace.open()["train"]) == [0, 2, 4]


@pytest.mark.parametrize(
    ("source", "expected"), [({"select": {"member": [0]}}, [100]), (SERIES, [100, 0])]
)
def test_corrected_labels_over_the_same_chunks(workspace, source, expected):
    config = workspace.config(path := workspace.save(counting_source(3, members=2)), source=source)
    shardmill.build(config)
    array(path, "member")[:] = [1, 0]
    rebuilt(config)
    assert starts(train(config)) == expected


def test_corrected_times_over_the_same_chunks(workspace):
    path = workspace.save(counting_source(16))
    splits = {"train": {"from": "2020-01-02", "to": "2020-01-02"}}
    workspace.build(path, splits=splits)
    assert starts(workspace.open()["train"]) == [4, 5]
    array(path, "time")[:] = array(path, "time")[:] - 6
    workspace.build(path, splits=splits)
    assert starts(workspace.open()["train"]) == [5, 6]


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_a_file_is_deleted_and_comes_back(workspace, layout):
    parts = [counting_source(20).isel(time=slice(n, n + 5)) for n in range(0, 20, 5)]
    config = workspace.config(workspace.root / "*.nc", output={"layout": layout})
    paths = [workspace.save(part, f"{n}.nc") for n, part in enumerate(parts[:3])]
    shardmill.build(config)
    workspace.save(parts[3], "3.nc")
    shardmill.build(config)
    last = train(config).files[1:]
    os.remove(paths[1])
    rebuilt(config)
    assert starts(train(config)) == [0, 1, 2, *range(10, 18)]
    workspace.save(parts[1], "1.nc")
    rebuilt(config)
    assert starts(train(config)) == list(range(18))
    assert train(config).files[1:] == last


def test_a_deleted_chunk_is_missing(workspace):
    path, config = in_two_segments(workspace, missing="drop")
    os.remove(f"{path}/t2m/c/1")
    rebuilt(config)
    assert starts(train(config)) == [0, 1, 2, *range(10, 18)]


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_a_rolling_archive_keeps_its_ids_and_the_length_of_its_shards(workspace, layout):
    path, config = in_two_segments(workspace, output={"layout": layout, "shards": 2})
    later = train(config).files[2:]
    os.remove(f"{path}/t2m/c/0")
    append(path, counting_source(24).isel(time=slice(20, None)))
    rebuilt(config)
    assert [x["_id"] for x in in_time_order(train(config))] == list(range(5, 22))
    assert starts(train(config)) == list(range(5, 22))
    assert train(config).files[2:-1] == later
    assert shard_lengths(train(config))[-1] == 4
    os.remove(f"{path}/t2m/c/1")
    rebuilt(config, "updated", "gone from the source")
    assert starts(train(config)) == list(range(10, 22))


def test_a_source_that_has_shrunk(workspace):
    path, config = in_two_segments(workspace)
    for length in (14, 7):
        shutil.rmtree(path)
        workspace.save(counting_source(length), os.path.basename(path))
        rebuilt(config)
        assert starts(train(config)) == list(range(length - 2))


def test_lost_files_are_written_again(workspace):
    _, config = in_two_segments(workspace, output={"layout": "frames"})
    first, second = train(config).files
    os.remove(second)
    rebuilt(config, "updated", "absent or damaged")
    assert train(config).files[0] == first
    for pattern, status in [("*-plan-*", "updated"), ("outline*", "updated"), ("hist*", "built")]:
        for file in workspace.output.glob(f"data/*/{pattern}"):
            file.unlink()
        rebuilt(config, status)
        assert shardmill.verify(workspace.output) == []
    assert starts(train(config)) == list(range(18))


@pytest.mark.parametrize(("name", "words"), [("t2m", "`t2m` differs"), ("height", "static data")])
def test_a_change_during_the_build_commits_nothing(workspace, before_commit, name, words):
    path = workspace.save(counting_source(4, cells=2).assign(height=("cell", [1.0, 2.0])))
    before_commit(lambda: array(path, name).__setitem__(0, 9))
    with refused("changed while this build ran", words):
        workspace.build(path)
    assert not list(workspace.output.glob("versions/*"))
    assert workspace.build(path).version == 1
    assert_as_fresh(workspace.config(path))


def test_growth_during_the_build_is_left_to_the_next(workspace, before_commit):
    source = counting_source(12)
    path = workspace.save(source.isel(time=slice(7)), chunks={"time": 5})
    before_commit(lambda: append(path, source.isel(time=slice(7, None))))
    assert workspace.build(path).examples == {"train": 5}
    assert rebuilt(workspace.config(path)).reasons == ["`train`: 5 examples are new"]


@pytest.mark.parametrize("sections", [{}, {"preprocess": "normalize", "missing": {"fill": "mean"}}])
def test_verify_names_the_examples_that_the_source_contradicts(workspace, sections):
    path, _ = in_two_segments(workspace, **sections)
    assert shardmill.verify(workspace.output, source=100) == []
    array(path)[19] = 0
    assert shardmill.verify(workspace.output) == []
    [problem] = shardmill.verify(workspace.output, source=100)
    assert "_id 17" in problem
    assert "`t2m`" in problem


def test_holes_of_trajectories_follow_their_corrections(workspace):
    runs = [particles(0, 7, 3), particles(1, 6, 5), particles(2, 5, 4)]
    runs[1]["position"][0] = runs[2]["position"][4] = np.nan
    path = write_hdf5(workspace.root / "runs.h5", runs[:2])
    config = workspace.config(path, source={"trajectories": True}, missing="drop")
    shardmill.build(config)
    runs[0]["position"][3] = np.nan
    write_hdf5(path, runs)
    rebuilt(config)
    assert starts(train(config), "position") == [0, 4, 1001, 1002, 1003, 2000, 2001]
    write_hdf5(path, {"00001": runs[1], "00002": runs[2]})
    rebuilt(config, "updated", "series have gone")
    assert starts(train(config), "position") == [1001, 1002, 1003, 2000, 2001]


def test_a_file_may_stop_being_a_trajectory(workspace):
    path = workspace.save(counting_source(4), "a.nc")
    workspace.build(path, source={"trajectories": True})
    rebuilt(workspace.config(path), "built", "source.trajectories")
    assert starts(train(workspace.config(path))) == [0, 1]


def test_a_store_that_cannot_be_listed_is_compared_by_its_values(workspace, site):
    path = workspace.save(counting_source(4))
    config = workspace.config(site.upload(path))
    rebuilt(config, "built")
    array(path)[0] = 9
    site.upload(path)
    rebuilt(config)
    assert starts(train(config)) == [9, 1]
