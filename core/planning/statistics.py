"""Statistics of a source's variables over one split, in the source's units."""

import dataclasses
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

import numpy as np
import xarray

from shardmill.arithmetic.alignment import NONE
from shardmill.arithmetic.histograms import Histogram
from shardmill.arithmetic.moments import Moments
from shardmill.arithmetic.patches import Box
from shardmill.arithmetic.runs import Ints
from shardmill.basics.coordinates import is_latitude, is_vertical
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.basics.values import Value
from shardmill.config import model
from shardmill.planning.ranges import Range, covers
from shardmill.planning.splits import SplitPlan
from shardmill.sources.axis import Flags, holds_dates
from shardmill.sources.catalog import Catalog
from shardmill.sources.member import Member
from shardmill.sources.reads import read_static
from shardmill.sources.trajectories import TRAJECTORY
from shardmill.store.lanes import PATCH
from shardmill.store.statistics import LOG, Statistics

# A variable, the prefix of its figures, the order of its differences (0 for its values), and the
# first series of its group.
Key = tuple[str, str, int, int]
_QUANTITIES = re.compile(r"(variable|var|channel|feature|param|parameter|field)s?(_name)?")
_DIFFERENCES = ("diff", "diff2")
K = TypeVar("K")
Sum = TypeVar("Sum", Moments, Histogram)


@dataclasses.dataclass(frozen=True)
class Totals:
    moments: dict[Key, Moments] = dataclasses.field(default_factory=dict)
    histograms: dict[str, Histogram] = dataclasses.field(default_factory=dict)  # by variable

    @classmethod
    def merged(cls, parts: Iterable["Totals"]) -> Self:
        totals = cls()
        for part in parts:
            _add(totals.moments, part.moments.items())
            _add(totals.histograms, part.histograms.items())
        return totals


def _add(totals: dict[K, Sum], more: Iterable[tuple[K, Sum]]) -> None:
    for key, each in more:
        totals[key] = totals[key] + each if key in totals else each


