"""Dates in every CF calendar, as exact integers, and dates and durations as people write them."""

import dataclasses
import datetime
import functools
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import cftime
import numpy as np
import numpy.typing as npt

from shardmill.basics.errors import ShardmillError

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
    "": "standard",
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
_ORIGIN = re.compile(
    r"(-?\d{1,5})(?:[-/](\d\d?)(?:[-/](\d\d?)"
    r"(?:[t_ ](\d\d?)(?::(\d\d?)(?::(\d\d?)(?P<part>\.\d*)?)?)?)?"
    r" ?(?:z|utc|gmt)?(?: ?(?P<zone>[+-]\d\d?):?(?P<zone_minutes>\d\d)?| 00?:?00)?)?)?"
)
_COMPACT_ORIGIN = re.compile(r"^(\d{4})(\d\d)(\d\d)(?:[t_ ]?(\d\d)(\d\d)?(\d\d)?(?![\d:]))?")
_PLAIN_UNITS = re.compile(
    r"(?:day|hour|minute|(?:milli|micro|nano)?second)s since "
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?"
)
_ROUND_SECONDS = (60, 300, 600, 900, 3600)
_CDO_DAYS = "day as %y%m%d.%f"
# What NetCDF puts in rows that were never written, where a variable has no `_FillValue`.
_FLOAT_FILL = 9.969209968386869e36
_INTEGER_FILLS = {"i2": 1 - 2**15, "i4": 1 - 2**31, "i8": 2 - 2**63}
_INTEGER_FILLS |= {"u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2}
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

    def months_in(self, ticks: Fraction | float) -> int:
        """How many calendar months a nominal step is, or 0."""
        days, month = ticks / self.per_second / DAY, self.year_seconds / DAY / 12
        months = round(days / month)
        return months if abs(days - months * month) <= 1.5 else 0

    def is_early(self, ticks: npt.NDArray[np.int64]) -> bool:
        """Whether any is before 1582-10-15, since when the two Gregorian calendars agree."""
        return bool((ticks[ticks != NO_TIME] // self.per_second < -12_219_292_800).any())

    def _date(self, *fields: int) -> Any:
        return cftime.datetime(*fields, calendar=self.calendar)

    def seconds(self, date: Any) -> Fraction:
        epoch = cftime.datetime(
            1970, 1, 1, calendar=self.calendar, has_year_zero=date.has_year_zero
        )
        return Fraction((date - epoch) // datetime.timedelta(microseconds=1), 10**6)

    @functools.lru_cache(256)  # noqa: B019  (clocks are few, and each file asks the same)
    def midnight(self, year: int, month: int, day: int) -> Fraction:
        """In seconds."""
        return self.seconds(self._date(year, month, day))

    def _date_at(self, ticks: int) -> Any:
        elapsed = datetime.timedelta(microseconds=int(ticks) * 10**6 // self.per_second)
        return self._date(1970, 1, 1) + elapsed

    def format(self, ticks: int) -> str:
        if ticks == NO_TIME:
            return "no time"
        return str(self._date_at(ticks).isoformat()).removesuffix("T00:00:00")

    def year_starts(self, first: int, last: int) -> npt.NDArray[np.int64]:
        """The ticks of each 1 January, from the year of tick `first` to the year after `last`."""
        start, end = self._date_at(first), self._date_at(last)
        years = [year for year in range(start.year, end.year + 3) if year or start.has_year_zero]
        seconds = [int(self.midnight(year, 1, 1)) for year in years[: years.index(end.year) + 2]]
        # Nanoseconds end in 2262, so the last new year may lie beyond them.
        limit = np.iinfo(np.int64).max
        return np.array([max(-limit, min(each * self.per_second, limit)) for each in seconds])

    def month_starts(self, first: int, last: int, months: int) -> npt.NDArray[np.int64]:
        """Of periods of that many months, counted from 1970: from before `first` past `last`."""
        ends = [x.year * 12 + x.month - 1 - 1970 * 12 for x in map(self._date_at, (first, last))]
        numbers = range((ends[0] // months - 1) * months, ends[1] + 2 * months, months)
        seconds = [int(self.midnight(1970 + n // 12, n % 12 + 1, 1)) for n in numbers]
        return np.array(seconds) * self.per_second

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
        ahead = _seconds_ahead(match)
        return (start - ahead) * self.per_second, (stop - ahead) * self.per_second


def _seconds_ahead(match: re.Match[str]) -> int:
    zone = match["zone"] or "+0"
    return int(zone) * 3600 + int(zone[0] + (match["zone_minutes"] or "0")) * 60


def calendar_named(text: str) -> str:
    text = text.strip().lower().replace("_days", "_day")
    return _ALIASES.get(text, text)


def default_fill(dtype: np.dtype) -> Any:
    return _FLOAT_FILL if dtype.kind in "fc" else _INTEGER_FILLS[dtype.str[1:]]


def is_integer_fill(values: npt.NDArray[Any]) -> npt.NDArray[np.bool_]:
    fill = _INTEGER_FILLS.get(values.dtype.str[1:])
    return np.zeros(values.shape, bool) if fill is None else np.asarray(values == fill)


def looks_like_dates(units: str) -> bool:
    """Also true of units that cannot be decoded, but not of `seconds since launch`."""
    return bool(re.search(r"(?i)\ssince\s.*(\d{4}|\d[-/]\d)|\sas\s+%Y", units))


def is_plain(units: str, calendar: str) -> bool:
    """Whether xarray and cftime read these dates as `decode_dates` does."""
    known = ("standard", "gregorian", "proleptic_gregorian", "365_day", "366_day", *_YEAR_DAYS)
    return calendar in known and bool(_PLAIN_UNITS.fullmatch(units))


def _origin(text: str, clock: Clock) -> tuple[list[int], Fraction]:
    """The date after `since`, and the seconds past its midnight.

    cftime would pass over what it does not understand, such as a lone hour.
    """
    if compact := _COMPACT_ORIGIN.match(text):
        time = ":".join(filter(None, compact.groups()[3:]))
        text = f"{'-'.join(compact.groups()[:3])} {time}".strip() + text[compact.end() :]
    match = _ORIGIN.fullmatch(text)
    if not match or (int(match[1]) == 0 and clock.calendar in ("standard", "julian")):
        raise ValueError(text)
    hour, minute, second = (int(each or 0) for each in match.groups()[3:6])
    past = hour * 3600 + minute * 60 + second + Fraction(f"0{match['part'] or '.'}0")
    return [int(each or 1) for each in match.groups()[:3]], past - _seconds_ahead(match)


def _calendar_seconds(
    values: npt.NDArray[Any], clock: Clock, date_of: Callable[[int], Sequence[int]], is_day: bool
) -> npt.NDArray[np.float64]:
    """For numbers that count days or months by the calendar. A fraction is a share of that one."""

    def seconds(counts: npt.NDArray[Any]) -> npt.NDArray[np.float64]:
        return np.array([float(clock.midnight(*date_of(int(each)))) for each in counts])

    present = (np.abs(values) < 1e9) & ~is_integer_fill(values)
    whole, share = np.divmod(values[present].astype(np.float64), 1)
    counts, which = np.unique(whole, return_inverse=True)
    starts = seconds(counts)[which]
    lengths = DAY if is_day else seconds(counts + 1)[which] - starts
    result = np.full(values.shape, np.nan)
    result[present] = np.rint(starts + share * lengths)
    return result


def _as_counts(
    values: npt.NDArray[Any], units: str, clock: Clock
) -> tuple[npt.NDArray[Any], Fraction, Fraction]:
    """Counts of a fixed length, that length and their origin, in seconds; or ValueError."""
    clock.midnight(1970, 1, 1)  # refuses an unknown calendar
    if units == _CDO_DAYS:
        days = _calendar_seconds(
            values, clock, lambda n: (n // 10**4, n // 100 % 100, n % 100), True
        )
        return days, Fraction(1), Fraction()
    unit, _, reference = units.partition(" since ")
    (year, month, day), past = _origin(reference, clock)
    origin = clock.midnight(year, month, day) + past
    if clock.calendar == "noleap":
        unit = unit.removeprefix("common_")
    if length := unit_seconds(unit):
        return values, length, origin
    if unit in _MONTHS and clock.calendar == "360_day":
        return values, Fraction(30 * DAY * _MONTHS[unit]), origin
    if unit not in _MONTHS or day > 28:
        raise ValueError(units)

    def date_of(count: int) -> tuple[int, int, int]:
        years, months = divmod(month - 1 + count * _MONTHS[unit], 12)
        return year + years, months + 1, day

    return _calendar_seconds(values, clock, date_of, False), Fraction(1), past


def decode_dates(
    values: npt.NDArray[Any], units: str, calendar: str = "standard"
) -> tuple[npt.NDArray[np.int64], Clock] | None:
    """CF numbers as ticks of the coarsest clock that holds them, or None if they are no dates.

    Units of a fixed length need no date objects, so this is quick on a long axis, in any year.
    """
    calendar = calendar_named(calendar)
    if values.dtype.kind not in "iuf":
        return None
    try:
        values, length, origin = _as_counts(
            values, " ".join(units.lower().split()), Clock(calendar)
        )
    except (ValueError, OverflowError):
        return None
    if values.dtype.kind == "f":
        # NetCDF's default fill, 9.97e36, marks rows that were never written.
        absent = ~(np.abs(values) < min(float(10**14 / length), 9e18))
    else:
        absent = (values == NO_TIME) | is_integer_fill(values)
    present = np.where(absent, 0, values)
    if values.dtype.kind != "f" and length.denominator == origin.denominator == 1:
        seconds = present.astype(np.int64, copy=False) * length.numerator + origin.numerator
        return np.where(absent, NO_TIME, seconds), Clock(calendar, "seconds")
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
        # float32 misses it by minutes. The roundest time that the number can stand for is meant.
        read = extra
        for unit in _ROUND_SECONDS if values.itemsize < 8 else ():
            error = (seconds % unit + read + unit / 2) % unit - unit / 2
            fits = (np.abs(error) <= noise / 2 + 0.5) & (noise > 1) & (noise < unit / 2)
            extra = np.where(fits, read - error, extra)
        nanoseconds = np.rint(extra * 1e6).astype(np.int64) * 1000
    tick = next(name for name, rate in _TICKS.items() if not (nanoseconds % (10**9 // rate)).any())
    ticks = seconds * _TICKS[tick] + nanoseconds // (10**9 // _TICKS[tick])
    return np.where(absent, NO_TIME, ticks), Clock(calendar, tick)
