"""What a reader of the `frames` layout needs to know of one segment."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.runs import Ints, interval_of
from shardmill.store import archives

_INDEXES = ("examples", "frames")


@dataclasses.dataclass(frozen=True)
class FramePlan:
    examples: ExampleIndex
    frames: ExampleIndex  # its patches are the panes
    sizes: Ints  # for each of the examples' series: its window's steps if those vary, or else 0

    def sizes_of(self, series: Ints) -> Ints | int:
        return self.sizes[self.examples.series.searchsorted(series)] if self._vary else 0

    @functools.cached_property
    def _vary(self) -> bool:
        return bool(self.sizes.any())

    def to_bytes(self) -> bytes:
        arrays = {
            f"{index}.{name}": values
            for index in _INDEXES
            for name, values in getattr(self, index).to_arrays().items()
        }
        arrays["sizes"] = self.sizes
        return archives.pack({}, {name: np.asarray(x, "<i8") for name, x in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        _, arrays = archives.unpack(content)
        examples, frames = (
            ExampleIndex.from_arrays({k.removeprefix(f"{index}."): x for k, x in arrays.items()})
            for index in _INDEXES
        )
        return cls(examples, frames, arrays["sizes"])


class FramePlaces:
    """The positions of a split's frames, from stretches of rows that are stored in order."""

    def __init__(self, segments: Sequence[ExampleIndex]) -> None:
        self._rows, stretches, first = max(index.rows for index in segments), [], 0
        for index in filter(len, segments):
            ranks, panes = index.stretches(), index.patches
            series, rows = index.locate(ranks[:-1])
            low, high = (index.patch_by_patch(series, rows, panes[[n]]) for n in (0, -1))
            counts, apart = np.diff(ranks) // len(panes), (high - low) // max(1, len(panes) - 1)
            stretches.append([series * self._rows + rows, counts, first + low, apart])
            first += len(index)
        table = np.concatenate(stretches, axis=1)
        starts, self._counts, self._firsts, self._apart = table[:, np.argsort(table[0])]
        self._starts, self._bounds = starts, np.r_[np.iinfo(int).min, starts[1:], np.iinfo(int).max]

    def of(self, series: Ints, rows: Ints, panes: Ints) -> tuple[Ints, Ints]:
        """Their positions, and how many rows from each on follow each other: below 1 if absent."""
        keys = series * self._rows + rows
        stretch = interval_of(keys, self._bounds)
        inside = keys - self._starts[stretch]
        room = np.where(inside < 0, 0, self._counts[stretch] - inside)
        return self._firsts[stretch] + panes * self._apart[stretch] + inside, room

    def has(self, series: Ints, first: int, last: int) -> bool:
        """Whether each of these series has every row from `first` to `last`."""
        rows = np.full(len(series), first)
        while len(series := series[rows <= last]):
            rows = rows[rows <= last]
            if (room := self.of(series, rows, 0 * rows)[1]).min() < 1:
                return False
            rows = rows + room
        return True
