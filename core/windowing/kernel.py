"""The TensorFlow kernel: it gathers windows, or cuts large ones in place."""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.basics.checks import require_at_least
from shardmill.basics.errors import ShardmillError
from shardmill.basics.memory import ALIGNMENT
from shardmill.windowing import devices

_tracing = threading.Lock()


def _take_windows(block: Any, starts: Any, offsets: Any) -> Any:
    steps = starts[:, None] + offsets[None, :]
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, steps), block)


@functools.lru_cache(maxsize=64)
def _compiled(*shapes_and_types: tuple[Any, Any]) -> Any:
    """A function for each, as TensorFlow warns when one is retraced."""
    *block, starts, offsets = itertools.starmap(tf.TensorSpec, shapes_and_types)
    function = tf.function(functools.partial(_take_windows), jit_compile=True, autograph=False)
    return function.get_concrete_function(block, starts, offsets)


def _take_compiled(block: list[Any], starts: Any, offsets: Any) -> Any:
    with _tracing:
        function = _compiled(*((tuple(x.shape), x.dtype) for x in (*block, starts, offsets)))
    return function(block, starts, offsets)


def _tensor(value: Any) -> Any:
    """A build calls the gather for each tile, and TensorFlow's own checks hold the GIL for long."""
    return value if isinstance(value, tf.Tensor) else tf.convert_to_tensor(value)


def _indices(value: Any) -> Any:
    tensor = _tensor(value)
    return tensor if tensor.dtype == tf.int32 else tf.cast(tensor, tf.int32)


def gather(block: Any, starts: Any, offsets: Any) -> Any:
    """Cuts windows from a tensor, or any nest of tensors, shaped `[T, ...]`.

    Returns `[len(starts), len(offsets), ...]`, where entry `[s, j]` is step
    `starts[s] + offsets[j]`. XLA clamps a step that lies outside the block, so callers check.
    """
    starts, offsets = _indices(starts), _indices(offsets)
    tensors = list(map(_tensor, tf.nest.flatten(block)))
    is_text = [tensor.dtype == tf.string for tensor in tensors]  # which XLA cannot gather
    numeric = [tensor for tensor, text in zip(tensors, is_text, strict=True) if not text]
    compiled = iter(_take_compiled(numeric, starts, offsets) if numeric else ())
    results = [
        _take_windows(tensor, starts, offsets) if text else next(compiled)
        for tensor, text in zip(tensors, is_text, strict=True)
    ]
    if not tf.executing_eagerly():
        for result, tensor in zip(results, tensors, strict=True):
            result.set_shape([starts.shape[0], offsets.shape[0], *tensor.shape[1:]])
    return tf.nest.pack_sequence_as(block, results)


def as_tensors(inputs: Any) -> tuple[Any, Any]:
    """A nest as tensors, and their common length: a number, or a tensor where it is unknown."""

    def convert(value: Any) -> Any:
        if isinstance(value, np.ndarray):  # TensorFlow would misread big-endian bytes
            value = value.astype(value.dtype.newbyteorder("="), copy=False)
        return tf.convert_to_tensor(value)

    tensors = tf.nest.map_structure(convert, inputs)
    flat = tf.nest.flatten(tensors)
    if not flat or any(tensor.shape.rank == 0 for tensor in flat):
        raise ShardmillError("Windows need tensors that have a first axis to run along.")
    lengths = {tensor.shape[0] for tensor in flat}
    if len(lengths - {None}) > 1:
        raise ShardmillError(f"The tensors differ in their number of steps: {lengths}.")
    if None not in lengths:
        return tensors, lengths.pop()
    unknown = tf.stack([tf.shape(tensor)[0] for tensor in flat])
    tf.debugging.assert_equal(unknown, unknown[0], "The tensors differ in their number of steps.")
    return tensors, unknown[0]


def rolling_window_tensors(inputs: Any, /, size: int, shift: int = 1, stride: int = 1) -> Any:
    """Cuts every window from a tensor, or any nest of tensors, shaped `[T, ...]`.

    Returns `[S, size, ...]`, where window `s` holds the steps `s * shift + j * stride`.

    >>> rolling_window_tensors(tf.range(10), size=6, shift=2).numpy()[:, 0]
    array([0, 2, 4], dtype=int32)
    """
    require_at_least(1, size=size, shift=shift, stride=stride)
    tensors, steps = as_tensors(inputs)
    room = steps - (size - 1) * stride
    if tf.is_tensor(room):
        starts = tf.range(0, tf.maximum(room, 0), shift)
    else:
        starts = np.arange(0, room, shift)
    return gather(tensors, starts, np.arange(size) * stride)


def gather_on(device: str, block: dict[Any, Any], starts: np.ndarray, offsets: Any) -> Any:
    """As `gather`, with each tensor cut where it lies, so that only the indices travel."""
    places: dict[str, list[Any]] = {}
    for key, tensor in block.items():
        places.setdefault(devices.home(tensor.dtype, device), []).append(key)
    indices, windows = (starts.astype(np.int32), np.array(offsets, np.int32)), dict(block)
    for place, keys in places.items():
        with on(place):
            windows |= zip(keys, gather([block[key] for key in keys], *indices), strict=True)
    return windows


def large_windows(tensor: Any, offsets: Any) -> Callable[[np.ndarray], Any]:
    """From starts to their windows, on the host. Large steps gain nothing from XLA.

    Windows that follow each other end to end are a slice in another shape, and TensorFlow copies
    for neither. So each of the window's phases is cut once, and any window is a row of one.
    """
    size, first, (steps, *cells) = len(offsets), offsets[0], tensor.shape
    is_aligned = not math.prod(cells) * tensor.dtype.size % ALIGNMENT  # or a slice is a copy

    def gathered(starts: np.ndarray) -> np.ndarray:
        wanted = starts[:, None] + offsets
        with on(devices.HOST):
            return to_numpy(tf.raw_ops.GatherV2(params=tensor, indices=wanted, axis=0))

    @functools.cache
    def from_step(phase: int) -> np.ndarray:
        count = (steps - phase) // size
        begin, sizes = [phase, *(0 for _ in cells)], [count * size, *cells]
        with on(devices.HOST):
            whole = tf.raw_ops.Slice(input=tensor, begin=begin, size=sizes)
            return to_numpy(tf.raw_ops.Reshape(tensor=whole, shape=[count, size, *cells]))

    def in_place(starts: np.ndarray) -> list[np.ndarray]:
        return [from_step(step % size)[step // size] for step in (starts + first).tolist()]

    return in_place if is_aligned and list(offsets) == [*range(first, first + size)] else gathered


def share(array: np.ndarray, device: str) -> Any:
    """A tensor on the device. On the CPU it uses the array's memory, so leave the array alone."""
    # DLPack gives a tensor on the host, whatever the device. The identity is the one copy.
    tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__()) if array.size else array
    with on(devices.home(tf.as_dtype(array.dtype), device)):
        return tf.identity(tensor)


def on(device: str) -> contextlib.AbstractContextManager[None]:
    """Places this thread's operations."""
    return tf.device(device)


def to_numpy(tensor: Any) -> np.ndarray:
    """A read-only array. On the CPU it uses the tensor's memory, where `.numpy()` would copy.

    From a GPU, TensorFlow's buffer protocol copies once, without the GIL.
    """
    if tensor.dtype == tf.bfloat16 or not tensor.shape.num_elements():  # these have no buffer
        return np.asarray(tensor.numpy())
    return np.asarray(memoryview(tensor))


def from_numpy(array: np.ndarray) -> Any:
    return tf.constant(array.astype(object) if array.dtype.kind in "UT" else array)
