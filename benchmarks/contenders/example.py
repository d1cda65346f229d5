"""The record that the windowing baselines write."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf


def serialize(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Returns a `tf.train.Example` with each array's raw bytes, as shardmill stores them."""
    example = tf.train.Example()
    for name, array in arrays.items():
        example.features.feature[name].bytes_list.value.append(array.tobytes())
    return example.SerializeToString()
