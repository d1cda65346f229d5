"""Cuts a block into tiles of examples with the kernel."""

import concurrent.futures
import dataclasses
import math
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints, Runs
from shardmill.planning import blocks
from shardmill.planning.blocks import Block
from shardmill.planning.missing import NaNs
from shardmill.planning.plan import Plan
from shardmill.planning.ranges import covers
from shardmill.planning.splits import SplitPlan
from shardmill.shuffling.tile_ops import TileOps, example_by_example
from shardmill.sources.edges import check_edges
from shardmill.sources.source import Source
from shardmill.store.records import Arrays
from shardmill.store.schema import in_records
from shardmill.windowing import kernel
from shardmill.windowing.stages import Refusals

# Small enough for the allocator to recycle: page faults on fresh memory cost more than copies.
_TILE_BYTES = 4 * 2**20
_TILE_EXAMPLES = 4096


@dataclasses.dataclass(frozen=True)
class LoadedBlock:
    """Each tensor is `[capacity, ...]`, and holds one series' rows after another's."""

    tensors: dict[tuple[int, ...], dict[Any, Any]]  # by the offsets to cut them at
    shapes: dict[str, tuple[int, ...]]  # of an example, for the keys that the kernel gets padded
    source: Source
    series: Ints
    rows: slice
    ranks: Runs
    tile_size: int
    nans: dict[str, NaNs]
    refusals: Refusals  # by per-step ops


def _rounded_up(size: int) -> int:
    """To a power of two, so that sizes which vary cost a few compilations and not one each."""
    return 1 << max(size - 1, 7).bit_length()


class Tiler:
    """XLA compiles once per shape, so blocks are padded to one size, and tiles to another."""

    def __init__(self, plan: Plan, split: SplitPlan) -> None:
        self._plan, self._split = plan, split
        self.device = kernel.choose_device(plan.config.execution.device)
        self._windowed = {key: x for key, x in split.source_schema.items() if x.offsets}
        self._varies = any(feature.varies for feature in self._windowed.values())
        self._program = None if plan.static is None else plan.program(split.name)
        self._ops = None
        if self._program and not (self._varies or self._program.has_varying_inputs):
            self._ops = TileOps(self._program, _TILE_BYTES, _TILE_EXAMPLES)

    def _capacity(self, block: Block, steps: int) -> int:
        members, budget = self._plan.collection.members, self._plan.config.execution.block_size
        if len(members) > 1:
            capacity = _rounded_up(steps)
        else:
            capacity = blocks.block_capacity(members[0], self._split.windows[0].span, budget)
        return capacity + (-capacity % self._ops.steps_per_tile if self._ops else 0)

    def load(
        self, block: Block, chunk: xarray.Dataset, pool: concurrent.futures.Executor
    ) -> LoadedBlock:
        plan, source = self._plan, self._plan.collection.members[block.member]
        series, rows = source.series_in(block.box), block.box[source.dim]
        counted = covers(self._split.ranges[block.member], series, rows)
        counted[:, : block.first_new_row - rows.start] = False
        capacity, nans = self._capacity(block, counted.size), {}
        if source.name:
            check_edges(chunk, source)

        def load_one(name: str) -> Any:
            stacked, sizes = source.stacked(chunk, name, block.box), source.step_sizes(name)
            varying, dtype = plan.collection.varying, source.variables[name].dtype
            shape = (capacity, *(_rounded_up(n) if x in varying else n for x, n in sizes.items()))
            if is_text := dtype.kind in "OSUT":
                padded = np.full(shape, "", object)
            else:
                padded = kernel.aligned_zeros(shape, dtype.newbyteorder("="))
            inside: Any = (..., *map(slice, sizes.values()))
            leading = stacked.shape[: stacked.ndim - len(sizes)]
            np.copyto(padded[: counted.size].reshape(*leading, *shape[1:])[inside], stacked)
            if is_text:
                padded[padded != padded] = ""  # xarray reads absent text as NaN
                return kernel.from_numpy(padded)
            values = padded[: counted.size].reshape(*counted.shape, *shape[1:])[inside]
            if (fill := plan.fills.get(name)) is not None:
                fill = fill[series, None] if fill.ndim > len(sizes) else fill
                np.copyto(values, fill, where=np.isnan(values))
            if plan.keeps_missing:
                nans[name] = NaNs.find(values, counted, series, rows.start).totals()
            return kernel.share(padded, self.device)

        leaves = self._ops.leaves if self._ops else self._windowed.values()
        names = dict.fromkeys(str(each.variable) for each in leaves)
        variables = dict(zip(names, pool.map(load_one, names), strict=True))
        tensors: dict[Any, dict[Any, Any]] = {}
        refusals: Refusals = {}
        shapes = {}
        if self._ops:
            processed, refusals = self._ops.on_block(variables, counted.size, self.device, pool)
            for node, tensor in processed.items():
                tensors.setdefault(node.offsets, {})[node] = tensor
            tile_size = self._ops.examples_per_tile
        else:
            size, example_bytes = self._split.windows[block.member].size, 0
            for key, feature in self._windowed.items():
                name, offsets = str(feature.variable), (feature.offsets or ())[:size]
                if feature.varies:
                    shapes[key] = (len(offsets), *source.step_sizes(name).values())
                if feature.shape[0] is None:
                    offsets += offsets[-1:] * (_rounded_up(size) - size)
                tensors.setdefault(offsets, {})[key] = tensor = variables[name]
                cells = len(offsets) * math.prod(tensor.shape[1:])
                example_bytes += cells * feature.numpy_dtype.itemsize
            most = 1 if self._split.windows[block.member].is_whole and source.name else capacity
            tile_size = max(1, min(_TILE_BYTES // max(1, example_bytes), _TILE_EXAMPLES, most))
        ranks = blocks.ranks_in(block.box, self._split, source, block.member)
        return LoadedBlock(tensors, shapes, source, series, rows, ranks, tile_size, nans, refusals)

    def cut(self, block: LoadedBlock, first: int) -> list[tuple[Ints, Arrays]]:
        """One tile of the block's examples, from the `first` on: ranks and arrays, by shape."""
        count, timeline = min(block.tile_size, len(block.ranks) - first), block.source.timeline
        ranks = block.ranks.at(first + np.minimum(np.arange(block.tile_size), count - 1))
        series, rows = self._split.examples.locate(ranks)
        length = block.rows.stop - block.rows.start
        starts = block.series.searchsorted(series) * length + rows - block.rows.start
        scalars = {
            "_id": self._plan.ids.pack(series, timeline.steps[rows]),
            "_time": timeline.times[rows],
            "_series": series,
        }
        seed = (self._split.seed or 0) % 2**63
        with kernel.on(self.device):
            windows: dict[Any, Any] = {}
            for offsets, tensors in block.tensors.items():
                gathered = kernel.gather(list(tensors.values()), starts, np.array(offsets))
                windows |= zip(tensors, gathered, strict=True)
            if self._ops:
                self._ops.check_steps(block.refusals, starts)
                scalars |= {"#row": rows, "#seed": np.full_like(rows, seed), "#epoch": 0 * rows}
                return [(ranks[at], x) for at, x in self._ops.on_tile(windows, scalars, count)]
        arrays = {key: values[:count] for key, values in scalars.items()} | {
            key: kernel.to_numpy(tensor)[slice(count), *map(slice, block.shapes.get(key, ()))]
            for key, tensor in windows.items()
        }
        if self._program:
            return [(ranks[at], x) for at, x in example_by_example(self._program, arrays, seed)]
        return [(ranks[:count], {key: arrays[key] for key in in_records(self._split.schema)})]
