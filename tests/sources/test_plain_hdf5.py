"""HDF5 files without dimension names."""

import h5py
import numpy as np
import pytest

from shardmill.sources.reads import read_box
from support.errors import refused
from support.trajectories import assert_holds, joined, opened, particles, write_hdf5


def named(workspace, *shapes: dict, **source) -> tuple[dict, list[str]]:
    """The dimensions that arrays of these shapes get, and the warnings."""
    runs = [{name: np.zeros(shape, int) for name, shape in each.items()} for each in shapes]
    found, warnings = opened(write_hdf5(workspace.root / "a.h5", runs), **source)
    variables = found[0].dataset.variables
    return {name: " ".join(each.dims) for name, each in variables.items()}, warnings


@pytest.mark.parametrize(("split", "steps"), [("train", 1214), ("valid", 405), ("test", 405)])
def test_lagrangebench_reads_as_h5py_does(public_data, split, steps):
    path = public_data / "lagrangebench_3D_LJ" / f"{split}.h5"
    found, warnings = opened(path)
    with h5py.File(path) as file:
        assert_holds(found, [{name: each[:] for name, each in file["00000"].items()}])
    assert dict(found[0].dataset.sizes) == {"time": steps, "node": 3, "dim": 3}
    assert warnings == []


def test_axes_are_named_by_their_lengths(workspace):
    expected = {
        "velocity": ((9, 5, 2), "time node dim"),
        "force": ((9, 5, 2), "time node dim"),
        "pressure": ((9, 5), "time node"),
        "energy": ((9,), "time"),
        "mesh_pos": ((5, 2), "node dim"),
        "node_type": ((1, 5, 1), "node_type_dim0 node node_type_dim2"),
        "edge_index": ((2, 7), "edge_index_dim0 edge"),
        "weights": ((7, 4), "edge weights_dim1"),
        "cells": ((6, 3), "cell cells_dim1"),
        "box": ((3,), "box_dim0"),
        "viscosity": ((), ""),
    }
    dims, warnings = named(workspace, {name: shape for name, (shape, _) in expected.items()})
    assert dims == {name: own for name, (_, own) in expected.items()}
    assert warnings == []


def test_a_grid_has_no_nodes(workspace):
    assert named(workspace, {"u": (5, 4, 3, 2)})[0] == {"u": "time u_dim1 u_dim2 u_dim3"}


def test_one_trajectory_with_as_many_nodes_as_steps_is_not_misread(workspace):
    shapes = [{"position": (4, nodes, 2), "mass": (nodes,)} for nodes in (4, 6)]
    assert named(workspace, *shapes) == ({"position": "time node dim", "mass": "node"}, [])


def test_as_many_nodes_as_steps_everywhere_gives_a_warning(workspace):
    shapes = {"position": (4, 4, 2), "mass": (4,), "particle_type": (4,)}
    dims, [warning] = named(workspace, shapes)
    assert (dims["mass"], dims["particle_type"]) == ("time", "node")
    assert "`mass`" in warning


def test_an_array_that_is_short_in_one_trajectory_gives_a_warning(workspace):
    shapes = [{"position": (6, 4, 2), "energy": (steps,)} for steps in (6, 6, 5)]
    _, [warning] = named(workspace, *shapes)
    assert "`energy` is taken to be static" in warning


def test_position_decides_a_tie(workspace):
    dims, [warning] = named(workspace, {"position": (6, 4, 2), "acceleration": (5, 4, 2)})
    assert dims["position"] == "time node dim"
    assert "`acceleration`" in warning


def test_another_tie_is_an_error_with_a_remedy(workspace):
    shapes = {"a": (6, 4), "b": (5, 4)}
    with refused("a.h5/00000", "`a`", "`b`", "source.variables"):
        named(workspace, shapes)
    assert named(workspace, shapes, variables=["b"])[0] == {"b": "time node"}


def test_an_array_named_time_is_the_clock(workspace):
    path = write_hdf5(workspace.root / "a.h5", [particles(steps=3)], time=[0, 6, 18])
    with h5py.File(path, "a") as file:
        file["time"].attrs["units"] = np.bytes_("hours since 1970-01-01")
    [found], _ = opened(path)
    assert found.timeline.times.tolist() == [0, 6 * 3600, 18 * 3600]


def test_values_are_decoded_but_have_no_default_fill(workspace):
    run = {"position": np.array([[1.0, -1.0], [9.969209968386869e36, 2.0]])}
    path = write_hdf5(workspace.root / "a.h5", [run])
    with h5py.File(path, "a") as file:
        file["00000/position"].attrs.update({"scale_factor": 2.0, "_FillValue": -1.0})
    assert_holds(opened(path)[0], [{"position": 2 * run["position"] * [[1, np.nan], [1, 1]]}])


def test_a_group_of_plain_files_is_joined_in_time(workspace):
    runs = [particles(0, steps=3), particles(3, steps=5)]
    paths = [write_hdf5(workspace.root / f"{i}.h5", {"run": run}) for i, run in enumerate(runs)]
    chunk = read_box(joined(path=paths, group="run"), {"time": slice(0, 8)})
    expected = np.concatenate([run["position"] for run in runs])
    np.testing.assert_array_equal(chunk["position"].values, expected)


def test_groups_without_trajectories_get_both_remedies(workspace):
    with refused("source.group", "source.trajectories: true"):
        joined(path=[write_hdf5(workspace.root / "a.h5", [particles()])])
