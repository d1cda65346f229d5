"""Loads the source into memory, and writes xbatcher's windows in random order."""

from pathlib import Path

import numpy as np
import tensorflow as tf
import xarray as xr
import xbatcher

from benchmarks.contenders.example import serialize
from benchmarks.workloads import Workload


def write(workload: Workload, source: Path, output: Path) -> None:
    dataset = xr.open_zarr(source, chunks=None, consolidated=False).load()
    windows = xbatcher.BatchGenerator(
        dataset,
        input_dims={**dataset.sizes, "time": workload.window},
        input_overlap={"time": workload.window - 1},
        preload_batch=False,
    )
    order = np.random.default_rng(0).permutation(len(windows))
    for shard, indices in enumerate(np.array_split(order, workload.shards)):
        with tf.io.TFRecordWriter(str(output / f"{shard:05d}.tfrecord")) as writer:
            for index in indices.tolist():
                variables = windows[index].variables
                writer.write(serialize({name: variables[name].values for name in dataset}))
