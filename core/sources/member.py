"""An opened source: what it holds, and how to read a block of it."""

import concurrent.futures
import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.patches import Box
from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.sources.axis import as_numbers
from shardmill.sources.copies import Column, Copy
from shardmill.sources.files import Files
from shardmill.sources.lazy import chunks_of
from shardmill.sources.listing import Listing
from shardmill.sources.prepare import prepared
from shardmill.sources.timeline import Timeline

_VARIABLE_READS = 8


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Makes the chosen part of a source again on a worker, without opening a file."""

    raw: xarray.Dataset
    raw_dim: str | None
    prepare: str | None
    variables: list[Hashable]
    coords: list[Hashable]
    indexers: dict[str, slice | Ints]

    def make(self) -> xarray.Dataset:
        dataset = prepared(self.raw, self.prepare, self.raw_dim) if self.prepare else self.raw
        labels = xarray.Coordinates({name: dataset.variables[name] for name in self.coords}, {})
        data = {name: dataset.variables[name] for name in self.variables}
        return xarray.Dataset(data, labels, dataset.attrs).isel(self.indexers)


@dataclasses.dataclass
class Source:
    """Row `i` of `dataset` along `dim` is row `i` of the timeline."""

    files: Files
    recipe: Recipe
    timeline: Timeline
    series_dims: list[str]
    steps_left_out: Counter[str]
    warnings: list[str]
    fingerprint: str
    # For each file, the rows of `recipe.raw` that it gives. Empty where `prepare` hides that.
    origins: dict[str, slice | Ints] = dataclasses.field(default_factory=dict)
    places: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # its files and parts
    listing: Listing | None = None  # taken before any value was read
    copy: Copy | None = None  # that stands in for some variables, once a build has made it
    first_series: int = 0  # the number of its first, among all of a collection
    name: str = ""  # of a trajectory

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def dataset(self) -> xarray.Dataset:
        return self.recipe.make()

    @property
    def dim(self) -> str:
        return self.timeline.axis.dim

    @functools.cached_property
    def variables(self) -> dict[str, xarray.Variable]:
        """Those that have the time axis, and so are windowed."""
        data = self.dataset.data_vars
        return {str(name): each.variable for name, each in data.items() if self.dim in each.dims}

    @property
    def series_shape(self) -> tuple[int, ...]:
        return tuple(self.dataset.sizes[dim] for dim in self.series_dims)

    @property
    def series_count(self) -> int:
        return math.prod(self.series_shape)

    def step_sizes(self, name: str, box: Box | None = None) -> dict[str, int]:
        """The dimensions of one step of one series, or of its part within a box."""
        sizes = dict(self.dataset.variables[name].sizes)
        sizes |= {dim: at.stop - at.start for dim, at in (box or {}).items() if dim in sizes}
        return {str(dim): sizes[dim] for dim in sizes if dim not in (self.dim, *self.series_dims)}

    @property
    def step_bytes(self) -> int:
        """Of one series."""
        return sum(
            math.prod(self.step_sizes(name).values()) * variable.dtype.itemsize
            for name, variable in self.variables.items()
        )

    def chunks(self, also: Sequence[str] = ()) -> dict[str, int]:
        """The chunk's length along time, the series and `also`, from the innermost outwards."""
        largest = max(self.variables.values(), key=lambda each: each.nbytes)
        dims = [str(dim) for dim in (*reversed(largest.dims), *self.series_dims, *also)]
        stored = chunks_of(largest)
        return {
            dim: stored.get(dim, 1) for dim in dims if dim in (self.dim, *self.series_dims, *also)
        }

    def series_in(self, box: Box) -> Ints:
        """The numbers of the series in a box, ascending."""
        numbers = np.zeros(1, np.int64)
        for dim, size in zip(self.series_dims, self.series_shape, strict=True):
            numbers = (numbers[:, None] * size + np.arange(box[dim].start, box[dim].stop)).ravel()
        return self.first_series + numbers

    def box_of(self, series: int) -> Box:
        """That holds just this series."""
        places = np.unravel_index(series - self.first_series, self.series_shape)
        return {x: slice(int(n), int(n) + 1) for x, n in zip(self.series_dims, places, strict=True)}

    def describe_series(self, series: int) -> str:
        places = self.box_of(series).items()
        return ", ".join(f"{dim} {self.dataset[dim].values[at.start]}" for dim, at in places)

    def read(self, box: Box, names: list[str] | None = None) -> xarray.Dataset:
        """The windowed variables within a box, or those named, read side by side."""
        names = list(self.variables) if names is None else names
        with concurrent.futures.ThreadPoolExecutor(_VARIABLE_READS) as pool:
            loaded = pool.map(lambda name: self._read(name, box), names)
            data = dict(zip(names, loaded, strict=True))
        dims = {dim for variable in data.values() for dim in variable.dims}
        coords = {dim: self._read(dim, box) for dim in dims if dim in self.dataset.coords}
        return xarray.Dataset(data, coords, self.dataset.attrs)

    def read_whole(self, name: str) -> np.ndarray:
        """One windowed variable, as `[series, rows, ...]`."""
        box = {dim: slice(0, self.dataset.sizes[dim]) for dim in (*self.series_dims, self.dim)}
        values = self.stacked(xarray.Dataset({name: self._read(name, box)}), name, box)
        return values.reshape(self.series_count, *values.shape[len(self.series_dims) :])

    def copy_column(self, column: Column) -> None:
        assert self.copy is not None
        self.copy.write(column, self._decoded(column.variable, column.box))

    def _read(self, name: Hashable, box: Box) -> xarray.Variable:
        if self.copy and name in self.copy.columns:
            return self.copy.read(str(name), self.variables[str(name)], box)
        return self._decoded(name, box)

    def _decoded(self, name: Hashable, box: Box) -> xarray.Variable:
        variable = self.dataset.variables[name].to_base_variable()
        places = {  # past its end, a periodic dimension starts again
            dim: at if at.stop <= size else np.arange(at.start, at.stop) % size
            for dim, size in variable.sizes.items()
            if (at := box.get(str(dim)))
        }
        variable = variable.isel(places)
        try:
            return variable.compute(scheduler="synchronous")
        except (ShardmillError, MemoryError):
            raise
        except Exception as error:
            if not self.recipe.prepare:
                raise
            raise ShardmillError(
                f"source.prepare: computing `{name}` raised {type(error).__name__}: {error}"
            ) from error

    def stacked(self, chunk: xarray.Dataset, name: str, box: Box) -> np.ndarray:
        """A view of a chunk's variable as `[*series dims, rows, ...]`."""
        sizes = {dim: box[dim].stop - box[dim].start for dim in (*self.series_dims, self.dim)}
        sizes |= self.step_sizes(name, box)
        variable = chunk.variables.get(name)
        expected = {dim: sizes[str(dim)] for dim in self.variables[name].dims}
        if variable is None or variable.sizes != expected:
            found = "absent" if variable is None else dict(variable.sizes)
            raise ShardmillError(
                f"`{name}` is {found} in a block where the plan has {expected}. A step before "
                "WindowBlocks must keep the planned variables and sizes."
            )
        planned = self.variables[name].dtype
        if planned.kind in "biuf" and not np.can_cast(variable.dtype, planned, "same_kind"):
            raise ShardmillError(
                f"`{name}` is {variable.dtype} in a block where the plan has {planned}. A step "
                "before WindowBlocks must keep the planned types."
            )
        return variable.set_dims(sizes).values

    def static(self) -> xarray.Dataset:
        """All but the windowed variables, loaded. Several series dimensions become `series`."""
        dataset = self.dataset.drop_vars(self.variables)
        variables = {name: as_numbers(self._read(name, {})) for name in dataset.variables}
        if self.timeline.axis.kind != "position":
            variables[self.dim] = self.timeline.axis.as_variable(self.dataset[self.dim].attrs)
        series = dict(zip(self.series_dims, self.series_shape, strict=True))
        for dim in series.keys() - variables.keys():
            variables[dim] = xarray.Variable(dim, np.arange(series[dim]))
        for name, variable in variables.items():
            if series.keys() & set(variable.dims):
                variable = variable.set_dims(series | dict(variable.sizes))
                values = variable.values.reshape(self.series_count, *variable.shape[len(series) :])
                dims = (self.stored_series_dim, *variable.dims[len(series) :])
                variables[name] = xarray.Variable(dims, values, variable.attrs)
        data = {name: variables.pop(name) for name in dataset.data_vars}
        return xarray.Dataset(data, xarray.Coordinates(variables, {}), dataset.attrs)

    @property
    def stored_series_dim(self) -> str | None:
        if len(self.series_dims) > 1:
            return (
                "_series" if "series" in (*self.dataset.dims, *self.dataset.variables) else "series"
            )
        return self.series_dims[0] if self.series_dims else None

    def static_along(self, dims: Iterable[str]) -> list[str]:
        """The numeric static variables and coordinates that have one of these dimensions."""
        return [
            str(name)
            for name, variable in self.dataset.variables.items()
            if set(dims) & set(variable.dims)
            and self.dim not in variable.dims
            and variable.dtype.kind in "biufc"
        ]
