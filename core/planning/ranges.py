"""Which steps of which series belong to each split."""

import dataclasses
import itertools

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
    series: Flags
    first_series: int = 0  # the number of the member's first
    unmatched: int = 0  # further series that it names, and that a joined source lacks
    # By joined source: the first and the last of its times that lie in the range.
    joined: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)

    @property
    def numbers(self) -> Ints:
        return self.first_series + np.flatnonzero(self.series)


Ranges = dict[int, list[Range]]  # by member


def covers(ranges: list[Range], series: Ints, rows: slice) -> Flags:
    """For each of these series and rows of a member, whether it lies in one of its ranges."""
    flags = np.zeros((len(series), rows.stop - rows.start), bool)
    for each in ranges:
        start, stop = (max(row - rows.start, 0) for row in (each.start, each.stop))
        flags[each.series[series - each.first_series], start:stop] = True
    return flags


def resolve_ranges(config: model.Config, catalog: Catalog) -> dict[str, Ranges]:
    ranges = {name: _of_split(name, split, catalog) for name, split in config.splits.items()}
    for index in range(len(catalog.members)):
        _require_disjoint({x: own.get(index, []) for x, own in ranges.items()}, index, catalog)
    return ranges


def _of_split(name: str, split: model.Split, catalog: Catalog) -> Ranges:
    where, rows_of = f"splits.{name}", catalog.rows_by_split.get(name, {0: None})
    ranges: Ranges = {}
    for config in split.all_ranges():
        is_empty = True
        found = catalog.find_series(config.series, list(rows_of), f"{where}.series")
        for index, series in found.items():
            member, given = catalog.members[index], rows_of[index]
            inside = _inside(member, config, where)
            rows = Runs.where(inside if given is None else inside & given)
            for start, stop in zip(rows.first.tolist(), rows.stop.tolist(), strict=True):
                own = Range(start, stop, series, member.first_series)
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
    series, bounds = own.series, {}
    for name, joined in catalog.joined.items():
        series = series & joined.link.has_series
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
    unmatched = int(own.series.sum() - series.sum())
    return dataclasses.replace(own, series=series, unmatched=unmatched, joined=bounds)


def merged(ranges: list[Range]) -> list[Range]:
    """The same rows and series, in ranges that do not overlap."""
    found: list[Range] = []
    for start, stop in itertools.pairwise(sorted({x for y in ranges for x in (y.start, y.stop)})):
        series = np.any([x.series & (x.start <= start < x.stop) for x in ranges], axis=0)
        if found and found[-1].stop == start and np.array_equal(found[-1].series, series):
            start = found.pop().start
        found += [Range(start, stop, series, ranges[0].first_series)] * bool(series.any())
    return found


def _require_disjoint(ranges: dict[str, list[Range]], index: int, catalog: Catalog) -> None:
    ordered = sorted(
        ((name, each) for name, own in ranges.items() for each in own), key=lambda it: it[1].start
    )
    for index, (name, first) in enumerate(ordered):
        for other, second in itertools.islice(ordered, index + 1, None):
            if second.start >= first.stop:
                break
            if (shared := first.series & second.series).any():
                series = catalog.describe_series(first.first_series + int(shared.argmax()))
                step = catalog.members[index].timeline.axis.format(second.start)
                who = f"`{name}` and `{other}`" if name != other else f"two ranges of `{name}`"
                raise ShardmillError(
                    f"splits: {who} share the step {step}{series and ' of '}{series}. `from` and "
                    "`to` are inclusive; make them differ in time, in series or in files."
                )
