"""Trajectories that differ only in their values share a description, and blocks."""

import apache_beam as beam
import h5py
import numpy as np
import pytest

from shardmill.sources import lazy, twins
from support.chains import finish, read
from support.errors import refused
from support.trajectories import (
    SOURCE,
    as_dataset,
    assert_holds,
    opened,
    particles,
    write_hdf5,
    write_sequence_examples,
    write_tree,
)
from support.trajectory_loop import assert_examples, loop

RUNS = [particles(number, steps=5, nodes=(3, 4)[number % 2]) for number in range(6)]


def in_files(folder, runs):
    for number, run in enumerate(runs):
        as_dataset(run).to_netcdf(folder / f"run{number}.nc")
    return str(folder / "run*.nc")


@pytest.mark.parametrize(
    "write",
    [
        lambda folder, runs: write_hdf5(folder / "runs.h5", runs),
        lambda folder, runs: write_tree(folder / "runs.nc", runs),
        lambda folder, runs: write_sequence_examples(folder / "runs.tfrecord", runs),
        in_files,
    ],
    ids=["hdf5", "netcdf-groups", "tfrecord", "netcdf-files"],
)
def test_twins_share_a_view_and_keep_their_own_values(tmp_path, write):
    runs = [run | {"key": np.array(n)} for n, run in enumerate(RUNS)]
    found, _ = opened(write(tmp_path, runs))
    assert len({each.view for each in found}) == 2
    assert_holds(found, runs)


def test_other_times_packing_or_fills_make_no_twins(tmp_path):
    runs = [{"position": np.full((3, 2, 2), -999.0), "time": np.arange(3)} for _ in range(5)]
    runs[2]["time"] = np.arange(3) + 10
    with h5py.File(path := write_hdf5(tmp_path / "runs.h5", runs), "a") as file:
        file["00003/position"].attrs["scale_factor"] = 2.0
        del file["00004/position"]
        file.create_dataset("00004/position", data=runs[4]["position"], fillvalue=-999.0)
    found, _ = opened(path)
    assert [each.timeline.times[0] for each in found] == [0, 0, 10, 0, 0]
    firsts = [each.cells("position", {}).values[0, 0, 0] for each in found]
    np.testing.assert_array_equal(firsts, [-999, -999, -999, -1998, np.nan])


def test_packing_counts_beside_an_attribute_that_refers_to_an_array(tmp_path):
    for number in range(2):
        with h5py.File(tmp_path / f"run{number}.h5", "w") as file:
            array = file.create_dataset("position", data=np.ones((3, 2, 2), "int16"))
            array.attrs.update(scale_factor=number + 1.0, mesh=array.ref)
    found, _ = opened(tmp_path / "run*.h5")
    assert [each.cells("position", {}).values[0, 0, 0] for each in found] == [1, 2]


@pytest.mark.parametrize("name", ["runs.h5", "runs.nc"])
def test_large_twins_are_read_outside_the_library(tmp_path, monkeypatch, name):
    path = (write_tree if name.endswith(".nc") else write_hdf5)(tmp_path / name, RUNS)
    found, _ = opened(path)
    monkeypatch.setattr(twins, "_FEW_VALUES", 0)
    monkeypatch.delattr(lazy.Piece, "_raw")
    assert_holds(found, RUNS)


def test_each_twins_edges_are_checked(tmp_path):
    runs = [particles(number, edges=3) for number in range(3)]
    runs[2]["senders"][1] = 4
    with refused("runs.h5/00002", "edge 1 has node 4"):
        opened(write_hdf5(tmp_path / "runs.h5", runs))


def test_statistics_of_twins_are_pooled_or_their_own(workspace):
    statistics = {"variables": {"particle_type": {"per": ["trajectory"]}}}
    path = write_hdf5(workspace.root / "runs.h5", RUNS)
    dataset = workspace.dataset(path, source=SOURCE, statistics=statistics)
    assert_examples(dataset["train"], loop(RUNS, 3))
    values = np.concatenate([run["position"].ravel() for run in RUNS])
    assert float(dataset.statistics["position"]["std"]) == pytest.approx(values.std())
    means = [run["particle_type"].mean() for run in RUNS]
    assert dataset.statistics["particle_type"]["mean"] == pytest.approx(means)


def test_a_correction_to_one_twin_is_found_and_new_ones_are_appended(workspace):
    path = write_hdf5(workspace.root / "runs.h5", RUNS[:4])
    workspace.build(path, source=SOURCE)
    runs = [*RUNS, particles(6, steps=5, nodes=3)]
    write_hdf5(path, runs)
    assert workspace.plan(path, source=SOURCE).reasons == ["`train`: 9 examples are new"]
    workspace.build(path, source=SOURCE)
    assert_examples(workspace.open()["train"], loop(runs, 3))
    runs[2] = particles(9, steps=5, nodes=3)
    write_hdf5(path, runs)
    [reason] = workspace.plan(path, source=SOURCE).reasons
    assert "segment 1: `position` of runs.h5/00002 has changed" in reason


def test_a_users_step_sees_one_twin_at_a_time(workspace):
    def check(key, block):
        assert block.position.dims == ("time", "node", "dim")
        return key, block

    config = workspace.config(write_hdf5(workspace.root / "runs.h5", RUNS), source=SOURCE)
    finish(read(config) | beam.MapTuple(check))
    assert_examples(workspace.open()["train"], loop(RUNS, 3))
