"""Which steps of which series belong to each split."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from shardmill.arithmetic.runs import Ints, Runs
from shardmill.basics.errors import ShardmillError
from shardmill.config import model
from shardmill.sources.axis import Flags
from shardmill.sources.catalog import Catalog
from shardmill.sources.member import Member


@dataclasses.dataclass(frozen=True)
class Range:
    """Rows `[start, stop)` of some of a member's series."""

    start: int
    stop: int
    numbers: Ints  # of those series, ascending
    among: range  # the numbers of all the member's
    unmatched: int = 0  # further series that it names, and that a joined source lacks
    # By joined source: the first and the last of its times that lie in the range.
    joined: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, start: int, stop: int, series: Flags, first: int = 0, *rest: Any) -> Self:
        """From a flag for each series of a member, whose first has the number `first`."""
        among = range(first, first + len(series))
        return cls(start, stop, first + np.flatnonzero(series), among, *rest)

    @property
    def series(self) -> Flags:
        flags = np.zeros(len(self.among), bool)
        flags[self.numbers - self.among.start] = True
        return flags


Ranges = dict[int, list[Range]]  # by member


def kinship(member: Member, ranges: Iterable[Range]) -> Hashable:
    """The same for twins that have the same rows in their ranges, and for no other members."""
    return member.view, id(member.timeline), *((each.start, each.stop) for each in ranges)


class Coverage:
    """A member's ranges, of which a block looks only at those near it."""

    def __init__(self, ranges: list[Range]) -> None:
        self._ranges = [each for each in ranges if len(each.numbers)]
        corners = [(x.start, x.stop, x.numbers[0], x.numbers[-1]) for x in self._ranges]
        self._corners = np.array(corners, np.int64).reshape(-1, 4).T

    def _within(self, series: Ints, rows: slice) -> Iterator[tuple[Range, Ints]]:
        """The ranges that may meet these rows, with the places of their series among these."""
        starts, stops, lows, highs = self._corners
        is_near = (starts < rows.stop) & (stops > rows.start)
        for index in np.flatnonzero(is_near & (lows <= series[-1]) & (highs >= series[0])).tolist():
            fewer, more = sorted((self._ranges[index].numbers, series), key=len)
            both = fewer[more.take(more.searchsorted(fewer), mode="clip") == fewer]
            yield self._ranges[index], series.searchsorted(both)

    def flags(self, series: Ints, rows: slice, reach: int = 0) -> Flags:
        """`[series, rows]`: whether one range holds that row, and `reach` more. Series ascend."""
        flags = np.zeros((len(series), rows.stop - rows.start), bool)
        for each, places in self._within(series, rows):
            start, stop = (max(row - rows.start, 0) for row in (each.start, each.stop - reach))
            flags[places, start:stop] = True
        return flags

    def has(self, series: Ints) -> Flags:
        """Whether each is in any range."""
        flags = np.zeros(len(series), bool)
        for _, places in self._within(series, slice(0, 2**62)):
            flags[places] = True
        return flags


def resolve_ranges(config: model.Config, catalog: Catalog) -> dict[str, Ranges]:
    ranges = {name: _of_split(name, split, catalog) for name, split in config.splits.items()}
    for index in range(len(catalog.members)):
        named = [(name, each) for name, own in ranges.items() for each in own.get(index, [])]
        if len(named) > 1:
            _require_disjoint(named, index, catalog)
    return ranges


def _of_split(name: str, split: model.Split, catalog: Catalog) -> Ranges:
    where, rows_of = f"splits.{name}", catalog.rows_by_split.get(name, {0: None})
    ranges: Ranges = {}
    for config in split.all_ranges():
        is_empty = True
        found = catalog.find_series(config.series, list(rows_of), f"{where}.series")
        spans: dict[tuple[int, int], list[tuple[int, int]]] = {}  # twins share their timeline
        for index, numbers in found.items():
            member, given = catalog.members[index], rows_of[index]
            if (key := (id(member.timeline), id(given))) not in spans:
                inside = _inside(member, config, where)
                rows = Runs.where(inside if given is None else inside & given)
                spans[key] = list(zip(rows.first.tolist(), rows.stop.tolist(), strict=True))
            among = range(member.first_series, member.first_series + member.series_count)
            for start, stop in spans[key]:
                own = Range(start, stop, numbers, among)
                own = _with_joins(own, config, catalog, by_files=given is not None)
                ranges.setdefault(index, []).append(own)
                is_empty = False
        if is_empty:
            span = f"from {config.start or 'the start'} to {config.stop or 'the end'}"
            what = "step" if member.leads is None else "run with all its valid times"
            raise ShardmillError(
                f"{where}: the range {span} holds no {what}{' of its files' * bool(split.path)}, "
                f"and so no example; the source is {member.timeline.axis.extent()}."
            )
    return dict(sorted(ranges.items()))


