"""The labels along one dimension, and how a config's labels find their places on it."""

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import Any, Literal, Self

import cftime
import numpy as np
import numpy.typing as npt
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.basics.calendars import (
    NO_TIME,
    Clock,
    decode_dates,
    is_integer_fill,
    is_plain,
    looks_like_dates,
)
from shardmill.basics.coordinates import is_longitude
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.config.model import Between

Flags = npt.NDArray[np.bool_]


def _units_and_calendar(variable: xarray.Variable) -> tuple[str, str]:
    return str(variable.attrs.get("units", "")), str(variable.attrs.get("calendar", "standard"))


def dates_of(variable: xarray.Variable) -> tuple[Ints, Clock] | None:
    values, (units, calendar) = variable.values, _units_and_calendar(variable)
    return decode_dates(values, units, calendar) if _are_of_dates(units, calendar) else None


def holds_dates(variable: xarray.Variable) -> bool:
    """Judged by type and attributes, without reading the values."""
    kind = variable.dtype.kind
    return kind == "M" or (kind in "iuf" and _are_of_dates(*_units_and_calendar(variable)))


@functools.lru_cache(1024)
def _are_of_dates(units: str, calendar: str) -> bool:
    return decode_dates(np.zeros(0), units, calendar) is not None


def rounding_of(variable: xarray.Variable) -> float:
    """How far apart a file's floats are at its largest time, in seconds if they are dates."""
    if variable.dtype.kind != "f":
        return float(variable.encoding.get("rounding", 0))
    sizes = np.abs(variable.values)
    largest = sizes[sizes < 9e36].max(initial=0)
    pair = np.array([largest, largest + np.spacing(largest)])
    if dates := decode_dates(pair.astype(np.float64), *_units_and_calendar(variable)):
        return float(np.ptp(dates[0])) / dates[1].per_second
    return float(np.spacing(largest))


def is_dated(variable: xarray.Variable) -> bool:
    """Whether it is meant to hold dates, even if they cannot be decoded."""
    return holds_dates(variable) or looks_like_dates(_units_and_calendar(variable)[0])


def _needs_our_decoding(variable: xarray.Variable) -> bool:
    """Whether xarray would read these CF dates otherwise."""
    if not is_plain(*_units_and_calendar(variable)):
        return True
    if variable.ndim != 1:
        return False
    if variable.dtype.str[1:] == "f4":
        rounded, literal = dates_of(variable), dates_of(variable.compute().astype(np.float64))
        return bool(rounded and literal and not np.array_equal(rounded[0], literal[0]))
    return bool(is_integer_fill(variable.values).any())


def as_numbers(variable: xarray.Variable) -> xarray.Variable:
    """Dates and durations as CF numbers that xarray reads too. Other variables pass as they are."""
    attrs = dict(variable.attrs)
    if variable.dtype.kind in "Mm":
        values = variable.values
        whole = values.astype(f"{values.dtype.kind}8[s]")
        if np.array_equal(whole, values, equal_nan=True):
            values, attrs["units"] = whole, "seconds"
        else:
            values, attrs["units"] = values.astype(f"{values.dtype.kind}8[ns]"), "nanoseconds"
        if values.dtype.kind == "M":
            attrs["units"] += " since 1970-01-01"
            attrs["calendar"] = "proleptic_gregorian"
        return xarray.Variable(variable.dims, values.astype(np.int64), attrs)
    if variable.dtype.kind == "O" and variable.size:
        first = variable[(0,) * variable.ndim].values.item()
        if isinstance(first, cftime.datetime):
            attrs |= {"units": "microseconds since 1970-01-01", "calendar": first.calendar}
            numbers = cftime.date2num(variable.values, attrs["units"], first.calendar)
            return xarray.Variable(variable.dims, np.asarray(numbers, np.int64), attrs)
    if holds_dates(variable) and _needs_our_decoding(variable) and (dates := dates_of(variable)):
        attrs |= {"units": dates[1].units, "calendar": dates[1].calendar}
        return xarray.Variable(variable.dims, dates[0], attrs, {"rounding": rounding_of(variable)})
    return variable


