"""Cuts a block into tiles of examples with the kernel."""

import concurrent.futures
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import xarray

from shardmill.arithmetic.runs import Runs
from shardmill.basics.memory import part_of
from shardmill.cutting.blocks import BlockArrays, rounded_up
from shardmill.cutting.tile import Tile
from shardmill.cutting.tile_ops import Bound, TileOps, example_by_example
from shardmill.planning import blocks, slabs
from shardmill.planning.blocks import Block
from shardmill.planning.plan import Plan
from shardmill.planning.splits import SplitPlan
from shardmill.sources.edges import check_edges
from shardmill.store.schema import in_records
from shardmill.windowing import devices, kernel
from shardmill.windowing.stages import Refusals

# Small enough for the allocator to recycle: page faults on fresh memory cost more than copies.
# XLA's rounding varies with a tile's shape, so this size is a part of what ops give.
_TILE = Bound(4 * 2**20, 4096)
# A bare gather is exact at any size, and each call into TensorFlow holds the GIL for 2 ms.
_GATHER = Bound(24 * 2**20, 20_000)
_T = TypeVar("_T")


@dataclasses.dataclass
class LoadedBlock:
    arrays: BlockArrays
    ranks: Runs
    device: str
    tile_size: int = 1
    # Each tensor is `[capacity, ...]`. They are grouped by the offsets to cut them at.
    tensors: dict[tuple[int, ...], dict[Any, Any]] = dataclasses.field(default_factory=dict)
    # What to keep of a window, for the keys where the kernel gives more.
    crops: dict[str, tuple[slice, ...]] = dataclasses.field(default_factory=dict)
    refusals: Refusals = dataclasses.field(default_factory=dict)  # by per-step ops

    @property
    def device_kind(self) -> str:
        return devices.kind(self.device)


