"""The ways to cut a block into tiles of examples, and the choice among them."""

import functools
import math
from concurrent.futures import Executor
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.memory import part_of
from shardmill.cutting.base import TILE, Cutter, Gathered, Loaded, gather_bound
from shardmill.cutting.blocks import Block, rounded_up
from shardmill.cutting.tile import OnDemand, Tile
from shardmill.cutting.tile_ops import Bound, TileOps, example_by_example
from shardmill.ops.program import Program
from shardmill.planning.job import Job
from shardmill.planning.splits import SplitPlan
from shardmill.planning.tasks import keys_of
from shardmill.store.schema import in_records, row_offsets
from shardmill.windowing import devices, kernel

_LARGE_STEP_BYTES = 2**14  # of the mean variable
_ON_DEMAND_BYTES, _KEY_BYTES = 60 * 2**20, 24 * 2**20


def cutter_for(job: Job, key: str) -> Cutter:
    """Frames need none of their own: they are windows of one step."""
    split = job.splits[key]
    program = job.ops.bind(split) if job.ops else None
    if key in job.slabs:
        return Slabs(job, split, program)
    if program is None:
        is_on_host = devices.choose(job.execution.device) == [devices.HOST]
        return (Large if is_on_host and Large.suits(split) else Plain)(job, split)
    varies = any(x.varies for x in split.source_schema.values() if x.offsets)
    return (Ragged if varies or program.has_varying_inputs else Even)(job, split, program)


class Plain(Cutter):
    """A bare gather. Sizes that vary are padded for it, and cut back afterwards."""

    @property
    def bound(self) -> Bound:
        return gather_bound(self.job.execution.block_size)

    def arrange(self, loaded: Loaded, pool: Executor) -> None:
        block, example_bytes = loaded.block, self.joined_bytes
        variables = self.variables(loaded, (x.variable for x in self.windowed.values()), pool)
        window = self.split.windows[block.task.member]
        for key, feature in self.windowed.items():
            name, offsets = str(feature.variable), row_offsets(feature)[: window.size]
            if feature.varies:
                loaded.crops[key] = tuple(map(slice, (len(offsets), *block.sizes(name).values())))
            if feature.shape[0] is None:
                offsets += offsets[-1:] * (rounded_up(window.size) - window.size)
            loaded.tensors.setdefault(offsets, {})[key] = tensor = variables[name]
            cells = len(offsets) * math.prod(tensor.shape[1:])
            example_bytes += cells * feature.numpy_dtype.itemsize
        most = 1 if window.is_whole and len(block.task.ranks) == 1 else self.capacity(block)
        loaded.tile_size = max(1, min(self.bound.entries(example_bytes), most))

    def tiles(self, loaded: Loaded, gathered: Gathered) -> list[Tile]:
        arrays = gathered.on_host(loaded.crops)
        kept = {key: arrays[key] for key in in_records(self.split.schema)}
        return [Tile(part_of(gathered.ranks, slice(gathered.size)), kept)]


