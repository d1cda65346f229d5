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
from shardmill.store.records import Arrays
from shardmill.windowing import kernel

# Small enough for the allocator to recycle: page faults on fresh memory cost more than copies.
_TILE_BYTES = 4 * 2**20
_TILE_EXAMPLES = 4096


@dataclasses.dataclass(frozen=True)
class LoadedBlock:
    """Each tensor is `[capacity, ...]`, and holds one series' rows after another's."""

    tensors: dict[str, Any]
    series: Ints
    rows: slice
    ranks: Runs
    nans: dict[str, NaNs]


class Tiler:
    """XLA compiles once per shape, so blocks are padded to one size, and tiles to another."""

    def __init__(self, plan: Plan, split: SplitPlan) -> None:
        self._plan, self._split = plan, split
        execution = plan.config.execution
        self.device = kernel.choose_device(execution.device)
        self._capacity = blocks.block_capacity(plan.source, split.window.span, execution.block_size)
        self.tile_size = min(max(1, _TILE_BYTES // split.record_size), _TILE_EXAMPLES)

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
            dtype = source.variables[name].dtype.newbyteorder("=")
            padded = kernel.aligned_zeros((self._capacity, *shape), dtype)
            values = padded[: counted.size].reshape(*counted.shape, *shape)
            np.copyto(values.reshape(stacked.shape), stacked)
            if name in plan.fills:
                np.copyto(values, plan.fills[name], where=np.isnan(values))
            if plan.keeps_missing:
                nans[name] = NaNs.find(values, counted, series, rows.start).totals()
            return kernel.share(padded, self.device)

        names = dict.fromkeys(name for part in self._split.window.parts for name in part.variables)
        tensors = dict(zip(names, pool.map(load_one, names), strict=True))
        return LoadedBlock(
            tensors, series, rows, blocks.ranks_in(block.box, self._split, source), nans
        )

    def cut(self, block: LoadedBlock, first: int) -> tuple[Ints, Arrays]:
        """The ranks and the arrays of one tile of the block's examples, from the `first` on."""
        ranks = block.ranks.at(np.arange(first, min(first + self.tile_size, len(block.ranks))))
        series, rows = self._split.examples.locate(ranks)
        starts = np.empty(self.tile_size, np.int32)
        length = block.rows.stop - block.rows.start
        starts[: len(ranks)] = block.series.searchsorted(series) * length + rows - block.rows.start
        starts[len(ranks) :] = starts[0]
        arrays = {}
        with kernel.on(self.device):
            for part in self._split.window.parts:
                tensors = {part.prefix + name: block.tensors[name] for name in part.variables}
                for key, windows in kernel.gather(tensors, starts, part.offsets).items():
                    arrays[key] = kernel.to_numpy(windows)[: len(ranks)]
        arrays["_id"] = self._plan.example_ids(series, rows)
        arrays["_time"] = self._plan.source.timeline.times[rows]
        if "_series" in self._split.schema:
            arrays["_series"] = series
        return ranks, arrays
