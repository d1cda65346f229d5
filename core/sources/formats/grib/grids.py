"""Where a field's values lie."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd

from shardmill.arithmetic.runs import Ints
from shardmill.sources.formats.grib.codes import Handle

_SAME_PLACE = 1.1e-3  # degrees; GRIB 1 has thousandths
_WITHOUT_PLACES = ("sh", "unstructured_grid")
# ecCodes lays these out in rows from the south-west, starting at the first point wherever that is.
_PROJECTED = ("lambert", "lambert_lam", "mercator", "polar_stereographic")


@dataclasses.dataclass(frozen=True, eq=False)
class Scanning:
    """From a message's values to an array."""

    shape: tuple[int, ...]
    by_column: bool = False
    alternates: bool = False
    order: tuple[Ints, ...] = ()  # where another grid has the same labels in another order

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = values.reshape(self.shape[::-1] if self.by_column else self.shape)
        if self.alternates:
            values[1::2] = values[1::2, ::-1]
        values = values.T if self.by_column else values
        return values[np.ix_(*self.order)] if self.order else values


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    dims: tuple[str, ...]
    scanning: Scanning
    places: dict[str, np.ndarray]  # latitude and longitude: each along its dimension, or along all

    @classmethod
    def of(cls, field: Handle) -> Self:
        kind, size = field.get("gridType", str), field.library.codes_get_size(field.id, "values")
        shape, places = (field.get("Ny", int, 0), field.get("Nx", int, 0)), {}
        is_upright = field.get("jScansPositively") and not field.get("iScansNegatively")
        if kind not in _WITHOUT_PLACES and (is_upright or kind not in _PROJECTED):
            places = {name: field.array(f"{name}s") for name in ("latitude", "longitude")}
        if shape[0] * shape[1] != size:
            return cls(("values",), Scanning((size,)), places)
        by_column, alternates = map(field.get, ("jPointsAreConsecutive", "alternativeRowScanning"))
        scanning = Scanning(shape, bool(by_column), bool(alternates))
        if kind in ("regular_ll", "regular_gg"):
            labels = {name: pd.unique(each) for name, each in places.items()}
            if tuple(map(len, labels.values())) == shape:
                return cls(tuple(labels), scanning, labels)
        arrange = Scanning(shape, scanning.by_column and kind not in _PROJECTED)
        return cls(("y", "x"), scanning, {name: arrange(each) for name, each in places.items()})

    @property
    def is_regular(self) -> bool:
        return self.dims == tuple(self.places)

    def scanning_as(self, other: "Grid") -> Scanning | None:
        """That puts its values on the other grid, if both have the same places."""
        if self is other:
            return self.scanning
        if not self.places or (self.dims, self.scanning.shape) != (
            other.dims,
            other.scanning.shape,
        ):
            return None
        pairs = [(own, other.places.get(name, np.nan)) for name, own in self.places.items()]
        if all(_are_same(*pair) for pair in pairs):
            return self.scanning
        if not self.is_regular:
            return None
        order = tuple(_ranked(own)[np.argsort(_ranked(theirs))] for own, theirs in pairs)
        fits = all(
            _are_same(own[at], theirs) for (own, theirs), at in zip(pairs, order, strict=True)
        )
        return dataclasses.replace(self.scanning, order=order) if fits else None

    @property
    def words(self) -> str:
        size = " x ".join(f"{length:,}" for length in self.scanning.shape)
        corner = ", ".join(f"{name} {each.flat[0]:g}" for name, each in self.places.items())
        return f"{size} points{f' from {corner}' if corner else ''}"


def _ranked(degrees: Any) -> Ints:
    return np.argsort((degrees + _SAME_PLACE) % 360)


def _are_same(first: np.ndarray, second: Any) -> bool:
    return bool((np.abs((first - second + 180) % 360 - 180) < _SAME_PLACE).all())
