"""Turn xarray time series into shuffled training shards.

The names below, and those of `shardmill.transforms`, are public; all else is private. They load on
first use, so that reading a dataset imports neither TensorFlow nor Beam.
"""

import importlib
from typing import TYPE_CHECKING, Any

_MODULES = {
    "arithmetic.selectors": (
        "CompleteSelector ComposedSelector CustomSelector Selector ShardSelector ShuffleSelector"
    ),
    "config.loading": "load_config",
    "config.model": "Config",
    "errors": "DamagedDatasetError ShardmillError",
    "ops.registry": "register_op",
    "pipelines.graph": "build",
    "planning.summary": "plan",
    "reading.dataset": "Dataset Split open_dataset",
    "reading.verification": "verify",
    "windowing.kernel": "rolling_window_tensors",
    "windowing.samplers": "Sampler Splitter Windower WindowerAtOffsets",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = [
    "CompleteSelector",
    "ComposedSelector",
    "Config",
    "CustomSelector",
    "DamagedDatasetError",
    "Dataset",
    "Sampler",
    "Selector",
    "ShardSelector",
    "ShardmillError",
    "ShuffleSelector",
    "Split",
    "Splitter",
    "Windower",
    "WindowerAtOffsets",
    "build",
    "load_config",
    "open_dataset",
    "plan",
    "register_op",
    "rolling_window_tensors",
    "verify",
]

if TYPE_CHECKING:
    from shardmill.arithmetic.selectors import (
        CompleteSelector,
        ComposedSelector,
        CustomSelector,
        Selector,
        ShardSelector,
        ShuffleSelector,
    )
    from shardmill.config.loading import load_config
    from shardmill.config.model import Config
    from shardmill.errors import DamagedDatasetError, ShardmillError
    from shardmill.ops.registry import register_op
    from shardmill.pipelines.graph import build
    from shardmill.planning.summary import plan
    from shardmill.reading.dataset import Dataset, Split, open_dataset
    from shardmill.reading.verification import verify
    from shardmill.windowing.kernel import rolling_window_tensors
    from shardmill.windowing.samplers import Sampler, Splitter, Windower, WindowerAtOffsets


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shardmill.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
