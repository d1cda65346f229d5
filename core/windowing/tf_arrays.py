"""The ops' array namespace, in TensorFlow."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.ops.arrays import Namespace
from shardmill.store.lanes import ByLane, listed
from shardmill.store.ragged import Ragged


def tf_dtype(dtype: Any) -> Any:
    if isinstance(dtype, tf.DType):
        return dtype
    return tf.string if np.dtype(dtype).kind == "U" else tf.as_dtype(np.dtype(dtype))


class TensorFlowNamespace(Namespace):
    """Compiled code cannot raise, so `refuse` collects its flags for whoever runs the graph."""

    _library = tf.experimental.numpy

    # TensorFlow's NumPy functions promote types by rules of their own, and lack bfloat16.
    abs = staticmethod(tf.abs)
    argsort = staticmethod(tf.argsort)
    bitwise_and = staticmethod(tf.bitwise.bitwise_and)
    bitwise_xor = staticmethod(tf.bitwise.bitwise_xor)
    broadcast_to = staticmethod(tf.broadcast_to)
    copy = staticmethod(tf.identity)
    isfinite = staticmethod(tf.math.is_finite)
    isnan = staticmethod(tf.math.is_nan)
    reshape = staticmethod(tf.reshape)
    right_shift = staticmethod(tf.bitwise.right_shift)
    transpose = staticmethod(tf.transpose)
    where = staticmethod(tf.where)

    def __init__(self) -> None:
        self.refusals: list[tuple[Any, str]] = []

    def astype(self, x: Any, dtype: Any) -> Any:
        return tf.cast(x, tf_dtype(dtype)) if tf.is_tensor(x) else self.constant(x, dtype)

    def constant(self, value: Any, dtype: Any = None) -> Any:
        array = np.asarray(value, dtype.as_numpy_dtype if isinstance(dtype, tf.DType) else dtype)
        return tf.constant(array.astype(object) if array.dtype.kind == "U" else array)

    def entry(self, values: ByLane, lane: Any) -> Any:
        stack, index = listed(values), lane % len(values)
        if not isinstance(stack, Ragged):
            return tf.gather(self.constant(stack), index)
        starts = self.constant(stack.starts)
        flat = self.constant(stack.values)[starts[index] : starts[index + 1]]
        shaped = tf.reshape(flat, self.constant(stack.shapes)[index])
        return tf.ensure_shape(shaped, stack.shape[1:])

    def position(self, ascending: Any, value: Any) -> Any:
        return tf.searchsorted(ascending, value[None], out_type=tf.int64)[0]

    def arange(self, *bounds: Any, dtype: Any = np.int64) -> Any:
        return tf.range(*bounds, dtype=tf_dtype(dtype))

    def concatenate(self, arrays: Sequence[Any], axis: int = 0) -> Any:
        return tf.concat(list(arrays), axis)

    def take(self, x: Any, indices: Any, axis: int = 0) -> Any:
        return tf.gather(x, indices, axis=axis)

    def length(self, x: Any, axis: int = 0) -> Any:
        return tf.shape(x, tf.int64)[axis] if x.shape[axis] is None else x.shape[axis]

    def pad_with(self, x: Any, widths: Sequence[tuple[Any, Any]], value: Any) -> Any:
        if not widths:
            return x
        paddings = tf.stack([[self.astype(each, np.int64) for each in pair] for pair in widths])
        fill = tf.constant(value) if x.dtype == tf.string else self.constant(value, x.dtype)
        return tf.pad(x, paddings, constant_values=fill)

    def lookup(self, texts: Any, table: Mapping[str, int]) -> Any:
        if not table:
            return tf.fill(tf.shape(texts), tf.constant(-1, tf.int64))
        with tf.init_scope():
            entries = tf.lookup.KeyValueTensorInitializer(
                list(table), list(table.values()), tf.string, tf.int64
            )
            hashed = tf.lookup.StaticHashTable(entries, -1, experimental_is_anonymous=True)
        return hashed.lookup(tf.strings.strip(texts))

    def ragged(self, x: Any) -> Any:
        return tf.RaggedTensor.from_tensor(x)

    def in_numpy(self, function: Callable[..., list[Any]], arrays: Any, like: Any) -> list[Any]:
        def call(*values: Any) -> list[Any]:
            given = [np.asarray(each) for each in values]
            texts = (np.char.decode(x.astype("S")) if x.dtype.kind in "OS" else x for x in given)
            return [np.char.encode(x) if x.dtype.kind == "U" else x for x in function(*texts)]

        results = tf.nest.flatten(
            tf.numpy_function(call, arrays, [tf_dtype(x.dtype) for x in like])
        )
        for result, node in zip(results, like, strict=True):
            steps = arrays[0].shape[:1] if node.level.name == "STEP" else ()
            result.set_shape([*steps, *node.shape[len(steps) :]])
        return list(results)

    def refuse(self, flags: Any, message: str) -> None:
        self.refusals.append((tf.convert_to_tensor(flags), message))
