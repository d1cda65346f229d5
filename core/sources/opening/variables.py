"""Which of a source's variables a build takes."""

from collections.abc import Container, Hashable, Iterable

import xarray

from shardmill.basics.errors import ShardmillError, suggest
from shardmill.config import model
from shardmill.sources.axis import holds_dates
from shardmill.sources.formats.trees import REPEATED
from shardmill.sources.notes import Notes
from shardmill.sources.times import time_coordinate, unused_dates
from shardmill.store.records import SHAPE_PREFIX
from shardmill.store.schema import is_own

# Larger coordinates that change with time are data, and too large to store once.
_TIMED_COORDINATE_VALUES = 8


def require_known(wanted: list[str] | None, datasets: Iterable[xarray.Dataset]) -> None:
    datasets = list(datasets)
    for name in wanted or ():
        if not any(name in dataset.variables for dataset in datasets):
            known = dict.fromkeys(each for dataset in datasets for each in dataset.data_vars)
            raise ShardmillError(
                f"source.variables: the source has no variable {name!r}. {suggest(name, known)}"
            )


def _obstacle(name: Hashable, variable: xarray.Variable, dim: str) -> str | None:
    if is_own(str(name)) or str(name).startswith(SHAPE_PREFIX):
        return "shardmill uses that name itself"
    if any(f"{each}{REPEATED}" in variable.dims for each in variable.dims):
        return "it has one dimension twice"
    if dim not in variable.dims:
        return None
    if holds_dates(variable) or variable.dtype.kind == "m":
        return "it holds dates or durations"
    if variable.dtype.kind not in "biufc" or variable.dtype.char in "gG":
        return "it holds text or another type that is no plain number"
    return None


def choose_variables(
    dataset: xarray.Dataset, config: model.Source, dim: str, texts: Container[str], notes: Notes
) -> xarray.Dataset:
    """The wanted variables, or all that can be stored, with their coordinates.

    `texts` may hold text, because an op will turn it into numbers.
    """
    wanted = config.variables
    notes.warnings += unused_dates(dataset, dim)
    if (time := time_coordinate(dataset, dim)) and time not in dataset.coords:
        dataset = dataset.set_coords(time)
    if wanted is not None:
        named = [name for name in wanted if name in dataset.variables and name not in dataset.dims]
        dataset = dataset.reset_coords([name for name in named if name in dataset.coords])
    names = []
    for name in map(str, dataset.data_vars) if wanted is None else named:
        obstacle = _obstacle(name, dataset.variables[name], dim)
        if name in texts and dataset.variables[name].dtype.kind in "OSUT":
            obstacle = None
        if not (obstacle or dataset.variables[name].size or wanted or config.trajectories):
            obstacle = "it is empty" if dataset.sizes.get(dim, 1) else None
        if obstacle and wanted is not None:
            raise ShardmillError(
                f"source.variables: `{name}` cannot be stored, because {obstacle}. "
                "Leave it out, or convert it in `source.prepare`."
            )
        if obstacle:
            notes.leave_out(name, obstacle)
        else:
            names.append(name)
    dims = {each for name in names for each in dataset.variables[name].dims} | set(wanted or ())
    coords = [str(name) for name in dataset.coords if set(dataset.variables[name].dims) <= dims]
    bounds = [dataset.variables[name].attrs.get("bounds") for name in coords]
    coords += [str(name) for name in dataset.coords if name not in coords and name in bounds]
    for name in list(coords):
        sizes = dataset.variables[name].sizes
        if dim in sizes and dataset.variables[name].size > _TIMED_COORDINATE_VALUES * sizes[dim]:
            coords.remove(name)
            notes.leave_out(
                name,
                "it is a large coordinate that changes with time. Name it in source.variables to "
                "have it in each example",
            )
    unused = [str(name) for name in dataset.variables if name not in (*names, *coords)]
    for name in (name for name in unused if name not in notes.variables_left_out):
        why = (
            "no chosen variable has its dimensions"
            if name in dataset.coords
            else "it is not in source.variables"
        )
        notes.leave_out(name, why, warns=False)
    return dataset.drop_vars(unused) if unused else dataset
