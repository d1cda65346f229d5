"""Missing values: telling them from the permanent mask, and acting on `missing`.

A cell of the permanent mask is NaN at every step. So a step holds a missing value exactly when
it has more NaN cells than the mask, and one pass that counts them per step finds both.
"""

import dataclasses
import fnmatch
import math
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints, Runs
from shardmill.errors import ShardmillError, suggest
from shardmill.planning.splits import SplitPlan
from shardmill.sources.axis import Flags
from shardmill.sources.source import Source
from shardmill.store.statistics import Statistics

_NO_RUNS = np.zeros((0, 4), np.int64)


@dataclasses.dataclass(frozen=True)
class NaNs:
    """Where one variable is NaN, in some steps of a source."""

    always: np.ndarray | None = None  # packed bits: the cells that are NaN in each of the steps
    steps: int = 0
    cells: int = 0  # NaN, over the steps
    runs: np.ndarray = dataclasses.field(default_factory=lambda: _NO_RUNS)  # see `find`

    @classmethod
    def find(cls, values: np.ndarray, counted: Flags, series: Ints, first_row: int) -> Self:
        """`values` is `[series, rows, ...]`, and only its `counted` steps add to the totals.

        A run is (series, first row, end row, NaN cells in each of those rows).
        """
        if values.dtype.kind not in "fc" or not np.isnan(values.min()):
            return cls(steps=int(counted.sum()))
        flags = np.isnan(values).reshape(*counted.shape, -1)
        always = flags.all(axis=(0, 1))
        counts = np.count_nonzero(flags, axis=2) * counted
        lane, edge = np.nonzero(np.diff(counts, axis=1, prepend=-1, append=-1))
        within = lane[1:] == lane[:-1]
        lane, start, stop = lane[:-1][within], edge[:-1][within], edge[1:][within]
        runs = np.stack([series[lane], start + first_row, stop + first_row, counts[lane, start]], 1)
        packed = np.packbits(always) if always.any() else None
        return cls(packed, int(counted.sum()), int(counts.sum()), runs[runs[:, 3] > 0])

    @classmethod
    def merged(cls, parts: Iterable["NaNs"]) -> Self:
        parts = list(parts)
        masks = [part.always for part in parts if part.always is not None]
        always = np.bitwise_and.reduce(masks) if len(masks) == len(parts) else None
        steps, cells = sum(part.steps for part in parts), sum(part.cells for part in parts)
        return cls(always, steps, cells, np.concatenate([part.runs for part in parts]))

    def totals(self) -> Self:
        return dataclasses.replace(self, runs=_NO_RUNS)

    def masked(self, step_cells: int) -> int:
        """The cells of the permanent mask. A variable with no value at all has no mask."""
        cells = 0 if self.always is None else int(np.bitwise_count(self.always).sum())
        return cells if cells < step_cells else 0

    def missing_runs(self, step_cells: int) -> np.ndarray:
        return self.runs[self.runs[:, 3] > self.masked(step_cells), :3]


def _cells(source: Source, name: str) -> int:
    return math.prod(source.step_sizes(name).values())


def static_nans(source: Source) -> dict[str, NaNs]:
    """For the static variables that come with each example. A run covers its whole series."""
    names, found = source.per_series(), {}
    static = source.static() if names else {}
    series = np.arange(source.series_count)
    for name in names:
        nans = NaNs.find(static[name].values[:, None], np.ones((len(series), 1), bool), series, 0)
        nans.runs[:, 2] = len(source.timeline)
        found[name] = nans
    return found


def describe_kept(nans: dict[str, NaNs], source: Source) -> Iterator[str]:
    for name, found in nans.items():
        cells = _cells(source, name)
        if missing := found.cells - found.masked(cells) * found.steps:
            yield (
                f"`{name}` has {missing:,} missing values (NaN) of {cells * found.steps:,}, and "
                "they are written as they are. Set `missing` to drop, fill or fail to change that."
            )


def require_none(nans: dict[str, NaNs], splits: Iterable[SplitPlan], source: Source) -> None:
    for split in splits:
        used = {feature.variable for feature in split.source_schema.values()}
        for name in filter(used.__contains__, nans):
            cells = _cells(source, name)
            series, start, stop = nans[name].missing_runs(cells).T
            for each in split.ranges:
                inside = each.series[series] & (start < each.stop) & (stop > each.start)
                if not inside.any():
                    continue
                first = np.flatnonzero(inside)[start[inside].argmin()]
                time = source.timeline.axis.format(max(start[first], each.start))
                where = source.describe_series(series[first])
                empty = " It has no value at all." * (nans[name].cells == cells * nans[name].steps)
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


def drop(split: SplitPlan, keys: set[str], nans: dict[str, NaNs], source: Source) -> SplitPlan:
    """Leaves out each example that would hold a missing value under one of `keys`."""
    holes = [_NO_RUNS[:, :3]]
    for key in keys & split.source_schema.keys():
        feature = split.source_schema[key]
        runs = nans[str(feature.variable)].missing_runs(_cells(source, str(feature.variable)))
        offsets = np.unique(feature.offsets or (0,))
        adjacent = Runs.where(np.isin(np.arange(offsets[0], offsets[-1] + 1), offsets))
        for first, stop in zip(
            adjacent.first + offsets[0], adjacent.stop + offsets[0], strict=True
        ):
            holes.append(runs - [0, stop - 1, first])
    return split.without("missing", *np.concatenate(holes).T)


def _fillable(source: Source) -> list[str]:
    names = dict.fromkeys([*map(str, source.dataset.data_vars), *source.per_series()])
    return [name for name in names if source.dataset.variables[name].dtype.kind == "f"]


def fills_by_number(fill: float, source: Source) -> dict[str, np.ndarray]:
    for name in _fillable(source):
        if abs(fill) > float(np.finfo(dtype := source.dataset[name].dtype).max):
            raise ShardmillError(f"missing.fill: {fill:g} does not fit `{name}`, a {dtype}.")
    return dict.fromkeys(_fillable(source), np.array(fill))


def fills_by_mean(statistics: Statistics, source: Source) -> dict[str, np.ndarray]:
    """Each broadcasts against a step, after a first axis of series if the means are per series."""
    fills = {}
    for name in _fillable(source):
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
        dims, sizes = statistics.dims[name], source.step_sizes(name)
        means = xarray.Variable(dims, np.where(figures["count"], figures["mean"], overall))
        fills[name] = means.set_dims([*(dim for dim in dims if dim not in sizes), *sizes]).values
    return fills
