"""The joined sources' share of a block: the rows and cells that its examples draw on.

In the block's chunk, such a variable is `[series, rows, ...]`, with any cells of boxes as one last
axis. So 1,000 boxes take no more room than their grid, and one box no more than itself.
"""

import concurrent.futures
import functools
import itertools
from collections.abc import Iterator

import numpy as np
import xarray

from shardmill.arithmetic.alignment import NONE
from shardmill.arithmetic.patches import Box
from shardmill.arithmetic.runs import Ints, as_slice, distinct
from shardmill.basics.errors import ShardmillError
from shardmill.planning import missing
from shardmill.planning.job import Job, Task
from shardmill.planning.matching import assembly_of
from shardmill.sources.cells import CELL, read_cells
from shardmill.sources.member import Member
from shardmill.store.history import Digest
from shardmill.store.records import Arrays

_READS = 8
_SMALL_BYTES = 8 * 2**20


class Share:
    """Of one joined source."""

    def __init__(self, job: Job, task: Task, source: str) -> None:
        self._job, self._task, self._source, self._split = job, task, source, job.splits[task.split]
        self._member, self._link = job.source.sources[source].first, job.source.links[source]
        self.assembly = assembly_of(source, self._split.source_schema, job.source)
        parts = self._split.windows[0].joined[source]
        self.names = list(dict.fromkeys(name for part in parts for name in part.variables))
        series = np.intersect1d(job.source.first.series_in(task.box), self._split.examples.series)
        boxes = self._link.box_of(series[:, None], self._split.patches.numbers(task.patches))
        self._boxes = np.unique(boxes[boxes != NONE])
        places = np.unravel_index(self._link.series[series], self._member.series_shape or (1,))
        self._box: Box = {
            dim: slice(int(at.min()), int(at.max()) + 1)
            for dim, at in zip(self._member.series_dims, places, strict=False)
        }
        self._series = self._member.series_in(self._box)
        self._values: Arrays = {}
        self._places: dict[str, Ints] = {}  # of each box's cells, unless the boxes are cut already
        self._rows = np.zeros(0, np.int64)
        self._numbers = self._rows  # for each row from the first on: its place among those

    @classmethod
    def all_of(cls, job: Job, task: Task) -> list["Share"]:
        joined = job.splits[task.split].windows[task.member].joined if task.split else ()
        return [cls(job, task, source) for source in joined]

    def _cells(self, name: str) -> tuple[list[str], Ints, Ints]:
        """The dimensions that boxes cut, the cells of this block's, and each box's among those."""
        dims = self._link.boxes.dims_of(self._member.variables[name].dims)
        flat = self._link.boxes.flat(dims, self._boxes)
        cells, places = np.unique(flat, return_inverse=True)
        return dims, cells, places.reshape(flat.shape)

    def _others(self, name: str) -> list[str]:
        return [dim for dim in self._member.step_sizes(name) if dim not in self._link.boxes.sizes]

    def read(self, digests: list[Digest]) -> dict[str, xarray.Variable]:
        ranks, examples, own = self._task.ranks, self._split.examples, self._source
        rows = self.assembly.used(distinct(examples.locate(ranks.values())[1]))
        member, found, reads = self._member, {f"{own}/row": xarray.Variable(f"{own}/row", rows)}, []
        with concurrent.futures.ThreadPoolExecutor(_READS) as pool:
            for name in self.names:
                sizes = {f"{own}/series": len(self._series), f"{own}/row": len(rows)}
                sizes |= {f"{own}:{x}": member.step_sizes(name)[x] for x in self._others(name)}
                sizes[f"{name}/cell"] = len(self._cells(name)[1])
                dtype = member.variables[name].dtype.newbyteorder("=")
                found[name] = xarray.Variable(sizes, whole := np.empty([*sizes.values()], dtype))
                for at in _runs(member, name, rows):
                    reads.append(pool.submit(self._read, name, rows[at], digests, whole[:, at]))
        for each in reads:
            each.result()
        return found

    def _read(self, name: str, rows: Ints, digests: list[Digest], out: np.ndarray) -> None:
        member, (dims, cells, _) = self._member, self._cells(name)
        box = self._box | {member.dim: slice(int(rows[0]), int(rows[-1]) + 1)}
        read = read_cells(member, name, box, dims, cells, digests)
        step = int(np.gcd.reduce(rows - rows[0])) or 1
        read = read[{member.dim: slice(None, None, step)}]
        read = read[{member.dim: as_slice((rows - rows[0]) // step)}]
        sizes = {dim: at.stop - at.start for dim, at in self._box.items()}
        sizes |= {dim: read.sizes[dim] for dim in (member.dim, *self._others(name), CELL)}
        out[...] = read.set_dims(sizes).values.reshape(out.shape)

    def load(self, chunk: xarray.Dataset) -> missing.Found:
        """Takes its values from a block's chunk, and fills or counts the missing ones."""
        job, nans = self._job, missing.Found()
        if lacking := {*self.names, f"{self._source}/row"} - chunk.variables.keys():
            raise ShardmillError(
                f"`{min(lacking)}` is absent in a block. A step before WindowBlocks must keep the "
                "variables of joined sources, and their coordinates."
            )
        self._rows = chunk.variables[f"{self._source}/row"].values
        span = {self._member.dim: slice(int(self._rows[0]), int(self._rows[-1]) + 1)}
        counted = ~self._member.absent_in(self._box | span)[:, self._rows - self._rows[0]]
        self._numbers = np.cumsum(np.bincount(self._rows - self._rows[0])) - 1
        for name in self.names:
            dtype, (dims, cells, places) = self._member.variables[name].dtype, self._cells(name)
            values = np.ascontiguousarray(chunk.variables[name].values, dtype.newbyteorder("="))
            if name in job.fills:
                values = np.where(
                    np.isnan(values), self._fill(name, dims, cells).astype(dtype), values
                )
            elif job.counts_missing:
                cut = functools.partial(_cut, values, places, self._boxes)
                boxes = self._boxes if dims else self._boxes[:1] * 0
                found = missing.in_boxes(
                    name, values, cut, boxes, self._series, 0, job.masks, counted
                )
                nans |= {key: each.totals() for key, each in found.items()}
            if not dims:
                values = values[:, :, None, ..., 0]
            elif places.size <= 2 * len(cells):  # then an example's steps are plain rows
                values = np.ascontiguousarray(np.moveaxis(values.take(places, -1), -places.ndim, 2))
            else:
                self._places[name] = places
            self._values[name] = values
        return nans

    def _fill(self, name: str, dims: list[str], cells: Ints) -> np.ndarray:
        fill, sizes = self._job.fills[name], self._member.step_sizes(name)
        if not fill.ndim:
            return fill
        fill = fill[self._series] if fill.ndim > len(sizes) else fill[None]
        whole = xarray.Variable([CELL, *sizes], np.broadcast_to(fill, (len(fill), *sizes.values())))
        values = whole.transpose(..., *dims).values
        return values.reshape(len(fill), 1, *values.shape[1 : values.ndim - len(dims)], -1)[
            ..., cells
        ]

    def take(self, names: list[str], series: Ints, rows: Ints, boxes: Ints) -> Arrays:
        rows = rows - self._rows[0]
        rows = rows if len(self._numbers) == len(self._rows) else self._numbers.take(rows)
        if len(self._series) > 1:
            rows = rows + self._series.searchsorted(series)[:, None] * len(self._rows)
        boxes, found = self._boxes.searchsorted(boxes), {}
        for name in names:
            values, sizes = self._values[name], self._member.step_sizes(name)
            if (places := self._places.get(name)) is None:
                count = values.shape[2]
                steps = rows * count + boxes[:, None] if count > 1 else rows
                taken = values.reshape(-1, *values.shape[3:]).take(steps, axis=0)
            else:
                others = np.arange(values[0, 0].size // values.shape[-1]) * values.shape[-1]
                starts = rows[..., None] * values[0, 0].size + others
                taken = values.take(starts[..., None] + places[boxes].reshape(len(boxes), 1, 1, -1))
                taken = taken.reshape(*rows.shape, *values.shape[2:-1], *places.shape[1:])
            order = [*self._others(name), *self._link.boxes.dims_of(sizes)]
            found[name] = np.ascontiguousarray(
                taken.transpose(0, 1, *(2 + order.index(x) for x in sizes))
            )
        return found


def _cut(values: np.ndarray, places: Ints, boxes: Ints, box: int) -> np.ndarray:
    return values.take(places[boxes.searchsorted(box)], -1) if places.ndim > 1 else values[..., 0]


def _runs(member: Member, name: str, rows: Ints) -> Iterator[slice]:
    """Of rows that follow each other, share a chunk, or lie in small chunks side by side."""
    numbers = member.chunk_numbers(name, member.dim, slice(rows[0], rows[-1] + 1))
    apart = np.diff(np.cumsum(np.diff(numbers, prepend=-1) != 0)[rows - rows[0]])
    variable = member.variables[name]
    is_small = variable.nbytes * len(numbers) <= _SMALL_BYTES * variable.sizes[member.dim]
    edges = np.flatnonzero((np.diff(rows) > 1) & (apart > is_small)) + 1
    return itertools.starmap(slice, itertools.pairwise([0, *edges.tolist(), len(rows)]))


def with_joined(
    chunk: xarray.Dataset, job: Job, task: Task, digests: list[Digest]
) -> xarray.Dataset:
    """`digests` gains those of what is read."""
    for share in Share.all_of(job, task):
        chunk = chunk.assign(share.read(digests))
    return chunk
