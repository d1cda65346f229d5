"""A split as a graph of TensorFlow's own ops."""

import os
from pathlib import Path

import fsspec
import numpy as np
import pytest
import tensorflow as tf

import shardmill
from support.errors import refused
from support.sources import counting_source
from support.stored import flip_a_byte, stored_order
from support.tf_jobs import job_split, three_replicas, two_workers
from support.workspace import Workspace

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
]


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return job_split(tmp_path_factory)


@pytest.fixture(scope="module")
def stations(tmp_path_factory):
    source = counting_source(6, members=2, cells=4).assign(height=("member", [5.0, 50.0]))
    return Workspace(tmp_path_factory.mktemp("w")).train(
        source.assign_coords(town=("member", ["Oslo", "Tromsø"])),
        source={"series_dims": ["member"]},
        statistics={"per": ["member"]},
        output={"shards": 3},
    )


def assert_same(dataset, expected):
    found, expected = list(dataset.as_numpy_iterator()), list(expected)
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        for key in one:
            np.testing.assert_array_equal(one[key], other[key], key, strict=True)


def test_examples_come_in_stored_order_with_static_shapes(split):
    assert_same(split.tf_examples(), split)
    assert split.tf_examples().element_spec["t2m"] == tf.TensorSpec([3], tf.float32)


def test_every_dtype_comes_back(workspace):
    values = np.array([0, 1, -1, 100])  # -1 is the largest value of an unsigned type
    source = counting_source(4).assign({f"as_{x}": ("time", values.astype(x)) for x in DTYPES})
    split = workspace.train(source, preprocess="cast('bfloat16', key='t2m')")
    assert {each.dtype for each in split.schema.values()} == {*DTYPES, "bfloat16"}
    assert_same(split.tf_examples(), split)
    assert_same(split.to_tf(2), split.loader(2))


def test_values_per_series_come_with_each_example(stations):
    assert {float(each["height"]) for each in stations.tf_examples()} == {5, 50}
    assert_same(stations.tf_examples(), stations)


def test_shapes_may_vary(workspace):
    split = workspace.train(counting_source(20), preprocess="choice([1, 3], key='t2m')")
    assert {len(example["t2m"]) for example in split} == {1, 2, 3}
    assert split.tf_examples().element_spec["t2m"].shape.as_list() == [None]
    assert_same(split.tf_examples(), split)


@pytest.mark.parametrize(
    "ops",
    [
        "normalize(key='t2m') | cast('float16', key='t2m')",
        "time_features | drop('height')",
        "coarsen(cell=2) | difference(key='t2m')",
        "choice([1, 3], key='t2m') | pad_to_shape([4, None], key='t2m')",
        "choice_no_replacement(key='t2m')",
        "onehot(2, key='_series', key_result='hot')",
    ],
)
def test_ops_agree_with_the_numpy_loader(stations, ops):
    loader = stations.loader(1, shuffle=False, seed=5, epochs=2, ops=ops)
    second_epoch = list(loader)[len(stations) :]
    dataset = stations.tf_examples(ops, seed=5, epoch=1).batch(1)
    for found, expected in zip(dataset.as_numpy_iterator(), second_epoch, strict=True):
        assert found.keys() == expected.keys()
        for key in found:
            np.testing.assert_allclose(found[key], expected[key], 1e-6, 1e-6, strict=True)


def test_an_op_refuses_a_value_as_it_does_in_numpy(stations):
    with pytest.raises(tf.errors.InvalidArgumentError, match="t2m"):
        list(
            stations.tf_examples("value_range(0, 1000, 0, 1, key='t2m') | cast('int8', key='t2m')")
        )


def test_rag_tensor_gives_a_ragged_tensor(split):
    example = next(iter(split.tf_examples("rag_tensor(key='t2m')")))
    assert example["t2m"].to_list() == [split[0]["t2m"].tolist()]