@dataclasses.dataclass(frozen=True, eq=False)
class StatisticsPlan(Value):
    catalog: Catalog
    split: SplitPlan
    per: list[str]
    lag: int
    orders: int  # of differences
    periods: dict[str, np.ndarray]  # by variable, over its last axis; 0 where there is none
    latitudes: list[list[xarray.Variable]]  # of each member; the series first, if any
    given: model.Statistics
    logged: frozenset[str] = frozenset()  # the variables whose `log1p` is measured too
    spare: frozenset[str] = frozenset()  # and those where it is, unless a value is -1 or less

    @classmethod
    def of(cls, config: model.Config, splits: dict[str, SplitPlan], catalog: Catalog) -> Self:
        given, member = config.statistics or model.Statistics(), catalog.first
        name = given.split or ("train" if "train" in splits else next(iter(splits)))
        if name not in splits:
            raise ShardmillError(
                f"statistics.split: there is no split {name!r}. {suggest(name, splits)}"
            )
        dims = [str(dim) for dim in member.dataset.dims if dim != member.dim]
        dims += [dim for dim in catalog.series_dims if dim not in dims]
        _require_dims("statistics.per", given.per, dims, "no step has", catalog)
        for key, own in (variables := given.variables or {}).items():
            if key not in (known := _measurable(catalog)):
                raise ShardmillError(
                    f"statistics.variables: there is no variable {key!r} of real numbers. "
                    f"{suggest(key, known)}"
                )
            has = [x for x in dims if x in member.dataset[key].dims or x not in member.dataset.dims]
            where = f"statistics.variables.{key}.per"
            _require_dims(where, own.per, has, f"`{key}` has no dimension", catalog)
        window = config.window_of(name)
        lag = member.timeline.to_steps(given.lag or window.stride or 1, "statistics.lag")
        if window.parts and not given.lag:
            parts = next(iter(splits[name].windows.values())).parts
            offsets = np.unique(np.concatenate([part.offsets for part in parts]))
            lag = int(np.diff(offsets).min()) if len(offsets) > 1 else 1
        per = usual_per(catalog) if given.per is None else given.per
        orders = given.differences or (2 if config.source.trajectories else 1)
        periods = {key: _period(key, x, catalog) for key, x in (given.period or {}).items()}
        weighs = given.weights or "latitude" in (x.weights for x in variables.values())
        latitudes = list(map(_latitudes, catalog.members)) if weighs else []
        return cls(catalog, splits[name], per, lag, orders, periods, latitudes, given)

    def per_of(self, name: str) -> list[str]:
        own = (self.given.variables or {}).get(name)
        return own.per if own and own.per is not None else self.per

    def weighs(self, name: str) -> bool:
        own = (self.given.variables or {}).get(name)
        return ((own and own.weights) or self.given.weights) == "latitude"

    @functools.cached_property
    def _hopeful(self) -> set[str]:
        """Of `spare`, those in which this process has seen no such value. It only saves work."""
        return set(self.spare)

    def takes_log(self, name: str, lowest: float) -> bool:
        """Of a piece with this lowest value."""
        if lowest <= -1:
            self._hopeful.discard(name)
        return name in self.logged or name in self._hopeful

    def _add_statics(self, totals: Totals) -> None:
        catalog = self.catalog
        for name in _measurable(catalog):
            if name in catalog.first.variables:
                continue
            for index in self.split.ranges:
                measure = Measure(self, index, name)
                member, series = measure.member, np.arange(measure.member.series_count)
                if (stack := catalog.static.per_series.get(name)) is None:
                    values, series = catalog.static.dataset[name].values[None], series[:1]
                else:
                    values = stack[member.first_series][None] if member.name else stack[series]
                if PATCH in member.dataset.variables[name].dims:
                    values = _in_matched_patches(values, catalog)
                counted = np.any([each.series[series] for each in measure.ranges()], axis=0)
                series += member.first_series
                measure.add_static(totals, values[:, None], counted[:, None], series)

    def conclude(self, surveyed: Totals) -> Statistics:
        self._add_statics(totals := Totals.merged([surveyed]))
        found, counts = totals.moments, Counter[tuple[str, str]]()
        for (name, prefix, order, _), moments in found.items():
            counts[name, prefix] += 0 if order else int(moments.count.sum())
        names = _measurable(self.catalog)
        spare = [x for x in names if x in self.spare and counts[x, LOG] == counts[x, ""]]
        dims, values = {}, {}
        for name in names:
            prefixes = ["", LOG] if name in self.logged or name in spare else [""]
            members = range(len(self.catalog.members) if TRAJECTORY in self.per_of(name) else 1)
            kept = Measure(self, 0, name).kept
            groups = np.concatenate([Measure(self, index, name).groups() for index in members])
            by_series = bool(groups.any())
            empty = Moments.empty(math.prod(kept.values()))
            orders = range(self.orders + 1)
            rows = [
                {
                    prefix + figure: x
                    for prefix in prefixes
                    for figure, x in _figures(
                        [found.get((name, prefix, n, group), empty) for n in orders]
                    ).items()
                }
                for group in (groups.tolist() if by_series else [0])
            ]
            shape = [len(rows)] * by_series + list(kept.values())
            dims[name] = [str(self.catalog.series_dim)] * by_series + list(kept)
            values[name] = {x: np.stack([row[x] for row in rows]).reshape(shape) for x in rows[0]}
        histograms = {name: totals.histograms[name] for name in names if name in totals.histograms}
        return Statistics(
            self.split.name, self.lag, self.given.weights, dims, values, {}, spare, histograms
        )


def _in_matched_patches(values: np.ndarray, catalog: Catalog) -> np.ndarray:
    """`[series, patches, ...]`, with NaN in the others, where whole numbers have had zeros."""
    for link in catalog.links.values():
        flags = link.box != NONE if len(values) > 1 else (link.box != NONE).any(0, keepdims=True)
        values = np.where(flags.reshape(*flags.shape, *[1] * (values.ndim - 2)), values, np.nan)
    return values


def _measurable(catalog: Catalog) -> list[str]:
    variables = catalog.first.dataset.variables
    return [
        name
        for name in catalog.data_names
        if variables[name].dtype.kind in "biuf" and not holds_dates(variables[name])
    ]


def _require_dims(
    where: str, per: list[str] | None, dims: list[str], lacks: str, catalog: Catalog
) -> None:
    for dim in per or ():
        if dim not in dims:
            raise ShardmillError(f"{where}: {lacks} {dim!r}. {suggest(dim, dims)}")
        if dim in catalog.varying:
            raise ShardmillError(f"{where}: the trajectories differ in `{dim}`.")


