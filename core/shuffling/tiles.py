"""Cuts a block into tiles of examples with the kernel."""

import concurrent.futures
import dataclasses
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints, Runs
from shardmill.planning import blocks
from shardmill.planning.blocks import Block
from shardmill.planning.missing import NaNs
from shardmill.planning.plan import Plan
from shardmill.planning.splits import SplitPlan
from shardmill.shuffling.tile_ops import TileOps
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
    series: Ints
    rows: slice
    ranks: Runs
    nans: dict[str, NaNs]
    refusals: Refusals  # by per-step ops


class Tiler:
    """XLA compiles once per shape, so blocks are padded to one size, and tiles to another."""

    def __init__(self, plan: Plan, split: SplitPlan) -> None:
        self._plan, self._split = plan, split
        execution = plan.config.execution
        self.device = kernel.choose_device(execution.device)
        self._capacity = blocks.block_capacity(plan.source, split.window.span, execution.block_size)
        self.tile_size = min(max(1, _TILE_BYTES // split.record_size), _TILE_EXAMPLES)
        self._windowed = {key: x for key, x in split.source_schema.items() if x.offsets}
        self._ops = None
        if plan.static is not None:
            self._ops = TileOps(plan.program(split.name), _TILE_BYTES, _TILE_EXAMPLES)
            self.tile_size = self._ops.examples_per_tile
            self._capacity += -self._capacity % self._ops.steps_per_tile

    def load(
        self, block: Block, chunk: xarray.Dataset, pool: concurrent.futures.Executor
    ) -> LoadedBlock:
        plan, source = self._plan, self._plan.source
        series, rows = source.series_in(block.box), block.box[source.dim]
        counted = self._split.covers(series, rows)
        counted[:, : block.first_new_row - rows.start] = False
        nans = {}

        def load_one(name: str) -> Any:
            stacked, shape = (
                source.stacked(chunk, name, block.box),
                source.step_sizes(name).values(),
            )
            dtype = source.variables[name].dtype
            if is_text := dtype.kind in "OSUT":
                padded = np.full((self._capacity, *shape), "", object)
            else:
                padded = kernel.aligned_zeros((self._capacity, *shape), dtype.newbyteorder("="))
            values = padded[: counted.size].reshape(*counted.shape, *shape)
            np.copyto(values.reshape(stacked.shape), stacked)
            if is_text:
                padded[padded != padded] = ""  # xarray reads absent text as NaN
                return kernel.from_numpy(padded)
            if (fill := plan.fills.get(name)) is not None:
                fill = fill[series, None] if fill.ndim > len(shape) else fill
                np.copyto(values, fill, where=np.isnan(values))
            if plan.keeps_missing:
                nans[name] = NaNs.find(values, counted, series, rows.start).totals()
            return kernel.share(padded, self.device)

        leaves = self._ops.leaves if self._ops else self._windowed.values()
        names = dict.fromkeys(str(each.variable) for each in leaves)
        variables = dict(zip(names, pool.map(load_one, names), strict=True))
        tensors: dict[Any, dict[Any, Any]] = {}
        refusals: Refusals = {}
        if self._ops:
            processed, refusals = self._ops.on_block(variables, counted.size, self.device, pool)
            for node, tensor in processed.items():
                tensors.setdefault(node.offsets, {})[node] = tensor
        else:
            for key, feature in self._windowed.items():
                tensors.setdefault(feature.offsets, {})[key] = variables[str(feature.variable)]
        ranks = blocks.ranks_in(block.box, self._split, source)
        return LoadedBlock(tensors, series, rows, ranks, nans, refusals)

    def cut(self, block: LoadedBlock, first: int) -> list[tuple[Ints, Arrays]]:
        """One tile of the block's examples, from the `first` on: ranks and arrays, by shape."""
        count = min(self.tile_size, len(block.ranks) - first)
        ranks = block.ranks.at(first + np.minimum(np.arange(self.tile_size), count - 1))
        series, rows = self._split.examples.locate(ranks)
        length = block.rows.stop - block.rows.start
        starts = block.series.searchsorted(series) * length + rows - block.rows.start
        scalars = {
            "_id": self._plan.example_ids(series, rows),
            "_time": self._plan.source.timeline.times[rows],
            "_series": series,
        }
        with kernel.on(self.device):
            windows: dict[Any, Any] = {}
            for offsets, tensors in block.tensors.items():
                gathered = kernel.gather(list(tensors.values()), starts, np.array(offsets))
                windows |= zip(tensors, gathered, strict=True)
            if self._ops:
                self._ops.check_steps(block.refusals, starts)
                seed = np.full_like(rows, (self._split.seed or 0) % 2**63)
                scalars |= {"#row": rows, "#seed": seed, "#epoch": np.zeros_like(rows)}
                return [(ranks[at], x) for at, x in self._ops.on_tile(windows, scalars, count)]
        arrays = {key: kernel.to_numpy(tensor) for key, tensor in windows.items()} | scalars
        return [
            (ranks[:count], {key: arrays[key][:count] for key in in_records(self._split.schema)})
        ]
