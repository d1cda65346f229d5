"""Reads neighbouring blocks so that the rows which they share are decoded once."""

import concurrent.futures
import dataclasses

import numpy as np
import xarray

from shardmill.basics.memory import aligned_empty
from shardmill.planning.blocks import Block
from shardmill.sources.member import Source


def continues(block: Block, before: Block, dim: str) -> bool:
    """Whether `block` is the box of `before`, moved on in time by less than its length."""
    rows, earlier = block.box[dim], before.box[dim]
    is_same_box = block.member == before.member and block.box | {dim: earlier} == before.box
    is_later = earlier.start < rows.start < earlier.stop <= rows.stop
    return is_same_box and is_later and not (block.slab or before.slab)


@dataclasses.dataclass
class Reading:
    """A block of which `head` has the first rows. Any others are at the start of the next one's."""

    source: Source
    block: Block
    head: "concurrent.futures.Future[xarray.Dataset]"

    @classmethod
    def begin(
        cls,
        source: Source,
        block: Block,
        following: Block | None,
        pool: concurrent.futures.Executor,
    ) -> "Reading":
        box, dim = block.box, source.dim
        if following:
            box = box | {dim: slice(box[dim].start, following.box[dim].start)}
        names = block.slab.variables if block.slab else None
        return cls(source, block, pool.submit(source.read, box, names))

    def chunk(self, following: "Reading | None") -> xarray.Dataset:
        dim, rows = self.source.dim, self.block.box[self.source.dim]
        parts = [self.head.result()]
        if following is None:
            return parts[0]
        lacking = rows.stop - rows.start - parts[0].sizes[dim]
        parts.append(following.head.result().isel({dim: slice(lacking)}))
        if lacking := lacking - parts[1].sizes[dim]:  # the window is longer than a block's own rows
            parts.append(
                self.source.read(self.block.box | {dim: slice(rows.stop - lacking, rows.stop)})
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
    shape = (dict(first.sizes) | {dim: sum(part.sizes[dim] for part in parts)}).values()
    target = aligned_empty(list(shape), first.dtype) if first.dtype.kind in "biufc" else None
    return xarray.Variable(first.dims, np.concatenate(values, axis, out=target), first.attrs)
