"""Grain's global shuffle and batches, over the split as a source of single examples."""

import itertools
from pathlib import Path

import grain

import shardmill.reading.dataset
from benchmarks.workloads import Workload

_MOST_EXAMPLES = 20_000  # An epoch of small examples would take too long, and its rate is steady.


def read(
    workload: Workload, source: Path, dataset: Path, batch_size: int, threads: int | None = None
) -> int:
    """`threads` read ahead, 16 by default. With 0, the caller's thread does all the work."""
    examples = grain.MapDataset.source(shardmill.open_dataset(dataset)["train"]).shuffle(seed=0)
    options = grain.ReadOptions() if threads is None else grain.ReadOptions(threads, threads)
    batches = examples.to_iter_dataset(options).batch(batch_size)
    return sum(len(x["_id"]) for x in itertools.islice(batches, _MOST_EXAMPLES // batch_size))
