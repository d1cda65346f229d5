"""From a block's chunk to arrays that the kernel can cut: filled, in patches, and padded."""

import math
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.patches import Outside, within
from shardmill.basics.memory import aligned_empty, is_aligned
from shardmill.cutting.joined import Share
from shardmill.planning.job import Job, Task
from shardmill.planning.missing import Found, NaNs, mask_of
from shardmill.sources import bundles
from shardmill.windowing import kernel


def rounded_up(size: int) -> int:
    """To a power of two, so that sizes which vary cost a few compilations and not one each."""
    return 1 << max(size - 1, 7).bit_length()


class Block:
    """A task's arrays. Each has the rows of one series after another, and that for each patch."""

    def __init__(self, job: Job, task: Task, chunk: xarray.Dataset) -> None:
        self.job, self.task, self.split, self._chunk = job, task, job.splits[task.split], chunk
        self.catalog = job.catalog_of(task.split)
        self.member = self.catalog.members[task.member]
        self.catalog.check(chunk, self.member)
        self.series, self.rows = self.member.series_in(task.box), task.box[self.member.dim]
        self.patches = self.split.patches.numbers(task.patches)
        reached = self.split.reached(task.member, self.member.timeline)
        self._counted = reached.flags(self.series, self.rows)
        if self.member.view.absences:
            self._counted &= ~self.member.absent_in(task.box)
        self._counted[:, : task.first_new_row - self.rows.start] = False
        if task.twins:
            self.series = np.array([task.member, *task.twins])
            self._counted = self._counted.repeat(len(self.series), axis=0)
        self.steps = len(self.patches) * self._counted.size
        self.joined = Share.all_of(job, task)
        self.nans: Found = {key: x for share in self.joined for key, x in share.load(chunk).items()}

    def starts(self, series: Any, rows: Any, patches: Any) -> Any:
        """Where these steps are in the arrays."""
        lanes = self.patches.searchsorted(patches) * len(self.series)
        lanes += self.series.searchsorted(series)
        return lanes * (self.rows.stop - self.rows.start) + rows - self.rows.start

    def _stacked(self, name: str) -> np.ndarray:
        if self.task.twins:
            return bundles.stacked(self._chunk, name, self.member.dim)
        return self.member.stacked(self._chunk, name, self.task.box)

    def sizes(self, name: str) -> dict[str, int]:
        """Of one step, without padding."""
        return self.split.patches.shaped(self.member.step_sizes(name, self.task.box))

    def values(self, name: str, patch: int) -> np.ndarray:
        """`[series, rows, ...]` as examples have them before the ops, but without padding."""
        member, box, dims = self.member, self.task.box, list(self.sizes(name))
        values = self.split.patches.cut(self._stacked(name), dims, patch, box, "nothing")
        sizes = values.shape[values.ndim - len(dims) :]
        values = values.reshape(*self._counted.shape, *sizes)
        values = values.astype(member.variables[name].dtype, copy=False)
        if name not in self.job.fills:
            return values
        inside: Any = (..., *map(slice, sizes))
        fill = self._fill(name, patch)[inside].astype(values.dtype)
        return np.where(np.isnan(values), fill, values)

    def load(self, name: str, capacity: int, device: str) -> Any:
        member, patches, box = self.member, self.split.patches, self.task.box
        stacked, sizes = self._stacked(name), self.sizes(name)
        varying, dtype = self.catalog.varying, member.variables[name].dtype
        shape = [rounded_up(n) if dim in varying else n for dim, n in sizes.items()]
        is_plain = (
            not patches and name not in self.job.fills and stacked.dtype == dtype.newbyteorder("=")
        )
        is_full = stacked.size == capacity * math.prod(shape) and dtype.kind in "biufc"
        if is_plain and is_full and is_aligned(stacked):  # then the kernel reads the chunk itself
            if self.job.counts_missing:
                self._count_nans(name, stacked.reshape(*self._counted.shape, *shape), 0)
            return kernel.share(stacked.reshape(capacity, *shape), device)
        if is_text := dtype.kind in "OSUT":
            padded = np.full((capacity, *shape), "", object)
        else:
            padded = aligned_empty((capacity, *shape), dtype.newbyteorder("="))
            padded[0 if varying.keys() & sizes.keys() else self.steps :] = 0
        lanes = padded[: self.steps].reshape(len(self.patches), *self._counted.shape, *shape)
        leading, dims = stacked.shape[: stacked.ndim - len(sizes)], list(sizes)
        # Ops might refuse a zero, so they get a real value there, and the zeros come after them.
        outside: Outside = "edge" if self.job.ops else "constant"
        inside: Any = (..., *map(slice, sizes.values()))
        for values, patch in zip(lanes, self.patches.tolist(), strict=True):
            target = values.reshape(*leading, *shape)[inside]
            np.copyto(target, patches.cut(stacked, dims, patch, box, outside))
            if is_text:
                values[values != values] = ""  # xarray reads absent text as NaN
            elif name in self.job.fills:
                np.copyto(values[inside], self._fill(name, patch), where=np.isnan(values[inside]))
            elif self.job.counts_missing:
                self._count_nans(name, values[inside], patch)
        return kernel.from_numpy(padded) if is_text else kernel.share(padded, device)

    def _fill(self, name: str, patch: int) -> np.ndarray:
        fill, sizes = self.job.fills[name], self.member.step_sizes(name)
        fill = fill[self.series, None] if fill.ndim > len(sizes) else fill
        whole = np.broadcast_to(fill, np.broadcast_shapes(fill.shape, tuple(sizes.values())))
        if self.split.patches:
            return self.split.patches.cut(whole, list(sizes), patch, outside="edge")
        return whole[within(self.task.box, sizes)]

    def _count_nans(self, name: str, values: np.ndarray, patch: int) -> None:
        sizes, region = self.member.step_sizes(name), patch
        if patches := self.split.patches:
            real = patches.real_sizes(patch)
            values = values[within({dim: slice(size) for dim, size in real.items()}, sizes)]
        elif self.task.slab and math.prod(sizes.values()):
            corner = [self.task.box[dim].start if dim in self.task.box else 0 for dim in sizes]
            region = int(np.ravel_multi_index(corner, list(sizes.values()))) if sizes else 0
        counted = self._counted & (self.task.slab.new_rows[name] if self.task.slab else True)
        mask = mask_of(self.job.masks, name, region)
        found = NaNs.find(values, counted, self.series, self.rows.start, mask)
        self.nans[name, region] = found.totals()
