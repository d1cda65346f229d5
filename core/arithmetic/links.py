"""How the examples of the main source find their values in a joined one."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardmill.arithmetic.alignment import NONE, Alignment, Steps
from shardmill.arithmetic.runs import Ints


@dataclasses.dataclass(frozen=True, eq=False)
class Boxes:
    """Of one size, in a joined source's grid. Without dimensions, the one box is the whole step."""

    sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    totals: dict[str, int] = dataclasses.field(default_factory=dict)
    starts: Ints = dataclasses.field(default_factory=lambda: np.zeros((1, 0), np.int64))
    padded: list[str] = dataclasses.field(default_factory=list)  # along the others, boxes wrap

    def _counted(self, dim: str, numbers: Ints) -> Ints:
        return self.starts[numbers, list(self.sizes).index(dim), None] + np.arange(self.sizes[dim])

    def cells(self, dim: str, numbers: Ints) -> Ints:
        """`[boxes, size]`. In the padding it is the last cell again."""
        cells, total = self._counted(dim, numbers), self.totals[dim]
        return np.minimum(cells, total - 1) if dim in self.padded else cells % total

    def dims_of(self, dims: Iterable[Any]) -> list[str]:
        return [dim for dim in dims if dim in self.sizes]

    def flat(self, dims: list[str], numbers: Ints) -> Ints:
        """`[boxes, *sizes]`: each cell's place among those of these dimensions."""
        places = np.zeros(len(numbers), np.int64)
        for dim in dims:
            own = self.cells(dim, numbers).reshape(len(numbers), *[1] * (places.ndim - 1), -1)
            places = places[..., None] * self.totals[dim] + own
        return places

    def cut(self, values: np.ndarray, dims: list[str], number: int) -> np.ndarray:
        """One box of an array whose last axes are `dims`."""
        for dim in self.dims_of(dims):
            values = values.take(
                self.cells(dim, np.array([number]))[0], dims.index(dim) - len(dims)
            )
        return values

    def clear_padding(self, values: np.ndarray, dims: list[str], numbers: Ints) -> None:
        """Of `[boxes, ...]`, whose last axes are `dims`."""
        for dim in set(self.padded) & set(dims):
            along = np.moveaxis(values, dims.index(dim) - len(dims), 1)
            along[self._counted(dim, numbers) >= self.totals[dim]] = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Link:
    series: Ints  # for each of the main source's: the joined one's, or NONE
    box: Ints  # `[series, patches]`, either of length 1 where it does not matter; or NONE
    boxes: Boxes
    dims: dict[str, str]  # the joined source's that have another name in the examples
    alignment: Alignment | None = None  # None for static data

    def box_of(self, series: Ints, patches: Ints) -> Ints:
        return self.box[series % self.box.shape[0], patches % self.box.shape[1]]

    @functools.cached_property
    def has_series(self) -> np.ndarray:
        """For each of the main source's, whether it has an answer in any patch."""
        return np.asarray((self.series != NONE) & (self.box != NONE).any(axis=1))


def packed(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A link as JSON can hold it. `arrays` gains its arrays."""
    if isinstance(value, np.ndarray):
        arrays[name := f"link{len(arrays)}"] = value
        return {"array": name}
    if dataclasses.is_dataclass(value):
        own = {x.name: packed(getattr(value, x.name), arrays) for x in dataclasses.fields(value)}
        return {"kind": type(value).__name__, "fields": own}
    return {"value": value}


def unpacked(layout: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
    if "kind" not in layout:
        return arrays[layout["array"]] if "array" in layout else layout["value"]
    kind = {x.__name__: x for x in (Link, Boxes, Alignment, Steps)}[layout["kind"]]
    return kind(**{name: unpacked(each, arrays) for name, each in layout["fields"].items()})
