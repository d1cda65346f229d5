"""From the numbers that a file stores to their meaning, by the CF conventions and NetCDF's guide.

Every format gives its numbers as they are stored, and they are decoded here alone.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import xarray

from shardmill.basics.calendars import NO_TIME, default_fill
from shardmill.sources.axis import holds_dates

# Attributes that no longer hold once the values are decoded.
USED_UP = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
RANGE_KEYS = ("valid_range", "valid_min", "valid_max")
# In a variable's encoding: what its file gives where nothing was written. It is no attribute, so
# its writer may not have chosen it.
BLANK = "fill_value"
_ANY = (-math.inf, math.inf)


@dataclasses.dataclass(frozen=True)
class Decoding:
    """Fills and bounds are in stored units."""

    stored: np.dtype
    dtype: np.dtype
    fills: tuple[Any, ...] = ()
    valid: tuple[float, float] = _ANY
    is_range_unsure: bool = False  # whole numbers of another type may be in either units
    scale: Any = None
    offset: Any = None
    unwritten: int | None = None  # in whole numbers, which have no NaN to stand for it
    doubts: tuple[str, ...] = ()  # each follows the variable's name in a warning
    rules: tuple[str, ...] = ()  # those that the first release did not follow

    @classmethod
    def of(
        cls,
        variable: xarray.Variable,
        is_label: bool = False,
        has_default_fill: bool = False,
        missing: Sequence[float] | None = None,
    ) -> Self:
        """`missing` are the user's values. With an empty list, only a file's named fills count."""
        if variable.dtype.kind not in "iufc":
            return cls(variable.dtype, variable.dtype)
        attrs, given = variable.attrs, variable.dtype.newbyteorder("=")
        sign = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
        is_implied = not sign and _range_is_unsigned(attrs, given)
        sign = "u" if is_implied else sign
        stored = np.dtype(f"{sign}{given.itemsize}") if sign and given.kind in "iu" else given
        scale, offset = (next(iter(_numbers(attrs, key)), None) for key in USED_UP[:2])
        self = cls(stored, stored, scale=scale, offset=offset)
        self = self.noting(is_implied, "its valid range says that it is unsigned")
        named = [*_numbers(attrs, "_FillValue"), *_numbers(attrs, "missing_value")]
        self = self._with_fills([self._unwrapped(x, given) for x in named])
        if attrs.get("axis") == "T" or holds_dates(variable):
            if stored == np.int64 and str(attrs.get("units")).startswith(("nano", "micro")):
                return self.noting(bool(self.fills), "its times are exact")  # as no float is
            self = self._with_default(given) if has_default_fill and given.kind == "f" else self
            return dataclasses.replace(self, dtype=self._exact_dtype(bool(named)))
        if not is_label and missing != []:
            self = self._with_range(attrs, given)._with_blank(variable, missing is None)
        self = self._with_fills([self._packed(x) for x in missing or ()])
        dtype = self._exact_dtype(bool(named))
        if has_default_fill and "_FillValue" not in attrs and given.itemsize > 1:
            if given.kind == "f" or (dtype.kind == "f" and not is_label and missing != []):
                self = self._with_default(given)
            elif stored == given and missing is None and not is_label and variable.ndim:
                self = dataclasses.replace(self, unwritten=default_fill(given))
        is_rounded = self.is_packed and stored.kind in "iu"
        dtype = np.dtype(np.float32) if is_rounded else dtype
        return self if dtype == self.dtype else dataclasses.replace(self, dtype=dtype)

    @property
    def is_packed(self) -> bool:
        return self.scale is not None or self.offset is not None

    def noting(self, applies: bool, rule: str) -> Self:
        return dataclasses.replace(self, rules=(*self.rules, rule)) if applies else self

    def _unwrapped(self, value: Any, given: np.dtype) -> Any:
        """Under `_Unsigned`, an attribute has the sign that the file's type has."""
        if given == self.stored or not _fits(value, given) or _fits(value, self.stored):
            return value
        return np.array(value, given).view(self.stored)[()]

    def _packed(self, value: float) -> float:
        if not self.is_packed:
            return value
        number = (value - float(self.offset or 0)) / float(self.scale or 1)
        return round(number) if self.stored.kind in "iu" and math.isfinite(number) else number

    def _with_fills(self, values: Sequence[Any]) -> Self:
        """A float32 1e20 does not equal the float64 1e20 that an attribute may give."""
        own = [self.stored.type(x) for x in values if _fits(x, self.stored)]
        fills = tuple(dict.fromkeys([*self.fills, *own]))
        return dataclasses.replace(self, fills=fills) if own else self

    def _with_default(self, given: np.dtype) -> Self:
        self = self._with_fills([self._unwrapped(default_fill(given), given)])
        return self.noting(given.kind != "f", "NetCDF's default fill is missing")

    def _with_range(self, attrs: Mapping[Any, Any], given: np.dtype) -> Self:
        pair, least, most = (_numbers(attrs, key) for key in RANGE_KEYS)
        ends = pair if len(pair) == 2 else [*least[:1], *most[:1]]
        if not ends or self.stored.kind == "c" or np.isnan(ends).any():
            return self
        kind = np.array(ends).dtype
        is_whole = kind.kind in "iu"
        # JSON has no short integers, but a range that fills one gives itself away.
        is_short = kind.itemsize <= 2 or any(_is_near_a_limit(x) for x in ends)
        if is_whole and is_short and given.kind == "f" and not self.is_packed:
            doubt = "has a valid range of short integers, as if left from packing. It is not used."
            return dataclasses.replace(self, doubts=(*self.doubts, doubt))
        own = [float(self._unwrapped(x, given)) for x in ends]
        is_unpacked = self._is_unpacked(ends)
        own = [float(self._packed(x)) for x in own] if is_unpacked else own
        if len(own) == 1:
            is_lower = bool(least) != (is_unpacked and (self.scale or 1) < 0)
            own.append(math.inf if is_lower else -math.inf)
        limits: Any = np.finfo(self.stored) if self.stored.kind == "f" else np.iinfo(self.stored)
        low, high = sorted(own)
        low = low if low > float(limits.min) else -math.inf
        high = high if high < float(limits.max) else math.inf
        is_unsure = is_whole and kind != given and (self.is_packed or given.kind == "f")
        self = dataclasses.replace(self, valid=(low, high), is_range_unsure=is_unsure)
        return self.noting(self.valid != _ANY, "values outside its valid range are missing")

    def _is_unpacked(self, ends: list[Any]) -> bool:
        """The conventions want a range in packed units, but floats often give it unpacked."""
        kind = np.array(ends).dtype
        if not self.is_packed or self.stored.kind == "f" or kind.itemsize <= 2:
            return False
        is_about_offset = min(ends) < (self.offset or 0) < max(ends) and self.offset
        if kind.kind != "f" and not (is_about_offset and abs(self.scale or 1) <= 0.1):
            return False
        could_be_packed = all(_fits(x, self.stored) for x in ends)
        reach = 1.01 * np.iinfo(self.stored).max
        return not could_be_packed or all(abs(self._packed(float(x))) <= reach for x in ends)

    def _with_blank(self, variable: xarray.Variable, may_ask: bool) -> Self:
        """Only a number that no writer would mean, such as -9999, is taken as missing."""
        if (blank := variable.encoding.get(BLANK)) is None or self.stored.kind == "c":
            return self
        if variable.encoding.get("masked_by_xarray"):
            zero = f"{float(self.offset or 0):g}"
            doubt = (
                f"has Zarr's default fill value, which xarray reads as NaN. Here it stays {zero}. "
                f"If it means that a value is missing, list {zero} in source.missing_values."
            )
            self = dataclasses.replace(self, doubts=self.doubts + (doubt,) * may_ask)
            return self.noting(True, "its zeros are values")
        is_float = self.stored.kind == "f" or self.is_packed
        if not is_float or not (blank <= -99 or blank >= 999) or blank in self.fills:
            return self
        return self._with_fills([blank]).noting(True, f"its fill value, {blank:g}, is missing")

    def _exact_dtype(self, names_fills: bool = True) -> np.dtype:
        """As xarray chooses it, and so with the same rounding."""
        if not self.is_packed:
            may_lack = names_fills or self.fills or self.valid != _ANY
            return (
                np.result_type(self.stored, "f4")
                if may_lack and self.stored.kind in "iu"
                else self.stored
            )
        types = {np.asarray(x).dtype for x in (self.scale, self.offset) if x is not None}
        is_wide = self.offset is not None and (
            self.scale is None or self.stored.str[1:] in ("i4", "u4")
        )
        return np.dtype("f4" if types == {np.dtype("f4")} and not is_wide else "f8")

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        if self.stored.kind not in "iufc":
            return raw
        raw = raw.astype(self.stored, copy=False)
        tests = [raw == fill for fill in self.fills]
        low, high = (self.stored.type(x) if self.stored.kind == "f" else x for x in self.valid)
        tests += [raw < low] if low > -math.inf else []
        tests += [raw > high] if high < math.inf else []
        absent = [flags for flags in tests if flags.any()]
        if absent and self.is_range_unsure:
            _require_mostly_valid(raw, (raw < low) | (raw > high))
        if not (absent or self.is_packed):
            return raw.astype(self.dtype, copy=False)
        values = np.array(raw, self._exact_dtype() if self.is_packed else self.dtype)
        for flags in absent:
            values[flags] = NO_TIME if self.dtype.kind == "i" else np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values.astype(self.dtype, copy=False)

    def packing(self) -> str:
        if not self.is_packed:
            return ""
        return f"{self.stored.name} * {self.scale or 1:g} + {self.offset or 0:g}"

    def missing(self) -> str:
        """The stored values that become NaN."""
        low, high = self.valid
        bounds = [f"below {low:g}"] * (low > -math.inf) + [f"above {high:g}"] * (high < math.inf)
        return ", ".join([*(f"{fill:g}" for fill in self.fills), *bounds])


