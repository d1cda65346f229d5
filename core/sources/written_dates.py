"""Dates that a file spells out: as text, or as whole numbers such as 20200131."""

import math
import re
from fractions import Fraction

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.basics.calendars import DAY, NO_TIME, Clock, calendar_named, unit_seconds
from shardmill.basics.errors import ShardmillError

# By their length: a month, a day of the year, a day, an hour, a minute and a second.
_DIGITS = re.compile(r"(1[7-9]\d\d|2[0-3]\d\d)(?:(\d{3})|(\d\d)(\d\d)?(\d\d)?(\d\d)?(\d\d)?)")
_BLANKS = ("", "nan", "NaT")


def _labels(variable: xarray.Variable) -> list[str] | None:
    values = variable.values.ravel()
    if values.dtype.kind in "iuf":
        is_known = np.isfinite(values)
        if (values[is_known] % 1).any() or unit_seconds(str(variable.attrs.get("units", ""))):
            return None
        digits = np.where(is_known, values, 0).astype(np.int64).astype(str)
        return np.where(is_known, digits, "").tolist()
    if values.dtype.kind not in "OSUT":
        return None
    texts = (x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in values)
    return [text.strip().replace("_", "T") for text in texts]  # WRF writes 2020-01-01_06:00:00


def _seconds(label: str, clock: Clock) -> Fraction | None:
    days = 0
    if match := _DIGITS.fullmatch(label):
        year, ordinal, month, day, *time = match.groups()
        if time[0] == "24" and not any(int(x or 0) for x in time[1:]):  # the end of the day
            days, time[0] = 1, "00"
        label = f"{year}-{month or 1}-{day or 1}T" + ":".join(x or "00" for x in time)
        if ordinal and not 0 <= (days := int(ordinal) - 1) < math.ceil(clock.year_seconds / DAY):
            return None
    elif not re.match(r"\d{4}[-/]\d|\d{8}T", label):
        return None
    try:
        return clock.period(label, "")[0] + days * DAY
    except ShardmillError:
        return None


def _clock(variable: xarray.Variable) -> Clock:
    return Clock(calendar_named(str(variable.attrs.get("calendar", "standard"))))


def starts_with_date(variable: xarray.Variable) -> bool:
    """Reads a few values, as the first may be fills."""
    labels = (_labels(variable[(slice(8),) * variable.ndim]) if variable.size else None) or []
    first = next((x for x in labels if x not in _BLANKS and not x.startswith("-")), "")
    return _seconds(first, _clock(variable)) is not None


def _is_a_count(bad: list[str], total: int) -> bool:
    """A count that starts like a date runs on through numbers that are none. Fills repeat."""
    others = {x for x in bad if x[:4].isdigit() and x.strip("9")}
    return len(others) > total / 10 and _seconds(bad[0], Clock("360_day")) is None


def written_dates(variable: xarray.Variable, name: object) -> tuple[Ints, Clock] | None:
    """None for labels of another kind. An empty text is a row without a time."""
    if not starts_with_date(variable) or (labels := _labels(variable)) is None:
        return None
    clock = _clock(variable)
    seconds = [_seconds(label, clock) for label in labels]
    if bad := [x for x, y in zip(labels, seconds, strict=True) if y is None and x not in _BLANKS]:
        if variable.dtype.kind in "iuf" and _is_a_count(bad, len(labels)):
            return None
        raise ShardmillError(
            f"source: `{name}` holds dates, but {bad[0]!r:.40} is none in the calendar "
            f"{clock.calendar}. Mend it, or set its attribute `calendar`, in "
            "`source.prepare_file`."
        )
    if any(each and each.denominator > 1 for each in seconds):
        clock = Clock(clock.calendar, "microseconds")
    ticks = [NO_TIME if x is None else round(x * clock.per_second) for x in seconds]
    return np.array(ticks, np.int64).reshape(variable.shape), clock
