import pickle

import numpy as np
import pytest
import xarray as xr

from shardmill import Concat
from support.errors import refused
from support.graphs import assert_holds, joined, one_step_pairs, simulations, write_folder

RUNS = simulations([(5, 4), (4, 6), (5, 1)])  # 2, 1 and 2 examples, of 7, 11 and 1 edges
PAIRS = one_step_pairs(RUNS, 3)
OPS = "split_targets | context_history | nodes_first"
PLAIN = {"source": {"trajectories": True}, "shuffle": False, "window": {"size": 4}}


@pytest.fixture(scope="module")
def source(space):
    return write_folder(space.root / "raw", RUNS)


@pytest.fixture(scope="module")
def split(space, source):
    return space.train(source, **PLAIN)


@pytest.fixture(scope="module")
def meshes(space):
    """One example each of 200 nodes and 1 cell, and of 100 nodes and 2 cells."""
    for name, nodes, cells in [("a", 200, [[0, 1, 199]]), ("b", 100, [[0, 1, 2], [2, 99, -1]])]:
        mesh = {
            "position": (("time", "node", "dim"), np.ones((3, nodes, 2))),
            "edge_index": (("end", "edge"), np.array([[0, 1, 2], [1, 2, nodes - 1]], np.uint8)),
            "length": ("edge", np.full(3, float(nodes))),
            "cells": (("cell", "corner"), np.array(cells, np.int16)),
            "area": ("cell", np.full(len(cells), float(nodes))),
        }
        space.save(xr.Dataset(mesh), f"meshes/{name}.nc")
    return space.train(space.root / "meshes/*.nc", **PLAIN | {"window": {"size": 3}})


def batches(split, size, collate="concat", **options) -> list[dict]:
    return list(split.loader(size, collate=collate, **{"shuffle": False, **options}))


@pytest.mark.parametrize("offset_edges", [True, False])
def test_batches_are_those_of_a_plain_loop(split, offset_edges):
    first, second = batches(split, 3, Concat(offset_edges), ops=OPS, remainder="keep")
    assert_holds(first, joined(PAIRS[:3], offset_edges))
    assert_holds(second, joined(PAIRS[3:], offset_edges))
    assert "_mask" not in first


def test_without_ops_nodes_are_joined_on_their_own_axis(split):
    [batch] = batches(split, 3)
    assert batch["position"].shape == (4, 14, 2)
    np.testing.assert_array_equal(batch["position"][:, 8:], RUNS[1]["position"])
    assert batch["step_context"].shape == (3, 4, 3)
    assert batch["key"].tolist() == [10, 10, 11]


@pytest.mark.parametrize("collate", ["concat", Concat(nodes=20), Concat(nodes=15, edges=30)])
@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_every_edge_stays_in_its_own_graph(split, collate, remainder):
    for batch in batches(split, 3, collate, remainder=remainder, shuffle=True, epochs=4):
        numbers = np.arange(len(batch["_id"]))
        of_node = numbers.repeat(batch["n_particles_per_example"])
        of_edge = numbers.repeat(batch["n_edges_per_example"])
        assert len(of_node) == len(batch["particle_type"]) == batch["position"].shape[1]
        assert of_node[batch["senders"]].tolist() == of_edge.tolist()
        assert of_node[batch["receivers"]].tolist() == of_edge.tolist()


def test_one_more_graph_takes_the_padding(split):
    first, last = batches(split, 3, Concat(nodes=16, edges=25), ops=OPS, remainder="pad")
    assert {key: x.shape for key, x in first.items()} == {key: x.shape for key, x in last.items()}
    assert first["n_particles_per_example"].tolist() == [4, 4, 6, 2]
    assert first["n_edges_per_example"].tolist() == [7, 7, 11, 0]
    assert last["n_particles_per_example"].tolist() == [1, 1, 14, 0]
    assert last["n_edges_per_example"].tolist() == [1, 1, 23, 0]
    assert last["_mask"].tolist() == [True, True, False, False]
    assert last["_id"].tolist() == [split[3]["_id"], split[4]["_id"], -1, -1]
    assert last["_node_mask"].tolist() == [True] * 2 + [False] * 14
    assert last["_edge_mask"].tolist() == [True] * 2 + [False] * 23
    assert last["senders"].tolist() == [0, 1] + [2] * 23
    for key in ("position", "target", "step_context"):
        np.testing.assert_array_equal(last[key][:2], joined(PAIRS[3:])[key])
        assert not last[key][2:].any()


