"""Stacks files that each hold one series. The series may have their own starts, ends and gaps."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints, Runs, as_slice
from shardmill.basics.errors import ShardmillError
from shardmill.config import model
from shardmill.sources.absences import absences_in
from shardmill.sources.assembly import computed_variable, dataset_of
from shardmill.sources.files import Files
from shardmill.sources.formats.base import natural_order
from shardmill.sources.lazy import PIECE, chunks_of
from shardmill.sources.notes import Notes
from shardmill.sources.opening import agreement
from shardmill.sources.opening.common_form import in_same_units
from shardmill.sources.opening.join import File, join, on_one_clock
from shardmill.sources.opening.labels import lined_up
from shardmill.sources.opening.naming import named_series
from shardmill.sources.times import time_axis

Place = tuple[int, ...]  # along the series dimensions


@dataclasses.dataclass(frozen=True)
class _Grid:
    """Where each series lies in the stack. A series goes by the path of its first file."""

    dim: str
    steps: int
    sizes: dict[str, int]  # of the series dimensions
    places: dict[str, Place]
    rows: dict[str, Runs]

    def stack(self, own: dict[str, xarray.Variable], blank: object) -> xarray.Variable:
        first, dim = next(iter(own.values())), self.dim
        dtype = np.result_type(*{each.dtype for each in own.values()})
        if dtype.kind in "iu" and self.has_absences:
            dtype = np.result_type(dtype, np.float32)
        sizes = self.sizes | dict(first.sizes) | {dim: self.steps}
        parts = {self.places[path]: (self.rows[path], each) for path, each in own.items()}
        fill = np.array(blank if self.has_absences else 0, dtype)
        compute = functools.partial(_read, dim, len(self.sizes), parts, fill)
        return computed_variable(compute, sizes, dtype, first.attrs, chunks_of(first))

    @functools.cached_property
    def has_absences(self) -> bool:
        return sum(map(len, self.rows.values())) < self.steps * math.prod(self.sizes.values())


def _read(
    dim: str,
    depth: int,
    parts: dict[Place, tuple[Runs, xarray.Variable]],
    blank: np.ndarray,
    wanted: dict[str, Ints],
) -> np.ndarray:
    result = np.full([len(at) for at in wanted.values()], blank)
    series, others = list(wanted.values())[:depth], dict(list(wanted.items())[depth:])
    for at in np.ndindex(result.shape[:depth]):
        if part := parts.get(tuple(int(own[n]) for own, n in zip(series, at, strict=True))):
            rows = part[0].count_below(others[dim])
            has = part[0].count_below(others[dim] + 1) > rows
            read = part[1][{x: as_slice(y) for x, y in (others | {dim: rows[has]}).items()}]
            target = tuple(has if each == dim else slice(None) for each in others)
            result[at][target] = read.compute().transpose(*others).values
    return result


def stacked(
    files: Files, opened: list[File], dim: str, config: model.Source, notes: Notes
) -> tuple[xarray.Dataset, list[xarray.Variable]]:
    """The dataset on the times that any series has, and its absences."""
    groups, labels = _by_series(files, opened, config)
    datasets, absences, axes = {}, {}, {}
    for own in groups.values():
        raw, origins = join(files, own, dim, config.model_copy(update={"select": {}}), notes)
        axis = time_axis(raw, dim, bool(config.prepare), isinstance(config.step, float))
        at = dict.fromkeys(labels, 0) | {dim: as_slice(np.flatnonzero(~axis.absent()))}
        datasets[path := own[0].path] = raw.isel(at, drop=True, missing_dims="ignore")
        absences[path] = [x.isel(at, "ignore") for x in absences_in(files, raw, origins)]
        axes[path] = axis.take(~axis.absent())
    agreement.require_same_sizes(datasets, dim)
    datasets = {path: own for path, (own, _) in lined_up(datasets, datasets, dim).items()}
    axes = on_one_clock(axes)
    times = np.unique(np.concatenate([axis.values for axis in axes.values()]))
    grid = _Grid(
        dim,
        len(times),
        {name: len(own) for name, own in labels.items()},
        dict(zip(datasets, groups, strict=True)),
        {path: Runs.where(np.isin(times, axis.values)) for path, axis in axes.items()},
    )
    (first, model_), variables = next(iter(datasets.items())), dict[Hashable, xarray.Variable]()
    for name in dict.fromkeys(name for each in datasets.values() for name in each.variables):
        if (variable := _of_all(name, datasets, grid, notes)) is not None:
            variables[name] = variable
    if axes[first].kind != "position":
        axis = dataclasses.replace(axes[first], values=times)
        variables[dim] = axis.as_variable(
            {k: x for k, x in model_[dim].attrs.items() if k != "bounds"}
        )
    variables |= {name: xarray.Variable(name, np.array(own)) for name, own in labels.items()}
    dataset = dataset_of(variables, {*model_.coords, *labels, dim}, model_.attrs)
    if not (grid.has_absences or any(absences.values())):
        return dataset, []
    like = next((x for own in absences.values() for x in own), xarray.Variable(dim, [False]))
    flags = {path: _any_of(own, like, dim, len(axes[path])) for path, own in absences.items()}
    return dataset, [grid.stack(flags, True)]


def _any_of(
    own: list[xarray.Variable], like: xarray.Variable, dim: str, steps: int
) -> xarray.Variable:
    sizes = dict(like.sizes) | {dim: steps}
    return computed_variable(functools.partial(_any, own), sizes, np.dtype(bool), {}, {})


def _any(own: list[xarray.Variable], wanted: dict[str, Ints]) -> np.ndarray:
    flags = np.zeros([len(at) for at in wanted.values()], bool)
    for each in own:
        flags |= each[wanted].compute().transpose(*wanted).values
    return flags


def _by_series(
    files: Files, opened: list[File], config: model.Source
) -> tuple[dict[Place, list[File]], dict[str, list[str]]]:
    """Also the labels along each dimension. A file without fields serves every series."""
    named = {file.path: named_series(file.path, config, files) for file in opened}
    dims = [dim for dim in config.series_dims or () if any(dim in own for own in named.values())]
    for file, name in itertools.product(opened, dims):
        if (size := file.dataset.sizes.get(name, 0)) > (name in named[file.path]):
            raise ShardmillError(
                f"source.path: names of files label `{name}`, but {file.path} has {size:,} of its "
                "own. Give that file under `join`, or use `*` in place of the field."
            )
    labels = {
        name: sorted({own[name] for own in named.values() if name in own}, key=_order)
        for name in dims
    }
    numbers = {name: {label: n for n, label in enumerate(own)} for name, own in labels.items()}
    groups: dict[Place, list[File]] = {}
    for file in (file for file in opened if len(named[file.path]) == len(dims)):
        groups.setdefault(tuple(numbers[x][named[file.path][x]] for x in dims), []).append(file)
    for file in (file for file in opened if len(named[file.path]) < len(dims)):
        own = [(dims.index(x), numbers[x][label]) for x, label in named[file.path].items()]
        for place, group in groups.items():
            group += [file] * all(place[axis] == number for axis, number in own)
    return dict(sorted(groups.items())), labels


def _order(label: str) -> tuple[str, str]:
    return natural_order(label), label


def _of_all(
    name: Hashable, datasets: dict[str, xarray.Dataset], grid: _Grid, notes: Notes
) -> xarray.Variable | None:
    """A variable of every series as one. None for a coordinate along time."""
    own = {path: each.variables[name] for path, each in datasets.items() if name in each.variables}
    first, like = next(iter(own.items()))
    is_label = name in datasets[first].coords
    if is_label and grid.dim in like.dims:
        return None
    if name not in like.dims and (lacking := datasets.keys() - own.keys()):
        if not is_label:
            raise ShardmillError(
                f"source.path: the series of {first} has `{name}`, and that of {min(lacking)} "
                "does not. Name those that all have in source.variables."
            )
        notes.leave_out(name, "only some series have it", warns=False)
        return None
    for path, each in own.items():
        if set(each.dims) != set(like.dims):
            detail = f"they are {like.dims} and {each.dims}"
            raise agreement.disagreement(f"the dimensions of `{name}`", first, path, detail)
    if grid.dim in like.dims:
        for path, each in own.items():
            agreement.require_same_units(name, (like, each), (first, path))
        variable = grid.stack(own, False if like.dtype.kind == "b" else np.nan)
        variable.encoding[PIECE] = like.encoding[PIECE]
        return variable
    if name in like.dims:
        each_alone = {path: dataset_of({name: x}, [name], {}) for path, x in own.items()}
        return agreement.shared_statics(each_alone, grid.dim, notes)[name]
    loaded = in_same_units(name, {x: y.compute().transpose(*like.dims) for x, y in own.items()})
    if (is_label or like.dtype.kind not in "biufc") and all(map(loaded[0].equals, loaded)):
        return loaded[0]
    values = np.stack([each.values for each in loaded])
    if len(values) < np.prod(shape := [*grid.sizes.values()]):  # then no example has the others
        whole = np.zeros_like(values, shape=[*shape, *like.shape])
        whole[tuple(np.transpose([grid.places[path] for path in own]))] = values
        values = whole
    values = values.reshape(*shape, *like.shape)
    return xarray.Variable([*grid.sizes, *like.dims], values, loaded[0].attrs)
