"""Reads neighbouring blocks so that the rows which they share are decoded once."""

import concurrent.futures
import dataclasses

import numpy as np
import xarray

from shardmill.basics.memory import aligned_empty
from shardmill.basics.room import grown
from shardmill.planning.job import Task
from shardmill.sources.member import Member
from shardmill.sources.reads import read_box

# A block of so many chunks decodes one again, which costs less than holding the next block.
_MANY_CHUNKS = 12


def continues(task: Task, before: Task, member: Member) -> bool:
    """Whether `task` is the box of `before`, moved on by less than its length and few chunks."""
    if task.split != before.split:  # which may be of another source
        return False
    rows, earlier = task.box[dim := member.dim], before.box[dim]
    is_same_box = task.member == before.member and task.box | {dim: earlier} == before.box
    is_later = earlier.start < rows.start < earlier.stop <= rows.stop
    if not (is_same_box and is_later) or task.slab or before.slab or task.twins:
        return False
    shared = max(earlier.stop - rows.start, member.chunks()[dim])
    return rows.start - earlier.start < _MANY_CHUNKS * shared


@dataclasses.dataclass
class Reading:
    """A block of which `head` has the first rows. Any others are at the start of the next one's."""

    member: Member
    task: Task
    head: "concurrent.futures.Future[xarray.Dataset]"

    @classmethod
    def begin(
        cls,
        member: Member,
        task: Task,
        following: Task | None,
        pool: concurrent.futures.Executor,
    ) -> "Reading":
        box, dim = task.box, member.dim
        if following:
            box = box | {dim: slice(box[dim].start, following.box[dim].start)}
        # `source.prepare` runs now, and not on the pool: Dask swaps the warning filters.
        names = list(member.variables)
        names = task.slab.variables if task.slab else names
        return cls(member, task, pool.submit(read_box, member, box, names))

    def chunk(self, following: "Reading | None") -> xarray.Dataset:
        dim, rows = self.member.dim, self.task.box[self.member.dim]
        parts = [self.head.result()]
        if following is None:
            return parts[0]
        lacking = rows.stop - rows.start - parts[0].sizes[dim]
        parts.append(following.head.result().isel({dim: slice(lacking)}))
        if lacking := lacking - parts[1].sizes[dim]:  # the window is longer than a block's own rows
            parts.append(
                read_box(self.member, self.task.box | {dim: slice(rows.stop - lacking, rows.stop)})
            )
        joined = {
            name: _joined([part.variables[name] for part in parts], dim)
            for name in parts[0].variables
        }
        coords = {name: joined.pop(name) for name in parts[0].coords}
        return xarray.Dataset(joined, coords, parts[0].attrs)


def _joined(parts: list[xarray.Variable], dim: str) -> xarray.Variable:
    """In memory that the kernel can use as it is."""
    first = parts[0]
    if dim not in first.dims:
        return first
    axis, values = first.dims.index(dim), [part.values for part in parts]
    sizes = dict(first.sizes) | {dim: sum(part.sizes[dim] for part in parts)}
    if not axis and (whole := grown(values[0], sizes[dim])) is not None:
        np.concatenate(values[1:], out=whole[len(values[0]) :])
        return xarray.Variable(first.dims, whole, first.attrs)
    shape = sizes.values()
    target = aligned_empty(list(shape), first.dtype) if first.dtype.kind in "biufc" else None
    return xarray.Variable(first.dims, np.concatenate(values, axis, out=target), first.attrs)
