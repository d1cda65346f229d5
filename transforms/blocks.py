"""Listing blocks, and reading each as an xarray-beam chunk."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import xarray
import xarray_beam

from shardmill.config.secrets import require_no_secrets
from shardmill.shuffling.run import Run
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
        yield from enumerate(BlockKey(run, block) for block in run.workspace.plan.blocks())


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
        box, slab = element.block.box, element.block.slab
        names = slab.variables if slab else None
        yield (
            workspace.readers.submit(lambda: [(element, source.read_chunk(box, names))]),
            workspace.threads,
        )
