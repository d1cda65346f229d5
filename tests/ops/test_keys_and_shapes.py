import numpy as np
import pytest
import tensorflow as tf

from shardmill.ops.graph import Level
from shardmill.windowing.tf_arrays import TensorFlowNamespace
from support.errors import refused

A, B = [[1], [2]], [[3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("keep('a')", {"a": A}),
        ("drop('a', '_id')", {"b": B}),
        ("flatten", {"a": A, "b": B}),
        ("copy('a', 'c') | clip(2, key='a')", {"a": [[2], [2]], "b": B, "c": A}),
        ("copy('_id', 'c') | keep('c')", {"c": 7}),
        ("squeeze_last_dim(key='a')", {"a": [1, 2], "b": B}),
        ("reshape([-1], key='b')", {"a": A, "b": [3, 4, 5, 6]}),
        ("reshape((2, 1, 2), inkey='b', outkey='a')", {"a": [[[3, 4]], [[5, 6]]], "b": B}),
        ("concat(['b', 'a'])", {"a": A, "b": [[3, 4, 1], [5, 6, 2]]}),
        ("copy('a', 'b') | concat('*', 'c', 0) | keep('c')", {"c": [[1], [2], [1], [2]]}),
        ("setdefault('a', 9)", {"a": A, "b": B}),
        ("setdefault('c', [0.5, 1])", {"a": A, "b": B, "c": [0.5, 1]}),
    ],
)
def test_results(bench, text, expected):
    assert bench.lists(text, a=A, b=B) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("[None, 4]", [[1, 0, 0, 0]]),
        ("[None, 4], 9, 'before'", [[9, 9, 9, 1]]),
        ("[None, 4], where='both'", [[0, 1, 0, 0]]),
        ("[2, None], -1", [[1], [-1]]),
    ],
)
def test_pad_to_shape(bench, arguments, expected):
    result = bench.run(f"pad_to_shape({arguments}, key='x')", x=np.int16([[1]]))["x"]
    np.testing.assert_array_equal(result, np.int16(expected), strict=True)


def test_setdefault_gives_each_empty_axis_length_one(bench):
    assert bench.lists("setdefault('x', 9)", x=np.zeros((2, 0), "int32")) == {"x": [[9], [9]]}
    assert bench.lists("choice(0) | setdefault('x', 9)", x=[1.0, 2]) == {"x": [9]}


def test_a_copy_has_memory_of_its_own(bench):
    result = bench.numpy("copy('x', 'y')", x=[1.0])
    result["y"][0] = 5
    assert result["x"].tolist() == [1]


def test_rag_tensor_has_a_new_leading_axis(bench):
    program = bench.program("rag_tensor", "tensorflow", x=[1.0, 2])
    [leaf] = program.inputs([output := program.outputs["x"]], Level.STEP)
    result = output.compute(TensorFlowNamespace(), {leaf: tf.constant([1.0, 2])})
    assert isinstance(result, tf.RaggedTensor)
    assert result.to_list() == [[1, 2]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rag_tensor(key='a')", "tf_examples"),
        ("keep('c')", "no key 'c'"),
        ("drop('*')", "no key is left"),
        ("squeeze_last_dim(key='b')", "does not end in 1"),
        ("concat(['a', 'b'], axis=0)", "shapes differ"),
        ("concat(['a', 'b'], axis=2)", "no axis 2"),
        ("cast('int8', key='a') | concat(['a', 'b'])", "types differ"),
        ("pad_to_shape([2, 1], key='b')", "does not fit"),
        ("pad_to_shape([2], key='b')", "does not fit"),
        ("pad_to_shape([2, 3], 0.5, key='b')", "whole"),
        ("pad_to_shape([2, 3], '1', key='b')", "does not suit"),
        ("setdefault('c', 'text')", "lookup"),
    ],
)
def test_mistakes(bench, text, words):
    with refused(words):
        bench.program(text, a=A, b=B)


def test_a_pad_value_that_the_type_cannot_hold_is_refused(bench):
    with refused("300 does not fit `x`"):
        bench.run("pad_to_shape([4], 300, key='x')", x=np.uint8([1]))
