"""Which steps of which series belong to each split."""

import dataclasses
import itertools

import numpy as np

from shardmill.arithmetic.runs import Ints, Runs
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.config import model
from shardmill.sources.axis import Axis, Flags
from shardmill.sources.catalog import TRAJECTORY, Collection, Trajectories
from shardmill.sources.member import Source
from shardmill.sources.opening.catalogs import find_trajectories


@dataclasses.dataclass(frozen=True)
class Range:
    """Rows `[start, stop)` of some of a member's series."""

    start: int
    stop: int
    series: Flags
    first_series: int = 0  # the number of the member's first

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


def resolve_ranges(config: model.Config, collection: Collection) -> dict[str, Ranges]:
    ranges = {name: _of_split(name, split, collection) for name, split in config.splits.items()}
    for member in range(len(collection.members)):
        _require_disjoint({x: own.get(member, []) for x, own in ranges.items()}, member, collection)
    return ranges


def _of_split(name: str, split: model.Split, collection: Collection) -> Ranges:
    where, claims = f"splits.{name}", collection.claims.get(name, {0: None})
    ranges: Ranges = {}
    for config in split.all_ranges():
        is_empty = True
        for member, series in _series(config, list(claims), collection, where).items():
            source, claimed = collection.members[member], claims[member]
            inside = source.timeline.axis.between(config, where)
            rows = Runs.where(inside if claimed is None else inside & claimed)
            for start, stop in zip(rows.first.tolist(), rows.stop.tolist(), strict=True):
                ranges.setdefault(member, []).append(
                    Range(start, stop, series, source.first_series)
                )
                is_empty = False
        if is_empty:
            span = f"from {config.start or 'the start'} to {config.stop or 'the end'}"
            raise ShardmillError(
                f"{where}: the range {span} holds no step{' of its files' * bool(split.path)}, "
                f"and so no example; the source is {source.timeline.axis.extent()}."
            )
    return dict(sorted(ranges.items()))


def _series(
    config: model.Range, members: list[int], collection: Collection, where: str
) -> dict[int, Flags]:
    """The members that a range names, and which of their series."""
    is_trajectories = isinstance(collection, Trajectories)
    dims = [TRAJECTORY] if is_trajectories else collection.first.series_dims
    for dim in config.series:
        if dim not in dims:
            what = (
                "no dimension of trajectories" if is_trajectories else "not in source.series_dims"
            )
            raise ShardmillError(f"{where}.series: {dim!r} is {what}. {suggest(dim, dims)}")
    if not is_trajectories:
        return {0: _flags(config, collection.first, where)}
    if (selection := config.series.get(TRAJECTORY)) is not None:
        names = [collection.members[member].name for member in members]
        chosen = find_trajectories(selection, names, f"{where}.series.{TRAJECTORY}")
        members = [members[number] for number in chosen]
    return dict.fromkeys(members, np.ones(1, bool))


def _flags(config: model.Range, source: Source, where: str) -> Flags:
    series = np.ones(source.series_shape, bool)
    for dim, selection in config.series.items():
        labels = Axis.of(source.dataset, dim)
        others = np.setdiff1d(
            np.arange(len(labels)), labels.find(selection, f"{where}.series.{dim}")
        )
        np.moveaxis(series, source.series_dims.index(dim), 0)[others] = False
    return series.ravel()


def _require_disjoint(ranges: dict[str, list[Range]], member: int, collection: Collection) -> None:
    ordered = sorted(
        ((name, each) for name, own in ranges.items() for each in own), key=lambda it: it[1].start
    )
    for index, (name, first) in enumerate(ordered):
        for other, second in itertools.islice(ordered, index + 1, None):
            if second.start >= first.stop:
                break
            if (shared := first.series & second.series).any():
                series = collection.describe_series(first.first_series + int(shared.argmax()))
                step = collection.members[member].timeline.axis.format(second.start)
                who = f"`{name}` and `{other}`" if name != other else f"two ranges of `{name}`"
                raise ShardmillError(
                    f"splits: {who} share the step {step}{series and ' of '}{series}. `from` and "
                    "`to` are inclusive; make them differ in time, in series or in files."
                )
