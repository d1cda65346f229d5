"""Patches: boxes of one size that are cut from each step, and the panes that `frames` stores."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from shardmill.arithmetic.runs import Ints

Box = dict[str, slice]
# What a patch holds past the edge: zeros, the last real cell again, or nothing: it is short.
Outside = Literal["constant", "edge", "nothing"]
_MOST_WASTE = 1.05  # along one dimension, in panes that pass the edge


def within(box: Mapping[str, slice], dims: Iterable[str]) -> Any:
    """The index of a box in an array whose last axes are `dims`."""
    return ..., *(box.get(dim, slice(None)) for dim in dims)


@dataclasses.dataclass(frozen=True)
class Cut:
    """Along one dimension of `total` cells, `count` patches that start `shift` apart."""

    dim: str
    total: int
    size: int
    shift: int
    count: int
    edge: str  # drop, pad, align (the last patch ends at the edge) or wrap

    @classmethod
    def of(cls, dim: str, total: int, size: int, shift: int, edge: str) -> Self:
        if edge == "wrap":
            count = -(-total // shift)
        elif edge == "drop":
            count = (total - size) // shift + 1
        else:
            count = -(-max(total - size, 0) // shift) + 1
        if edge == "pad":  # where patches leave cells between them, the last may hold none
            count = min(count, -(-total // shift))
        return cls(dim, total, size, shift, count, edge)

    def start(self, number: int) -> int:
        start = number * self.shift
        return min(start, self.total - self.size) if self.edge == "align" else start

    def cells(self, numbers: slice) -> slice:
        """That a run of patches covers. Where it wraps, cell `total` is cell 0 again."""
        start, stop = self.start(numbers.start), self.start(numbers.stop - 1) + self.size
        if self.edge != "wrap":
            return slice(start, min(stop, self.total))
        return slice(start, stop) if stop - start < self.total else slice(0, self.total)

    def panes(self) -> "Cut":
        """Back to back over the patches' cells. They follow the patches unless that wastes room."""
        extent = self.cells(slice(0, self.count)).stop
        length = self.shift if self.size == 2 * self.shift else self.size
        if -(-extent // length) * length > extent * _MOST_WASTE:
            counts = range(max(1, extent // self.size), 0, -1)
            lengths = ((-(-extent // count), count) for count in counts)
            length = next(n for n, count in lengths if n * count <= extent * _MOST_WASTE)
        count = -(-extent // length)
        edge = "pad" if count * length > self.total else "drop"
        return Cut(self.dim, self.total, length, length, count, edge)

    def shares(self, start: int, panes: "Cut") -> Iterator[tuple[int, slice, slice]]:
        """For the patch at `start`: each pane, the cells to take from it, and where they go."""
        done = 0
        while done < self.size and (self.edge == "wrap" or start + done < self.total):
            cell = (start + done) % self.total
            pane, first = divmod(cell, panes.size)
            length = min(panes.size - first, self.size - done, self.total - cell)
            yield pane, slice(first, first + length), slice(done, done + length)
            done += length


@dataclasses.dataclass(frozen=True)
class Patches:
    """Numbered in C order over the cuts. Without a cut there is one patch: the whole step."""

    cuts: tuple[Cut, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.cuts)

    @functools.cached_property
    def count(self) -> int:
        return math.prod(cut.count for cut in self.cuts)

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        return {cut.dim: cut.size for cut in self.cuts}

    @functools.cached_property
    def totals(self) -> dict[str, int]:
        return {cut.dim: cut.total for cut in self.cuts}

    @property
    def pads(self) -> bool:
        return any(cut.edge == "pad" for cut in self.cuts)

    def shaped(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """A step's sizes as a patch has them."""
        return {dim: self.sizes.get(dim, size) for dim, size in sizes.items()}

    def real_sizes(self, patch: int) -> dict[str, int]:
        """Without the cells past the edge."""
        cells = zip(self.cuts, self.cells(self.runs(patch)).values(), strict=True)
        return {cut.dim: at.stop - at.start for cut, at in cells}

    def cuts_any(self, dims: Sequence[object]) -> bool:
        return any(dim in self.sizes for dim in dims)

    def numbers(self, runs: Box) -> Ints:
        """Of the patches in a run along each dimension, ascending."""
        numbers = np.zeros(1, np.int64)
        for cut in self.cuts:
            own = np.arange(runs[cut.dim].start, runs[cut.dim].stop)
            numbers = (numbers[:, None] * cut.count + own).ravel()
        return numbers

    def runs(self, patch: int) -> Box:
        """That hold just this patch."""
        places = np.unravel_index(patch, [cut.count for cut in self.cuts]) if self else ()
        return {x.dim: slice(int(n), int(n) + 1) for x, n in zip(self.cuts, places, strict=True)}

    def cells(self, runs: Box) -> Box:
        return {cut.dim: cut.cells(runs[cut.dim]) for cut in self.cuts}

    def cells_of(self, patches: Ints) -> dict[str, Ints]:
        """By dimension, a row of cells for each patch. Padding is numbered from the total on."""
        places = np.unravel_index(patches, [cut.count for cut in self.cuts]) if self else ()
        found = {}
        for cut, numbers in zip(self.cuts, places, strict=True):
            starts = np.array([cut.start(number) for number in numbers.tolist()], np.int64)
            cells = starts[:, None] + np.arange(cut.size)
            found[cut.dim] = cells % cut.total if cut.edge == "wrap" else cells
        return found

    def cut(
        self,
        values: np.ndarray,
        dims: Sequence[str],
        patch: int,
        box: Box | None = None,
        outside: Outside = "constant",
    ) -> np.ndarray:
        """One patch of an array whose last axes are `dims`, and which holds the cells of `box`."""
        for cut, run in zip(self.cuts, self.runs(patch).values(), strict=True):
            if cut.dim not in dims:
                continue
            axis = values.ndim - len(dims) + dims.index(cut.dim)
            first = cut.start(run.start) - (box[cut.dim].start if box else 0)
            past = first + cut.size - values.shape[axis]
            if past > 0 and cut.edge == "wrap":
                values = values.take(np.arange(first, first + cut.size), axis, mode="wrap")
                continue
            values = values[(slice(None),) * axis + (slice(first, first + cut.size),)]
            if past > 0 and outside != "nothing":
                widths = [(0, past * (each == axis)) for each in range(values.ndim)]
                values = np.pad(values, widths, outside)
        return values

    def panes(self) -> "Patches":
        """That hold each cell of the patches once."""
        is_disjoint = all(x.shift >= x.size and x.edge == "drop" for x in self.cuts)
        return self if is_disjoint else Patches(tuple(cut.panes() for cut in self.cuts))

    def shares(self, patch: int, panes: "Patches") -> list[tuple[int, Box, Box]]:
        """Each pane that a patch draws on, the cells to take from it, and where they go."""
        along = [
            list(cut.shares(cut.start(run.start), own))
            for cut, run, own in zip(self.cuts, self.runs(patch).values(), panes.cuts, strict=True)
        ]
        found = []
        for shares in itertools.product(*along):
            places, *boxes = zip(*shares, strict=True)
            pane = int(np.ravel_multi_index(places, [cut.count for cut in panes.cuts]))
            taken, placed = (dict(zip(self.sizes, box, strict=True)) for box in boxes)
            found.append((pane, taken, placed))
        return found
