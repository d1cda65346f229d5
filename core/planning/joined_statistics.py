"""Each source's statistics are taken on its own steps and grid, and then stored as one."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from shardmill.arithmetic.alignment import NONE
from shardmill.basics.coordinates import is_latitude
from shardmill.basics.errors import ShardmillError
from shardmill.config import model
from shardmill.planning.reach import joined_ranges
from shardmill.planning.splits import SplitPlan
from shardmill.planning.statistics import StatisticsPlan
from shardmill.sources.catalog import Catalog
from shardmill.store.statistics import Statistics


def plan_statistics(
    config: model.Config, splits: dict[str, SplitPlan], catalog: Catalog
) -> dict[str, StatisticsPlan]:
    """By source."""
    given = config.statistics or model.Statistics()
    main = StatisticsPlan.of(
        config.model_copy(update={"statistics": _share(given, catalog, "")}), splits, catalog
    )
    found, split = {"": main}, main.split
    for name, own in list(catalog.sources.items())[1:]:
        alignment = catalog.links[name].alignment
        assert alignment is not None
        apart = (
            main.lag if given.lag else _spacing(split, name) or alignment.own_step / alignment.step
        )
        lag = max(1, round(apart * alignment.step / alignment.own_step))
        share = _share(given, catalog, name).model_copy(update={"split": split.name, "lag": lag})
        counted = dataclasses.replace(
            split, ranges={0: joined_ranges(split, catalog, name, "count")}
        )
        plan = StatisticsPlan.of(
            config.model_copy(update={"statistics": share}), {split.name: counted}, own
        )
        found[name] = _over_whole_boxes(plan, name, (config.join or {})[name], catalog)
    return found


def _over_whole_boxes(
    plan: StatisticsPlan, name: str, join: model.Join, catalog: Catalog
) -> StatisticsPlan:
    cut, variables = join.around or {}, plan.given.variables or {}
    asked = {"per": plan.given.per} | {f"variables.{k}.per": x.per for k, x in variables.items()}
    for key, dim in ((k, dim) for k, per in asked.items() for dim in per or () if dim in cut):
        raise ShardmillError(
            f"statistics.{key}: join.{name}.around cuts boxes along "
            f"`{catalog.links[name].dims.get(dim, dim)}`, so it cannot be kept. Take it out."
        )
    return dataclasses.replace(plan, per=[dim for dim in plan.per if dim not in cut])


def _spacing(split: SplitPlan, name: str) -> float:
    offsets = np.unique([x for part in split.windows[0].joined.get(name, ()) for x in part.offsets])
    return float(np.diff(offsets).min()) if len(offsets) > 1 else 0


def _share(given: model.Statistics, catalog: Catalog, source: str) -> model.Statistics:
    """What concerns one source, by its own names. The main one gets what concerns none."""

    def dims_of(name: str) -> dict[str, str]:
        shown = catalog.links[name].dims if name else {}
        return {shown.get(str(x), str(x)): str(x) for x in catalog.sources[name].first.dataset.dims}

    def has_latitude(name: str) -> bool:
        variables = catalog.sources[name].first.dataset.variables
        return any(is_latitude(key, each.attrs) for key, each in variables.items())

    own, anywhere = dims_of(source), {dim for name in catalog.sources for dim in dims_of(name)}
    per = given.per and [
        own.get(x, x) for x in given.per if x in own or not (source or x in anywhere)
    ]
    is_weighed = has_latitude(source) or not (source or any(map(has_latitude, catalog.sources)))
    variables = {
        name: each.model_copy(update={"per": each.per and [own.get(x, x) for x in each.per]})
        for name, each in (given.variables or {}).items()
        if catalog.owners.get(name, "") == source
    }
    period = {k: x for k, x in (given.period or {}).items() if catalog.owners.get(k, "") == source}
    weights = given.weights if is_weighed else None
    return given.model_copy(
        update={"per": per, "weights": weights, "variables": variables, "period": period}
    )


def as_one(found: Mapping[str, Statistics], catalog: Catalog) -> Statistics:
    """By the names that dimensions have in the examples, and by the main source's series."""
    main = found[""]
    dims, values, lags = dict(main.dims), dict(main.values), {}
    for source, own in list(found.items())[1:]:
        link, series_dim = catalog.links[source], catalog.sources[source].series_dim
        assert link.alignment is not None
        for name in own.dims:
            dims[name] = [
                str(catalog.series_dim) if x == series_dim else link.dims.get(x, x)
                for x in own.dims[name]
            ]
            values[name] = _of_series(own, name, series_dim, link.series)
            lags[name] = own.lag * link.alignment.own_step / link.alignment.step
            if link.alignment.issued is not None and not link.alignment.steps.even_step:
                lags[name] = 0  # its lead times differ in their spacing
    weights = next(filter(None, (each.weights for each in found.values())), None)
    spare = [name for own in found.values() for name in own.spare]
    histograms = {name: x for own in found.values() for name, x in own.histograms.items()}
    return Statistics(main.split, main.lag, weights, dims, values, lags, spare, histograms)


def of_source(statistics: Statistics, catalog: Catalog, source: str) -> Statistics:
    """The way back."""
    if not source:
        return statistics
    link, own = catalog.links[source], catalog.sources[source]
    back = {new: old for old, new in link.dims.items()} | {catalog.series_dim: own.series_dim}
    numbers, firsts = np.unique(link.series, return_index=True)
    series = np.full(own.series_count, NONE)
    series[numbers[numbers != NONE]] = firsts[numbers != NONE]
    names = own.first.variables.keys() & statistics.dims.keys()
    dims = {name: [back.get(x) or x for x in statistics.dims[name]] for name in names}
    values = {name: _of_series(statistics, name, catalog.series_dim, series) for name in names}
    return dataclasses.replace(statistics, dims=dims, values=values)


def _of_series(
    statistics: Statistics, name: str, dim: str | None, series: np.ndarray
) -> dict[str, np.ndarray]:
    figures = dict(statistics.values[name])
    for key, values in figures.items() if statistics.dims[name][:1] == [dim] else ():
        figures[key] = values[series]
        figures[key][series == NONE] = np.nan if values.dtype.kind == "f" else 0
    return figures
