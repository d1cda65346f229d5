"""Trajectories in files and groups whose dimensions have names."""

from pathlib import Path
from unittest.mock import Mock

import fsspec
import numpy as np
import pytest
import xarray as xr

from shardmill.sources.edges import check_edges
from shardmill.sources.files import Files
from shardmill.sources.formats import netcdf
from shardmill.sources.opening.members import rows_from
from shardmill.sources.opening.trajectories import split_files
from shardmill.sources.reads import read_box
from support.errors import refused
from support.sources import counting_on, counting_source, dates
from support.trajectories import (
    arrays_of,
    as_dataset,
    assert_holds,
    joined,
    opened,
    particles,
    write_hdf5,
    write_tree,
)

RUNS = [particles(0, 6, 4, edges=5), particles(1, 1, 2, edges=0), particles(2, 9, 7, edges=3)]
WRITERS = {"a.h5": write_hdf5, "a.nc": write_tree, "a.zarr": write_tree}


def doubled(dataset):
    return dataset.assign(position=dataset.position * 2)


def every_other(dataset):
    return dataset.isel(time=slice(None, None, 2))


def unchanged(dataset):
    return dataset


def saved(workspace, *datasets) -> list[str]:
    return [workspace.save(each, f"run{number}.nc") for number, each in enumerate(datasets)]


@pytest.mark.parametrize("name", WRITERS)
def test_each_group_is_a_trajectory_in_natural_order(workspace, name):
    groups = {"run10": RUNS[2], "run2": RUNS[1], "run1": RUNS[0]}
    found, warnings = opened(WRITERS[name](workspace.root / name, groups))
    assert [each.name for each in found] == [f"{name}/run1", f"{name}/run2", f"{name}/run10"]
    assert_holds(found, RUNS)
    assert warnings == []


@pytest.mark.parametrize("name", ["a.h5", "a.nc"])
def test_groups_are_read_from_a_url(workspace, name):
    url = f"memory://{workspace.root.name}/{name}"
    fsspec.filesystem("memory").put_file(WRITERS[name](workspace.root / name, RUNS[::2]), url)
    assert_holds(opened(url)[0], RUNS[::2])


@pytest.mark.parametrize("name", WRITERS)
def test_groups_nest_below_the_named_group(workspace, name):
    groups = {"train/a/0": RUNS[0], "train/b/0": RUNS[2], "valid/0": RUNS[1]}
    found, _ = opened(WRITERS[name](workspace.root / name, groups), group="train")
    assert [each.name for each in found] == [f"{name}/train/a/0", f"{name}/train/b/0"]
    assert_holds(found, RUNS[::2])


def test_files_of_one_name_are_told_apart_by_their_folders(workspace):
    paths = [workspace.save(as_dataset(run), f"{i}/out.nc") for i, run in enumerate(RUNS)]
    found, _ = opened(workspace.root / "*/out.nc")
    assert [each.name for each in found] == ["0/out.nc", "1/out.nc", "2/out.nc"]
    assert [each.places[0][0] for each in found] == paths
    assert_holds(found, RUNS)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_arrays_beside_the_groups_belong_to_each(workspace, name):
    edges = {"senders": np.array([0, 1]), "receivers": np.array([1, 2])}
    runs = [particles(0, 3, 3), particles(1, 3, 5)]
    root = as_dataset(edges, time=dates([0, 6, 12]))
    found, _ = opened(write_tree(workspace.root / name, runs, root))
    assert_holds(found, [run | edges for run in runs])
    assert [each.timeline.format_step() for each in found] == ["6h", "6h"]


def test_a_shared_mesh_may_have_the_rank_of_the_fields(workspace):
    mesh = xr.Dataset({"mesh_pos": (("node", "dim"), np.ones((3, 2)))})
    run = xr.Dataset({"pressure": (("time", "node"), np.ones((4, 3)))})
    found, _ = opened(write_tree(workspace.root / "a.nc", [run, run], mesh))
    assert [set(arrays_of(each)) for each in found] == [{"mesh_pos", "pressure"}] * 2


def test_a_group_of_settings_is_skipped_with_a_warning(workspace):
    groups = {"0": RUNS[0], "config": {"dt": 0.1}}
    found, [warning] = opened(write_hdf5(workspace.root / "a.h5", groups))
    assert_holds(found, RUNS[:1])
    assert "a.h5/config" in warning


