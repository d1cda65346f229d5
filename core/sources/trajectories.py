"""The catalog of a source in which each series has its own time axis and its own sizes."""

import dataclasses
import posixpath
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.config import model
from shardmill.sources.assembly import dataset_of
from shardmill.sources.axis import Axis
from shardmill.sources.catalog import Catalog, StaticValues
from shardmill.sources.edges import check_edges
from shardmill.sources.member import Member, View
from shardmill.sources.opening.common_form import in_same_units
from shardmill.sources.reads import read_places, read_static
from shardmill.sources.twins import Twin
from shardmill.store.ragged import Ragged, Stack, stacked
from shardmill.store.static import RaggedCoordinate

TRAJECTORY = "trajectory"


class Trajectories(Catalog):
    """Each member is one series."""

    def member_of(self, series: Any) -> Any:
        return series

    def describe_series(self, series: int) -> str:
        return f"trajectory {self.members[series].name}"

    @property
    def series_dim(self) -> str:
        return TRAJECTORY

    @property
    def series_dims(self) -> list[str]:
        return [TRAJECTORY]

    @property
    def times(self) -> Stack:
        return Ragged.of([timeline.times for timeline in self.timelines])

    def series_names(self) -> list[str]:
        return [member.name for member in self.members]

    def reordered(self, order: list[int]) -> Self:
        numbers = {old: new for new, old in enumerate(order)}
        members = [dataclasses.replace(self.members[x], first_series=numbers[x]) for x in order]
        rows = {
            split: dict(sorted((numbers[old], rows) for old, rows in own.items()))
            for split, own in self.rows_by_split.items()
        }
        return dataclasses.replace(self, members=members, rows_by_split=rows)

    def find_series(
        self, selections: dict[str, model.Selection], members: list[int], where: str
    ) -> dict[int, Ints]:
        for dim, selection in selections.items():
            if dim != TRAJECTORY:
                raise ShardmillError(
                    f"{where}: {dim!r} is no dimension of trajectories. "
                    f"{suggest(dim, self.series_dims)}"
                )
            names = [self.members[index].name for index in members]
            members = [members[x] for x in find_trajectories(selection, names, f"{where}.{dim}")]
        return {index: np.array([index]) for index in members}

    def check(self, chunk: xarray.Dataset, member: Member) -> None:
        check_edges(chunk, member)

    def _statics(self) -> Iterator[tuple[str, Mapping[Hashable, xarray.Variable]]]:
        """Of each trajectory, by its name."""
        common: dict[View, dict[Hashable, xarray.Variable]] = {}
        for member in self.members:
            if isinstance(member, Twin) and member.view in common:
                names = member.own.difference(member.variables)
                own = {name: read_places(member, str(name), {}) for name in names}
                yield member.name, common[member.view] | own
            else:
                yield member.name, common.setdefault(member.view, {**read_static(member).variables})

    def with_static(self) -> Self:
        """Each trajectory's times are ragged, and so are its text labels if their number varies."""
        first, variables = read_static(self.first), dict[str, xarray.Variable]()
        datasets = dict(self._statics())
        shared = [str(x) for x in first.variables if all(x in y for y in datasets.values())]
        per_series, ragged = {}, {}
        for name in shared:
            own = in_same_units(name, {key: x[name] for key, x in datasets.items()})
            dims, attrs, values = own[0].dims, own[0].attrs, stacked([x.values for x in own])
            is_timed, is_even = self.dim in dims, not isinstance(values, Ragged)
            if name in first.coords and not is_timed and _are_equal(values):
                variables[name] = own[0]
                continue
            if is_even and not is_timed:
                variables[name] = xarray.Variable((TRAJECTORY, *dims), values, attrs)
            if not is_timed and values.dtype.kind in "biufc":
                per_series[name] = values
            elif name not in variables and name != TRAJECTORY:
                values = values if isinstance(values, Ragged) else Ragged.of(list(values))
                ragged[name] = RaggedCoordinate(list(map(str, dims)), values, attrs)
        labels = {
            f"{dim}_count": xarray.Variable(
                TRAJECTORY, [x.dataset.sizes[dim] for x in self.members]
            )
            for dim in (self.dim, *self.varying)
            if f"{dim}_count" not in shared
        }
        labels[TRAJECTORY] = xarray.Variable(TRAJECTORY, self.series_names())
        variables.pop(TRAJECTORY, None)
        dataset = dataset_of(variables | labels, {*first.coords, *labels}, first.attrs)
        return dataclasses.replace(self, static=StaticValues(dataset, per_series, ragged))


def _are_equal(values: Stack) -> bool:
    if isinstance(values, Ragged):
        return False
    return bool(((values == values[0]) | (values != values) & (values[0] != values[0])).all())


def find_trajectories(selection: model.Selection, names: list[str], where: str) -> list[int]:
    """Numbers are positions among `names`. Text is a name, with or without its folder or file."""
    positions = Axis(TRAJECTORY, "position", np.arange(len(names)))
    if isinstance(selection, model.Between):
        return list(positions.find(selection, where).tolist())
    known: dict[str, list[int]] = {}
    for number, name in enumerate(names):
        for spelling in {name, posixpath.basename(name)}:
            known.setdefault(spelling, []).append(number)
    found = []
    for label in selection:
        if not isinstance(label, str):
            found += positions.find([label], where).tolist()
        elif len(known.get(label, ())) == 1:
            found += known[label]
        else:
            problem = "several trajectories are" if label in known else "no trajectory is"
            raise ShardmillError(f"{where}: {problem} named {label!r}. {suggest(label, names)}")
    return sorted(set(found))
