"""shardmill, with its default settings."""

import importlib
from pathlib import Path
from typing import Any

import shardmill
from benchmarks.workloads import Workload

# A build would import these on first use, inside the timed call.
for _module in (
    "tensorflow",
    "apache_beam",
    "xarray_beam",
    "shardmill.pipelines.graph",
    "shardmill.pipelines.launch",
    "shardmill.cutting.warming",
):
    importlib.import_module(_module)


def write(workload: Workload, source: Path | str, output: Path, **config: Any) -> None:
    shardmill.build(
        {
            "source": {"path": workload.pattern(source)},
            "window": {"size": workload.window},
            "output": {"path": str(output), "shards": workload.shards},
            **config,
        }
    )


def build(config: dict[str, Any]) -> int:
    """Builds any config, and counts its training examples."""
    shardmill.build(config)
    return len(shardmill.open_dataset(config["output"]["path"])["train"])