class Tiler:
    """XLA compiles once per shape, so blocks are padded to one size, and tiles to another."""

    def __init__(self, plan: Plan, split: SplitPlan) -> None:
        self._plan, self._split, self._ids = plan, split, plan.ids_of(split)
        self._devices = itertools.cycle(devices.choose(plan.config.execution.device))
        self._windowed = {key: x for key, x in split.source_schema.items() if x.offsets}
        self._program = None if plan.static is None else plan.program(split.name)
        room = max(plan.config.execution.block_size, _TILE.nbytes)
        self._gather = _GATHER._replace(nbytes=min(_GATHER.nbytes, room))
        self._ops = None
        varies = any(feature.varies for feature in self._windowed.values())
        if self._program and not (varies or self._program.has_varying_inputs):
            self._ops = TileOps(self._program, _TILE, self._gather)

    @functools.cached_property
    def _one_capacity(self) -> int:
        source, budget = self._plan.collection.first, self._plan.config.execution.block_size
        return blocks.block_capacity(
            source, self._split.windows[0].span, budget, self._split.patches
        )

    def _capacity(self, arrays: BlockArrays) -> int:
        if arrays.block.slab:
            return arrays.steps
        is_one = len(self._plan.collection.members) == 1
        return self._one_capacity if is_one else rounded_up(arrays.steps)

    def load(
        self, block: Block, chunk: xarray.Dataset, pool: concurrent.futures.Executor
    ) -> LoadedBlock:
        """Puts a block on the next device in turn."""
        return self._fitted(next(self._devices), lambda on: self._load(block, chunk, pool, on))

    def cut(self, block: LoadedBlock, first: int) -> list[Tile]:
        """One tile of the block's examples, from the `first` on: a tile for each shape."""
        return self._fitted(block.device, lambda on: self._cut(block, first, on))

    def _fitted(self, device: str, work: Callable[[str], _T]) -> _T:
        try:
            with devices.fitting(device):
                return work(device)
        except devices.DeviceFullError:
            # A bare gather gives the same bytes anywhere. Ops might round otherwise.
            if self._ops or device == devices.HOST or self._plan.config.execution.device == "gpu":
                raise
        return self._fitted(devices.HOST, work)

    def _load(
        self, block: Block, chunk: xarray.Dataset, pool: concurrent.futures.Executor, device: str
    ) -> LoadedBlock:
        arrays = BlockArrays(self._plan, self._split, block)
        loaded = LoadedBlock(arrays, blocks.ranks_in(block, self._split, arrays.source), device)
        if arrays.source.name:
            check_edges(chunk, arrays.source)
        leaves = self._ops.leaves if self._ops else self._windowed.values()
        names = block.slab.variables if block.slab else {str(x.variable): 0 for x in leaves}
        capacity = self._capacity(arrays)
        padded = capacity + (-capacity % self._ops.steps_per_tile if self._ops else 0)
        load = functools.partial(arrays.load, chunk, capacity=padded, device=device)
        variables = dict(zip(names, pool.map(load, names), strict=True))
        if block.slab:
            self._arrange_slab(loaded, block.slab.piece, variables, pool)
        elif self._ops:
            tensors, loaded.refusals = self._ops.on_block(variables, arrays.steps, device, pool)
            for node, tensor in tensors.items():
                loaded.tensors.setdefault(node.offsets or (), {})[node] = tensor
            loaded.tile_size = self._ops.examples_per_tile(capacity)
        else:
            self._arrange(loaded, variables)
        return loaded

    def _arrange(self, loaded: LoadedBlock, variables: dict[str, Any]) -> None:
        window, example_bytes = self._split.windows[loaded.arrays.block.member], 0
        for key, feature in self._windowed.items():
            name, offsets = str(feature.variable), (feature.offsets or ())[: window.size]
            if feature.varies:
                sizes = (len(offsets), *loaded.arrays.sizes(name).values())
                loaded.crops[key] = tuple(map(slice, sizes))
            if feature.shape[0] is None:
                offsets += offsets[-1:] * (rounded_up(window.size) - window.size)
            loaded.tensors.setdefault(offsets, {})[key] = tensor = variables[name]
            cells = len(offsets) * math.prod(tensor.shape[1:])
            example_bytes += cells * feature.numpy_dtype.itemsize
        is_one = window.is_whole and len(loaded.ranks) == 1
        most = 1 if is_one else self._capacity(loaded.arrays)
        loaded.tile_size = max(1, min(self._gather.entries(example_bytes), most))

    def _arrange_slab(
        self,
        loaded: LoadedBlock,
        piece: int,
        variables: dict[str, Any],
        pool: concurrent.futures.Executor,
    ) -> None:
        places, arrays = slabs.keys_of(self._split, piece), loaded.arrays
        offsets = {k: (self._split.schema[k].offsets or ())[at[0]] for k, at in places.items()}
        if self._ops and places:
            ranks, examples = loaded.ranks.first, self._split.examples
            start = arrays.starts(*examples.locate(ranks), examples.patch_of(ranks))
            steps = {key: start + np.array(own) for key, own in offsets.items()}
            tensors = self._ops.on_slab(variables, steps, arrays.steps, loaded.device, pool)
        else:
            tensors = {key: variables[str(self._windowed[key].variable)] for key in places}
        for key, place in places.items():
            loaded.tensors.setdefault(offsets[key], {})[key] = tensors[key]
            if self._ops or self._split.patches:  # then the block holds whole steps
                loaded.crops[key] = (slice(None), *place[1:])

    def _cut(self, block: LoadedBlock, first: int, device: str) -> list[Tile]:
        count = min(block.tile_size, len(block.ranks) - first)
        timeline = block.arrays.source.timeline
        ranks = block.ranks.at(first + np.minimum(np.arange(block.tile_size), count - 1))
        series, rows = self._split.examples.locate(ranks)
        patches, slab = self._split.examples.patch_of(ranks), block.arrays.block.slab
        starts, seed = block.arrays.starts(series, rows, patches), (self._split.seed or 0) % 2**63
        scalars = {
            "_id": self._ids.pack(series, timeline.steps[rows], patches),
            "_time": timeline.times[rows],
            "_series": series,
            "_patch": patches,
        }
        with kernel.on(device):
            windows: dict[Any, Any] = {}
            for offsets, tensors in block.tensors.items():
                windows |= kernel.gather_on(device, tensors, starts, offsets)
            if self._ops and not slab:
                self._ops.check_steps(block.refusals, starts)
                scalars |= {"#row": rows, "#seed": np.full_like(rows, seed), "#epoch": 0 * rows}
                return [Tile(ranks[at], x) for at, x in self._ops.on_tile(windows, scalars, count)]
        arrays = {key: part_of(values, slice(count)) for key, values in scalars.items()} | {
            key: part_of(kernel.to_numpy(tensor), slice(count), *block.crops.get(key, ()))
            for key, tensor in windows.items()
        }
        if slab:
            return [Tile(ranks, arrays, slab.piece)]
        if self._program:
            return [Tile(ranks[at], x) for at, x in example_by_example(self._program, arrays, seed)]
        kept = {key: arrays[key] for key in in_records(self._split.schema)}
        return [Tile(part_of(ranks, slice(count)), kept)]
