"""Makes trajectories alike in all but their sizes, or names two that differ."""

import dataclasses
import statistics
from collections.abc import Hashable

import numpy as np
import xarray

from shardmill.basics.errors import ShardmillError
from shardmill.sources.axis import Axis, dates_of, holds_dates
from shardmill.sources.lazy import widened
from shardmill.sources.member import Member
from shardmill.sources.opening.agreement import disagreement, require_same_units
from shardmill.sources.opening.join import on_one_clock
from shardmill.sources.timeline import Timeline


def in_common_form(members: dict[str, Member]) -> tuple[dict[str, Member], list[str]]:
    """The members by the trajectory's name, with one set of types and one clock; and warnings."""
    # Twins come as one member, which is named by the first of them.
    names = {member: name for name, member in reversed(members.items())}
    distinct = {name: member for name, member in members.items() if names[member] == name}
    first = next(iter(members))
    for name, member in distinct.items():
        _require_same_variables((members[first], member), (first, name))
    dtypes = {key: _common_dtype(key, distinct) for key in members[first].dataset.data_vars}
    timelines = _one_clock({name: member.timeline for name, member in distinct.items()})
    timelines, warnings = _one_step({name: timelines[names[x]] for name, x in members.items()})
    common = {each: _with(each, dtypes, timelines[name]) for name, each in distinct.items()}
    return {name: common[each] for name, each in members.items()}, warnings


def _require_same_variables(members: tuple[Member, Member], names: tuple[str, str]) -> None:
    first, second = (member.dataset for member in members)
    if members[0].dim != members[1].dim:
        detail = f"`{members[0].dim}` and `{members[1].dim}`"
        raise disagreement("their time dimension", *names, detail)
    if odd := set(first.data_vars) ^ set(second.data_vars):
        key = min(odd, key=str)
        raise ShardmillError(
            f"source.path: the trajectory {names[key in second.data_vars]} has `{key}`, and "
            f"{names[key in first.data_vars]} does not. Name those that all have in "
            "source.variables."
        )
    for key in first.data_vars:
        pair = first.variables[key], second.variables[key]
        if pair[0].dims != pair[1].dims:
            detail = f"{pair[0].dims} and {pair[1].dims}"
            raise disagreement(f"the dimensions of `{key}`", *names, detail)
        if not all(map(holds_dates, pair)):
            require_same_units(key, pair, names)


def in_same_units(key: Hashable, variables: dict[str, xarray.Variable]) -> list[xarray.Variable]:
    """One loaded variable of each trajectory. Files often count dates from their own origins."""
    (first, model), own = next(iter(variables.items())), list(variables.values())
    if len({str(each.attrs.get("units")) for each in own}) == 1:
        return own
    dates = {name: found for name, each in variables.items() if (found := dates_of(each))}
    if len(dates) < len(own):
        for name, each in variables.items():
            require_same_units(key, (model, each), (first, name))
        return own
    axes = on_one_clock(
        {name: Axis(str(key), "date", x.ravel(), clock) for name, (x, clock) in dates.items()}
    )
    clock = axes[first].clock
    assert clock is not None
    attrs = model.attrs | {"units": clock.units, "calendar": clock.calendar}
    return [
        xarray.Variable(each.dims, axes[name].values.reshape(each.shape), attrs)
        for name, each in variables.items()
    ]


def _common_dtype(key: Hashable, members: dict[str, Member]) -> np.dtype | None:
    """None where none has to change."""
    found: dict[np.dtype, str] = {}
    for name, member in members.items():
        found.setdefault(member.dataset.variables[key].dtype, name)
    if len(found) == 1 or all(dtype.kind in "OSUT" for dtype in found):
        return None
    first, *others = found
    for other in others:
        is_wider = first.kind == other.kind and first.kind in "iufc"
        if not is_wider or members[found[other]].view.prepare:
            names = found[first], found[other]
            raise disagreement(f"the type of `{key}`", *names, f"{first} and {other}")
    return np.result_type(*found)


def _one_clock(timelines: dict[str, Timeline]) -> dict[str, Timeline]:
    axes = on_one_clock({name: each.axis for name, each in timelines.items()})
    is_fractional = any(each.kind != each.axis.kind for each in timelines.values())
    result = {}
    for name, timeline in timelines.items():
        own, axis = timeline.axis.clock, axes[name]
        step = timeline.step * (
            axis.clock.per_second // own.per_second if own and axis.clock else 1
        )
        result[name] = dataclasses.replace(
            timeline, axis=axis, step=step, counts_positions=is_fractional
        )
    return result


def _one_step(timelines: dict[str, Timeline]) -> tuple[dict[str, Timeline], list[str]]:
    steps = {name: each.step for name, each in timelines.items() if len(each) > 1}
    if not steps:
        return timelines, []
    ends = min(steps, key=steps.__getitem__), max(steps, key=steps.__getitem__)
    ratio = steps[ends[1]] / steps[ends[0]]
    detail = " and ".join(timelines[name].format_step() for name in ends)
    if ratio > 1.5:
        raise ShardmillError(
            f"source: the trajectories {ends[0]} and {ends[1]} have different steps ({detail}). "
            "Leave one out, resample it in `source.prepare`, or set source.step if one has gaps."
        )
    warnings = []
    if ratio > 1.01 and not all(timelines[name].is_monthly for name in ends):
        warnings.append(
            f"The trajectories {ends[0]} and {ends[1]} have different steps ({detail}), so their "
            "windows cover different lengths of time."
        )
    step = statistics.median_low(steps.values())
    return {
        name: each if name in steps else dataclasses.replace(each, step=step)
        for name, each in timelines.items()
    }, warnings


def _with(member: Member, dtypes: dict[Hashable, np.dtype | None], timeline: Timeline) -> Member:
    raw: xarray.Dataset = member.view.raw
    wider = {
        key: widened(raw.variables[key], dtype)
        for key, dtype in dtypes.items()
        if dtype is not None and dtype != raw.variables[key].dtype
    }
    view = dataclasses.replace(member.view, raw=raw.assign(wider)) if wider else member.view
    return dataclasses.replace(member, view=view, timeline=timeline)
