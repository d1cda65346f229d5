"""Listing blocks, and reading each as an xarray-beam chunk."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import xarray
import xarray_beam

from shardmill.basics.dates import with_dates
from shardmill.building.overlaps import Reading, continues
from shardmill.building.run import Run
from shardmill.planning.blocks import Block
from shardmill.sources.digests import digests_of
from shardmill.transforms import counters
from shardmill.transforms.elements import BlockKey
from shardmill.transforms.runners import require_fit_for_graph
from shardmill.transforms.threads import Task, Threaded, marking_mistakes, spread

Chunk = tuple[xarray_beam.Key, xarray.Dataset]


class ListBlocks(beam.PTransform):
    """From `PlanBuild`'s element to one key per block, spread over the workers.

    Neighbouring blocks overlap by a window's span, so that each window lies in exactly one.
    """

    def expand(self, runs: Any) -> Any:
        return spread(runs | beam.FlatMap(_numbered_keys), "Blocks")


def _numbered_keys(run: Run) -> Iterator[tuple[int, Any]]:
    with marking_mistakes():
        work, number = run.workspace.work, 0
        counters.count_left_out(work.plan)
        for block in work.plan.blocks():
            if not work.resumed.blocks or block.name not in work.resumed.blocks:
                yield (number := number + 1), BlockKey(run, block)
        if work.resumed.blocks or not number:  # what is done already has yet to be committed
            yield 0, BlockKey(run, Block("", {work.plan.collection.dim: slice(0, 0)}, 0))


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


class _Read(Threaded):
    def __init__(self, storage_options: dict[str, Any]) -> None:
        self._storage_options = storage_options

    def start_bundle(self) -> None:
        super().start_bundle()
        # How much of a block to read depends on the next, and that next one's rows complete it.
        self._waiting: BlockKey | None = None
        self._lacking: tuple[Run, Reading] | None = None

    def submit(self, element: BlockKey) -> Iterable[tuple[Task, int]]:
        element.run.workspace.plan.collection.files.storage_options = self._storage_options
        yield from self._begin(element)

    def flush(self) -> Iterable[tuple[Task, int]]:
        yield from self._begin(None)

    def _begin(self, after: BlockKey | None) -> Iterator[tuple[Task, int]]:
        key, self._waiting = self._waiting, after
        if key is None:
            return
        workspace = key.run.workspace
        source = workspace.plan.collection.members[key.block.member]
        following = None
        if after and after.run == key.run and continues(after.block, key.block, source.dim):
            following = after.block
        reading = Reading.begin(source, key.block, following, workspace.readers)
        before, self._lacking = self._lacking, (key.run, reading) if following else None
        # These wait for reads that are ahead of them in the pool, so they cannot block it.
        if before:
            yield workspace.readers.submit(_chunk, *before, reading), workspace.threads - 1
        if not following:
            yield workspace.readers.submit(_chunk, key.run, reading, None), workspace.threads


def _chunk(run: Run, reading: Reading, following: Reading | None) -> list[Chunk]:
    chunk, block = reading.chunk(following), reading.block
    digests = list(digests_of(reading.source, block.box, chunk))
    # Users' steps may see it, so its dates are decoded.
    return [(BlockKey(run, block, digests), with_dates(chunk))]