def _range_is_unsigned(attrs: Mapping[Any, Any], given: np.dtype) -> bool:
    """NetCDF-3 has no unsigned types. By its guide, a range such as 0 to 255 stands for one."""
    pair = np.array(_numbers(attrs, "valid_range"))
    if given.kind != "i" or pair.dtype.kind not in "iu" or len(pair) != 2 or pair[0] < 0:
        return False
    least = 250 if "scale_factor" in attrs else 128  # a packed one's range may be unpacked
    return bool(pair[1] < 0 or (given.itemsize == 1 and least <= pair[1] <= 255))


def _require_mostly_valid(raw: np.ndarray, is_outside: np.ndarray) -> None:
    """Flags for bad values are few. Many different values outside a range are the data."""
    if is_outside.mean() > 0.5 and len(np.unique(raw[is_outside][:65536])) > 32:
        raise ValueError(
            "most values lie outside their valid range, which may be in other units. To ignore "
            "the range, give the variable an empty list in source.missing_values"
        )


def _numbers(attrs: Mapping[Any, Any], key: str) -> list[Any]:
    """They keep their types. Some writers give them as text, or as arrays of one."""
    if (value := attrs.get(key)) is None:
        return []
    if not isinstance(value, str | bytes):
        if np.isscalar(value):
            return [value]
        if (values := np.ravel(value)).dtype.kind in "biufc":
            return list(values)
        return [x for each in values.tolist() for x in _numbers({key: each}, key)]
    try:
        text = value.decode() if isinstance(value, bytes) else value
        return [float(word.rstrip("fF")) for word in text.replace(",", " ").split()]
    except ValueError:
        if key in USED_UP[:2]:
            raise ValueError(f"its `{key}` is {value!r}, which is no number") from None
        return []


def _is_near_a_limit(value: Any) -> bool:
    return bool(32000 < abs(value) <= 2**15 or 65000 < value < 2**16)


def _fits(value: Any, dtype: np.dtype) -> bool:
    """Whether an array of this type can hold it. A cast would make 0 of 1e20."""
    if dtype.kind in "fc":
        return bool(abs(value) <= float(np.finfo(dtype).max) * (1 + 1e-8) or np.isinf(value))
    limits = np.iinfo(dtype)
    return bool(
        np.isfinite(value) and value == int(value) and limits.min <= int(value) <= limits.max
    )
