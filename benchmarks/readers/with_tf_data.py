"""Hand-written tf.data over the same shards: interleave, shuffle, parse, batch."""

from pathlib import Path
from typing import Any

import tensorflow as tf

import shardmill.reading.dataset
from benchmarks.workloads import Workload

_BUFFER_BYTES = 256e6


def read(
    workload: Workload, source: Path, dataset: Path, batch_size: int, batch_first: bool = False
) -> int:
    """`batch_first` parses a batch at a time, which is quicker for small examples."""
    files = shardmill.open_dataset(dataset)["train"].files
    features = dict.fromkeys(workload.variables, tf.io.FixedLenFeature([], tf.string))
    leading = (batch_size, workload.window) if batch_first else (workload.window,)

    def parse(records: Any) -> dict[str, Any]:
        raw = tf.io.parse_example(records, features)
        return {
            name: tf.reshape(tf.io.decode_raw(raw[name], tf.float32), (*leading, *sizes.values()))
            for name, sizes in workload.variables.items()
        }

    auto, buffer = tf.data.AUTOTUNE, int(_BUFFER_BYTES * workload.examples / workload.output_bytes)
    data = (
        tf.data.Dataset.from_tensor_slices(files)
        .shuffle(len(files))
        .interleave(tf.data.TFRecordDataset, num_parallel_calls=auto, deterministic=False)
        .shuffle(min(buffer, 10_000))
    )
    if batch_first:
        data = data.batch(batch_size, drop_remainder=True).map(parse, auto)
    else:
        data = data.map(parse, auto).batch(batch_size, drop_remainder=True)
    return sum(batch_size for _ in data.prefetch(auto))
