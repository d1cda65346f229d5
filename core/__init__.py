"""Turn xarray time series into shuffled training shards.

The names below, and those of `shardmill.transforms`, are public; all else is private. They load on
first use, so that reading a dataset imports neither TensorFlow nor Beam.
"""

import importlib
from typing import TYPE_CHECKING, Any

_MODULES = {
    "reading.adapters.graph_dataset": "GraphDataset",
    "reading.adapters.streaming": "read_shuffled_shard read_timeseries",
    "arithmetic.batches": "batch_sizes_for_worker",
    "arithmetic.selectors": (
        "CompleteSelector ComposedSelector CustomSelector Selector ShardSelector ShuffleSelector"
    ),
    "config.loading": "load_config",
    "config.model": "Config",
    "basics.errors": "DamagedDatasetError ShardmillError",
    "ops.users": "register_op",
    "pipelines.launch": "build",
    "updating.preview": "plan",
    "reading.dataset": "Dataset Split open_dataset",
    "reading.concat": "Concat",
    "reading.verification": "verify",
    "store.pieces": "merge_chunks",
    "store.splitters": "ComposableSplitter",
    "store.versions": "prune rollback versions",
    "windowing.kernel": "rolling_window_tensors",
    "windowing.samplers": "Sampler Splitter Windower WindowerAtOffsets",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = [
    "CompleteSelector",
    "ComposableSplitter",
    "ComposedSelector",
    "Concat",
    "Config",
    "CustomSelector",
    "DamagedDatasetError",
    "Dataset",
    "GraphDataset",
    "Sampler",
    "Selector",
    "ShardSelector",
    "ShardmillError",
    "ShuffleSelector",
    "Split",
    "Splitter",
    "Windower",
    "WindowerAtOffsets",
    "batch_sizes_for_worker",
    "build",
    "load_config",
    "merge_chunks",
    "open_dataset",
    "plan",
    "prune",
    "read_shuffled_shard",
    "read_timeseries",
    "register_op",
    "rollback",
    "rolling_window_tensors",
    "verify",
    "versions",
]

if TYPE_CHECKING:
    from shardmill.arithmetic.batches import batch_sizes_for_worker
    from shardmill.arithmetic.selectors import (
        CompleteSelector,
        ComposedSelector,
        CustomSelector,
        Selector,
        ShardSelector,
        ShuffleSelector,
    )
    from shardmill.basics.errors import DamagedDatasetError, ShardmillError
    from shardmill.config.loading import load_config
    from shardmill.config.model import Config
    from shardmill.ops.users import register_op
    from shardmill.pipelines.launch import build
    from shardmill.reading.adapters.graph_dataset import GraphDataset
    from shardmill.reading.adapters.streaming import read_shuffled_shard, read_timeseries
    from shardmill.reading.concat import Concat
    from shardmill.reading.dataset import Dataset, Split, open_dataset
    from shardmill.reading.verification import verify
    from shardmill.store.pieces import merge_chunks
    from shardmill.store.splitters import ComposableSplitter
    from shardmill.store.versions import prune, rollback, versions
    from shardmill.updating.preview import plan
    from shardmill.windowing.kernel import rolling_window_tensors
    from shardmill.windowing.samplers import Sampler, Splitter, Windower, WindowerAtOffsets


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shardmill.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
