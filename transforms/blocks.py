"""Listing blocks, and reading each as an xarray-beam chunk."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import xarray
import xarray_beam

from shardmill.config.secrets import require_no_secrets
from shardmill.planning.blocks import Block
from shardmill.reading.labelled import with_dates
from shardmill.shuffling.run import Run
from shardmill.sources.digests import digests_of
from shardmill.transforms import counters
from shardmill.transforms.elements import BlockKey
from shardmill.transforms.plan import runner_kind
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
        if runner_kind(keys.pipeline) != "local":
            require_no_secrets(self._storage_options)
        return keys | "Read" >> beam.ParDo(_Read(self._storage_options)).with_output_types(Chunk)


class _Read(Threaded):
    def __init__(self, storage_options: dict[str, Any]) -> None:
        self._storage_options = storage_options

    def submit(self, element: BlockKey) -> Iterable[tuple[Task, int]]:
        workspace = element.run.workspace
        source = workspace.plan.collection.members[element.block.member]
        source.files.storage_options = self._storage_options
        block = element.block

        def read() -> list[Chunk]:
            chunk = source.read(block.box, block.slab.variables if block.slab else None)
            digests = list(digests_of(source, block.box, chunk))
            # Users' steps may see it, so its dates are decoded.
            return [(BlockKey(element.run, block, digests), with_dates(chunk))]

        yield workspace.readers.submit(read), workspace.threads
