"""Which rows of a joined source answer the times that an example wants."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardmill.arithmetic.runs import Ints, distinct

NONE = -1
_AT_ONCE = 2**20  # answers


class Answers(NamedTuple):
    """Each value is that of row `low`, or lies `weight` of the way from there to the next row."""

    low: Ints  # or NONE
    weight: np.ndarray | None = None

    @property
    def high(self) -> Ints:
        return self.low if self.weight is None else self.low + (self.weight > 0)


@dataclasses.dataclass(frozen=True, eq=False)
class Steps:
    """Ascending times. An answer is the one that the source would give if it had no gaps."""

    times: Ints
    stretch: Ints  # of each: a number that changes at each gap
    after: Ints  # from each to the next step, whether or not the source has that

    @functools.cached_property
    def even_step(self) -> int:
        """Or 0, if they differ."""
        return int(self.after[0]) * (not np.ptp(self.after))

    def find(self, wanted: Ints, align: str) -> Answers:
        later = self.times.searchsorted(wanted, "right")
        low, weight = np.maximum(later - 1, 0), None
        past, high = wanted - self.times[low], np.minimum(later, len(self.times) - 1)
        is_found = past == 0
        if align != "exact":
            is_between = (high > low) & (self.stretch[low] == self.stretch[high])
            if align == "previous":
                is_found = (past >= 0) & (past < self.after[low])
            elif align == "linear":
                is_found, weight = is_found | is_between, past / self.after[low] * is_between
            else:
                is_found, ahead = (
                    (past >= 0) & (2 * past <= self.after[low]),
                    self.times[high] - wanted,
                )
                is_next = ~is_found & (is_between | (ahead > 0) & (2 * ahead < self.after[high]))
                is_found, low = is_found | is_next, np.where(is_next, high, low)
        return Answers(np.where(is_found, low, NONE), weight)


@dataclasses.dataclass(frozen=True, eq=False)
class Alignment:
    """All times are in one unit. Examples are given by their rows of the main source.

    Offsets are in its steps. Whole numbers count its rows, and floats are lengths of time.
    """

    references: Ints  # the main source's times
    step: float  # the main source's
    own_step: float  # the joined one's, or the least between two lead times
    is_even: bool  # so that whole offsets are lengths of time too
    per_tick: int  # of `_time`
    align: str
    steps: Steps  # the joined source's, or a forecast's lead times
    issued: Ints | None = None  # a forecast's runs; its row is `run * leads + lead`
    delay: int = 0
    max_age: int | None = None

    @functools.cached_property
    def times(self) -> Ints:
        """When each row is valid."""
        own = self.steps.times
        return own if self.issued is None else (self.issued[:, None] + own).ravel()

    def issue_times(self, runs: Ints) -> Ints:
        """In the units of `_time`."""
        assert self.issued is not None
        return self.issued[runs] // self.per_tick

    def lengths(self, offsets: np.ndarray) -> Ints:
        return np.rint(offsets * self.step).astype(np.int64)

    def _found(self, rows: Ints, offsets: np.ndarray, runs: Ints | None) -> Answers:
        """Among `steps`."""
        if offsets.dtype.kind == "i" and not self.is_even:
            wanted = self.references[rows[:, None] + offsets]
        else:
            wanted = self.references[rows, None] + self.lengths(offsets)
        if self.issued is not None:
            wanted -= self.issued[runs, None]
        return self.steps.find(wanted, self.align)

    def row_offsets(self, offsets: np.ndarray) -> Ints | None:
        """From the first answer to each, if those are the same wherever no gap lies between."""
        lengths, step = self.lengths(offsets) - self.lengths(offsets.min()), self.steps.even_step
        is_even = self.is_even or offsets.dtype.kind == "f"
        return lengths // step if is_even and step and not (lengths % step).any() else None

    def _ends(self, rows: Ints, offsets: np.ndarray, runs: Ints | None) -> tuple[Answers, Ints]:
        """Of the earliest and the latest offset, and the examples for which they say too little."""
        ends = self._found(rows, offsets[[offsets.argmin(), offsets.argmax()]], runs)
        stretches = self.steps.stretch[ends.low]
        is_sure = self.align != "exact" or self.row_offsets(offsets) is not None
        is_open = (stretches[:, 0] != stretches[:, 1]) | (not is_sure)
        return ends, np.flatnonzero(is_open & (ends.low.min(axis=1) != NONE))

    def _in_runs(self, rows: Ints, runs: Ints | None) -> Ints:
        return rows if runs is None else rows + runs[:, None] * len(self.steps.times)

    def answers(self, rows: Ints, offsets: np.ndarray, runs: Ints | None) -> Answers:
        """`[examples, offsets]`, for examples that have them all."""
        if (apart := self.row_offsets(offsets)) is None or len(offsets) <= 2:
            low, weight = self._found(rows, offsets, runs)
        else:
            (low, weight), others = self._ends(rows, offsets, runs)
            low = low[:, :1] + apart
            low[others], own = self._found(rows[others], offsets, _at(runs, others))
            if weight is not None:
                weight = weight[:, :1].repeat(len(offsets), axis=1)
                weight[others] = own  # after a gap, the steps may have another phase
        return Answers(self._in_runs(low, runs), weight)

    def hull(self, rows: Ints, offsets: np.ndarray, runs: Ints | None) -> Ints:
        """For each example, the first and the last row that it uses; NONE if it lacks an answer."""
        ends, others = self._ends(rows, offsets, runs)
        is_found = ends.low.min(axis=1) != NONE
        for own in in_batches(others, len(offsets)):
            is_found[own] = self._found(rows[own], offsets, _at(runs, own)).low.min(axis=1) != NONE
        hull = self._in_runs(np.c_[ends.low[:, 0], ends.high[:, 1]], runs)
        return np.where(is_found[:, None], hull, NONE)

    def is_dense(self, offsets: np.ndarray) -> bool:
        """Whether an example is sure to use every row of its hull."""
        apart = np.diff(np.sort(self.lengths(offsets))).max(initial=0)
        return (self.is_even or offsets.dtype.kind == "f") and apart <= self.steps.after.min()

    def runs(self, rows: Ints, wanted: list[np.ndarray]) -> Ints | None:
        """Of a forecast: the latest that is out and has all these offsets, or NONE."""
        if (issued := self.issued) is None:
            return None
        now, found = self.references[rows], np.full(len(rows), NONE)
        runs = issued.searchsorted(now - self.delay, "right") - 1
        oldest = self.steps.times[-1] + self.steps.after[-1] + self.step
        oldest -= max(self.lengths(offsets).max() for offsets in wanted)
        oldest = oldest if self.max_age is None else min(oldest, self.max_age)
        pending = np.arange(len(rows))
        while len(
            pending := pending[(runs[pending] >= 0) & (now - issued[runs] <= oldest)[pending]]
        ):
            own = pending
            for offsets in wanted:
                own = own[self.hull(rows[own], offsets, runs[own])[:, 0] != NONE]
            found[own] = runs[own]
            pending = pending[found[pending] == NONE]
            runs[pending] -= 1
        return found

    def used(self, rows: Ints, wanted: list[np.ndarray], runs: Ints | None) -> Ints:
        """The rows that these examples draw on, ascending."""
        starts, stops = list[Ints](), list[Ints]()
        for offsets in wanted:
            if self.is_dense(offsets):
                low, high = self.hull(rows, offsets, runs).T
                starts, stops = [*starts, low], [*stops, high + 1]
                continue
            for own in in_batches(np.arange(len(rows)), len(offsets)):
                found = self.answers(rows[own], offsets, _at(runs, own))
                for each in map(distinct, [found.low, *[found.high] * (self.align == "linear")]):
                    starts, stops = [*starts, each], [*stops, each + 1]
        start, stop = np.concatenate(starts), np.concatenate(stops)
        first, length = start.min(), stop.max() - start.min() + 1
        depth = np.bincount(start - first, None, length) - np.bincount(stop - first, None, length)
        return np.asarray(first + np.flatnonzero(np.cumsum(depth)))


def _at(runs: Ints | None, places: Ints) -> Ints | None:
    return None if runs is None else runs[places]


def in_batches(places: Ints, width: int) -> Iterator[Ints]:
    length = max(1, _AT_ONCE // width)
    return (places[start : start + length] for start in range(0, len(places), length))


def blended(low: np.ndarray, high: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Values `[examples, offsets, ...]` at `Answers.weight` between two steps."""
    dtype = np.result_type(low.dtype, np.float32)
    share = weight.reshape(*weight.shape, *[1] * (low.ndim - 2)).astype(np.finfo(dtype).dtype)
    with np.errstate(invalid="ignore"):
        return np.where(share > 0, low * (1 - share) + high * share, low).astype(dtype, copy=False)
