"""What all derived members share."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Hashable, Mapping
from fractions import Fraction

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints, as_slice
from shardmill.sources.assembly import computed_variable, dataset_of
from shardmill.sources.axis import Axis
from shardmill.sources.lazy import chunks_of
from shardmill.sources.member import Derivation, Member, View
from shardmill.sources.reads import read_places
from shardmill.sources.timeline import Timeline


def new_timeline(axis: Axis, step: Fraction, numbers: Ints) -> Timeline:
    """`numbers` count the steps, and jump where there is a gap."""
    stretches = np.r_[0, np.flatnonzero(np.diff(numbers) > 1) + 1, len(numbers)]
    return Timeline(axis, np.arange(len(axis)), step, numbers - numbers[0], stretches, Counter())


def derived(
    how: Derivation,
    timeline: Timeline,
    windowed: Mapping[str, xarray.Variable],
    coords: Mapping[str, xarray.Variable] | None = None,
    without: tuple[str, ...] = (),
) -> Member:
    """It keeps the base's static data, but for what has one of the dimensions `without`."""
    base, gone = how.base, {how.base.dim, *without}
    source, variables = base.dataset, dict(windowed)
    for name, each in source.variables.items():
        if not gone & set(each.dims):
            read = functools.partial(read_values, base, str(name))
            variables[str(name)] = (
                each.compute()
                if each.dims == (name,)
                else computed_variable(read, each.sizes, each.dtype, each.attrs, chunks_of(each))
            )
    attrs = {key: x for key, x in source[base.dim].attrs.items() if key != "bounds"}
    attrs = attrs if timeline.axis.kind == base.timeline.axis.kind else {}  # no dates any more
    labels = {**(coords or {}), base.dim: timeline.axis.as_variable(attrs)}
    data: list[Hashable] = [name for name in base.view.variables if name in variables]
    raw = dataset_of(variables | labels, (variables | labels).keys() - data, source.attrs)
    sizes = {dim: raw.sizes[dim] for dim in (*base.series_dims, base.dim) if base.view.absences}
    absent = computed_variable(functools.partial(_absent, how), sizes, np.dtype(bool), {}, {})
    view = View(raw, base.dim, {}, None, data, list(raw.coords), {}, None, [absent] * bool(sizes))
    return dataclasses.replace(base, view=view, timeline=timeline, derived=how, listing=None)


def _absent(how: Derivation, wanted: dict[str, Ints]) -> np.ndarray:
    """A series lacks a step if it lacks any that this draws on."""
    dim = how.base.dim
    first, stop = how.first[wanted[dim]], how.stop[wanted[dim]]
    box = {x: slice(int(at.min()), int(at.max()) + 1) for x, at in wanted.items()}
    box[dim] = slice(int(first.min()), int(stop.max()))
    flags = how.base.absent_in(box).reshape([at.stop - at.start for at in box.values()])
    flags = flags[np.ix_(*(at - box[x].start for x, at in wanted.items() if x != dim))]
    before = np.insert(flags.cumsum(axis=-1), 0, 0, axis=-1)
    return np.asarray(before[..., stop - box[dim].start] > before[..., first - box[dim].start])


def read_values(base: Member, name: str, wanted: Mapping[str, np.ndarray]) -> np.ndarray:
    return read_places(base, name, {dim: as_slice(at) for dim, at in wanted.items()}).values
