"""A stored split as a `tf.data.Dataset`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.basics.errors import ShardmillError
from shardmill.basics.memory import is_aligned
from shardmill.ops.arrays import HOST
from shardmill.ops.program import Program
from shardmill.ops.users import nested
from shardmill.reading.loader import Loader, Place
from shardmill.reading.read_ops import calls_of, context_of
from shardmill.reading.views import StoredView
from shardmill.store.lanes import lane_of
from shardmill.store.records import SHAPE_PREFIX
from shardmill.store.schema import Feature, in_records
from shardmill.windowing.tf_arrays import TensorFlowNamespace, tf_dtype

_SIGNED = {"uint32": tf.int32, "uint64": tf.int64}  # decode_raw lacks these
_plain = tf.autograph.experimental.do_not_convert


def without_auto_sharding(dataset: Any) -> Any:
    """For a dataset that is one worker's share already."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)


def from_loader(loader: Loader) -> Any:
    start = loader._next_start

    def batches() -> Iterator[Any]:
        for _, batch in loader._batches(start):
            yield tf.nest.map_structure(_shared, _with_tuples(batch))

    dataset = tf.data.Dataset.from_generator(batches, output_signature=_signature(loader))
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(_cardinality(loader, start)))
    return without_auto_sharding(dataset.prefetch(2))


def _shared(value: Any) -> Any:
    """A tensor on the array's own memory, where TensorFlow allows that. It copies any other."""
    if isinstance(value, np.ndarray) and value.size and is_aligned(value):
        if value.dtype.name == "bfloat16":
            return tf.bitcast(_shared(value.view(np.int16)), tf.bfloat16)
        if value.dtype.kind in "fiu":
            return tf.experimental.dlpack.from_dlpack(value.__dlpack__())
    return value


def _cardinality(loader: Loader, start: Place) -> int:
    if loader._epochs is None:
        return int(tf.data.INFINITE_CARDINALITY) if loader._schedule.own_steps else 0
    return loader._count_from(start)


def _with_tuples(batch: Any) -> Any:
    """tf.data has no lists of arrays, which a collate function may well return."""
    if isinstance(batch, dict):
        return {key: _with_tuples(value) for key, value in batch.items()}
    if type(batch) is list and all(map(np.isscalar, batch)):
        return np.asarray(batch)
    return tuple(map(_with_tuples, batch)) if type(batch) in (list, tuple) else batch


def _signature(loader: Loader) -> Any:
    schedule = loader._schedule
    if callable(loader._collate):  # only a batch can show what the function makes
        first = _with_tuples(loader._preparing(HOST)(0, range(1))(slice(0, 1))[0])
        is_fixed = schedule.has_one_size() and not any(x.varies for x in loader._schema.values())

        def spec(value: Any) -> Any:
            array = np.asarray(value)
            return tf.TensorSpec(
                array.shape if is_fixed else [None] * array.ndim, tf_dtype(array.dtype)
            )

        return tf.nest.map_structure(spec, first)
    size = int(schedule.sizes[0, 0]) if schedule.has_one_size() else None
    if loader._joiner:
        schema, leading = loader._joiner.schema(size), []
    else:
        mask = {"_mask": Feature(dtype="bool")} if schedule.remainder == "pad" else {}
        schema, leading = loader._schema | mask, [size]
    return nested(
        {
            key: tf.TensorSpec([*leading, *feature.shape], tf_dtype(feature.numpy_dtype))
            for key, feature in schema.items()
        }
    )


def examples(view: StoredView, ops: str | None, seed: int, epoch: int) -> Any:
    """Of TensorFlow's own ops alone, so that it can rewrite the graph and run it elsewhere."""
    reader, manifest, folder = view.reader, view.manifest, view.reader.version.folder
    if reader.entry.frames or reader.entry.in_pieces:
        what = "frames" if reader.entry.frames else "several records"
        raise ShardmillError(
            f"tf_examples: TensorFlow's own ops read one record for each example, and these are "
            f"put together from {what}. Use `split.to_tf`."
        )
    if not reader.records.format.is_framed or manifest.compression:
        raise ShardmillError(
            "tf_examples: TensorFlow's own ops read uncompressed TFRecord only, and this is "
            f"{manifest.compression or manifest.record_format}. Use `split.to_tf`."
        )
    for shard in reader.shards:
        folder.check_size(shard)
    files = [folder.path(shard.path) for shard in reader.shards]
    try:
        tf.io.gfile.stat(files[0])
    except tf.errors.OpError as error:
        raise ShardmillError(
            f"tf_examples: TensorFlow cannot open {files[0]}: {error.message}. Use `split.to_tf`."
        ) from None
    program = None
    if calls := view.calls + calls_of(ops):
        program = Program(calls, reader.entry.features, context_of(reader, "tensorflow"))
    features = in_records(reader.entry.features)
    keys = [*features, *(SHAPE_PREFIX + key for key, each in features.items() if each.varies)]

    def parse(_: Any, record: Any) -> dict[str, Any]:
        raw = tf.io.parse_single_example(
            record, dict.fromkeys(keys, tf.io.FixedLenFeature([], tf.string))
        )
        example = {key: _decode(raw, key, each) for key, each in features.items()}
        for key, values in reader.static_features.items():
            example[key] = TensorFlowNamespace().entry(values, lane_of(example, manifest.patches))
        return _apply(program, example, seed, epoch) if program else example

    counts = np.array([shard.examples for shard in reader.shards], np.int64)
    shards = tf.data.Dataset.from_tensor_slices((files, counts))
    return shards.flat_map(_plain(_records)).map(_plain(parse))


def _records(file: Any, count: Any) -> Any:
    """A shard's numbered records, or an error that names it.

    TensorFlow's own error for a bad record lacks the file, and it takes a file that is cut between
    two records as whole. Its reader stops at a bad record, so here either fault leaves too few.
    """

    def fail(number: Any) -> tuple[Any, Any]:
        advice = ": is damaged or cannot be read. Restore the file, or build the dataset again."
        with tf.control_dependencies([tf.debugging.Assert(number < 0, [file + advice])]):
            return tf.identity(number), tf.identity(file)

    # The numbers also end the attempts at a file that does not open, which would never end.
    numbered = tf.data.Dataset.zip(tf.data.Dataset.range(count), tf.data.TFRecordDataset(file))
    failure = tf.data.Dataset.range(1).map(_plain(fail))
    return numbered.ignore_errors(log_warning=True).concatenate(failure).take(count)


def _decode(raw: dict[str, Any], key: str, feature: Feature) -> Any:
    dtype = tf_dtype(feature.numpy_dtype)
    values = tf.io.decode_raw(raw[key], _SIGNED.get(feature.dtype, dtype))
    shape = tf.io.decode_raw(raw[SHAPE_PREFIX + key], tf.int64) if feature.varies else feature.shape
    values = tf.bitcast(values, dtype) if feature.dtype in _SIGNED else values
    return tf.ensure_shape(tf.reshape(values, shape), feature.shape)


def _apply(program: Program, example: dict[str, Any], seed: int, epoch: int) -> dict[str, Any]:
    xp = TensorFlowNamespace()
    results = program.apply(example, seed, epoch, xp)
    for flags, message in xp.refusals:
        tf.debugging.Assert(tf.logical_not(tf.reduce_any(flags)), [message])
    shaped = (
        value if isinstance(value, tf.RaggedTensor) else tf.ensure_shape(value, node.shape)
        for value, node in zip(results.values(), program.outputs.values(), strict=True)
    )
    return nested(dict(zip(program.outputs, shaped, strict=True)))