def test_text_comes_as_strings(stations):
    ops, towns = "copy('town', 'name')", {b"Oslo", "Tromsø".encode()}
    assert {each["name"].numpy() for each in stations.tf_examples(ops)} == towns
    assert {each["name"].numpy()[0] for each in stations.to_tf(1, ops=ops)} == towns
    assert {each["name"][0].encode() for each in stations.loader(1, ops=ops)} == towns


def test_lookup_turns_text_into_numbers(stations, tmp_path):
    (tmp_path / "towns.txt").write_text("Bergen\nTromsø\n", encoding="utf-8")
    dataset = stations.tf_examples(f"lookup('{tmp_path}/towns.txt', key='town')")
    assert {(int(each["_series"]), int(each["town"])) for each in dataset} == {(0, -1), (1, 1)}


@pytest.mark.parametrize("output", [{"compression": "zstd"}, {"format": "array_record"}], ids=str)
def test_other_formats_are_pointed_to_to_tf(workspace, output):
    split = workspace.train(counting_source(6), output=output)
    with refused(*output.values(), "to_tf"):
        split.tf_examples()
    assert_same(split.to_tf(2), split.loader(2))


def test_a_file_system_that_tensorflow_lacks_is_pointed_to_to_tf(split, tmp_path):
    memory, copy = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    root = next(each for each in Path(split.files[0]).parents if each.name == "out")
    memory.put(str(root), copy, recursive=True)
    with refused("memory://", "to_tf"):
        shardmill.open_dataset(copy)["train"].tf_examples()
    memory.rm(copy, recursive=True)


def cut_between_records(file):
    os.truncate(file, os.path.getsize(file) // 2)


def cut_in_a_record(file):
    os.truncate(file, os.path.getsize(file) - 1)


def flip_the_last_bit(file):
    content = Path(file).read_bytes()
    Path(file).write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def test_a_short_file_is_refused_at_once(workspace):
    split = workspace.train(counting_source(10), output={"shards": 2})
    cut_between_records(split.files[1])
    with refused(split.files[1]):
        split.tf_examples()


@pytest.mark.parametrize(
    "damage", [flip_a_byte, flip_the_last_bit, cut_between_records, cut_in_a_record, os.remove]
)
def test_damage_that_the_graph_meets_is_an_error_that_names_the_file(workspace, damage):
    split = workspace.train(counting_source(14), output={"shards": 3})
    expected, dataset, seen = stored_order(split), split.tf_examples(), []
    damage(split.files[1])
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        seen.extend(float(example["t2m"][0]) for example in dataset)
    assert split.files[1] in caught.value.message
    assert 4 <= len(seen) < 8
    assert seen == expected[: len(seen)]


def test_tensorflow_can_find_the_batch_size(split):
    variant = tf.data.experimental.to_variant(split.tf_examples("time_features").batch(4))
    assert tf.raw_ops.ComputeBatchSize(input_dataset=variant) == 4


@pytest.mark.slow
@pytest.mark.parametrize(("case", "sizes"), [("size found", [2, 1, 1]), ("size hidden", [2, 2, 0])])
def test_four_examples_are_rebatched_for_three_replicas(split, tmp_path_factory, case, sizes):
    steps = three_replicas(tmp_path_factory)[case]
    assert [list(map(len, step)) for step in steps] == [sizes] * 6
    assert [value for step in steps for batch in step for value in batch] == stored_order(split)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "run"), [("FILE", 6), ("AUTO", 6), ("DATA", 2), ("HINT", 1), ("OFF", None)]
)
def test_two_workers_take_turns_by_shard_half_batch_or_example(
    split, tmp_path_factory, policy, run
):
    order = stored_order(split)
    for index, seen in enumerate(two_workers(tmp_path_factory)):
        expected = [x for at, x in enumerate(order) if not run or at // run % 2 == index]
        assert [value for (batch,) in seen[policy] for value in batch] == expected


@pytest.mark.slow
def test_it_runs_on_two_workers_of_the_data_service(tmp_path_factory):
    seen = two_workers(tmp_path_factory)[0]
    assert seen["service DYNAMIC"] == list(range(24))
    assert seen["service OFF"] == sorted(2 * list(range(24)))
