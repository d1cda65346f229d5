"""Takes the moments and histograms of a source's values, a box at a time."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shardmill.arithmetic.histograms import Histogram
from shardmill.arithmetic.moments import PIECE_VALUES, Moments, Numbered
from shardmill.arithmetic.patches import Box
from shardmill.arithmetic.runs import Ints, as_slice
from shardmill.sources.axis import Flags
from shardmill.sources.trajectories import TRAJECTORY
from shardmill.store.statistics import LOG

if TYPE_CHECKING:
    from shardmill.planning.statistics import StatisticsPlan

# A variable, the prefix of its figures, and the order of its differences (0 for its values).
Key = tuple[str, str, int]


@dataclasses.dataclass(frozen=True)
class Totals:
    """A lane of its moments is a group of series, and has the number of the first."""

    moments: dict[Key, Numbered] = dataclasses.field(default_factory=dict)
    histograms: dict[str, Histogram] = dataclasses.field(default_factory=dict)  # by variable

    @classmethod
    def merged(cls, parts: Iterable["Totals"]) -> Self:
        moments: dict[Key, list[Numbered]] = {}
        histograms: dict[str, list[Histogram]] = {}
        for part in parts:
            for key, own in part.moments.items():
                moments.setdefault(key, []).append(own)
            for name, histogram in part.histograms.items():
                histograms.setdefault(name, []).append(histogram)
        return cls(
            {key: Numbered.joined(own).pooled() for key, own in moments.items()},
            {name: functools.reduce(operator.add, own) for name, own in histograms.items()},
        )


class Measure:
    """Takes the moments of one variable of one member, in all cells of a step or in a box."""

    def __init__(
        self,
        wanted: "StatisticsPlan",
        index: int,
        name: str,
        cells: Box | None = None,
        of_twins: bool = False,
    ) -> None:
        """With `of_twins`, the series are the member and its twins, and each gets a lane."""
        self._wanted, self._name, self._of_twins = wanted, name, of_twins
        self.member = wanted.catalog.members[index]
        self._sizes, self._cells = self.member.step_sizes(name, cells), cells or {}
        self._dims = self.member.dataset.variables[name].dims
        is_by_series = not set(self.member.series_dims).isdisjoint(self._dims)
        own = {*self._sizes, is_by_series and self.member.stored_series_dim}
        latitudes = wanted.latitudes[index] if wanted.weighs(name) else ()
        self._latitude = next((x for x in latitudes if own.issuperset(x.dims)), None)
        self._per = wanted.per_of(name)
        self.kept = {dim: size for dim, size in self._sizes.items() if dim in self._per}
        self.coverage = wanted.coverage(
            index, tuple(dim in self._dims for dim in self.member.series_dims)
        )

    def _covered(self, series: Ints, rows: slice, reach: int = 0) -> Flags:
        if self._of_twins:
            return self.coverage.flags(series[:1], rows, reach).repeat(len(series), axis=0)
        return self.coverage.flags(series, rows, reach)

    def _arranged(self, steps: np.ndarray) -> np.ndarray:
        """From `[lanes, steps, ...]` to `[lanes, steps, groups, cells]`."""
        axes = [2 + list(self._sizes).index(dim) for dim in self.kept]
        groups = math.prod(self.kept.values())
        shape = *steps.shape[:2], groups, math.prod(self._sizes.values()) // groups
        return (np.moveaxis(steps, axes, range(2, len(axes) + 2)) if axes else steps).reshape(shape)

    def groups(self) -> Ints:
        """For each of the member's series, the first one that it shares statistics with."""
        member, per = self.member, self._per
        numbers = np.arange(member.series_count).reshape(member.series_shape)
        first = tuple(
            slice(None if x in per and x in self._dims else 1) for x in member.series_dims
        )
        own = np.broadcast_to(numbers[first], member.series_shape).ravel()
        return own + member.first_series * (TRAJECTORY in per)

    def _weights(self, series: Ints) -> np.ndarray | None:
        """`[series or 1, groups, cells]`, for series that count from the member's first."""
        if (latitude := self._latitude) is None:
            return None
        lanes = {self.member.stored_series_dim: len(series)} if self._weighs_series else {}
        places: dict[Any, Any] = {**self._cells, **dict.fromkeys(lanes, series)}
        degrees = latitude.isel(places, missing_dims="ignore").set_dims(lanes | self._sizes).values
        cosines = np.nan_to_num(np.cos(np.radians(degrees.astype(np.float64)))).clip(0)
        return self._arranged(cosines.reshape(-1, 1, *self._sizes.values()))[:, 0]

    @property
    def _weighs_series(self) -> bool:
        return self._latitude is not None and self.member.stored_series_dim in self._latitude.dims

    def add_static(self, totals: Totals, values: np.ndarray, counted: Flags, series: Ints) -> None:
        def moments(prefix: str) -> Iterator[tuple[Key, Numbered]]:
            own = _log1p(values) if prefix else values
            return self._moments(prefix, 0, own, None, counted, series)

        self._add(totals, values, counted, moments)

    def add_steps(
        self,
        totals: Totals,
        reads: list[np.ndarray],
        present: list[Flags],
        series: Ints,
        rows: slice,
    ) -> None:
        """`reads[n]` is `[series, rows, ...]`, `n` lags later, for as many rows as exist.

        Or there is just one, which goes on past `rows` for all the lags.
        """
        if not set(self.member.series_dims).issubset(self._dims):  # then others may have the step
            present = list(map(np.ones_like, present))
        length, lag = rows.stop - rows.start, self._wanted.lag
        counted = self._covered(series, rows) & present[0]

        def moments(prefix: str) -> Iterator[tuple[Key, Numbered]]:
            lagged = list(map(_log1p, reads)) if prefix else reads
            if len(lagged) == 1:
                lagged = [lagged[0][:, n * lag :][:, :length] for n in range(len(present))]
            yield from self._moments(prefix, 0, lagged[0], None, counted, series)
            yield from self._of_differences(prefix, lagged, present, series, rows)

        self._add(totals, reads[0][:, :length], counted, moments)

    def _add(
        self,
        totals: Totals,
        values: np.ndarray,
        counted: Flags,
        moments: Callable[[str], Iterator[tuple[Key, Numbered]]],
    ) -> None:
        """`moments` gives those of the values and of their differences, for a prefix."""
        totals.moments.update(found := dict(moments("")))
        if not (plain := found.get((self._name, "", 0))):
            return
        low, high = np.fmin.reduce(plain.moments.min, None), np.fmax.reduce(plain.moments.max, None)
        values = values if counted.all() else values[counted]
        if histogram := Histogram.of(values, low, high, plain.moments.missing.sum()):
            totals.histograms[self._name] = histogram
        if self._wanted.takes_log(self._name, low):
            totals.moments.update(moments(LOG))

    def _of_differences(
        self, prefix: str, lagged: list[np.ndarray], present: list[Flags], series: Ints, rows: slice
    ) -> Iterator[tuple[Key, Numbered]]:
        stretches = self.member.timeline.stretches
        period = None if prefix else self._wanted.periods.get(self._name)
        for order in range(1, len(lagged)):
            length, reach = lagged[order].shape[1], order * self._wanted.lag
            first = np.arange(rows.start, rows.start + length)
            unbroken = stretches[stretches.searchsorted(first, "right")] > first + reach
            own = slice(rows.start, rows.start + length)
            counted = self._covered(series, own, reach) & unbroken
            counted &= np.all([each[:, :length] for each in present[: order + 1]], axis=0)
            terms = [each[:, :length] for each in lagged[: order + 1]]
            if order == 1 and period is None:
                yield from self._moments(prefix, order, terms[1], terms[0], counted, series)
                continue
            changes = [self._change(*pair, period) for pair in itertools.pairwise(terms)]
            minus = changes[0] if order == 2 else None
            yield from self._moments(prefix, order, changes[-1], minus, counted, series)

    def _change(
        self, earlier: np.ndarray, later: np.ndarray, period: np.ndarray | None
    ) -> np.ndarray:
        """In a periodic box, what leaves on one side comes back on the other: the short way."""
        with np.errstate(invalid="ignore"):
            change = np.subtract(later, earlier, dtype=np.float64)
            if period is not None:
                if period.ndim:
                    period = period[self._cells.get(list(self._sizes)[-1], slice(None))]
                change -= period * np.rint(change / np.where(period > 0, period, np.inf))
        return change

    def _moments(
        self,
        prefix: str,
        order: int,
        values: np.ndarray,
        minus: np.ndarray | None,
        counted: Flags,
        series: Ints,
    ) -> Iterator[tuple[Key, Numbered]]:
        if not counted.any() or not values.size:
            return
        groups = series if self._of_twins else self.groups()
        series = np.arange(len(series)) if self._of_twins else series - self.member.first_series
        terms = [each for each in (values, minus) if each is not None]
        if groups.any() or self._weighs_series:
            batches = list(_batches(counted, math.prod(values.shape[2:])))
        else:  # all as one lane
            batches = [np.arange(len(series))[None]]
        parts = []
        for lanes in batches:
            at = as_slice(lanes.ravel())
            flags = slice(None) if counted[at].all() else counted[at]
            steps = [x[at][flags].reshape(len(lanes), -1, *x.shape[2:]) for x in terms]
            first, *other = map(self._arranged, steps)
            moments = Moments.of(first, self._weights(series[lanes[:, 0]]), *other)
            parts.append(Numbered(series[lanes[:, 0]], self._among_all(moments)))
        each = Numbered.joined(parts).pooled()  # which puts the series in order
        yield (self._name, prefix, order), Numbered(groups[each.numbers], each.moments).pooled()

    def _among_all(self, moments: Moments) -> Moments:
        """Of a box that holds only some of the labels that the statistics are kept by."""
        if not self._cells.keys() & self.kept.keys():
            return moments
        shape = [self.member.dataset.sizes[dim] for dim in self.kept]
        numbers = np.arange(math.prod(shape)).reshape(shape)
        places = numbers[tuple(self._cells.get(dim, slice(None)) for dim in self.kept)]
        whole = Moments.empty(len(moments.count), numbers.size)
        whole[:, places.ravel()] = moments
        return whole


def _batches(counted: Flags, cells: int) -> Iterator[Ints]:
    """Series that have equally many counted steps, and together fit a piece: `[series, 1]`."""
    counts = counted.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        own, most = np.flatnonzero(counts == count), max(1, PIECE_VALUES // (count * cells))
        yield from (own[start : start + most, None] for start in range(0, len(own), most))


def _log1p(values: np.ndarray) -> np.ndarray:
    """In the op's type. What the op would refuse counts as missing."""
    values = values.astype(np.float64 if values.dtype == np.float64 else np.float32, copy=False)
    with np.errstate(invalid="ignore", divide="ignore"):  # `where=` takes twice as long
        logs = np.log1p(values)
    logs[values == -1] = np.nan
    return np.asarray(logs)
