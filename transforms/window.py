"""The kernel's step."""

import dataclasses
from typing import Any

import apache_beam as beam
import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.building import tallies
from shardmill.building.receipts import Receipt
from shardmill.building.worker import Worker
from shardmill.cutting.blocks import Block
from shardmill.cutting.tallying import tallies_of
from shardmill.cutting.tile import Tile
from shardmill.planning.job import Job
from shardmill.sources.digests import digests_of
from shardmill.transforms import counters
from shardmill.transforms.blocks import Chunk, is_reading
from shardmill.transforms.elements import BlockKey, Shipment
from shardmill.transforms.threads import Calls, Threaded

_NO_EXAMPLES = Tile(np.zeros(0, np.int64), {})


class WindowBlocks(beam.PTransform):
    """From blocks to tiles of examples, with the TensorFlow kernel, on a GPU where there is one."""

    def expand(self, chunks: Any) -> Any:
        step = _Window(follows_reading=is_reading(chunks.producer.transform))
        return chunks | "Kernel" >> beam.ParDo(step).with_output_types(Shipment)


class _Window(Threaded):
    def __init__(self, follows_reading: bool) -> None:
        super().__init__()
        self._follows_reading = follows_reading

    def _unseen_changes(self, job: Job, key: BlockKey, chunk: Any) -> frozenset[str]:
        """The survey reads the source itself, and so before any step of a user's."""
        if self._follows_reading or not (job.ops and job.ops.uses_own_statistics):
            return frozenset()
        member = job.catalog_of(key.task.split).members[key.task.member]
        names = [name for name in member.variables if name in chunk]
        own = chunk[names].map(lambda x: x.transpose(*member.variables[x.name].dims))
        return frozenset(
            f"A step of your own has changed `{digest.variable}`, but `preprocess` scales it with "
            "statistics of the source, which do not see that step. Do it in `source.prepare`, or "
            "give statistics.from."
            for digest in set(digests_of(member, key.task.box, own)) - set(key.digests)
        )

    def submit(self, element: Chunk) -> Calls:
        key, chunk = element
        if not isinstance(key, BlockKey):
            raise ShardmillError(
                "WindowBlocks takes blocks with the keys that ReadBlocks gave them. Pass each key "
                "on unchanged, or put ChunksToBlocks before it to take any chunks."
            )
        worker, task, split = self.worker(key.run), key.task, key.task.split
        if not split:  # there is nothing to cut, but the commit has to be reached
            nothing = Shipment(key.run, split, _NO_EXAMPLES, None)
            yield worker.pool.submit(lambda: [nothing]), worker.threads
            return
        counters.count_block(chunk)
        if task.slab and task.slab.is_for_index:
            yield worker.pool.submit(_for_index, worker, key, chunk), worker.threads
            return
        cutter = worker.cutter(split)
        loaded = cutter.load(task, chunk, worker.pool)
        receipt = Receipt(
            nans={split: loaded.block.nans},
            digests={split: list(key.digests)},
            devices=frozenset([loaded.device_kind]),
            warnings=self._unseen_changes(worker.job, key, chunk),
        )
        whole = task.name, len(task.ranks)
        firsts = range(0, len(task.ranks), loaded.tile_size)

        def cut(first: int) -> list[Shipment]:
            tiles = [
                Shipment(key.run, split, each, None, whole) for each in cutter.cut(loaded, first)
            ]
            if first == firsts[-1]:
                own = _with_tallies(receipt, worker, loaded.block)
                tiles[-1] = dataclasses.replace(tiles[-1], receipt=own)
            return tiles

        for first in firsts:
            yield worker.pool.submit(cut, first), worker.threads


def _with_tallies(receipt: Receipt, worker: Worker, block: Block) -> Receipt:
    if not block.split.output.index:
        return receipt
    files = tallies.staged(worker, tallies_of(block))
    return dataclasses.replace(receipt, tallies={(block.task.split, block.task.name): files})


def _for_index(worker: Worker, key: BlockKey, chunk: Any) -> list[Shipment]:
    task, receipt = key.task, Receipt(digests={key.task.split: list(key.digests)})
    receipt = _with_tallies(receipt, worker, Block(worker.job, task, chunk))
    return [Shipment(key.run, task.split, _NO_EXAMPLES, receipt, (task.name, 0))]