def labelled_dims(catalog: Catalog) -> list[str]:
    """The dimensions of a step whose labels are text."""
    dataset, steps = catalog.first.dataset, map(catalog.first.step_sizes, catalog.first.variables)
    dims = dict.fromkeys(dim for sizes in steps for dim in sizes if dim not in catalog.varying)
    return [dim for dim in dims if dataset[dim].dtype.kind in "OSUT"]


def usual_per(catalog: Catalog) -> list[str]:
    """Levels, and a dimension that lists quantities, which have nothing in common."""
    dataset, labelled = catalog.first.dataset, labelled_dims(catalog)
    return [
        dim
        for dim in map(str, dataset.dims)
        if dim not in (catalog.dim, *catalog.varying)
        if is_vertical(dim, dataset[dim].attrs)
        or (dim in labelled and _QUANTITIES.fullmatch(dim.lower()))
    ]


class Measure:
    """Takes the moments of one variable of one member, in all cells of a step or in a box."""

    def __init__(
        self, wanted: StatisticsPlan, index: int, name: str, cells: Box | None = None
    ) -> None:
        self._wanted, self._index, self._name = wanted, index, name
        self.member = wanted.catalog.members[index]
        self._sizes, self._cells = self.member.step_sizes(name, cells), cells or {}
        self._dims = self.member.dataset.variables[name].dims
        is_by_series = not set(self.member.series_dims).isdisjoint(self._dims)
        own = {*self._sizes, is_by_series and self.member.stored_series_dim}
        latitudes = wanted.latitudes[index] if wanted.weighs(name) else ()
        self._latitude = next((x for x in latitudes if own.issuperset(x.dims)), None)
        self._per = wanted.per_of(name)
        self.kept = {dim: size for dim, size in self._sizes.items() if dim in self._per}

    def _arranged(self, steps: np.ndarray) -> np.ndarray:
        """From `[steps, ...]` to `[steps, groups, cells]`."""
        axes = [1 + list(self._sizes).index(dim) for dim in self.kept]
        groups = math.prod(self.kept.values())
        shape = len(steps), groups, math.prod(self._sizes.values()) // groups
        return np.moveaxis(steps, axes, range(1, len(axes) + 1)).reshape(shape)

    def groups(self) -> Ints:
        """For each of the member's series, the first one that it shares statistics with."""
        member, per = self.member, self._per
        numbers = np.arange(member.series_count).reshape(member.series_shape)
        first = tuple(
            slice(None if x in per and x in self._dims else 1) for x in member.series_dims
        )
        own = np.broadcast_to(numbers[first], member.series_shape).ravel()
        return own + member.first_series * (TRAJECTORY in per)

    def _weights(self, series: int) -> np.ndarray | None:
        if (latitude := self._latitude) is None:
            return None
        if self._weighs_series:
            latitude = latitude[series]
        latitude = latitude.isel(self._cells, missing_dims="ignore")
        cosines = np.cos(np.radians(latitude.set_dims(self._sizes).values.astype(np.float64)))
        return self._arranged(np.nan_to_num(cosines).clip(0)[None])[0]

    @property
    def _weighs_series(self) -> bool:
        return self._latitude is not None and self.member.stored_series_dim in self._latitude.dims

    def ranges(self) -> list[Range]:
        """A variable that several series share counts once, as the first of them."""
        member, ranges = self.member, []
        shared = tuple(axis for axis, dim in enumerate(member.series_dims) if dim not in self._dims)
        first = tuple(slice(1 if dim not in self._dims else None) for dim in member.series_dims)
        for each in self._wanted.split.ranges.get(self._index, []):
            flags = np.zeros(member.series_shape, bool)
            flags[first] = each.series.reshape(member.series_shape).any(shared, keepdims=True)
            ranges.append(dataclasses.replace(each, series=flags.ravel()))
        return ranges

    def add_static(self, totals: Totals, values: np.ndarray, counted: Flags, series: Ints) -> None:
        def moments(prefix: str) -> Iterator[tuple[Key, Moments]]:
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
        counted = covers(self.ranges(), series, rows) & present[0]

        def moments(prefix: str) -> Iterator[tuple[Key, Moments]]:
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
        moments: Callable[[str], Iterator[tuple[Key, Moments]]],
    ) -> None:
        """`moments` gives those of the values and of their differences, for a prefix."""
        _add(totals.moments, found := list(moments("")))
        if not (plain := [each for (_, _, order, _), each in found if not order]):
            return
        low = np.fmin.reduce([x.min for x in plain], None)
        high = np.fmax.reduce([x.max for x in plain], None)
        values, nans = (
            values if counted.all() else values[counted],
            np.sum([x.missing for x in plain]),
        )
        if histogram := Histogram.of(values, low, high, nans):
            _add(totals.histograms, [(self._name, histogram)])
        if self._wanted.takes_log(self._name, low):
            _add(totals.moments, moments(LOG))

    def _of_differences(
        self, prefix: str, lagged: list[np.ndarray], present: list[Flags], series: Ints, rows: slice
    ) -> Iterator[tuple[Key, Moments]]:
        ranges, stretches = self.ranges(), self.member.timeline.stretches
        period = None if prefix else self._wanted.periods.get(self._name)
        for order in range(1, len(lagged)):
            length, reach = lagged[order].shape[1], order * self._wanted.lag
            first = np.arange(rows.start, rows.start + length)
            unbroken = stretches[stretches.searchsorted(first, "right")] > first + reach
            shortened = [dataclasses.replace(each, stop=each.stop - reach) for each in ranges]
            counted = covers(shortened, series, slice(rows.start, rows.start + length)) & unbroken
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
    ) -> Iterator[tuple[Key, Moments]]:
        groups = self.groups()
        apart = groups.any() or self._weighs_series
        for lanes in (slice(i, i + 1) for i in range(len(series))) if apart else [slice(None)]:
            if not (flags := counted[lanes]).any() or not values.size:
                continue
            steps = [
                self._arranged(
                    x[lanes].reshape(-1, *x.shape[2:]) if flags.all() else x[lanes][flags]
                )
                for x in (values, minus)
                if x is not None
            ]
            first = int(series[lanes][0]) - self.member.first_series
            moments = Moments.of(steps[0], self._weights(first), *steps[1:])
            yield (self._name, prefix, order, int(groups[first])), self._among_all(moments)

    def _among_all(self, moments: Moments) -> Moments:
        """Of a box that holds only some of the labels that the statistics are kept by."""
        if not self._cells.keys() & self.kept.keys():
            return moments
        shape = [self.member.dataset.sizes[dim] for dim in self.kept]
        numbers = np.arange(math.prod(shape)).reshape(shape)
        places = numbers[tuple(self._cells.get(dim, slice(None)) for dim in self.kept)]
        return moments.placed(places.ravel(), numbers.size)


