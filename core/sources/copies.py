"""A copy in time order of the variables whose chunks are much longer in time than a block.

Each block would decode all those chunks again. So each is decoded once, into a column: a box of
whole chunks, stored raw with time first, from which a block takes its rows in one ranged read.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.patches import Box
from shardmill.arithmetic.runs import Ints, as_slice, run_starts
from shardmill.sources.lazy import chunks_of
from shardmill.store.folders import open_folder

PREFIX = "column-"


@dataclasses.dataclass(frozen=True)
class Column:
    variable: str
    box: Box  # time first
    file: str


def columns_of(
    name: str, variable: xarray.Variable, numbers: Mapping[str, Ints], budget: int, stem: str
) -> list[Column]:
    """`numbers` says for each dimension, time first, which chunk each place lies in."""
    totals, chunks = {dim: len(own) for dim, own in numbers.items()}, chunks_of(variable)
    sizes = {dim: min(chunks[dim], total) for dim, total in totals.items()}
    cuts: list[list[slice]] = []
    for place, (dim, own) in reversed(list(enumerate(numbers.items()))):
        count = max(
            1, budget // (math.prod(sizes.values()) * variable.dtype.itemsize) * bool(place)
        )
        starts = run_starts(own)
        if len(starts) > len(np.unique(own)):  # in another order than the file's
            starts = np.arange(0, len(own), sizes[dim])
        sizes[dim], edges = min(sizes[dim] * count, len(own)), [*starts[::count].tolist(), len(own)]
        cuts.insert(0, list(map(slice, edges, edges[1:])))
    return [
        Column(name, dict(zip(totals, box, strict=True)), f"{stem}-{number}")
        for number, box in enumerate(itertools.product(*cuts))
    ]


@dataclasses.dataclass(frozen=True)
class Copy:
    output: str
    columns: dict[str, list[Column]]  # by variable

    def write(self, column: Column, variable: xarray.Variable) -> None:
        folder, values = open_folder(self.output), variable.transpose(*column.box).values
        # A second attempt writes the same bytes, and must not cut a file that is being read.
        with folder.update(column.file) as file:
            file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)

    def read(self, name: str, like: xarray.Variable, box: Mapping[str, slice]) -> xarray.Variable:
        folder, columns = open_folder(self.output), self.columns[name]
        wanted = {
            dim: np.r_[box.get(dim, slice(0, like.sizes[dim]))] % like.sizes[dim]
            for dim in columns[0].box
        }
        result = np.empty([len(each) for each in wanted.values()], like.dtype)
        for column in columns:
            inside = [
                (x >= at.start) & (x < at.stop)
                for x, at in zip(wanted.values(), column.box.values(), strict=True)
            ]
            if not all(map(np.any, inside)):
                continue
            rows, *cells = (
                x[own] - at.start
                for x, own, at in zip(wanted.values(), inside, column.box.values(), strict=True)
            )
            shape = [at.stop - at.start for at in column.box.values()][1:]
            step = math.prod(shape) * like.dtype.itemsize
            content = folder.fetch(column.file, int(rows[0]) * step, int(rows[-1] + 1) * step)
            values = np.frombuffer(content, like.dtype).reshape(len(rows), *shape)
            result[_box(list(map(np.flatnonzero, inside)))] = values[_box([rows - rows[0], *cells])]
        return xarray.Variable(list(wanted), result, like.attrs).transpose(*like.dims)


def _box(indices: list[np.ndarray]) -> Any:
    """Slices, unless a patch wraps around."""
    slices = tuple(map(as_slice, indices))
    return slices if all(isinstance(each, slice) for each in slices) else np.ix_(*indices)