def test_without_totals_a_padded_remainder_repeats_a_graph_and_masks_it(split):
    last = batches(split, 3, ops=OPS, remainder="pad")[-1]
    assert_holds(last, joined([PAIRS[3], PAIRS[4], PAIRS[4]]))
    assert last["_node_mask"].tolist() == last["_edge_mask"].tolist() == [True, True, False]
    assert last["_id"][-1] == -1


@pytest.mark.parametrize(("collate", "nodes"), [("concat", []), (Concat(nodes=9, edges=12), [9])])
def test_a_replica_without_an_example_gets_an_empty_batch(split, collate, nodes):
    full, empty = batches(split, 1, collate, ops=OPS, replicas_per_worker=2)[:2]
    assert empty["n_particles_per_example"].tolist() == nodes
    assert empty["position"].shape == (sum(nodes), 3, 2)
    assert {key: x.dtype for key, x in empty.items()} == {key: x.dtype for key, x in full.items()}


def test_cells_and_narrow_indices_are_shifted(meshes):
    [batch] = batches(meshes, 2)
    assert batch["edge_index"].tolist() == [[0, 1, 2, 200, 201, 202], [1, 2, 199, 201, 202, 299]]
    assert batch["cells"].tolist() == [[0, 1, 199], [200, 201, 202], [202, 299, -1]]
    assert batch["length"].tolist() == [200] * 3 + [100] * 3
    assert batch["area"].tolist() == [200, 100, 100]
    assert batch["n_edges_per_example"].tolist() == [3, 3]
    [padded] = batches(meshes, 2, Concat(nodes=301, edges=7))
    assert padded["edge_index"][:, -1].tolist() == [300, 300]
    assert padded["cells"].tolist() == batch["cells"].tolist()


def test_each_part_is_joined(space, source):
    parts = {"inputs": {"offsets": [-2, -1, 0]}, "targets": {"offsets": [1]}}
    parted = space.train(source, **PLAIN | {"window": {"parts": parts}})
    [batch], expected = batches(parted, 5, ops="nodes_first"), joined(PAIRS)
    assert_holds(batch, {"inputs/position": expected["position"], "senders": expected["senders"]})
    assert_holds(batch, {"targets/position": expected["target"]})


@pytest.mark.parametrize(
    ("collate", "options", "nodes"),
    [
        ("concat", {"remainder": "keep", "ops": OPS}, None),
        ("concat", {"remainder": "pad"}, None),
        (Concat(nodes=16, edges=30), {"remainder": "pad", "ops": OPS}, 16),
    ],
)
def test_tensorflow_and_pytorch_get_the_loaders_batches(split, collate, options, nodes):
    expected = batches(split, 3, collate, **options)
    in_tf = split.to_tf(3, collate=collate, shuffle=False, **options)
    in_torch = split.to_torch(3, collate=collate, shuffle=False, **options)
    in_torch = pickle.loads(pickle.dumps(in_torch))
    for batch, first, second in zip(expected, in_tf, in_torch, strict=True):
        assert batch.keys() == first.keys() == second.keys()
        assert_holds(first, batch)
        assert_holds(second, batch)
    assert in_tf.element_spec["particle_type"].shape.as_list() == [nodes]
    assert all(x.shape.is_fully_defined() for x in in_tf.element_spec.values()) == bool(nodes)


def test_a_batch_that_does_not_fit_is_refused(split):
    with refused("nodes=14", "at least 15"):
        batches(split, 3, Concat(nodes=14))
    with refused("edges=24", "25 edges"):
        batches(split, 3, Concat(nodes=15, edges=24))


def test_trajectories_of_different_lengths_are_not_joined(space, source):
    whole = space.train(source, **PLAIN | {"window": {"size": "all"}})
    assert batches(whole, 1)[1]["position"].shape == (4, 6, 2)
    with refused("`position`", "batch_size=1"):
        batches(whole, 2)


def test_mistaken_options_are_refused(split):
    with refused("nodes= too"):
        Concat(edges=5)
    with refused("nodes", "1.5"):
        Concat(nodes=1.5)
    with refused("offset_edges"):
        Concat(100, 200)
    with refused("no edges"):
        batches(split, 1, Concat(nodes=9, edges=9), ops="drop('senders', 'receivers')")
    with refused("no key has a dimension of nodes"):
        batches(split, 1, ops="keep('key')")
    with refused('collate="concat"'):
        batches(split, 3, "stack")
