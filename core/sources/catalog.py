"""What one source holds and where, as found once, at planning."""

import dataclasses
import functools
import hashlib
from collections import Counter
from typing import Any, Self

import numpy as np
import xarray

from shardmill.arithmetic.links import Link
from shardmill.arithmetic.patches import Patches
from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.basics.values import Value
from shardmill.config.model import Selection
from shardmill.sources.axis import Axis, Flags
from shardmill.sources.decoding import Decoding
from shardmill.sources.files import Files
from shardmill.sources.member import Member
from shardmill.sources.notes import Notes
from shardmill.sources.reads import read_static
from shardmill.sources.stamps import hashed
from shardmill.sources.timeline import Timeline
from shardmill.store.lanes import PATCH
from shardmill.store.ragged import Stack
from shardmill.store.static import RaggedCoordinate


@dataclasses.dataclass(frozen=True, eq=False)
class StaticValues:
    """What a source has without a time axis. Callers must not change it."""

    dataset: xarray.Dataset = dataclasses.field(default_factory=xarray.Dataset)  # of one shape
    # The numeric variables that come back with each example, series by series.
    per_series: dict[str, Stack] = dataclasses.field(default_factory=dict)
    ragged: dict[str, RaggedCoordinate] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Joined(Value):
    """A source under `join`. Its static data is among the main source's."""

    link: Link
    notes: Notes
    catalog: "Catalog | None" = None  # of its variables along time, if it has any
    axis: Axis | None = None  # when each of that catalog's rows is valid
    # Its static variables, each with how its file stores it, where one does.
    static: dict[str, Decoding | None] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Catalog(Value):
    """Here one member has all the series, which share a time axis and their sizes.

    Members agree in their variables, dimensions, types and clock, so the first speaks for all.
    """

    files: Files
    members: list[Member]
    warnings: list[str]
    # For a split that does not draw on everything: its members, with their rows or None for all.
    rows_by_split: dict[str, dict[int, Flags | None]] = dataclasses.field(default_factory=dict)
    static: StaticValues = dataclasses.field(default_factory=StaticValues)  # only while planning
    joined: dict[str, Joined] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def sources(self) -> dict[str, "Catalog"]:
        """All that have a time axis, by their names. This one has none."""
        return {"": self} | {name: x.catalog for name, x in self.joined.items() if x.catalog}

    @functools.cached_property
    def owners(self) -> dict[str, str]:
        """For each variable with a time axis, its source's name."""
        return {name: key for key, own in self.sources.items() for name in own.first.variables}

    @functools.cached_property
    def all_members(self) -> list[tuple[str, Member]]:
        """With those of the joined sources, each beside its source's name."""
        return [(name, member) for name, own in self.sources.items() for member in own.members]

    @property
    def links(self) -> dict[str, Link]:
        return {name: each.link for name, each in self.joined.items()}

    @property
    def absent(self) -> dict[str, np.ndarray]:
        """`Member.absent`, by the sources that have any."""
        each = {x: [member.absent for member in own.members] for x, own in self.sources.items()}
        return {name: np.concatenate(own) for name, own in each.items() if any(map(len, own))}

    def variable(self, name: str) -> xarray.Variable:
        return self.sources[self.owners.get(name, "")].first.dataset.variables[name]

    def with_static(self) -> Self:
        dataset, dims = read_static(self.first), self.first.series_dims
        per_series = {x: dataset[x].values for x in self.first.static_along(dims) if x not in dims}
        return dataclasses.replace(self, static=StaticValues(dataset, dict(per_series)))

    @property
    def first(self) -> Member:
        return self.members[0]

    @property
    def dim(self) -> str:
        return self.first.dim

    @property
    def timelines(self) -> list[Timeline]:
        return [member.timeline for member in self.members]

    @property
    def series_count(self) -> int:
        return self.members[-1].first_series + self.members[-1].series_count

    @property
    def steps_left_out(self) -> Counter[str]:
        return sum((member.notes.steps_left_out for member in self.members), Counter())

    @property
    def fingerprint(self) -> str:
        facts = [(x.fingerprint, x.listing and x.listing.whole) for _, x in self.all_members]
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for _, member in self.all_members for x in member.variables.values())

    @functools.cached_property
    def varying(self) -> dict[str, int]:
        """The largest size of each dimension, time included, in which the members differ."""
        sizes = [member.dataset.sizes for member in self.members]
        found = {dim: {each[dim] for each in sizes} for dim in sizes[0]}
        return {str(dim): max(own) for dim, own in found.items() if len(own) > 1}

    def step_shape(self, name: str) -> dict[str, int | None]:
        """The dimensions of one step of one series, with None where they vary."""
        if owner := self.owners.get(name):
            link, sizes = self.joined[owner].link, self.sources[owner].first.step_sizes(name)
            return {link.dims.get(x, x): link.boxes.sizes.get(x, n) for x, n in sizes.items()}
        sizes = self.first.step_sizes(name)
        return {dim: None if dim in self.varying else size for dim, size in sizes.items()}

    def member_of(self, series: Any) -> Any:
        """Of one series, or of an array of them."""
        return series * 0

    @property
    def series_dims(self) -> list[str]:
        return self.first.series_dims

    def series_names(self) -> list[str]:
        """Along the first series dimension: only there can series be added."""
        if not self.series_dims:
            return []
        first, *others = (Axis.of(self.first.dataset, x).values.tolist() for x in self.series_dims)
        inner = f" {hashed(others)}" if others else ""
        return [f"{label}{inner}" for label in first]

    def reordered(self, order: list[int]) -> Self:
        """With its `series_names` in this order."""
        return self.with_first(
            view=self.first.narrowed({self.series_dims[0]: np.array(order)}).view
        )

    def with_first(self, source: str = "", **changes: Any) -> Self:
        if source:
            own = self.sources[source].with_first(**changes)
            joined = dataclasses.replace(self.joined[source], catalog=own)
            return dataclasses.replace(self, joined=self.joined | {source: joined})
        return dataclasses.replace(self, members=[dataclasses.replace(self.first, **changes)])

    def find_series(
        self, selections: dict[str, Selection], members: list[int], where: str
    ) -> dict[int, Ints]:
        """Those of `members` that a config's range names, and its series in each, ascending."""
        numbers, axes = np.zeros(1, np.int64), self._series_axes
        for dim in selections:
            if dim not in axes:
                raise ShardmillError(
                    f"{where}: {dim!r} is not in source.series_dims. {suggest(dim, axes)}"
                )
        for dim, labels in axes.items():
            own = selections.get(dim)
            places = np.arange(len(labels)) if own is None else labels.find(own, f"{where}.{dim}")
            numbers = (numbers[:, None] * len(labels) + np.sort(places)).ravel()
        return {0: numbers}

    @functools.cached_property
    def _series_axes(self) -> dict[str, Axis]:
        return {dim: Axis.of(self.first.dataset, dim) for dim in self.series_dims}

    def check(self, chunk: xarray.Dataset, member: Member) -> None:
        """Refuses a block whose values make no sense."""

    def describe_series(self, series: int) -> str:
        return self.first.describe_series(series)

    @property
    def series_dim(self) -> str | None:
        """The dimension of the static data that `_series` indexes."""
        return self.first.stored_series_dim

    @property
    def times(self) -> Stack:
        return self.first.timeline.times

    def per_patch(self, patches: Patches) -> list[str]:
        """The numeric static variables and coordinates that patches cut."""
        return self.first.static_along([*patches.sizes, PATCH])

    def in_each_example(self, patches: Patches) -> list[str]:
        """The static variables and coordinates that come back with each example."""
        return list(dict.fromkeys([*self.static.per_series, *self.per_patch(patches)]))

    @property
    def data_names(self) -> list[str]:
        """The data variables, windowed or static, and the coordinates that differ by series."""
        return list(
            dict.fromkeys([*map(str, self.first.dataset.data_vars), *self.static.per_series])
        )
