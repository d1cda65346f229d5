"""The loader as a tf.data.Dataset."""

import os

import numpy as np
import pytest
import tensorflow as tf

from shardmill.reading.adapters import tf_data
from support.errors import refused
from support.sources import counting_source
from support.stored import flip_a_byte
from support.tf_jobs import first_values, job_split, three_replicas, two_workers


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return job_split(tmp_path_factory)


def batches(dataset) -> list:
    return list(dataset.as_numpy_iterator())


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"shuffle": False},
        {"seed": 3, "epochs": 2, "remainder": "pad"},
        {"remainder": "keep", "replicas_per_worker": 7},
        {"worker_index": 1, "worker_count": 2, "policy": "file", "remainder": "keep"},
        {"ops": "time_features | cast('bfloat16', key='t2m')"},
        {"epochs": 0},
    ],
    ids=str,
)
def test_it_gives_the_loaders_batches_on_every_pass(split, arguments):
    dataset, expected = split.to_tf(5, **arguments), list(split.loader(5, **arguments))
    assert len(dataset) == len(expected)
    np.testing.assert_equal(batches(dataset), expected)
    np.testing.assert_equal(batches(dataset), expected)


@pytest.mark.parametrize(
    ("size", "arguments", "rows"),
    [
        (5, {}, 5),
        (5, {"remainder": "pad"}, 5),
        (5, {"remainder": "keep"}, None),
        (6, {"remainder": "keep"}, 6),
        (6, {"worker_count": 2}, 3),
        (5, {"worker_count": 2}, None),
    ],
)
def test_the_batch_dimension_is_static_where_all_batches_are_equal(split, size, arguments, rows):
    spec = split.to_tf(size, **arguments).element_spec
    assert spec["t2m"] == tf.TensorSpec([rows, 3], tf.float32)
    assert spec["_id"] == tf.TensorSpec([rows], tf.int64)


def test_without_end_it_goes_on_past_an_epoch(split):
    dataset = split.to_tf(8, epochs=None)
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    np.testing.assert_equal(batches(dataset.take(9)), list(split.loader(8, epochs=3)))


@pytest.mark.parametrize(
    "arguments",
    [
        {"replicas_per_worker": 2},
        {"worker_index": 2, "worker_count": 3, "policy": "file", "remainder": "keep"},
    ],
    ids=str,
)
def test_a_state_gives_the_rest_and_its_length(split, arguments):
    loader = split.loader(10, epochs=2, **arguments)
    seen = [(batch, loader.state_dict()) for batch in loader]
    for count, (_, state) in enumerate(seen, 1):
        dataset = split.to_tf(10, epochs=2, state=state, **arguments)
        assert len(dataset) == len(seen) - count
        np.testing.assert_equal(batches(dataset), [batch for batch, _ in seen[count:]])


def test_a_state_of_another_seed_is_refused_at_once(split):
    with refused("seed"):
        split.to_tf(4, seed=1, state=split.loader(4).state_dict())


def test_an_input_context_gives_the_workers_and_replicas(split):
    context = tf.distribute.InputContext(2, 1, num_replicas_in_sync=4)
    expected = split.loader(8, worker_index=1, worker_count=2, replicas_per_worker=2)
    np.testing.assert_equal(batches(split.to_tf(8, input_context=context)), list(expected))
    with refused("input_context", "worker_index"):
        split.to_tf(8, input_context=context, worker_index=0)


@pytest.mark.parametrize("container", [tuple, list])
def test_a_collate_function_decides_the_structure(split, container):
    def collate(examples):
        stacked = np.stack([example["t2m"] for example in examples])
        return container([{"x": stacked[:, :2]}, [float(row[2]) for row in stacked]])

    dataset = split.to_tf(4, collate=collate)
    assert dataset.element_spec == ({"x": tf.TensorSpec([4, 2])}, tf.TensorSpec([4], tf.float64))
    np.testing.assert_equal(batches(dataset), list(split.loader(4, collate=collate)))


@pytest.mark.parametrize("damage", [flip_a_byte, lambda file: os.truncate(file, 100)])
def test_damage_is_an_error_that_names_the_file(workspace, damage):
    split = workspace.train(counting_source(10), output={"shards": 2})
    damage(split.files[1])
    with pytest.raises(tf.errors.OpError) as caught:
        batches(split.to_tf(4))
    assert split.files[1] in caught.value.message


@pytest.mark.slow
def test_mirrored_replicas_get_the_loaders_batches_in_turn(split, tmp_path_factory):
    seen = three_replicas(tmp_path_factory)
    expected = list(map(first_values, split.loader(7, replicas_per_worker=3)))
    assert seen["to_tf"] == [expected[0:3], expected[3:6], expected[6:9]]
    assert (len(seen["sums"]), sum(seen["sums"])) == (3, sum(range(24)))


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["file", "data"])
def test_each_of_two_workers_gets_its_loaders_batches(split, tmp_path_factory, policy):
    for index, seen in enumerate(two_workers(tmp_path_factory)):
        loader = split.loader(6, worker_index=index, worker_count=2, policy=policy)
        assert seen[policy] == [[first_values(batch)] for batch in loader]


@pytest.mark.slow
def test_two_workers_reduce_over_each_example_once(tmp_path_factory):
    first, second = two_workers(tmp_path_factory)
    assert first["sums"] == second["sums"]
    assert (len(first["sums"]), sum(first["sums"])) == (5, sum(range(24)))


@pytest.mark.slow
def test_a_strategy_does_not_shard_it_again(tmp_path_factory):
    for seen in two_workers(tmp_path_factory):
        values = [value for (batch,) in seen["not sharded again"] for value in batch]
        assert sorted(values) == list(range(24))


@pytest.mark.parametrize("ops", [None, "normalize"])
@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_a_batch_reaches_tensorflow_without_a_copy(workspace, monkeypatch, layout, ops):
    source = counting_source(6, cells=2**14)
    split = workspace.train(source, statistics=True, output={"layout": layout})
    made, shared = [], tf_data._shared
    monkeypatch.setattr(tf_data, "_shared", lambda x: made.append(x) or shared(x))
    [batch] = split.to_tf(4, ops=ops)
    [array] = (each for each in made if each.ndim == 3)
    assert np.from_dlpack(batch["t2m"]).ctypes.data == array.ctypes.data
