"""From the `source` section of a config to a `Member`. Reads metadata and coordinates only."""

import contextlib
import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Container, Hashable

import numpy as np
import xarray

from shardmill.arithmetic.runs import as_slice
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.config import model
from shardmill.sources.axis import Axis, Flags
from shardmill.sources.files import Files
from shardmill.sources.formats.written import AbsentChunks, describe_absent
from shardmill.sources.lazy import Origin, Piece, file_variable, lazy_dataset, origins_in, with_dims
from shardmill.sources.member import Member, View
from shardmill.sources.opening.dim_names import infer_dims
from shardmill.sources.opening.join import File, join
from shardmill.sources.opening.variables import choose_variables, require_known
from shardmill.sources.prepare import prepared, with_numbers
from shardmill.sources.timeline import Timeline, find_sample_dim, time_axis


class NoStepsError(Exception):
    """A trajectory has no step, or none that `source.select` takes."""


def open_member(config: model.Source, files: Files, texts: Container[str] = ()) -> Member:
    datasets = {path: lazy_dataset(files, path) for path in files.expand(config.path or [])}
    for path, dataset in datasets.items():
        if not dataset.data_vars and len(datasets) == 1:
            raise ShardmillError(
                f"source.path: {path} has no data variable. If its variables are in a group, "
                "name that in source.group. If each group is a run of its own, set "
                "`source.trajectories: true`."
            )
    unnamed = {path: each for path, each in datasets.items() if not files.kind(path).names_dims}
    dims, warnings = infer_dims(unnamed, config.variables)
    datasets |= {path: with_dims(each, dims[path]) for path, each in unnamed.items()}
    member, lacking = member_of(datasets, "", config, files, texts)
    notes = list(dict.fromkeys([*warnings, *member.warnings, *lacking]))
    return dataclasses.replace(member, warnings=notes)


def member_of(
    datasets: dict[str, xarray.Dataset],
    part: str,
    config: model.Source,
    files: Files,
    texts: Container[str],
) -> tuple[Member, list[str]]:
    """Joins the same part of some files. It also gives the warnings of absent chunks."""
    dim, warnings = _raw_dim(list(datasets.values()), config), list[str]()
    if config.trajectories and dim and not any(each.sizes[dim] for each in datasets.values()):
        raise NoStepsError
    wanted = None if config.prepare else config.variables
    require_known(wanted, datasets.values())
    opened = []
    absent: list[AbsentChunks] = []
    left_out: Counter[str] = Counter()
    for path, dataset in datasets.items():
        if dim and not config.prepare:
            dataset, own_warnings = choose_variables(dataset, wanted, dim, texts)
            warnings += own_warnings
        written = files.written(path, part, dataset, dim)
        opened.append(File(path, written.of(dataset, dim), written.start))
        absent += written.absent
        warnings += written.warnings
        left_out |= written.left_out
    raw = opened[0].dataset
    origins = origins_in(opened[0].path, part, raw, dim, opened[0].first_row)
    if dim and len(opened) > 1:
        raw, joining, origins = join(files, opened, dim, config)
        left_out.update(joining)
    member = _chosen(raw, dim, origins, config, texts)
    left_out.update(member.steps_left_out)
    places, warnings = [(path, part) for path in datasets], warnings + member.warnings
    member = dataclasses.replace(member, places=places, warnings=warnings, steps_left_out=left_out)
    return member, describe_absent(absent, member.timeline.axis)


def rows_from(member: Member, paths: Container[str]) -> Flags:
    """For each row of the timeline, whether one of these expanded files gives it."""
    view = member.view
    if len(member.places) == 1:
        return np.full(len(member.timeline), member.places[0][0] in paths)
    steps = dataclasses.replace(view, indexers={}).dataset.sizes[member.dim]
    if not view.origins or steps != view.raw.sizes.get(view.raw_dim):
        raise ShardmillError(
            "source.prepare: it changes the number of steps, so the steps cannot be traced to the "
            "files that the splits name. Give the splits `from` and `to` in place of `path`."
        )
    own = [np.array([x.path in paths for x in y.pieces])[y.piece] for y in view.origins.values()]
    return np.logical_or.reduce(own)[member.timeline.source_rows]


def member_of_template(dataset: xarray.Dataset, config: model.Source) -> Member:
    """A source with a dataset's shapes and static data. Its windowed variables cannot be read."""
    dim, dataset = find_sample_dim([dataset], config.sample_dim), with_numbers(dataset)

    def hollow(variable: xarray.Variable) -> xarray.Variable:
        return file_variable(Files(None), Piece("", "", ()), variable, variable.dtype)

    data = {
        name: hollow(each.variable) if dim in each.dims else each.variable.compute()
        for name, each in dataset.data_vars.items()
    }
    coords = {name: each.variable.compute() for name, each in dataset.coords.items()}
    dataset = xarray.Dataset(data, xarray.Coordinates(coords, {}), dataset.attrs)
    return _chosen(dataset, None, {}, config)