def _log1p(values: np.ndarray) -> np.ndarray:
    """In the op's type. What the op would refuse counts as missing."""
    values = values.astype(np.float64 if values.dtype == np.float64 else np.float32, copy=False)
    with np.errstate(invalid="ignore", divide="ignore"):  # `where=` takes twice as long
        logs = np.log1p(values)
    logs[values == -1] = np.nan
    return np.asarray(logs)


def _figures(orders: list[Moments]) -> dict[str, np.ndarray]:
    plain = orders[0]
    figures = dict(zip(("mean", "std"), plain.mean_and_std(), strict=True))
    figures |= {"min": plain.min, "max": plain.max, "count": plain.count, "missing": plain.missing}
    for name, moments in zip(_DIFFERENCES, orders[1:], strict=False):
        figures[f"{name}_mean"], figures[f"{name}_std"] = moments.mean_and_std()
    return figures


def _period(name: str, lengths: list[float], catalog: Catalog) -> np.ndarray:
    if name not in (variables := catalog.first.variables):
        raise ShardmillError(
            f"statistics.period: no variable {name!r} has a time axis. {suggest(name, variables)}"
        )
    if len(lengths) > 1 and list(catalog.step_shape(name).values())[-1:] != [len(lengths)]:
        raise ShardmillError(
            f"statistics.period.{name}: give one length, or one for each entry of its last axis."
        )
    return np.array(lengths).squeeze()


def _latitudes(member: Member) -> list[xarray.Variable]:
    """Its own, and then those for the static data of joined sources."""
    static, joined = read_static(member), member.joined_static
    bounds = {each.attrs.get("bounds") for each in static.variables.values()}
    found = {
        name: variable.to_base_variable()
        for name, variable in static.variables.items()
        if is_latitude(name, variable.attrs)
        if name not in bounds and member.dim not in variable.dims
    }
    if not found:
        raise ShardmillError(
            "statistics.weights: the source has no coordinate lat or latitude, or in degrees_north."
        )
    own = [x for name, x in found.items() if name not in joined]
    return own[:1] + sorted((found[x] for x in joined if x in found), key=lambda x: x.ndim)