def _inside(member: Member, config: model.Range, where: str) -> Flags:
    """A forecast's run is in a range only if all its valid times are."""
    axis = member.timeline.axis
    if member.leads is None:
        return axis.between(config, where)
    ends = (member.leads.values.min(), member.leads.values.max())
    first, last = (dataclasses.replace(axis, values=axis.values + x, late=None) for x in ends)
    return first.between(config, where) & last.between(config, where)


def _with_joins(own: Range, config: model.Range, catalog: Catalog, by_files: bool) -> Range:
    """Without `from` or `to`, a range is open at that end, unless files make it."""
    numbers, bounds = own.numbers, {}
    for name, joined in catalog.joined.items():
        numbers = numbers[joined.link.has_series[numbers]]
        if joined.axis and (alignment := joined.link.alignment):
            if not (late := joined.axis.between(config, "splits")).any():
                late = joined.axis.between(config.model_copy(update={"stop": None}), "splits")
                early = joined.axis.between(config.model_copy(update={"start": None}), "splits")
            else:
                early = late
            low = int(alignment.times[late].min(initial=2**62))
            high = int(alignment.times[early].max(initial=-(2**62)))
            if by_files:
                first, last = alignment.references[[own.start, own.stop - 1]].tolist()
                low, high = max(low, first), min(high, last + round(alignment.step) - 1)
            bounds[name] = low, high
    unmatched = len(own.numbers) - len(numbers)
    return dataclasses.replace(own, numbers=numbers, unmatched=unmatched, joined=bounds)


def merged(ranges: list[Range]) -> list[Range]:
    """The same rows and series, in ranges that do not overlap."""
    if not ranges:
        return []
    changes: dict[int, list[tuple[Ints, int]]] = {}
    for each in ranges:
        changes.setdefault(each.start, []).append((each.numbers, 1))
        changes.setdefault(each.stop, []).append((each.numbers, -1))
    among, found = ranges[0].among, list[Range]()
    depths = np.zeros(len(among), np.int64)
    for start, stop in itertools.pairwise(sorted(changes)):
        for numbers, change in changes[start]:
            depths[numbers - among.start] += change
        own = Range.of(start, stop, depths > 0, among.start)
        if found and found[-1].stop == start and np.array_equal(found[-1].numbers, own.numbers):
            own = dataclasses.replace(own, start=found.pop().start)
        found += [own] * bool(len(own.numbers))
    return found


def patterns_of(ranges: list[Range]) -> tuple[Ints, Ints, list[tuple[int, ...]]]:
    """Series that lie in the same ranges share a pattern.

    It gives the series that lie in any, the pattern of each, and the ranges of each pattern.
    """
    if len(ranges) == 1 and len(only := ranges[0].numbers):
        return only, np.zeros_like(only), [(0,)]
    among, patterns = ranges[0].among, list[tuple[int, ...]]([()])
    pattern = np.zeros(len(among), np.int64)
    for index, each in enumerate(ranges):
        old, new = np.unique(pattern[each.numbers - among.start], return_inverse=True)
        pattern[each.numbers - among.start] = len(patterns) + new
        patterns += [(*patterns[x], index) for x in old.tolist()]
    used = np.flatnonzero(pattern)
    # Stored plans have them in this order: as binary numbers, with the first range's digit first.
    order = sorted(np.unique(pattern[used]).tolist(), key=lambda x: [-n for n in patterns[x]])
    renumbered = np.zeros(len(patterns), np.int64)
    renumbered[order] = np.arange(len(order))
    return among.start + used, renumbered[pattern[used]], [patterns[x] for x in order]


def _require_disjoint(ranges: list[tuple[str, Range]], index: int, catalog: Catalog) -> None:
    """Each range comes with its split's name."""
    ordered, among = sorted(ranges, key=lambda it: it[1].start), ranges[0][1].among
    ends, holders = np.zeros((2, len(among)), np.int64)  # of each series' latest range
    for number, (other, each) in enumerate(ordered):
        places = each.numbers - among.start
        if (shared := ends[places] > each.start).any():
            name = ordered[holders[places[shared.argmax()]]][0]
            series = catalog.describe_series(int(each.numbers[shared.argmax()]))
            step = catalog.members[index].timeline.axis.format(each.start)
            who = f"`{name}` and `{other}`" if name != other else f"two ranges of `{name}`"
            raise ShardmillError(
                f"splits: {who} share the step {step}{series and ' of '}{series}. `from` and "
                "`to` are inclusive; make them differ in time, in series or in files."
            )
        ends[places], holders[places] = each.stop, number