class Large(Plain):
    """For large steps on the host. They are cut as they are written, and mostly in place."""

    @staticmethod
    def suits(split: SplitPlan) -> bool:
        timed = [each for each in split.source_schema.values() if each.offsets]
        if not timed or any(each.varies or each.dtype == "str" for each in timed):
            return False
        steps = sum(each.nbytes // len(each.offsets or ()) for each in timed)
        return steps >= _LARGE_STEP_BYTES * len(timed)

    @property
    def bound(self) -> Bound:
        """The allocator should recycle the largest key, where that is gathered."""
        sizes = [each.nbytes for each in self.windowed.values()] or [1]
        most = min(_ON_DEMAND_BYTES, _KEY_BYTES * sum(sizes) // max(1, *sizes))
        return gather_bound(self.job.execution.block_size, most)

    def capacity(self, block: Block) -> int:
        return block.steps

    def arrange(self, loaded: Loaded, pool: Executor) -> None:
        super().arrange(loaded, pool)
        for offsets, tensors in loaded.tensors.items():
            tensors |= {key: kernel.large_windows(x, offsets) for key, x in tensors.items()}

    def windows(self, loaded: Loaded, starts: Ints, device: str) -> dict[Any, Any]:
        return {}

    def tiles(self, loaded: Loaded, gathered: Gathered) -> list[Tile]:
        starts, ready = gathered.starts[: gathered.size], gathered.on_host({})
        makers: dict[str, Any] = {key: values.view for key, values in ready.items()}
        for cuts in loaded.tensors.values():
            makers |= {key: functools.partial(cut, starts) for key, cut in cuts.items()}
        features = in_records(self.split.schema)
        nbytes = gathered.size * sum(each.nbytes for each in features.values())
        arrays = OnDemand({key: makers[key] for key in features}, nbytes)
        return [Tile(gathered.ranks[: gathered.size], arrays)]


class Ragged(Plain):
    """For ops on shapes that vary. They run in NumPy, after the gather."""

    def __init__(self, job: Job, split: SplitPlan, program: Program) -> None:
        super().__init__(job, split)
        self._program = program

    def tiles(self, loaded: Loaded, gathered: Gathered) -> list[Tile]:
        groups = example_by_example(self._program, gathered.on_host(loaded.crops), self.seed)
        return [Tile(gathered.ranks[at], arrays) for at, arrays in groups]


class Even(Cutter):
    """For ops on one shape. They are compiled, and those per step run before the gather."""

    is_exact = False

    def __init__(self, job: Job, split: SplitPlan, program: Program) -> None:
        super().__init__(job, split)
        self._ops = TileOps(program, TILE, gather_bound(job.execution.block_size))

    def arrange(self, loaded: Loaded, pool: Executor) -> None:
        ops, block = self._ops, loaded.block
        variables = self.variables(loaded, (x.variable for x in ops.leaves), pool, ops.strip_steps)
        tensors, loaded.refusals = ops.on_block(variables, block.steps, loaded.device, pool)
        for node, tensor in tensors.items():
            loaded.tensors.setdefault(node.offsets or (), {})[node] = tensor
        loaded.tile_size = ops.examples_per_tile(self.capacity(block))

    def tiles(self, loaded: Loaded, gathered: Gathered) -> list[Tile]:
        self._ops.check_steps(loaded.refusals, gathered.starts)
        rows = gathered.rows
        numbers = {"#row": rows, "#seed": np.full_like(rows, self.seed), "#epoch": 0 * rows}
        groups = self._ops.on_tile(gathered.windows, gathered.scalars | numbers, gathered.size)
        return [Tile(gathered.ranks[at], arrays) for at, arrays in groups]


class Slabs(Cutter):
    """Each block gives one piece of one example. Any ops are per step."""

    def __init__(self, job: Job, split: SplitPlan, program: Program | None) -> None:
        super().__init__(job, split)
        self._ops = program and TileOps(program, TILE, gather_bound(job.execution.block_size))
        self.is_exact = not program

    def capacity(self, block: Block) -> int:
        return block.steps

    def arrange(self, loaded: Loaded, pool: Executor) -> None:
        block, ops, split = loaded.block, self._ops, self.split
        slab = block.task.slab
        assert slab is not None
        variables = self.variables(loaded, slab.variables, pool, ops.strip_steps if ops else 1)
        places = keys_of(split, slab.piece)
        offsets = {key: row_offsets(split.schema[key])[at[0]] for key, at in places.items()}
        if ops and places:
            ranks = block.task.ranks.first
            start = block.starts(*split.examples.locate(ranks), split.examples.patch_of(ranks))
            steps = {key: start + np.array(own) for key, own in offsets.items()}
            tensors = ops.on_slab(variables, steps, block.steps, loaded.device, pool)
        else:
            tensors = {key: variables[str(self.windowed[key].variable)] for key in places}
        for key, place in places.items():
            loaded.tensors.setdefault(offsets[key], {})[key] = tensors[key]
            if ops or split.patches:  # then the block holds whole steps
                loaded.crops[key] = (slice(None), *place[1:])

    def tiles(self, loaded: Loaded, gathered: Gathered) -> list[Tile]:
        slab = loaded.block.task.slab
        return [Tile(gathered.ranks, gathered.on_host(loaded.crops), slab.piece if slab else None)]
