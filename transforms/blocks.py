"""Listing blocks, and reading each as an xarray-beam chunk."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import xarray
import xarray_beam

from shardmill.arithmetic.runs import Runs
from shardmill.basics.dates import with_dates
from shardmill.building.overlaps import Reading, continues
from shardmill.building.run import Run
from shardmill.building.worker import Worker
from shardmill.cutting.joined import with_joined
from shardmill.planning.job import Job, Task
from shardmill.planning.tasks import list_tasks
from shardmill.sources.bundles import read_bundle
from shardmill.sources.digests import digests_of
from shardmill.transforms import counters
from shardmill.transforms.elements import BlockKey
from shardmill.transforms.runners import require_fit_for_graph
from shardmill.transforms.threads import Calls, Threaded, flat_map, marking_mistakes, spread

Chunk = tuple[xarray_beam.Key, xarray.Dataset]


class ListBlocks(beam.PTransform):
    """From `PlanBuild`'s element to one key per block, spread over the workers.

    Neighbouring blocks overlap by a window's span, so that each window lies in exactly one.
    """

    def expand(self, runs: Any) -> Any:
        return spread(runs | "Keys" >> flat_map(_numbered_keys, gives=tuple[int, Any]), "Blocks")


def _numbered_keys(run: Run) -> Iterator[tuple[int, Any]]:
    with marking_mistakes(), Worker(run) as worker:
        done, number = worker.resumed.blocks, 0
        counters.count_left_out(worker.job)
        for task in list_tasks(worker.job):
            if not done or task.name not in done:
                yield (number := number + 1), BlockKey(run, task)
        if done or not number:  # what is done already has yet to be committed
            nothing = Task("", 0, {worker.job.source.dim: slice(0, 0)}, 0, Runs(0, 0))
            yield 0, BlockKey(run, nothing)


class ReadBlocks(beam.PTransform):
    """From each key to `(xarray_beam.Key, xarray.Dataset)`, reading several at once.

    The plan holds no credentials, so give the config's `source.storage_options` here too.
    """

    def __init__(self, storage_options: dict[str, Any] | None = None) -> None:
        super().__init__()
        self._storage_options = storage_options or {}

    def expand(self, keys: Any) -> Any:
        require_fit_for_graph(self._storage_options, keys.pipeline)
        return keys | "Read" >> beam.ParDo(_Read(self._storage_options)).with_output_types(Chunk)


def is_reading(transform: Any) -> bool:
    return isinstance(getattr(transform, "fn", None), _Read)


class _Read(Threaded):
    def start_bundle(self) -> None:
        super().start_bundle()
        # How much of a block to read depends on the next, and that next one's rows complete it.
        self._waiting: BlockKey | None = None
        self._lacking: tuple[Run, Reading] | None = None

    def flush(self) -> Calls:
        return self.submit(None)

    def submit(self, after: BlockKey | None) -> Calls:
        key, self._waiting = self._waiting, after
        if key is None:
            return
        job = (worker := self.worker(key.run)).job
        member = job.catalog_of(key.task.split).members[key.task.member]
        _ = [own.first.dataset for own in job.source.sources.values()]  # runs `prepare`
        if key.task.twins:
            yield worker.pool.submit(_bundle, job, key), worker.threads
            return
        following = None
        if after and after.run == key.run and continues(after.task, key.task, member):
            following = after.task
        reading = Reading.begin(member, key.task, following, worker.pool)
        before, self._lacking = self._lacking, (key.run, reading) if following else None
        # These wait for reads that are ahead of them in the pool, so they cannot block it.
        if before:
            yield worker.pool.submit(_chunk, job, *before, reading), worker.threads - 1
        if not following:
            yield (
                worker.pool.submit(_chunk, job, key.run, reading, None),
                max(1, worker.threads - 1),
            )


def _bundle(job: Job, key: BlockKey) -> list[Chunk]:
    members, task = job.source.members, key.task
    chunk, digests = read_bundle([members[x] for x in (task.member, *task.twins)], task.box)
    return [(BlockKey(key.run, task, digests), chunk)]


def _chunk(job: Job, run: Run, reading: Reading, following: Reading | None) -> list[Chunk]:
    chunk, task = reading.chunk(following), reading.task
    digests = list(digests_of(reading.member, task.box, chunk))
    # Users' steps may see it, so its dates are decoded.
    chunk = with_joined(with_dates(chunk), job, task, digests)
    return [(BlockKey(run, task, digests), chunk)]
