"""Sorted sets of integers, stored as evenly spaced runs."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import numpy.typing as npt

Ints = npt.NDArray[np.int64]


def interval_of(values: Ints, bounds: Ints) -> Any:
    """For each value, the `i` with `bounds[i] <= value < bounds[i + 1]`; just 0 if there is one."""
    return 0 if len(bounds) == 2 else bounds.searchsorted(values, "right") - 1


class Runs:
    """The integers `first[i] + step * k` for `k < count[i]`. Runs ascend and do not interleave."""

    def __init__(self, first: npt.ArrayLike, count: npt.ArrayLike, step: int = 1) -> None:
        counts = np.atleast_1d(np.asarray(count, np.int64))
        self.first = np.atleast_1d(np.asarray(first, np.int64))[counts > 0]
        self.count = counts[counts > 0]
        self.step = step
        self._before = np.concatenate([[0], np.cumsum(self.count)])

    @classmethod
    def joined(cls, parts: Iterable["Runs"]) -> "Runs":
        """The union of runs that have one step and do not interleave."""
        if len(parts := list(parts)) == 1:
            return parts[0]
        first = np.concatenate([part.first for part in parts])
        count = np.concatenate([part.count for part in parts])
        order = np.argsort(first)
        return cls(first[order], count[order], parts[0].step)

    @classmethod
    def where(cls, flags: npt.NDArray[np.bool_]) -> Self:
        """The positions at which `flags` is true."""
        edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
        return cls(edges[::2], edges[1::2] - edges[::2])

    @classmethod
    def outside(cls, start: Ints, stop: Ints, total: int) -> Self:
        """The integers below `total` that lie in no `[start[i], stop[i])`; these may overlap."""
        order = np.argsort(start)
        first = np.concatenate([[0], np.maximum.accumulate(stop[order])])
        return cls(first, np.concatenate([start[order], [total]]) - first)

    def __len__(self) -> int:
        return int(self._before[-1])

    @property
    def stop(self) -> Ints:
        """One past the last value of each run."""
        return self.first + (self.count - 1) * self.step + 1

    def count_below(self, values: npt.ArrayLike) -> Ints:
        """How many members are smaller than each of `values`."""
        values = np.asarray(values, np.int64)
        if not len(self):
            return np.zeros_like(values)
        run = np.maximum(np.searchsorted(self.first, values) - 1, 0)
        inside = -((self.first[run] - values) // self.step)
        return self._before[run] + np.clip(inside, 0, self.count[run])

    def at(self, ordinals: npt.ArrayLike) -> Ints:
        """The members with these ordinals."""
        ordinals = np.asarray(ordinals, np.int64)
        run = interval_of(ordinals, self._before)
        return ordinals * self.step + (self.first[run] - self._before[run] * self.step)

    def values(self) -> Ints:
        return self.at(np.arange(len(self)))

    @property
    def bounds(self) -> Ints:
        """The ordinal of each run's first member, and then their total."""
        return self._before

    def only(self, flags: npt.NDArray[np.bool_]) -> "Runs":
        """With a flag for each member."""
        kept = Runs.where(flags)
        return self.within(self.at(kept.first), self.at(kept.stop - 1) + 1)

    def within(self, start: Ints, stop: Ints) -> "Runs":
        """The members that lie in one of the ascending, disjoint intervals `[start, stop)`."""
        low, high = self.count_below(start), self.count_below(stop)
        low, high = low[high > low], high[high > low]
        if not len(low):
            return Runs([], [], self.step)
        cuts = np.unique(np.concatenate([low, high, self._before]))
        interval = np.searchsorted(low, cuts[:-1], side="right") - 1
        inside = (interval >= 0) & (cuts[:-1] < high[interval])
        return Runs(self.at(cuts[:-1][inside]), np.diff(cuts)[inside], self.step)


def as_slice(indices: Ints) -> slice | Ints:
    """A slice where the indices are consecutive, since every array library reads that fastest."""
    if len(indices) and (np.diff(indices) == 1).all():
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


def run_starts(values: np.ndarray) -> Ints:
    """Where each run of equal neighbours begins."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]])[: len(values)])


def distinct(values: Ints) -> Ints:
    """As `np.unique`, whose hash table takes 20 times as long where they lie close together."""
    if not values.size or np.ptp(values) > 16 * values.size:
        return np.unique(values)
    flags = np.zeros(np.ptp(values) + 1, bool)
    flags[values - (first := values.min())] = True
    return np.asarray(first + np.flatnonzero(flags))
