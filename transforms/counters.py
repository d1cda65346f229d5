"""Beam's counters. They count only on a step's own thread, and nothing may rely on them."""

from collections.abc import Iterable

import xarray
from apache_beam.metrics import Metrics

from shardmill.planning.job import Job
from shardmill.store.manifest import Shard


def _add(name: str, amount: int) -> None:
    Metrics.counter("shardmill", name).inc(int(amount))


def count_left_out(job: Job) -> None:
    _add("starts_left_out", job.left_out.total())
    for reason, count in job.left_out.items():
        _add(f"starts_left_out_{reason}", count)


def count_block(chunk: xarray.Dataset) -> None:
    _add("blocks", 1)
    _add("bytes_read", sum(each.nbytes for each in chunk.data_vars.values()))


def count_examples(count: int) -> None:
    _add("examples", count)


def count_shards(shards: Iterable[Shard]) -> None:
    for shard in shards:
        _add("shards", 1)
        _add("bytes_written", shard.size)
