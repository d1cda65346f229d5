"""Which dimension is time, and the arrangements in which a window along it would be no series."""

import contextlib
import re

import xarray

from shardmill.basics.calendars import unit_seconds
from shardmill.basics.errors import ShardmillError
from shardmill.sources.axis import holds_dates
from shardmill.sources.member import Member
from shardmill.sources.timeline import find_sample_dim

_TIME = re.compile(r"(.*_)?time(_?steps?|_.*|s)?\d*|t|steps?|frames?|snapshots?|days?|dates?")
_CLOCK = re.compile(r"(t|times?)([-_]coord(inate)?s?)?")
_STEP_GROUP = re.compile(r"((time_?)?step|time|t|frame|snapshot|cycle|iter(ation)?)[\W_]*[\d.]+")
_ISSUED = re.compile(r"forecast_reference_time|ref_?time|init(ial(ization)?)?_?time|time")


def _is_like_time(dataset: xarray.Dataset, dim: str) -> bool:
    return dataset.sizes[dim] > 1 and bool(
        _TIME.fullmatch(dim.lower())
        or dataset[dim].attrs.get("axis") == "T"
        or holds_dates(dataset[dim].variable)
        or unit_seconds(str(dataset[dim].attrs.get("units", "")))
    )


def unnamed_time(datasets: list[xarray.Dataset]) -> str | None:
    """The one dimension that looks like time, where a build would find none by itself."""
    try:
        find_sample_dim(datasets, None)
        return None
    except ShardmillError as error:
        unclear = f"{error} For `init`, add `--set source.sample_dim=NAME`."
    if len(datasets) > 1:
        unclear += " If each file is one step, give each a scalar coordinate `time`."
    found = {x for each in datasets for x in map(str, each.dims) if _is_like_time(each, x)}
    if len(found) != 1:
        raise ShardmillError(unclear)
    return found.pop()


def require_one_name(datasets: dict[str, xarray.Dataset]) -> None:
    """The CDS wrote `time` until 2024, and writes `valid_time` since."""
    names = {}
    for path, dataset in datasets.items():
        with contextlib.suppress(ShardmillError):
            names[find_sample_dim([dataset], None)] = path
    if len(names) > 1:
        places = " and ".join(f"`{name}` in {path}" for name, path in names.items())
        raise ShardmillError(
            f"source.path: time is {places}. Rename it in the files, or give only those that agree."
        )


def are_forecasts(datasets: list[xarray.Dataset], dim: str) -> bool:
    """Whether files of several steps were issued at different times."""
    issued = {
        (str(each.values), each.attrs.get("units"))
        for dataset in datasets
        if dataset.sizes.get(dim, 0) > 1
        for name, each in dataset.variables.items()
        if not each.ndim and holds_dates(each)
        if any(_ISSUED.fullmatch(str(x)) for x in (name, each.attrs.get("standard_name")))
    }
    return len(datasets) > 1 and len(issued) > 1


def require_no_step_groups(path: str, groups: list[str]) -> None:
    if all(_STEP_GROUP.fullmatch(each.rpartition("/")[2].lower()) for each in groups):
        raise ShardmillError(
            f"source.path: the groups of {path}, such as {groups[0]}, seem to hold one step each. "
            "Stack them into arrays whose first axis is time. If each is a whole run, add "
            "`--set source.trajectories=true`."
        )


def require_not_ragged(dataset: xarray.Dataset) -> None:
    """CF's ragged arrays put several stations on one axis, which a window would run across."""
    for name, each in dataset.variables.items():
        stations = dataset.sizes.get(str(each.attrs.get("instance_dimension")), 0)
        if stations > 1 or ("sample_dimension" in each.attrs and each.size > 1):
            raise ShardmillError(
                f"source: `{name}` shows that several series share one axis, as a CF ragged "
                "array. Write a file for each series, or unstack them into (station, time) with "
                "`--set source.prepare=module:function`."
            )


def require_time_first(member: Member) -> None:
    """Of unnamed axes the first is taken as time, but simulation sets often have runs there."""
    for name, each in member.dataset.variables.items():
        is_clock = each.ndim == 1 and each.size > 1 and _CLOCK.fullmatch(str(name).lower())
        if is_clock and (dim := each.dims[0]) != member.dim and dim in _windowed_dims(member):
            raise ShardmillError(
                f"source: the first axis would be time, but `{name}` has the length of a later "
                f"one. If the first counts runs, add `--set source.sample_dim={dim} --set "
                f"'source.series_dims=[{member.dim}]'`. If it is time, add "
                f"`--set source.sample_dim={member.dim}`."
            )


def _windowed_dims(member: Member) -> set[str]:
    return {str(dim) for each in member.variables.values() for dim in each.dims}


def other_times(member: Member) -> list[str]:
    """A warning for each further dimension that looks like time."""
    dataset, warnings = member.dataset, []
    for dim in map(str, dataset.dims):
        if dim in (member.dim, *member.series_dims) or not _is_like_time(dataset, dim):
            continue
        if dim in _windowed_dims(member):
            warnings.append(
                f"`{dim}` looks like time too, as a lead time does. Windows run along "
                f"`{member.dim}` and hold all of `{dim}`. For windows along it, run `init` with "
                f"`--set source.sample_dim={dim} --set 'source.series_dims=[{member.dim}]'`."
            )
        else:
            warnings.append(
                f"`{dim}` looks like time too. Its variables are stored once and are in no window. "
                f"If it is the same time as `{member.dim}`, give both one name."
            )
    return warnings
