"""Dates in every CF calendar, as exact integers, and dates and durations as people write them."""

import dataclasses
import datetime
import re
from fractions import Fraction
from typing import Any

import cftime
import numpy as np
import numpy.typing as npt

from shardmill.errors import ShardmillError

NO_TIME = np.iinfo(np.int64).min
DAY = 86400
_SPELLINGS = {
    Fraction(1, 10**9): "ns nanosecond",
    Fraction(1, 10**6): "us µs microsecond",
    Fraction(1, 10**3): "ms msec millisecond",
    Fraction(1): "s sec second",
    Fraction(60): "min minute",
    Fraction(3600): "h hr hour",
    Fraction(DAY): "d day",
    Fraction(7 * DAY): "w week",
}
_SECONDS = {
    spelling: seconds
    for seconds, names in _SPELLINGS.items()
    for name in names.split()
    for spelling in ((name, name + "s") if len(name) > 2 or name == "hr" else (name,))
}
_MONTHS = {"mo": 1, "mon": 1, "month": 1, "months": 1, "y": 12, "yr": 12, "year": 12, "years": 12}
_TICKS = {"seconds": 1, "microseconds": 10**6, "nanoseconds": 10**9}
_ALIASES = {
    "gregorian": "standard",
    "365_day": "noleap",
    "no_leap": "noleap",
    "366_day": "all_leap",
    "360": "360_day",
}
_YEAR_DAYS = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_NUMBER_AND_UNIT = r"\s*(\d+\.?\d*|\.\d+)\s*([a-zµ]+)\s*"
_DATE = re.compile(
    r"(?P<year>-?\d{1,5})(?:[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?)"
    r"(?:[T ]+(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<part>\.\d+)?)?)?"
    r" *(?:Z|UTC|(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?)?)?",
    re.IGNORECASE,
)
_COMPACT_DATE = re.compile(r"(\d{4})(\d\d)(?:(\d\d)(?:T?(\d\d)(\d\d)?)?)?")


def unit_seconds(unit: str) -> Fraction | None:
    """The length of a unit such as `hours`, or None if it is no unit of time."""
    return _SECONDS.get(unit.strip().lower())


@dataclasses.dataclass(frozen=True)
class Duration:
    """Seconds or months: months have no fixed length, so they are never mixed."""

    amount: Fraction
    in_months: bool = False

    @classmethod
    def parse(cls, text: str) -> "Duration":
        """Reads `6h`, `6 hours`, `-1D`, `1h30min` or `3 months`."""
        body = text.strip().lower().removeprefix("+").removeprefix("-")
        sign = -1 if text.strip().startswith("-") else 1
        if re.fullmatch(f"(?:{_NUMBER_AND_UNIT}){{1,4}}", body[:80]) and len(body) <= 80:
            terms = re.findall(_NUMBER_AND_UNIT, body)
            if "MS" in text or any(unit == "m" for _, unit in terms):
                raise ValueError(f"{text!r} is ambiguous; write `ms`, `min` or `months`")
            for table, in_months in ((_SECONDS, False), (_MONTHS, True)):
                if all(unit in table for _, unit in terms):
                    amounts = (Fraction(number) * table[unit] for number, unit in terms)
                    return cls(sign * sum(amounts, Fraction()), in_months)
        raise ValueError(f"{text!r} is neither a whole number nor a duration such as 6h or 1D")


def format_seconds(seconds: Fraction) -> str:
    """The duration in the largest unit that holds it whole, as a config would give it."""
    for unit in ("D", "h", "min", "s", "ms", "us", "ns"):
        if (count := seconds / _SECONDS[unit.lower()]).denominator == 1:
            return f"{count}{unit}"
    return f"{float(seconds):g}s"


