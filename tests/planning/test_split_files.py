"""Splits that have their own files or trajectories."""

import numpy as np
import pytest
import xarray as xr

import shardmill
from support.errors import refused, warnings_with
from support.stored import windows
from support.trajectories import SOURCE, particles, write_hdf5
from support.trajectory_loop import assert_examples, loop

RUNS = [particles(number, steps=5 + number, nodes=2 + number % 3) for number in range(5)]


@pytest.fixture
def folder(workspace):
    (folder := workspace.root / "runs").mkdir()
    write_hdf5(folder / "train.h5", RUNS[:3])
    write_hdf5(folder / "test.h5", RUNS[3:])
    return folder


def counts(plan):
    return {name: split.examples for name, split in plan.splits.items()}


def trajectories(*selection):
    return {"series": {"trajectory": list(selection)}}


def test_a_folder_gives_its_splits_and_each_may_have_its_window(workspace, folder):
    assert counts(workspace.plan(folder, source=SOURCE)) == {"train": 12, "test": 13}
    splits = {"train": {}, "test": {"window": {"size": "all"}}}
    dataset = workspace.dataset(folder, source=SOURCE, splits=splits)
    assert_examples(dataset["train"], loop(RUNS[:3], 3))
    assert_examples(dataset["test"], loop(RUNS[3:], "all", first_series=3))


def test_positions_count_within_the_files_of_a_split(workspace, folder):
    config = workspace.config(folder, source=SOURCE)
    del config["source"]["path"]
    config["splits"] = {
        "train": {"path": str(folder / "train.h5"), "series": {"trajectory": {"to": 1}}},
        "valid": {"path": str(folder / "train.h5"), **trajectories("train.h5/00002")},
        "test": {"path": str(folder / "test.h5"), **trajectories(1)},
    }
    shardmill.build(config)
    dataset = workspace.open()
    assert_examples(dataset["train"], loop(RUNS[:2], 3))
    assert_examples(dataset["valid"], loop(RUNS[2:3], 3, first_series=2))
    assert_examples(dataset["test"], loop(RUNS[4:], 3, first_series=4))


def test_a_split_without_a_path_takes_the_other_files(workspace, folder):
    splits = {"train": {}, "test": {"path": str(folder / "test.h5")}}
    plan = workspace.plan(folder / "*.h5", source=SOURCE, splits=splits)
    assert counts(plan) == {"train": 12, "test": 13}
    plan = workspace.plan(folder / "*.h5", source=SOURCE, splits={"test": splits["test"]})
    assert warnings_with(plan, "in no split", "train.h5")


def test_splits_by_time_and_selected_trajectories(workspace, folder):
    dataset = workspace.dataset(
        folder / "train.h5",
        source=SOURCE | {"select": {"trajectory": [2, "00000"]}},
        window={"size": 2},
        splits={"train": {"to": 4}, "valid": {"from": 5}},
    )
    examples = loop([RUNS[0], RUNS[2]], 2)
    assert_examples(dataset["train"], [x for x in examples if x["_time"] < 4])
    assert_examples(dataset["valid"], [x for x in examples if x["_time"] >= 5])


@pytest.mark.parametrize(
    ("splits", "words"),
    [
        ({"a": trajectories(0, 1), "b": trajectories(1)}, ["`a` and `b` share", "test.h5/00001"]),
        ({"a": trajectories(5)}, ["splits.a.series.trajectory", "5"]),
        ({"a": trajectories("00000")}, ["several trajectories", "00000"]),
        ({"a": trajectories("train.h5/0002")}, ["no trajectory", "train.h5/00002"]),
        ({"a": {"series": {"node": [0]}}}, ["splits.a.series", "'node'"]),
        ({"a": {"from": 20}}, ["splits.a", "no step"]),
        ({"a": {"path": "absent.h5"}}, ["splits.a", "absent.h5"]),
    ],
)
def test_mistakes_in_splits(workspace, folder, splits, words):
    with refused(*words):
        workspace.plan(folder / "*.h5", source=SOURCE, splits=splits)


def test_a_split_that_the_folder_lacks(workspace, folder):
    with refused("splits.valid", "train, test", "`path`"):
        workspace.plan(folder, source=SOURCE, splits={"valid": {}})


def save_days(workspace, name, days):
    time = np.datetime64("2020-01-01", "ns") + np.array(days) * np.timedelta64(1, "D")
    return workspace.save(xr.Dataset({"t2m": ("time", days)}, {"time": time}), name)


def test_files_of_one_series_are_joined_and_no_window_crosses_a_split(workspace):
    for name, days in {"a.nc": [0, 1, 2], "b.nc": [3, 4, 5], "c.nc": [6, 7], "d.nc": [8]}.items():
        save_days(workspace, name, days)
    splits = {"train": {}, "test": {"path": str(workspace.root / "b.nc")}}
    dataset = workspace.dataset(workspace.root / "*.nc", window={"size": 2}, splits=splits)
    assert windows(dataset["train"]) == [[0, 1], [1, 2], [6, 7], [7, 8]]
    assert windows(dataset["test"]) == [[3, 4], [4, 5]]
    assert sorted(example["_id"] for example in dataset["test"]) == [3, 4]
