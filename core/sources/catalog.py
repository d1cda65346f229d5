"""All that a build reads: one source, or one for each trajectory."""

import dataclasses
import functools
import hashlib
from collections import Counter
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.patches import Patches
from shardmill.sources.axis import Flags
from shardmill.sources.files import Files
from shardmill.sources.listing import Lister
from shardmill.sources.member import Source
from shardmill.sources.opening.common_form import in_same_units
from shardmill.sources.timeline import Timeline
from shardmill.store.ragged import Ragged, Stack, stacked
from shardmill.store.static import RaggedCoordinate

TRAJECTORY = "trajectory"


@dataclasses.dataclass
class Collection:
    """One source, whose series share a time axis and their sizes.

    Members agree in their variables, dimensions, types and clock, so the first speaks for all.
    """

    members: list[Source]
    warnings: list[str]
    # For a split that does not draw on everything: its members, with their rows or None for all.
    claims: dict[str, dict[int, Flags | None]] = dataclasses.field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def first(self) -> Source:
        return self.members[0]

    @property
    def files(self) -> Files:
        return self.first.files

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
        return sum((member.steps_left_out for member in self.members), Counter())

    @property
    def fingerprint(self) -> str:
        facts = [(x.fingerprint, x.listing and x.listing.whole) for x in self.members]
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def list_files(self) -> None:
        lister = Lister(self.files)
        for x in self.members:
            x.listing = lister.listing(
                x.recipe.raw, x.dataset, x.recipe.indexers, x.places, x.timeline
            )

    def is_listed_alike(self) -> bool:
        """Whether listings say now what they said to `list_files`."""
        lister = Lister(self.files)
        return all(
            x.listing and x.listing.whole == lister.whole(x.recipe.raw, x.places)
            for x in self.members
        )

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for member in self.members for x in member.variables.values())

    @functools.cached_property
    def varying(self) -> dict[str, int]:
        """The largest size of each dimension, time included, in which the members differ."""
        sizes = [member.dataset.sizes for member in self.members]
        found = {dim: {each[dim] for each in sizes} for dim in sizes[0]}
        return {str(dim): max(own) for dim, own in found.items() if len(own) > 1}

    def step_shape(self, name: str) -> dict[str, int | None]:
        """The dimensions of one step of one series, with None where they vary."""
        sizes = self.first.step_sizes(name)
        return {dim: None if dim in self.varying else size for dim, size in sizes.items()}

    def member_of(self, series: int) -> int:
        return 0

    def describe_series(self, series: int) -> str:
        return self.first.describe_series(series)

    @property
    def series_dim(self) -> str | None:
        """The dimension of the static data that `_series` indexes."""
        return self.first.stored_series_dim

    @property
    def times(self) -> Stack:
        return self.first.timeline.times

    @functools.cached_property
    def static(self) -> xarray.Dataset:
        """What has no time axis and one shape, and the coordinates. Callers must not change it."""
        return self.first.static()

    @functools.cached_property
    def per_series(self) -> dict[str, Stack]:
        """The numeric static variables that come back with each example, series by series."""
        dims = self.first.series_dims
        return {x: self.static[x].values for x in self.first.static_along(dims) if x not in dims}

    def per_patch(self, patches: Patches) -> list[str]:
        """The numeric static variables and coordinates that patches cut."""
        return self.first.static_along(patches.sizes)

    def in_each_example(self, patches: Patches) -> list[str]:
        """The static variables and coordinates that come back with each example."""
        return list(dict.fromkeys([*self.per_series, *self.per_patch(patches)]))

    @property
    def data_names(self) -> list[str]:
        """The data variables, windowed or static, and the coordinates that differ by series."""
        return list(dict.fromkeys([*map(str, self.first.dataset.data_vars), *self.per_series]))

    def ragged_coordinates(self) -> dict[str, RaggedCoordinate]:
        return {}

    def history(self, name: str) -> Stack:
        """All the steps of a windowed variable, series by series."""
        whole = [member.read_whole(name) for member in self.members]
        return whole[0] if len(whole) == 1 else stacked([each[0] for each in whole])


class Trajectories(Collection):
    """Each member is one series, with its own time axis and its own sizes."""

    def member_of(self, series: int) -> int:
        return series

    def describe_series(self, series: int) -> str:
        return f"trajectory {self.members[series].name}"

    @property
    def series_dim(self) -> str:
        return TRAJECTORY

    @property
    def times(self) -> Stack:
        return Ragged.of([timeline.times for timeline in self.timelines])

    @functools.cached_property
    def _statics(self) -> dict[str, tuple[xarray.Variable, Stack | None]]:
        """The first member's variable, and all members' values unless they are one coordinate."""
        datasets = {member.name: member.static() for member in self.members}
        first, found = datasets[self.first.name], {}
        for name in first.variables:
            if not all(name in each.variables for each in datasets.values()):
                continue
            own = in_same_units(name, {key: x.variables[name] for key, x in datasets.items()})
            variable, values = own[0], stacked([each.values for each in own])
            is_shared = (
                name in first.coords
                and self.dim not in variable.dims
                and isinstance(values, np.ndarray)
                and ((values == values[0]) | (values != values) & (values[0] != values[0])).all()
            )
            found[str(name)] = variable, None if is_shared else values
        self._coordinates, self._attrs = set(first.coords), first.attrs
        return found

    @functools.cached_property
    def static(self) -> xarray.Dataset:
        variables = {
            name: variable
            if values is None
            else xarray.Variable((TRAJECTORY, *variable.dims), values, variable.attrs)
            for name, (variable, values) in self._statics.items()
            if self.dim not in variable.dims and not isinstance(values, Ragged)
        }
        labels = {
            name: variables.pop(name) for name in list(variables) if name in self._coordinates
        }
        for dim in dict.fromkeys([self.dim, *self.varying]):
            counts = [member.dataset.sizes[dim] for member in self.members]
            if f"{dim}_count" not in self._statics:
                labels[f"{dim}_count"] = xarray.Variable(TRAJECTORY, counts)
        labels[TRAJECTORY] = xarray.Variable(TRAJECTORY, [member.name for member in self.members])
        variables.pop(TRAJECTORY, None)
        return xarray.Dataset(variables, xarray.Coordinates(labels, {}), self._attrs)

    @functools.cached_property
    def per_series(self) -> dict[str, Stack]:
        return {
            name: values
            for name, (variable, values) in self._statics.items()
            if values is not None and self.dim not in variable.dims and values.dtype.kind in "biufc"
        }

    def ragged_coordinates(self) -> dict[str, RaggedCoordinate]:
        """Each trajectory's times, and its text labels where their number varies."""
        return {
            name: RaggedCoordinate(
                list(map(str, variable.dims)),
                values if isinstance(values, Ragged) else Ragged.of(list(values)),
                variable.attrs,
            )
            for name, (variable, values) in self._statics.items()
            if values is not None and name not in self.per_series and name not in self.static
        }
