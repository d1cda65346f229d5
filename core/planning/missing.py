"""Missing values: telling them from the permanent mask, and acting on `missing`.

A cell of the permanent mask is NaN at every step. So a step holds a missing value exactly when
it has more NaN cells than the mask, and one pass that counts them per step finds both.
"""

import dataclasses
import fnmatch
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints, Runs
from shardmill.errors import ShardmillError, suggest
from shardmill.planning.splits import SplitPlan
from shardmill.sources.axis import Flags
from shardmill.sources.collection import Collection
from shardmill.store.ragged import Ragged
from shardmill.store.statistics import Statistics

_NO_RUNS = np.zeros((0, 4), np.int64)


@dataclasses.dataclass(frozen=True)
class NaNs:
    """Where one variable is NaN, in some steps of a source."""

    always: np.ndarray | None = None  # packed bits: the cells that are NaN in each of the steps
    size: int = 0  # the cells of a step, or 0 where trajectories differ in that
    steps: int = 0
    values: int = 0  # over the steps
    cells: int = 0  # those of them that are NaN
    runs: np.ndarray = dataclasses.field(default_factory=lambda: _NO_RUNS)  # see `find`

    @classmethod
    def find(cls, values: np.ndarray, counted: Flags, series: Ints, first_row: int) -> Self:
        """`values` is `[series, rows, ...]`, and only its `counted` steps add to the totals.

        A run is (series, first row, end row, NaN cells in each of those rows).
        """
        size, steps = math.prod(values.shape[2:]), int(counted.sum())
        if values.dtype.kind not in "fc" or not values.size or not np.isnan(values.min()):
            return cls(None, size, steps, size * steps)
        flags = np.isnan(values).reshape(*counted.shape, -1)
        always = flags.all(axis=(0, 1))
        counts = np.count_nonzero(flags, axis=2) * counted
        lane, edge = np.nonzero(np.diff(counts, axis=1, prepend=-1, append=-1))
        within = lane[1:] == lane[:-1]
        lane, start, stop = lane[:-1][within], edge[:-1][within], edge[1:][within]
        runs = np.stack([series[lane], start + first_row, stop + first_row, counts[lane, start]], 1)
        packed = np.packbits(always) if always.any() else None
        return cls(packed, size, steps, size * steps, int(counts.sum()), runs[runs[:, 3] > 0])

    @classmethod
    def merged(cls, parts: Iterable["NaNs"]) -> Self:
        parts = list(parts)
        size = parts[0].size if len({part.size for part in parts}) == 1 else 0
        masks = [part.always for part in parts if part.always is not None]
        always = np.bitwise_and.reduce(masks) if size and len(masks) == len(parts) else None
        steps, values, cells = np.sum([(x.steps, x.values, x.cells) for x in parts], 0).tolist()
        return cls(always, size, steps, values, cells, np.concatenate([x.runs for x in parts]))

    def totals(self) -> Self:
        return dataclasses.replace(self, runs=_NO_RUNS)

    @property
    def masked(self) -> int:
        """The cells of the permanent mask. A variable with no value at all has no mask."""
        cells = 0 if self.always is None else int(np.bitwise_count(self.always).sum())
        return cells if cells < self.size else 0

    def missing_runs(self) -> np.ndarray:
        return self.runs[self.runs[:, 3] > self.masked, :3]


def static_nans(collection: Collection) -> dict[str, NaNs]:
    """For the static variables that come with each example. A run covers its whole series."""
    found = {}
    for name, values in collection.per_series.items():
        numbers = np.arange(len(values))
        groups = (
            [(values[number][None], numbers[number : number + 1]) for number in numbers]
            if isinstance(values, Ragged)
            else [(values, numbers)]
        )
        found[name] = NaNs.merged(
            NaNs.find(own[:, None], np.ones((len(own), 1), bool), series, 0)
            for own, series in groups
        )
        found[name].runs[:, 2] = max(map(len, collection.timelines))
    return found


def describe_kept(nans: dict[str, NaNs]) -> Iterator[str]:
    for name, found in nans.items():
        if missing := found.cells - found.masked * found.steps:
            yield (
                f"`{name}` has {missing:,} missing values (NaN) of {found.values:,}, and "
                "they are written as they are. Set `missing` to drop, fill or fail to change that."
            )


