"""Shares a split's examples out among its segments, and tells which of those are as they were."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.runs import Ints
from shardmill.planning.matching import alignment_of
from shardmill.planning.splits import SplitPlan
from shardmill.sources.catalog import Catalog
from shardmill.store.history import Extent
from shardmill.updating.settings import digest

_SAMPLES = 4096


def extent_of(examples: ExampleIndex, catalog: Catalog) -> Extent:
    """It ends with the last example, so that all that comes later is appended."""
    counts = examples.counts()
    series, rows = examples.locate(np.cumsum(counts)[counts > 0] - 1)
    last = np.full(len(catalog.members), -1)
    np.maximum.at(last, catalog.member_of(series), rows)
    ends = zip(catalog.timelines, last.tolist(), strict=True)
    until = [None if row < 0 else int(timeline.times[row]) for timeline, row in ends]
    return Extent(series=catalog.series_count, until=until)


def _end_rows(extent: Extent, series: Ints, catalog: Catalog) -> Ints:
    ends = np.zeros(len(catalog.members), np.int64)
    for index, (timeline, until) in enumerate(zip(catalog.timelines, extent.until, strict=False)):
        ends[index] = 0 if until is None else timeline.times.searchsorted(until, "right")
    return np.where(series < extent.series, ends[catalog.member_of(series)], 0)


def divide(examples: ExampleIndex, extents: list[Extent], catalog: Catalog) -> list[ExampleIndex]:
    """The examples within each extent and in no earlier one, and then those that remain."""
    series, parts = examples.series, []
    start, end = np.zeros_like(series), np.full_like(series, examples.rows)
    for stop in [*(_end_rows(extent, series, catalog) for extent in extents), end]:
        stop = np.maximum(start, stop)
        outside = np.r_[np.zeros_like(series), stop], np.r_[start, end]
        parts.append(examples.without(np.r_[series, series], *outside) if extents else examples)
        start = stop
    return parts


@dataclasses.dataclass(frozen=True)
class Signer:
    """Digests of a set of examples.

    They cover both ends of each series and of each run between examples that were dropped.
    Beyond that, two sets of one config differ only where times differ, which the digests of the
    reads show, or by starting elsewhere. That moves every start, so a sample shows it.
    """

    catalog: Catalog
    static: tuple[str, np.ndarray] | None  # the static data's digests, if the records depend on it

    @functools.cached_property
    def _axes(self) -> tuple[Ints, Ints, Ints]:
        """Where each member begins, in the steps and the times of all members end to end."""
        timelines = self.catalog.timelines
        return (
            np.cumsum([0, *map(len, timelines)]),
            np.concatenate([each.steps for each in timelines]),
            np.concatenate([each.times for each in timelines]),
        )

    def _sample(
        self, split: SplitPlan, examples: ExampleIndex
    ) -> tuple[list[np.ndarray], Ints, Ints]:
        counts, total = examples.counts(), len(examples)
        ends = np.concatenate([np.cumsum(counts), np.cumsum(examples.kept.count)])
        spread = np.linspace(0, total - 1, min(total, _SAMPLES)).astype(np.int64)
        ranks = np.unique(np.concatenate([spread, ends - 1, ends]))
        ranks = ranks[(ranks >= 0) & (ranks < total)]
        series, rows = examples.locate(ranks)
        used = examples.series[counts > 0]
        members = np.unique(self.catalog.member_of(used)).tolist()
        sizes = np.array([split.windows[index].size for index in members])
        return [used, counts[counts > 0], sizes, series, examples.patch_of(ranks)], series, rows

    def of_records(self, split: SplitPlan, examples: ExampleIndex) -> str:
        """It stays the same when rows are added or taken away before them."""
        facts, series, rows = self._sample(split, examples)
        firsts, steps, times = self._axes
        at = firsts[self.catalog.member_of(series)] + rows
        static = self.static and (self.static[0], self.static[1][facts[0]])
        joins = self._of_joins(split, examples, facts[0], rows)
        return digest(facts, steps[at], times[at], static, *joins)

    def _of_joins(
        self, split: SplitPlan, examples: ExampleIndex, series: Ints, rows: Ints
    ) -> Iterator[object]:
        """Which cells and steps they take: a late run or an early step takes another's place."""
        for name, parts in split.windows[0].joined.items() if self.catalog.joined else ():
            link, alignment = self.catalog.links[name], alignment_of(self.catalog.links, name)
            yield link.series[series], link.box[series % len(link.box)]
            if len(rows):
                own, wanted = examples.start_rows(), [part.offsets for part in parts]
                own = own[(own >= rows.min()) & (own <= rows.max())]
                used = alignment.used(own, wanted, alignment.runs(own, wanted))
                yield self.catalog.sources[name].first.timeline.axis.values[used]

    def of_rows(self, split: SplitPlan, examples: ExampleIndex) -> str:
        facts, _, rows = self._sample(split, examples)
        return digest(facts, rows)