def test_a_file_with_a_small_group_is_one_trajectory(workspace):
    found, _ = opened(write_hdf5(workspace.root / "a.h5", {"config": {"dt": 0.1}}, **RUNS[0]))
    assert [each.name for each in found] == ["a.h5"]


def test_a_netcdf_file_is_opened_once_for_all_its_groups(workspace, monkeypatch):
    path = write_tree(workspace.root / "a.nc", [RUNS[0]] * 40)
    monkeypatch.setattr(netcdf, "open_store", opening := Mock(wraps=netcdf.open_store))
    assert len(opened(path)[0]) == 40
    assert opening.call_count == 1


@pytest.mark.parametrize("name", WRITERS)
def test_a_trajectory_without_a_step_is_counted_and_named(workspace, name):
    runs = [RUNS[0], particles(1, 0, 3, edges=2)]
    found, [warning] = opened(WRITERS[name](workspace.root / name, runs))
    assert_holds(found, runs[:1])
    assert f"(1): {name}/00001" in warning


@pytest.mark.parametrize("selection", [{"from": 5, "to": 7}, [5, 6, 7]])
def test_select_takes_the_times_that_each_trajectory_has(workspace, selection):
    path = write_hdf5(workspace.root / "a.h5", RUNS)
    found, [warning] = opened(path, select={"time": selection, "trajectory": [0]})
    assert [each.timeline.times.tolist() for each in found] == [[5], [5, 6, 7]]
    assert "a.h5/00001" in warning


def test_a_selection_that_leaves_nothing_is_an_error(workspace):
    with refused("a.h5", "source.select"):
        opened(write_hdf5(workspace.root / "a.h5", RUNS), select={"time": {"from": 50}})


def test_prepare_runs_on_each_trajectory(workspace):
    found, _ = opened(write_hdf5(workspace.root / "a.h5", RUNS), prepare=f"{__name__}:doubled")
    assert_holds(found, [run | {"position": run["position"] * 2} for run in RUNS])


def test_a_mistake_within_a_trajectory_names_it(workspace):
    paths = saved(workspace, counting_source(3), counting_source(hours=[0, 6, 6]))
    with refused("occurs twice", "run1.nc"):
        opened(paths)
    assert [len(each.timeline) for each in opened(paths, duplicates="first")[0]] == [3, 2]


def test_absent_zarr_chunks_are_reported_with_their_trajectory(workspace):
    encoding = {"/00001": {"t2m": {"chunks": (2,)}}}
    path = write_tree(workspace.root / "a.zarr", [counting_source(8)] * 2, encoding=encoding)
    for chunk in "13":
        Path(path, "00001/t2m/c", chunk).unlink()
    found, [warning] = opened(path)
    assert [len(each.timeline) for each in found] == [8, 6]
    assert "a.zarr/00001, `t2m` lacks 1 of" in warning


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda run: run.drop_vars("particle_type"), "has `particle_type`"),
        (lambda run: run.transpose("node", ...), "dimensions of `position`"),
        (lambda run: run.assign(position=run.position.astype(int)), "type of `position`"),
        (lambda run: run.assign(position=run.position.assign_attrs(units="m")), "units"),
        (lambda run: run.assign_coords(time=dates(range(8))), "units of `time`"),
        (lambda run: run.assign_coords(time=dates(range(8))).rename(time="t"), "time dimension"),
    ],
)
def test_trajectories_that_differ_are_both_named(workspace, change, words):
    run = as_dataset(particles())
    with refused("run0.nc", "run1.nc", words):
        opened(saved(workspace, run, change(run)))


def test_narrow_types_are_widened(workspace):
    wide = [particles(0), particles(1)]
    narrow = particles(0, dtype="float32") | {
        "particle_type": wide[0]["particle_type"].astype("i4")
    }
    assert_holds(opened(write_hdf5(workspace.root / "a.h5", [narrow, wide[1]]))[0], wide)


def test_dates_get_the_finest_ticks(workspace):
    start = np.datetime64("1970-01-01", "ms")
    runs = [counting_on(start + np.array(ticks)) for ticks in ([0, 1000], [500, 1500])]
    first, second = (each.timeline for each in opened(saved(workspace, *runs))[0])
    assert first.axis.clock == second.axis.clock
    assert first.step == second.step == first.axis.clock.per_second
    assert (first.times / first.axis.clock.per_second).tolist() == [0, 1]


def test_one_fractional_axis_makes_all_count_positions(workspace):
    found, _ = opened(saved(workspace, counting_on([5.0, 6.0]), counting_on([0.5, 1.5])))
    assert [each.timeline.kind for each in found] == ["position"] * 2
    assert [each.timeline.times.tolist() for each in found] == [[0, 1]] * 2


