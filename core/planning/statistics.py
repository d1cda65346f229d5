"""Statistics of a source's variables over one split, in the source's units."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Self

import numpy as np
import xarray

from shardmill.arithmetic.moments import Moments
from shardmill.arithmetic.runs import Ints
from shardmill.config import model
from shardmill.coordinates import is_latitude, is_vertical
from shardmill.errors import ShardmillError, suggest
from shardmill.planning.splits import Range, SplitPlan, covers
from shardmill.sources.axis import Flags, holds_dates
from shardmill.sources.source import Source
from shardmill.store.statistics import Statistics

# A variable, whether these are its differences, and the first series of its group of series.
Key = tuple[str, bool, int]


@dataclasses.dataclass(frozen=True)
class Recipe:
    source: Source
    split: SplitPlan
    per: list[str]
    lag: int
    latitude: xarray.Variable | None  # to weight by, with the series first if it has them

    @classmethod
    def of(cls, config: model.Config, splits: dict[str, SplitPlan], source: Source) -> Self:
        given, dataset = config.statistics or model.Statistics(), source.dataset
        name = given.split or ("train" if "train" in splits else next(iter(splits)))
        if name not in splits:
            raise ShardmillError(
                f"statistics.split: there is no split {name!r}. {suggest(name, splits)}"
            )
        dims = [str(dim) for dim in dataset.dims if dim != source.dim]
        for dim in given.per or ():
            if dim not in dims:
                raise ShardmillError(f"statistics.per: no step has {dim!r}. {suggest(dim, dims)}")
        vertical = [dim for dim in dims if is_vertical(dim, dataset[dim].attrs)]
        window = config.window_of(name)
        lag = source.timeline.to_steps(given.lag or window.stride or 1, "statistics.lag")
        if window.parts and not given.lag:
            offsets = np.unique(np.concatenate([x.offsets for x in splits[name].window.parts]))
            lag = int(np.diff(offsets).min()) if len(offsets) > 1 else 1
        per = vertical if given.per is None else given.per
        return cls(source, splits[name], per, lag, _latitude(source) if given.weights else None)

    def variables(self) -> list[str]:
        dataset = self.source.dataset
        names = dict.fromkeys([*map(str, dataset.data_vars), *self.source.per_series()])
        return [
            name
            for name in names
            if dataset[name].dtype.kind in "biuf" and not holds_dates(dataset.variables[name])
        ]

    def _kept(self, name: str) -> dict[str, int]:
        return {dim: n for dim, n in self.source.step_sizes(name).items() if dim in self.per}

    def _arranged(self, name: str, steps: np.ndarray) -> np.ndarray:
        """From `[steps, ...]` to `[steps, groups, cells]`."""
        sizes, kept = self.source.step_sizes(name), self._kept(name)
        axes = [1 + list(sizes).index(dim) for dim in kept]
        groups = math.prod(kept.values())
        shape = len(steps), groups, math.prod(sizes.values()) // groups
        return np.moveaxis(steps, axes, range(1, len(axes) + 1)).reshape(shape)

    def _groups(self, name: str) -> Ints:
        """For each series, the first one that it shares statistics with."""
        source = self.source
        numbers = np.arange(source.series_count).reshape(source.series_shape)
        own = source.dataset.variables[name].dims
        first = tuple(slice(None if x in self.per and x in own else 1) for x in source.series_dims)
        return np.broadcast_to(numbers[first], source.series_shape).ravel()

    def _weights(self, name: str, series: int) -> np.ndarray | None:
        latitude, sizes = self.latitude, self.source.step_sizes(name)
        if latitude is None:
            return None
        if self._weighs_series(name):
            latitude = latitude[series]
        if not set(latitude.dims) <= set(sizes):
            return None
        cosines = np.cos(np.radians(latitude.set_dims(sizes).values.astype(np.float64)))
        return self._arranged(name, np.nan_to_num(cosines).clip(0)[None])[0]

    def _weighs_series(self, name: str) -> bool:
        source = self.source
        has_series = bool(set(source.series_dims) & set(source.dataset.variables[name].dims))
        return (
            has_series
            and self.latitude is not None
            and source.stored_series_dim in self.latitude.dims
        )

    def _ranges(self, name: str) -> list[Range]:
        """A variable that several series share counts once, as the first of them."""
        source, ranges = self.source, []
        own = source.dataset.variables[name].dims
        shared = tuple(axis for axis, dim in enumerate(source.series_dims) if dim not in own)
        first = tuple(slice(1 if dim not in own else None) for dim in source.series_dims)
        for each in self.split.ranges:
            flags = np.zeros(source.series_shape, bool)
            flags[first] = each.series.reshape(source.series_shape).any(shared, keepdims=True)
            ranges.append(dataclasses.replace(each, series=flags.ravel()))
        return ranges

    def of_steps(
        self, name: str, values: np.ndarray, later: np.ndarray, series: Ints, rows: slice
    ) -> Iterator[tuple[Key, Moments]]:
        """`values` are `[series, rows, ...]`, and `later` those a lag on, as far as they exist."""
        ranges = self._ranges(name)
        yield from self._moments(name, values, None, covers(ranges, series, rows), series)
        pairs = slice(rows.start, rows.start + later.shape[1])
        shortened = [dataclasses.replace(each, stop=each.stop - self.lag) for each in ranges]
        first, stretches = np.arange(pairs.start, pairs.stop), self.source.timeline.stretches
        unbroken = stretches[stretches.searchsorted(first, "right")] > first + self.lag
        counted = covers(shortened, series, pairs) & unbroken
        yield from self._moments(name, later, values[:, : later.shape[1]], counted, series)

    def _moments(
        self, name: str, values: np.ndarray, minus: np.ndarray | None, counted: Flags, series: Ints
    ) -> Iterator[tuple[Key, Moments]]:
        groups = self._groups(name)
        apart = groups.any() or self._weighs_series(name)
        for lanes in (slice(i, i + 1) for i in range(len(series))) if apart else [slice(None)]:
            if not (flags := counted[lanes]).any():
                continue
            steps = [
                self._arranged(
                    name, x[lanes].reshape(-1, *x.shape[2:]) if flags.all() else x[lanes][flags]
                )
                for x in (values, minus)
                if x is not None
            ]
            first = int(series[lanes][0])
            moments = Moments.of(steps[0], self._weights(name, first), *steps[1:])
            yield (name, minus is not None, int(groups[first])), moments

    def _of_statics(self) -> Iterator[tuple[Key, Moments]]:
        source, static = self.source, self.source.static()
        for name in self.variables():
            if name not in source.variables:
                values = static[name].values
                values = values if name in source.per_series() else values[None]
                series = np.arange(len(values))
                counted = np.any([each.series[series] for each in self._ranges(name)], axis=0)
                yield from self._moments(name, values[:, None], None, counted[:, None], series)

    def conclude(self, found: dict[Key, Moments]) -> Statistics:
        found = add_moments(found, self._of_statics())
        dims, values = {}, {}
        for name in self.variables():
            kept, groups = self._kept(name), self._groups(name)
            by_series = bool(groups.any())
            empty = Moments.empty(math.prod(kept.values()))
            rows = [
                _figures(*(found.get((name, each, group), empty) for each in (False, True)))
                for group in (groups.tolist() if by_series else [0])
            ]
            shape = [len(rows)] * by_series + list(kept.values())
            dims[name] = [str(self.source.stored_series_dim)] * by_series + list(kept)
            values[name] = {x: np.stack([row[x] for row in rows]).reshape(shape) for x in rows[0]}
        weights = None if self.latitude is None else "latitude"
        return Statistics(self.split.name, self.lag, weights, dims, values)


def add_moments(
    totals: dict[Key, Moments], more: Iterator[tuple[Key, Moments]]
) -> dict[Key, Moments]:
    for key, moments in more:
        totals[key] = totals[key] + moments if key in totals else moments
    return totals


def _figures(plain: Moments, differences: Moments) -> dict[str, np.ndarray]:
    figures = dict(zip(("mean", "std"), plain.mean_and_std(), strict=True))
    figures |= {"min": plain.min, "max": plain.max, "count": plain.count, "missing": plain.missing}
    return figures | dict(zip(("diff_mean", "diff_std"), differences.mean_and_std(), strict=True))


def _latitude(source: Source) -> xarray.Variable:
    static = source.static()
    bounds = {each.attrs.get("bounds") for each in static.variables.values()}
    for name, variable in static.variables.items():
        if (
            is_latitude(name, variable.attrs)
            and name not in bounds
            and source.dim not in variable.dims
        ):
            return variable.to_base_variable()
    raise ShardmillError(
        "statistics.weights: the source has no coordinate lat or latitude, or in degrees_north."
    )