def member_as_it_is(dataset: xarray.Dataset, dim: str) -> Member:
    """A source that reads all of a caller's variables along `dim`, whatever their type."""
    if not isinstance(dataset, xarray.Dataset):
        raise ShardmillError(f"source: expected an xarray.Dataset, not {type(dataset).__name__}.")
    names = [name for name, each in dataset.data_vars.items() if dim in each.dims]
    if not names:
        raise ShardmillError(f"sample_dim: no variable has {dim!r}. {suggest(dim, dataset.dims)}")
    dataset = with_numbers(dataset[names])
    timeline = Timeline.of(time_axis(dataset, dim), model.Source(path=["memory://dataset"]))
    view = View(dataset, dim, {}, None, names, [], {dim: as_slice(timeline.source_rows)})
    return Member(view, timeline, [])


def _raw_dim(datasets: list[xarray.Dataset], config: model.Source) -> str | None:
    """The files' own time dimension, which `prepare` may yet rename, or make."""
    if config.prepare:
        with contextlib.suppress(ShardmillError):
            return find_sample_dim(datasets, config.sample_dim)
        try:
            return find_sample_dim(datasets, None)
        except ShardmillError:
            if len(datasets) == 1:
                return None
    return find_sample_dim(datasets, config.sample_dim)


def _chosen(
    raw: xarray.Dataset,
    dim: str | None,
    origins: dict[Hashable, Origin],
    config: model.Source,
    texts: Container[str] = (),
) -> Member:
    """Applies the config. One of many trajectories may have empty dimensions, and lack times."""
    dataset, own_dim = (prepared(raw, config.prepare, dim) if config.prepare else raw), dim
    warnings: list[str] = []
    if config.prepare or not dim:
        dim = find_sample_dim([dataset], config.sample_dim)
        require_known(config.variables, [dataset])
        dataset, warnings = choose_variables(dataset, config.variables, dim, texts)
    if not any(dim in each.dims for each in dataset.data_vars.values()):
        raise ShardmillError(
            f"source.variables: no numeric variable has the dimension `{dim}`, so there is "
            "nothing to cut windows from. Name one, or set source.sample_dim."
        )
    _check_dims(dataset, dim, config)
    axis = time_axis(dataset, dim)
    if config.trajectories:
        config = _with_own_times(axis, config)
    elif empty := [each for each, size in dataset.sizes.items() if not size]:
        raise ShardmillError(f"source: the dimension `{empty[0]}` is empty.")
    timeline = Timeline.of(axis, config)
    indexers = {
        name: as_slice(Axis.of(dataset, name).find(selection, f"source.select.{name}"))
        for name, selection in config.select.items()
        if name != dim
    }
    indexers[dim] = as_slice(timeline.source_rows)
    names = [name for name in config.variables or dataset.data_vars if name in dataset.data_vars]
    view = View(raw, own_dim, origins, config.prepare, names, list(dataset.coords), indexers)
    shapes = {str(name): [each.shape, str(each.dtype)] for name, each in dataset.variables.items()}
    digest = hashlib.sha256(json.dumps(shapes).encode() + timeline.axis.values.tobytes())
    series_dims = config.series_dims or []
    return Member(view, timeline, series_dims, digest.hexdigest(), warnings, timeline.left_out)


def _check_dims(dataset: xarray.Dataset, dim: str, config: model.Source) -> None:
    for key, names in (("select", config.select), ("series_dims", config.series_dims or [])):
        for name in names:
            if name not in dataset.dims:
                raise ShardmillError(
                    f"source.{key}: the chosen variables have no dimension {name!r}. "
                    f"{suggest(name, dataset.dims)}"
                )
    if dim in (config.series_dims or []):
        raise ShardmillError(f"source.series_dims: `{dim}` is the time dimension. Take it out.")


def _with_own_times(axis: Axis, config: model.Source) -> model.Source:
    """Selects only those of the listed times that this trajectory has."""
    selection, where = config.select.get(axis.dim), f"source.select.{axis.dim}"
    present = ~axis.absent()
    if isinstance(selection, model.Between):
        present = axis.between(selection, where)
    elif selection is not None:
        labels = [label for label in selection if axis.has(label, where)]
        present &= bool(labels)
        config = config.model_copy(update={"select": config.select | {axis.dim: labels}})
    if not present.any():
        raise NoStepsError
    return config