def require_none(
    nans: dict[str, NaNs], splits: Iterable[SplitPlan], collection: Collection
) -> None:
    for split in splits:
        used = {feature.variable for feature in split.source_schema.values()}
        for name in filter(used.__contains__, nans):
            if not len(runs := nans[name].missing_runs()):
                continue
            series, start, stop = runs.T
            for each in itertools.chain(*split.ranges.values()):
                inside = np.isin(series, each.numbers) & (start < each.stop) & (stop > each.start)
                if not inside.any():
                    continue
                first = np.flatnonzero(inside)[start[inside].argmin()]
                timeline = collection.timelines[collection.member_of(series[first])]
                time = timeline.axis.format(max(start[first], each.start))
                where = collection.describe_series(series[first])
                empty = " It has no value at all." * (nans[name].cells == nans[name].values)
                raise ShardmillError(
                    f"missing: `{name}` has a missing value at {time}{where and ' in '}{where}."
                    f"{empty} Mend the source, or set `missing` to drop, fill or keep."
                )


def keys_to_drop(patterns: list[str], splits: Iterable[SplitPlan]) -> set[str]:
    """A pattern names keys: whole, by their variable, by their part, or as a glob."""
    names = {
        key: (key, str(feature.variable), key.partition("/")[0])
        for split in splits
        for key, feature in split.source_schema.items()
        if feature.variable
    }
    keys = set()
    for pattern in patterns:
        found = {
            key for key, own in names.items() if pattern in own or fnmatch.filter(own, pattern)
        }
        if not found:
            raise ShardmillError(
                f"missing.drop: the examples have no key {pattern!r}. {suggest(pattern, names)}"
            )
        keys |= found
    return keys


def drop(split: SplitPlan, keys: set[str], nans: dict[str, NaNs]) -> SplitPlan:
    """Leaves out each example that would hold a missing value under one of `keys`."""
    holes = [_NO_RUNS[:, :3]]
    for key in keys & split.source_schema.keys():
        feature = split.source_schema[key]
        runs = nans[str(feature.variable)].missing_runs()
        offsets = np.unique(feature.offsets or (0,))
        adjacent = Runs.where(np.isin(np.arange(offsets[0], offsets[-1] + 1), offsets))
        for first, stop in zip(
            adjacent.first + offsets[0], adjacent.stop + offsets[0], strict=True
        ):
            holes.append(runs - [0, stop - 1, first])
    return split.without("missing", *np.concatenate(holes).T)


def _fillable(collection: Collection) -> list[str]:
    dataset = collection.first.dataset
    names = dict.fromkeys([*map(str, dataset.data_vars), *collection.per_series])
    return [name for name in names if dataset.variables[name].dtype.kind == "f"]


def fills_by_number(fill: float, collection: Collection) -> dict[str, np.ndarray]:
    for name in _fillable(collection):
        if abs(fill) > float(np.finfo(dtype := collection.first.dataset[name].dtype).max):
            raise ShardmillError(f"missing.fill: {fill:g} does not fit `{name}`, a {dtype}.")
    return dict.fromkeys(_fillable(collection), np.array(fill))


def fills_by_mean(statistics: Statistics, collection: Collection) -> dict[str, np.ndarray]:
    """Each broadcasts against a step, after a first axis of series if the means are per series."""
    fills = {}
    for name in _fillable(collection):
        figures = statistics.values.get(name)
        if figures is None or not figures["count"].any():
            raise ShardmillError(
                f"missing.fill: `{name}` has no value in the split `{statistics.split}`, and so no "
                "mean. Fill with a number, or leave the variable out."
            )
        # A level that is all NaN, such as one below the sea floor, takes the variable's mean.
        overall = np.average(
            np.nan_to_num(figures["mean"]).ravel(), weights=figures["count"].ravel()
        )
        dims, sizes = statistics.dims[name], collection.first.step_sizes(name)
        means = xarray.Variable(dims, np.where(figures["count"], figures["mean"], overall))
        fills[name] = means.set_dims([*(dim for dim in dims if dim not in sizes), *sizes]).values
    return fills
