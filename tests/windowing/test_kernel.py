import numpy as np
import pytest
import tensorflow as tf

from shardmill import rolling_window_tensors
from support.errors import refused


def plain_windows(values, size, shift=1, stride=1) -> list:
    values, span = np.asarray(values).tolist(), (size - 1) * stride + 1
    return [values[s : s + span : stride] for s in range(0, len(values) - span + 1, shift)]


@pytest.mark.parametrize("window", [(1, 1, 1), (6, 2, 1), (3, 1, 4), (2, 5, 3), (10, 99, 1)])
def test_windows_are_those_of_a_plain_loop(window):
    values = np.arange(20).reshape(10, 2)
    found = rolling_window_tensors(tf.constant(values), *window)
    assert found.numpy().tolist() == plain_windows(values, *window)


def test_a_nest_keeps_its_structure_and_may_hold_text():
    text = tf.constant(["a", "bc", ""])
    found = rolling_window_tensors({"z": (np.arange(3), [text]), "a": np.ones(3, bool)}, size=2)
    assert tf.nest.map_structure(lambda tensor: tensor.numpy().tolist(), found) == {
        "z": ([[0, 1], [1, 2]], [[[b"a", b"bc"], [b"bc", b""]]]),
        "a": [[True, True], [True, True]],
    }


def test_text_alone_is_windowed():
    assert rolling_window_tensors(np.array(["a", "b"]), 2).numpy().tolist() == [[b"a", b"b"]]


@pytest.mark.parametrize("dtype", [">f4", ">f8", ">i2", ">u8", "u1", "f2", "c8"])
def test_values_and_type_stay_in_either_byte_order(dtype):
    found = rolling_window_tensors(np.arange(4).astype(dtype), 3).numpy()
    assert (found.dtype.name, found.tolist()) == (np.dtype(dtype).name, [[0, 1, 2], [1, 2, 3]])


@pytest.mark.parametrize("steps", [0, 1, 4])
def test_too_few_steps_give_no_window(steps):
    assert rolling_window_tensors(tf.zeros((steps, 2)), 3, stride=2).shape == (0, 3, 2)


def test_the_length_may_be_unknown_inside_tf_data():
    lengths = [7, 2, 0, 3]
    blocks = tf.data.Dataset.from_tensor_slices(lengths).map(tf.range)
    assert blocks.element_spec.shape.as_list() == [None]
    found = blocks.map(lambda block: rolling_window_tensors(block, 2, shift=3, stride=2))
    assert found.element_spec.shape.as_list() == [None, 2]
    expected = [plain_windows(range(length), 2, 3, 2) for length in lengths]
    assert [each.tolist() for each in found.as_numpy_iterator()] == expected


def test_unequal_lengths_are_refused_also_when_only_known_later():
    with refused("differ"):
        rolling_window_tensors((tf.range(4), tf.range(5)), 2)
    pairs = tf.data.Dataset.range(4, 5).map(lambda n: (tf.range(n + 1), tf.range(n)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="differ"):
        list(pairs.map(lambda *pair: rolling_window_tensors(pair, 2)))


@pytest.mark.parametrize("inputs", [{}, np.float32(1)])
def test_inputs_need_a_first_axis(inputs):
    with refused("first axis"):
        rolling_window_tensors(inputs, 1)


@pytest.mark.parametrize("name", ["size", "shift", "stride"])
@pytest.mark.parametrize("value", [0, -1, 1.5])
def test_a_bad_argument_is_named(name, value):
    with refused(name, str(value)):
        rolling_window_tensors(np.arange(4), **{"size": 2, name: value})
