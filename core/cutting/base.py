"""What all cutters share: a block on a device, and the kernel's gather."""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray

from shardmill.arithmetic.permutation import permute
from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import ShuffleSelector
from shardmill.basics.memory import part_of, spare_the_heap
from shardmill.cutting.blocks import Block, rounded_up
from shardmill.cutting.tile import Tile
from shardmill.cutting.tile_ops import Bound
from shardmill.planning.blocks import block_capacity
from shardmill.planning.job import Job, Task
from shardmill.planning.splits import SMALL_RECORD_BYTES, SplitPlan
from shardmill.store.records import Arrays
from shardmill.store.schema import Offsets
from shardmill.windowing import devices, kernel
from shardmill.windowing.stages import Refusals

# Small enough for the allocator to recycle: page faults on fresh memory cost more than copies.
# XLA's rounding varies with a tile's shape, so this size is a part of what ops give.
TILE = Bound(4 * 2**20, 4096)
# A bare gather is exact at any size, and each call into TensorFlow holds the GIL for 2 ms.
_GATHER = Bound(24 * 2**20, 20_000)
_T = TypeVar("_T")


def gather_bound(block_size: int, most: int = _GATHER.nbytes) -> Bound:
    return _GATHER._replace(nbytes=min(most, max(block_size, TILE.nbytes)))


@dataclasses.dataclass
class Loaded:
    """A block on its device."""

    block: Block
    device: str
    tile_size: int = 1
    # Each tensor is `[capacity, ...]`. They are grouped by the offsets to cut them at.
    tensors: dict[Offsets, dict[Any, Any]] = dataclasses.field(default_factory=dict)
    # What to keep of a window, for the keys where the kernel gives more.
    crops: dict[str, tuple[slice, ...]] = dataclasses.field(default_factory=dict)
    refusals: Refusals = dataclasses.field(default_factory=dict)  # by per-step ops

    @property
    def device_kind(self) -> str:
        return devices.kind(self.device)


class Gathered(NamedTuple):
    """One call of the kernel. Its first `size` examples are real, and the rest pad the tile."""

    size: int
    ranks: Ints
    rows: Ints
    starts: Ints  # in the block's arrays
    scalars: Arrays  # and the keys of joined sources, which the host gathers
    windows: dict[Any, Any]

    def on_host(self, crops: dict[str, tuple[slice, ...]]) -> Arrays:
        return {key: part_of(values, slice(self.size)) for key, values in self.scalars.items()} | {
            key: part_of(kernel.to_numpy(tensor), slice(self.size), *crops.get(key, ()))
            for key, tensor in self.windows.items()
        }


class Cutter(abc.ABC):
    """XLA compiles once per shape, so blocks are padded to one size, and tiles to another."""

    is_exact = True  # on any device, so that the host may step in for one that is full

    def __init__(self, job: Job, split: SplitPlan) -> None:
        self.job, self.split = job, split
        self.seed = (split.seed or 0) % 2**63
        self.catalog = job.catalog_of(split.key)
        timed = {key: x for key, x in split.source_schema.items() if x.offsets}
        self.windowed = {
            k: x for k, x in timed.items() if x.variable in self.catalog.first.variables
        }
        self.joined_bytes = sum(x.nbytes for key, x in timed.items() if key not in self.windowed)
        self._devices = itertools.cycle(devices.choose(job.execution.device))
        spare_the_heap()

    def load(self, task: Task, chunk: xarray.Dataset, pool: Executor) -> Loaded:
        """Puts a block on the next device in turn."""

        def on(device: str) -> Loaded:
            self.arrange(loaded := Loaded(Block(self.job, task, chunk), device), pool)
            return loaded

        return self._fitted(next(self._devices), on)

    def cut(self, loaded: Loaded, first: int) -> list[Tile]:
        """A tile's worth of the block's examples, from the `first` on: a tile for each shape."""

        def on(device: str) -> list[Tile]:
            with kernel.on(device):
                return self.tiles(loaded, self._gathered(loaded, first, device))

        return self._fitted(loaded.device, on)

    @abc.abstractmethod
    def arrange(self, loaded: Loaded, pool: Executor) -> None:
        """Gives it the tensors to gather from, and its tiles' size."""

    @abc.abstractmethod
    def tiles(self, loaded: Loaded, gathered: Gathered) -> list[Tile]: ...

    @functools.cached_property
    def _one_capacity(self) -> int:
        return block_capacity(self.split, self.catalog, 0, self.job.execution.block_size)

    def capacity(self, block: Block) -> int:
        """The steps that its arrays are padded to."""
        return self._one_capacity if len(self.catalog.members) == 1 else rounded_up(block.steps)

    def variables(
        self, loaded: Loaded, names: Iterable[object], pool: Executor, multiple: int = 1
    ) -> dict[str, Any]:
        """As tensors, whose length is a `multiple` of this."""
        own, steps = list(dict.fromkeys(map(str, names))), self.capacity(loaded.block)
        steps += -steps % multiple
        tensors = pool.map(lambda name: loaded.block.load(name, steps, loaded.device), own)
        return dict(zip(own, tensors, strict=True))

    def _fitted(self, device: str, work: Callable[[str], _T]) -> _T:
        try:
            with devices.fitting(device):
                return work(device)
        except devices.DeviceFullError:
            if not self.is_exact or device == devices.HOST or self.job.execution.device == "gpu":
                raise
        return self._fitted(devices.HOST, work)

    def _ranks(self, loaded: Loaded, first: int) -> Ints:
        """Small records go in the order of their positions, which spares sorting them later."""
        split, own, size = self.split, loaded.block.task.ranks, loaded.tile_size
        ordinals = np.arange(first, min(first + size, len(own)))
        if split.seed is None or split.record_size >= SMALL_RECORD_BYTES:
            return own.at(ordinals)
        if len(own) < len(split):
            return (ranks := own.at(ordinals))[np.argsort(split.positions(ranks))]
        # The block has the whole split, so a tile can be a run of a shard.
        if len(ordinals) == size:  # in no order, or all threads would queue for one file
            ordinals += permute(first // size, len(own) // size, "tiles") * size - first
        return ShuffleSelector(split.seed).ranks(ordinals, len(split))

    def windows(self, loaded: Loaded, starts: Ints, device: str) -> dict[Any, Any]:
        groups = (kernel.gather_on(device, x, starts, at) for at, x in loaded.tensors.items())
        return {key: tensor for group in groups for key, tensor in group.items()}

    def _gathered(self, loaded: Loaded, first: int, device: str) -> Gathered:
        block, examples = loaded.block, self.split.examples
        size, timeline = len(ranks := self._ranks(loaded, first)), block.member.timeline
        ranks = ranks.take(np.arange(loaded.tile_size), mode="clip")
        (series, rows), patches = examples.locate(ranks), examples.patch_of(ranks)
        scalars = {
            "_id": self.split.ids.pack(series, timeline.steps[rows], patches),
            "_time": timeline.times[rows],
            "_series": series,
            "_patch": patches,
        }
        for share in block.joined:
            scalars |= share.assembly.arrays(
                share.take, series, rows, patches, clears=not self.job.ops
            )
        starts = block.starts(series, rows, patches)
        return Gathered(size, ranks, rows, starts, scalars, self.windows(loaded, starts, device))
