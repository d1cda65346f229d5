"""shardmill's loader, with its default settings."""

from pathlib import Path

import shardmill
import shardmill.reading.dataset
import shardmill.reading.loader
from benchmarks.workloads import Workload


def read(workload: Workload, source: Path, dataset: Path, batch_size: int) -> int:
    loader = shardmill.open_dataset(dataset)["train"].loader(batch_size)
    return sum(len(batch["_id"]) for batch in loader)
