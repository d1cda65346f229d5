"""Statistics of a source's variables over one split, in the source's units."""

import dataclasses
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable
from typing import Self

import numpy as np
import xarray

from shardmill.arithmetic.alignment import NONE
from shardmill.arithmetic.moments import Moments, Numbered
from shardmill.basics.coordinates import is_latitude, is_vertical
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.basics.values import Value
from shardmill.config import model
from shardmill.planning.measuring import Measure, Totals
from shardmill.planning.ranges import Coverage, Range, kinship
from shardmill.planning.splits import SplitPlan
from shardmill.sources.axis import holds_dates
from shardmill.sources.catalog import Catalog
from shardmill.sources.member import Member
from shardmill.sources.reads import read_static
from shardmill.sources.trajectories import TRAJECTORY, Trajectories
from shardmill.store.lanes import PATCH
from shardmill.store.statistics import LOG, Statistics

_QUANTITIES = re.compile(r"(variable|var|channel|feature|param|parameter|field)s?(_name)?")
_DIFFERENCES = ("diff", "diff2")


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

    @functools.cached_property
    def _coverages(self) -> dict[tuple[int, tuple[bool, ...]], Coverage]:
        return {}

    def coverage(self, index: int, has: tuple[bool, ...]) -> Coverage:
        """For a variable that `has` only some series dimensions. It counts in the first series."""
        if (index, has) not in self._coverages:
            shape, ranges = self.catalog.members[index].series_shape, self.split.ranges.get(index)

            def as_first(each: Range) -> Range:
                places = np.array(np.unravel_index(each.numbers, shape)) * np.c_[list(has)]
                numbers = np.unique(np.ravel_multi_index(tuple(places), shape))
                return dataclasses.replace(each, numbers=numbers)

            self._coverages[index, has] = Coverage(
                [each if all(has) else as_first(each) for each in ranges or ()]
            )
        return self._coverages[index, has]

    def kinship(self, index: int) -> Hashable:
        """The same for members that can be measured together."""
        ranges = self.split.ranges.get(index, ())
        return index if self.latitudes else kinship(self.catalog.members[index], ranges)

    def pooled(self, totals: Totals) -> Totals:
        """Of totals that have a lane for each trajectory."""
        moments = {
            key: own
            if TRAJECTORY in self.per_of(key[0])
            else Numbered(0 * own.numbers, own.moments).pooled()
            for key, own in totals.moments.items()
        }
        return Totals(moments, totals.histograms)

    def _of_statics(self) -> Totals:
        catalog, groups, parts = self.catalog, dict[Hashable, list[int]](), []
        for index in self.split.ranges:
            groups.setdefault(self.kinship(index), []).append(index)
        names = [name for name in _measurable(catalog) if name not in catalog.first.variables]
        are_twins = isinstance(catalog, Trajectories)
        for name, own in itertools.product(names, groups.values()):
            measure = Measure(self, own[0], name, of_twins=are_twins)
            series = np.array(own) if are_twins else np.arange(measure.member.series_count)
            if (stack := catalog.static.per_series.get(name)) is None:
                values, series = catalog.static.dataset[name].values[None], series[:1]
            else:
                values = np.stack([stack[x] for x in own]) if are_twins else stack[series]
            if PATCH in measure.member.dataset.variables[name].dims:
                values = _in_matched_patches(values, catalog)
            counted = np.ones(len(series), bool) if are_twins else measure.coverage.has(series)
            parts.append(Totals())
            measure.add_static(parts[-1], values[:, None], counted[:, None], series)
        return self.pooled(Totals.merged(parts)) if are_twins else Totals.merged(parts)

    def conclude(self, surveyed: Totals) -> Statistics:
        totals = Totals.merged([surveyed, self._of_statics()])
        found, counts = totals.moments, Counter[tuple[str, str]]()
        for (name, prefix, order), own in found.items():
            counts[name, prefix] += 0 if order else int(own.moments.count.sum())
        names = _measurable(self.catalog)
        spare = [x for x in names if x in self.spare and counts[x, LOG] == counts[x, ""]]
        dims, values = {}, {}
        for name in names:
            prefixes = ["", LOG] if name in self.logged or name in spare else [""]
            members = range(len(self.catalog.members) if TRAJECTORY in self.per_of(name) else 1)
            kept = Measure(self, 0, name).kept
            groups = np.concatenate([Measure(self, index, name).groups() for index in members])
            by_series = bool(groups.any())
            groups = groups if by_series else groups[:1]
            empty = Numbered(groups[:1], Moments.empty(1, math.prod(kept.values())))
            shape = [len(groups)] * by_series + list(kept.values())
            dims[name] = [str(self.catalog.series_dim)] * by_series + list(kept)
            values[name] = {
                prefix + figure: x.reshape(shape)
                for prefix in prefixes
                for figure, x in _figures(
                    [found.get((name, prefix, n), empty).of(groups) for n in range(self.orders + 1)]
                ).items()
            }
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