@dataclasses.dataclass(frozen=True)
class Axis:
    """Dates are ticks of `clock`. A dimension without a coordinate has its positions."""

    dim: str
    kind: Literal["date", "number", "text", "position"]
    values: npt.NDArray[Any]
    clock: Clock | None = None
    units: str = ""
    is_longitude: bool = False
    # Where a period is stamped at its end, as its bounds show: the ticks since its middle.
    late: Ints | None = None

    @classmethod
    def of(cls, dataset: xarray.Dataset, dim: str, coordinate: Hashable | None = None) -> Self:
        variable = dataset.variables.get(coordinate or dim)
        if variable is None or variable.dims != (dim,):
            return cls(dim, "position", np.arange(dataset.sizes[dim]))
        if dates := dates_of(variable):
            return cls(dim, "date", *dates, dates[1].units)
        values = variable.values
        if values.dtype.kind not in "iuf":
            texts = [each.decode() if isinstance(each, bytes) else str(each) for each in values]
            return cls(dim, "text", np.array([text.strip() for text in texts], str))
        units = str(variable.attrs.get("units", ""))
        return cls(dim, "number", values, None, units, is_longitude(dim, variable.attrs))

    def __len__(self) -> int:
        return len(self.values)

    def take(self, indices: Ints | Flags) -> Self:
        late = None if self.late is None else self.late[indices]
        return dataclasses.replace(self, values=self.values[indices], late=late)

    def absent(self) -> Flags:
        if self.values.dtype.kind == "f":
            return ~(np.abs(self.values) < 9e36)  # NaN, or NetCDF's default fill
        return np.asarray(self.values == NO_TIME)

    def as_variable(self, attrs: dict[Any, Any]) -> xarray.Variable:
        if self.clock:
            attrs = attrs | {"units": self.clock.units, "calendar": self.clock.calendar}
        return xarray.Variable(self.dim, self.values, attrs)

    def format(self, index: int) -> str:
        value = self.values[index]
        if self.clock:
            return self.clock.format(value)
        return f"{'position' if self.kind == 'position' else self.dim} {value!s}"

    def extent(self) -> str:
        present = self.take(~self.absent())
        return f"{present.format(0)} to {present.format(-1)}" if len(present) else "empty"

    def _covered(self, label: object, where: str) -> tuple[Any, Any]:
        """The lowest and the highest value that a label stands for."""
        if self.clock:
            start, stop = self.clock.period(label, where)
            return math.ceil(start), math.ceil(stop) - 1
        if self.kind == "text":
            return str(label).strip(), str(label).strip()
        try:
            number = float(str(label))
            if not math.isfinite(number):
                raise ValueError
        except ValueError:
            raise ShardmillError(
                f"{where}: {label!r} is no number, and `{self.dim}` has numbers, not dates or "
                f"text ({self.extent()}). Give a number."
            ) from None
        if self.values.dtype.kind == "f":
            # 0.1 in a config has to find the 0.1 that was rounded to float32, or summed up.
            slack = abs(number) * (2e-7 if self.values.itemsize == 4 else 1e-13) + 1e-12
            return np.float64(number - slack), np.float64(number + slack)
        exact = int(str(label)) if str(label).isdigit() else number
        return exact, exact

    def between(self, bounds: Between, where: str) -> Flags:
        """Both ends are included, and a partial date is its whole period."""
        ends = [
            None if label is None else self._covered(label, f"{where}.{key}")
            for key, label in (("from", bounds.start), ("to", bounds.stop))
        ]
        low, high = ends
        if low and high and low[0] > high[1]:
            if self.clock:
                raise ShardmillError(
                    f"{where}: `from` ({bounds.start}) is after `to` ({bounds.stop}). Swap them."
                )
            low, high = high, low
        flags, values = (
            ~self.absent(),
            self.values if self.late is None else self.values - self.late,
        )
        if low:
            flags &= values >= low[0]
        if high:
            flags &= values <= high[1]
        return flags

    def has(self, label: object, where: str) -> bool:
        low, high = self._covered(label, where)
        return bool(((self.values >= low) & (self.values <= high)).any())

    def _eastwards(self, bounds: Between, where: str) -> Ints | None:
        """Longitudes from 350 to 10 are the 20 degrees around Greenwich, on any axis."""
        if not self.is_longitude or bounds.start is None or bounds.stop is None:
            return None
        values = self.values.astype(np.float64)
        if len(values) < 2 or not np.ptp(values) < 720:  # or they are no degrees
            return None
        start, stop = (sum(self._covered(end, where)) / 2 for end in (bounds.start, bounds.stop))
        slack = 1e-4 if self.values.dtype == np.float32 else 1e-9
        if abs(stop - start) >= 360 - slack:
            return np.arange(len(self))
        is_regional = np.ptp(values) + 2 * np.median(np.diff(np.sort(values))) <= 360
        ends_inside = values.min() - slack <= stop and start <= values.max() + slack
        if is_regional and start > stop and (ends_inside or start - stop < 180):
            start, stop = stop, start
        # Unique, since some grids repeat their first column at the end.
        east, order = np.unique((values % 360 - start + slack) % 360, return_index=True)
        found = order[east <= (stop - start) % 360 + 2 * slack]
        return found[::-1] if (np.diff(values) < 0).all() else found

    @functools.cached_property
    def _sorted(self) -> tuple[Ints, npt.NDArray[Any]]:
        order = np.argsort(self.values, kind="stable")
        return order, self.values[order]

    def find(self, selection: Between | list[Any], where: str) -> Ints:
        """The positions of a range of labels, or of listed labels in the list's order."""
        if isinstance(selection, Between):
            found = self._eastwards(selection, where)
            if found is None:
                found = np.flatnonzero(self.between(selection, where))
            if not len(found):
                raise ShardmillError(
                    f"{where}: this range holds nothing; `{self.dim}` is {self.extent()}."
                )
            return found
        (order, ordered), pieces = self._sorted, []
        for label in selection:
            low, high = self._covered(label, where)
            pieces.append(order[ordered.searchsorted(low) : ordered.searchsorted(high, "right")])
            if not len(pieces[-1]):
                hint = f"It is {self.extent()}." if self.clock else suggest(label, self.values)
                if self.kind == "number":
                    hint = f"The nearest is {self.values[np.abs(self.values - low).argmin()]!s}."
                raise ShardmillError(f"{where}: `{self.dim}` has no label {label}. {hint}")
        found = np.concatenate(pieces)
        return found[np.sort(np.unique(found, return_index=True)[1])]
