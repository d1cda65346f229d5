"""Which examples a split has, as runs of starts and never as a list."""

import dataclasses
from typing import Self

import numpy as np

from shardmill.arithmetic.runs import Ints, Runs


@dataclasses.dataclass(frozen=True)
class ExampleIndex:
    """Numbers a split's examples series by series, in time order. That number is the rank.

    An example is a series and a row: the position on the time axis of its reference step.
    Series whose candidate rows are the same share a pattern, so a million stations cost one list
    of runs. Examples that depend on the data are then taken out of the numbered candidates.
    """

    rows: int  # the length of the time axis
    series: Ints  # ascending
    pattern: Ints  # of each series
    starts: Runs  # pattern * rows + row
    before: Ints  # the candidates before each series, and then their total
    kept: Runs  # among the candidates

    @classmethod
    def of(cls, rows: int, series: Ints, pattern: Ints, patterns: list[Runs]) -> Self:
        starts = Runs.joined(
            Runs(runs.first + number * rows, runs.count, runs.step)
            for number, runs in enumerate(patterns)
        )
        sizes = np.array([len(runs) for runs in patterns])
        before = np.concatenate([[0], np.cumsum(sizes[pattern])])
        return cls(rows, series, pattern, starts, before, Runs(0, before[-1]))

    def __len__(self) -> int:
        return len(self.kept)

    def counts(self) -> Ints:
        """The examples of each of `series`."""
        return np.diff(self.kept.count_below(self.before))

    def _candidates_before(self, series: Ints, rows: Ints | int) -> Ints:
        lane = np.searchsorted(self.series, series)
        known = np.minimum(lane, len(self.series) - 1)
        base = self.pattern[known] * self.rows
        upto = self.starts.count_below(base + np.clip(rows, 0, self.rows))
        inside = upto - self.starts.count_below(base)
        return self.before[lane] + np.where(self.series[known] == series, inside, 0)

    def ranks(self, series: Ints, start: int, stop: int) -> Runs:
        """The ranks of the examples of ascending `series` whose row is in `[start, stop)`."""
        first = self.kept.count_below(self._candidates_before(series, start))
        return Runs(first, self.kept.count_below(self._candidates_before(series, stop)) - first)

    def locate(self, ranks: Ints) -> tuple[Ints, Ints]:
        """The series and the row of each rank."""
        candidates = self.kept.at(ranks)
        lane = np.searchsorted(self.before, candidates, side="right") - 1
        base = self.pattern[lane] * self.rows
        ordinals = self.starts.count_below(base) + candidates - self.before[lane]
        return self.series[lane], self.starts.at(ordinals) - base

    def without(self, series: Ints, start: Ints, stop: Ints) -> Self:
        """Leaves out the examples of `series[i]` whose row is in `[start[i], stop[i])`."""
        total = int(self.before[-1])
        earlier = Runs.outside(self.kept.first, self.kept.stop, total)
        first = np.concatenate([earlier.first, self._candidates_before(series, start)])
        last = np.concatenate([earlier.stop, self._candidates_before(series, stop)])
        holes = last > first
        return dataclasses.replace(self, kept=Runs.outside(first[holes], last[holes], total))