@dataclasses.dataclass(frozen=True)
class Clock:
    """Counts whole ticks since 1970-01-01 in one calendar."""

    calendar: str
    tick: str = "seconds"

    @property
    def units(self) -> str:
        return f"{self.tick} since 1970-01-01"

    @property
    def per_second(self) -> int:
        return _TICKS[self.tick]

    @property
    def year_seconds(self) -> int:
        """The mean length of a year."""
        return round(_YEAR_DAYS.get(self.calendar, 365.2425) * DAY)

    def _date(self, *fields: int) -> Any:
        return cftime.datetime(*fields, calendar=self.calendar)

    def seconds(self, date: Any) -> Fraction:
        epoch = cftime.datetime(
            1970, 1, 1, calendar=self.calendar, has_year_zero=date.has_year_zero
        )
        return Fraction((date - epoch) // datetime.timedelta(microseconds=1), 10**6)

    def format(self, ticks: int) -> str:
        if ticks == NO_TIME:
            return "no time"
        elapsed = datetime.timedelta(microseconds=int(ticks) * 10**6 // self.per_second)
        return str((self._date(1970, 1, 1) + elapsed).isoformat()).removesuffix("T00:00:00")

    def period(self, label: object, where: str) -> tuple[Fraction, Fraction]:
        """The ticks `[start, stop)` that a whole or partial date covers: 2017 is all of 2017."""
        text = str(label).strip()
        if compact := _COMPACT_DATE.fullmatch(text):
            marks = zip(("", "-", "-", "T", ":"), compact.groups(), strict=True)
            text = "".join(mark + field for mark, field in marks if field)
        match = _DATE.fullmatch(text)
        if not match or (match["month"] and len(match["year"]) < 3):
            raise ShardmillError(
                f"{where}: {label} is not a date that reads one way only. "
                "Write the year first, as in 2020, 2020-03, 2020-03-01 or 2020-03-01T06:00."
            )
        names = ("year", "month", "day", "hour", "minute", "second")
        given = [int(match[name]) for name in names if match[name]]
        try:
            start = self.seconds(self._date(*given, *(1, 1)[len(given) - 1 :]))
            if len(given) > 2:
                stop = start + (DAY, 3600, 60, 1)[len(given) - 3]
            else:
                year, month = given[0], given[-1] if len(given) == 2 else 12
                stop = self.seconds(self._date(year + month // 12, month % 12 + 1, 1))
        except ValueError:
            raise ShardmillError(
                f"{where}: {label} is not a date in the source's calendar, {self.calendar}."
            ) from None
        if part := match["part"]:
            start += Fraction(part)
            stop = start + Fraction(1, 10 ** (len(part) - 1))
        ahead = 0
        if zone := match["zone"]:
            ahead = int(zone) * 3600 + int(zone[0] + (match["zone_minutes"] or "0")) * 60
        return (start - ahead) * self.per_second, (stop - ahead) * self.per_second


def decode_dates(
    values: npt.NDArray[Any], units: str, calendar: str = "standard"
) -> tuple[npt.NDArray[np.int64], Clock] | None:
    """CF numbers as ticks of the coarsest clock that holds them, or None if they are no dates.

    This makes no date objects, so it is quick on a long axis and works for any year.
    """
    calendar = _ALIASES.get(calendar.strip().lower(), calendar.strip().lower())
    unit, _, reference = re.sub(r"(?i)\s+since\s+", "|", units.strip()).partition("|")
    length = unit_seconds(unit)
    if calendar == "360_day" and unit.lower() in _MONTHS:
        length = Fraction(30 * DAY * _MONTHS[unit.lower()])
    if length is None or not reference or values.dtype.kind not in "iuf":
        return None
    reference = re.sub(r"^(\d+-\d+)$", r"\1-01", re.sub(r"^(\d+)$", r"\1-01", reference))
    try:
        origin = Clock(calendar).seconds(cftime.num2date(0, f"seconds since {reference}", calendar))
    except (ValueError, TypeError):
        return None
    if values.dtype.kind == "f":
        # NetCDF's default fill, 9.97e36, marks rows that were never written.
        absent = ~(np.abs(values) < min(float(10**14 / length), 9e18))
    else:
        absent = values == NO_TIME
    present = np.where(absent, 0, values)
    whole = np.floor(present).astype(np.int64) if values.dtype.kind == "f" else present
    counts, rest = np.divmod(whole.astype(np.int64), length.denominator)
    seconds = counts * length.numerator + origin // 1
    nanoseconds = rest * (10**9 // length.denominator) + int(origin % 1 * 10**9)
    if values.dtype.kind == "f":
        extra = (present.astype(np.float64) - whole) * float(length) + nanoseconds / 1e9
        # Days as floats miss the second by their rounding, which is noise and no fraction.
        noise = np.spacing(np.abs(present)).astype(np.float64) * float(length)
        exact = np.abs(extra - np.rint(extra)) <= np.maximum(noise, 1e-3 if length > 1 else 1e-7)
        extra = np.where(exact, np.rint(extra), extra)
        nanoseconds = np.rint(extra * 1e6).astype(np.int64) * 1000
    tick = next(name for name, rate in _TICKS.items() if not (nanoseconds % (10**9 // rate)).any())
    ticks = seconds * _TICKS[tick] + nanoseconds // (10**9 // _TICKS[tick])
    return np.where(absent, NO_TIME, ticks), Clock(calendar, tick)