def test_steps_far_apart_are_an_error(workspace):
    with refused("run0.nc", "run1.nc", "6h and 12h"):
        opened(saved(workspace, counting_source(3), counting_source(hours=[0, 12])))


def test_steps_a_little_apart_give_one_warning(workspace):
    runs = [counting_source(hours=[0, step]) for step in (6, 7, 8)]
    _, [warning] = opened(saved(workspace, *runs))
    assert "run0.nc and run2.nc" in warning


def test_months_of_other_lengths_are_one_step(workspace):
    runs = [counting_source(hours=[24 * day for day in days]) for days in ([0, 31], [31, 60])]
    assert opened(saved(workspace, *runs))[1] == []


def test_a_trajectory_of_one_step_gets_the_step_of_the_others(workspace):
    found, _ = opened(saved(workspace, counting_source(1), counting_source(3)))
    assert found[0].timeline.to_steps("12h", "window.size") == 2


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"senders": [0, 1, 4], "receivers": [1, 2, 3]}, "edge 2 has node 4 in `senders`"),
        ({"senders": [0, 1, 2], "receivers": [1, -1, 3]}, "edge 1 has node -1 in `receivers`"),
        ({"edge_index": [[0, 1, 2], [9, 2, 3]]}, "edge 0 has node 9"),
        ({"cells": [[0, 1, -1], [1, 2, 4]]}, "cell 1 has node 4"),
        ({"senders": [0, 1, 2], "receivers": [1, 2]}, "Each edge needs both"),
        ({"senders": [0, 1, 2]}, "`receivers` is absent"),
    ],
)
def test_a_wrong_edge_is_named(workspace, arrays, words):
    with refused("a.h5/00000", words):
        opened(write_hdf5(workspace.root / "a.h5", [particles(nodes=4) | arrays]))


def test_edges_that_change_with_time_are_checked_by_the_block(workspace):
    ends = np.array([[0, 1], [1, 2], [2, 4]])
    run = particles(steps=3, nodes=4) | {"senders": ends, "receivers": ends * 0}
    [found], _ = opened(write_hdf5(workspace.root / "a.h5", [run]))
    check_edges(read_box(found, {"time": slice(0, 2)}), found)
    with refused("a.h5/00000", "edge 1 has node 4"):
        check_edges(read_box(found, {"time": slice(2, 3)}), found)


def test_nodes_can_be_selected_only_without_edges(workspace):
    path, select = write_hdf5(workspace.root / "a.h5", RUNS), {"node": [0, 1]}
    with refused("source.select.node"):
        opened(path, select=select)
    found, _ = opened(path, select=select, variables=["position"])
    assert_holds(found, [{"position": run["position"][:, :2]} for run in RUNS])


def test_a_folder_gives_the_files_of_its_splits(workspace):
    root = workspace.root
    for name in ("train.tfrecord", "test.h5", "other.h5"):
        (root / name).touch()
    expected = {"train": f"{root}/train.tfrecord", "test": f"{root}/test.h5"}
    assert split_files(Files(None), str(root)) == expected
    store = workspace.save(counting_source(2))
    Path(store, "train.h5").touch()
    for path in (store, f"{root}/test.h5", f"{root}/*.h5"):
        assert split_files(Files(None), path) == {}


@pytest.mark.parametrize("prepare", [{}, {"prepare": f"{__name__}:unchanged"}])
def test_rows_are_traced_to_their_files(workspace, prepare):
    paths = saved(workspace, *(counting_source(hours=hours) for hours in ([12, 18], [0, 6, 24])))
    select = {"time": {"from": "2020-01-01T06"}}
    source = joined(path=paths, select=select, **prepare)
    assert rows_from(source, paths[:1]).tolist() == [False, True, True, False]
    assert rows_from(source, paths[1:]).tolist() == [True, False, False, True]


def test_rows_cannot_be_traced_through_a_prepare_that_thins_them(workspace):
    paths = saved(workspace, counting_source(hours=[0, 6]), counting_source(hours=[12, 18]))
    source = joined(path=paths, prepare=f"{__name__}:every_other")
    with refused("source.prepare", "number of steps"):
        rows_from(source, paths[:1])


def test_files_with_the_same_times_suggest_trajectories(workspace):
    with refused("occurs twice", "source.trajectories: true"):
        joined(path=saved(workspace, counting_source(2), counting_source(2)))
