"""Reads the time of each row, from one column or several."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.basics.errors import ShardmillError
from shardmill.sources.formats.tables.batches import Batch, as_text, distinct, is_plain, matching
from shardmill.sources.formats.tables.numbers import Numbers, like_numbers, present

DATE = (
    r"^(\d{4}[-/]\d\d?($|[-/]\d)|\d{4}\.\d\d?\.\d|\d\d?[-/.]\d\d?[-/.]\d\d|\d{8}T\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?, \d{4})"
)
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b,?"
_ORDERS = {"day first": r"\3-\2-\1", "month first": r"\3-\1-\2"}
# Towards ISO 8601. Several columns are joined by spaces.
_REWRITES = (
    (r"^(\d{4})[ /.](\d\d?)[ /.](\d\d?)\b", r"\1-\2-\3"),
    (r"^(\d{4})[ /-](\d\d?)$", r"\1-\2-01"),
    (r"^(\d{4})(\d\d)(\d\d)([ T])", r"\1-\2-\3\4"),
    (r"^([\d-]+ \d\d?) (\d\d?)\b", r"\1:\2"),
    (r"^([\d-]+ \d\d?:\d\d?) (\d\d?)\b", r"\1:\2"),
    (r"^([\d-]+ \d\d?)$", r"\1:00"),
    (r" ?(UTC|GMT)$", "Z"),
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED_MONTH = r"(?i)^(\d\d?)[- ]MONTH[a-z]*[- ](\d{4})\b"
_ZONE = r" ?(Z|[-+]\d\d(:?\d\d)?)"
_ISO = rf"^\d{{4}}-\d\d?-\d\d?([ T](\d\d?(:\d\d?(:\d\d?(\.\d+)?)?)?|\d{{4}}|\d{{6}})({_ZONE})?)?$"
_MIDNIGHT = r"([ T])24((:?00)*($|[ Z+-]))"
_MICROSECONDS = np.dtype("M8[us]")


def holds_dates(array: Any) -> bool:
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return True
    is_text = pa.types.is_string(array.type) or pa.types.is_dictionary(array.type)
    return bool(
        is_text and is_plain(array) and 2 * matching(own := _first(array), DATE).sum() > len(own)
    )


def _first(array: Any) -> Any:
    return present(array[:1000]).drop_null()


class Times:
    """Day and month may be in either order, until a row of any file rules one out."""

    def __init__(self, names: list[str], date_format: str | None) -> None:
        self._names, self._format, self._orders = names, date_format, list(_ORDERS)
        self._are_numbers: bool | None = None
        self._has_zones: bool | None = None
        self._doubt: ShardmillError | None = None
        self._last: tuple[Any, dict[str, np.ndarray]] | None = None

    def written(self, batch: Batch) -> tuple[np.ndarray, Any]:
        """As `distinct`, with null for a row without a time."""
        columns = [batch.columns[name] for name in self._names]
        if len(columns) > 1:
            return distinct(pc.binary_join_element_wise(*map(present, columns), " "))
        codes, values = distinct(columns[0])
        if pa.types.is_floating(values.type):
            return codes, pc.if_else(pc.is_nan(values), None, values)
        is_typed = pa.types.is_integer(values.type) or pa.types.is_temporal(values.type)
        return codes, values if is_typed else present(values)

    def read(
        self, batch: Batch, codes: np.ndarray, values: Any, numbers: Numbers
    ) -> dict[str, np.ndarray]:
        """What the `written` values mean in each order."""
        kind = values.type
        is_typed = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        if self._are_numbers is None:
            may_be = len(self._names) == 1 and not (self._format or is_typed)
            is_lapse = pa.types.is_duration(kind)
            self._are_numbers = may_be and (is_lapse or like_numbers(_first(values)).mean() > 0.5)
        if is_typed and not self._are_numbers:
            ticks = values.to_numpy(zero_copy_only=False).astype(_MICROSECONDS)
        elif self._are_numbers and not (pa.types.is_string(kind) or is_typed):
            ticks = values.to_numpy(zero_copy_only=False)
        elif self._are_numbers:
            try:
                ticks = values.cast(pa.string()).cast(pa.int64()).to_numpy()
            except pa.ArrowInvalid:
                ticks = np.empty(len(values))
                ticks[codes] = numbers.read(batch, self._names[0], as_text(values).take(codes))
        else:
            if not (self._last and self._last[0].equals(values)):  # as in a file for each series
                self._last = values, self._dates(batch, codes, as_text(values))
            return self._last[1]
        return dict.fromkeys(self._orders, ticks)

    def order(self) -> str:
        """Once all rows are read."""
        if self._doubt and len(self._orders) > 1:
            raise self._doubt
        return self._orders[0]

    def _dates(self, batch: Batch, codes: np.ndarray, texts: Any) -> dict[str, np.ndarray]:
        def error(flags: np.ndarray, what: str) -> ShardmillError:
            row = int(flags[codes].argmax())
            text = texts[codes[row]].as_py()
            return batch.error(row, "`, `".join(self._names), f"{text!r:.60} {what}")

        if self._format:
            dates = _parsed(texts, self._format)
            if (bad := np.isnat(dates)).any():
                raise error(bad, f"is no date as {self._format}. Check source.table.date_format.")
            return dict.fromkeys(self._orders, dates)
        has_zone = matching(texts, rf"[ T]\d[\d:.]*({_ZONE}| ?UTC| ?GMT)$")
        self._has_zones = has_zone[codes[0]] if self._has_zones is None else self._has_zones
        if (has_zone != self._has_zones).any():
            raise error(
                has_zone != self._has_zones,
                f"has {'no' if self._has_zones else 'a'} time zone, unlike the times before it. "
                "Give all of them one, or none.",
            )
        if matching(texts, _YEAR_LAST).any():
            own = {
                x: pc.replace_substring_regex(texts, _YEAR_LAST, _ORDERS[x]) for x in self._orders
            }
            found = {order: _year_first(each) for order, each in own.items()}
        else:
            found = dict.fromkeys(self._orders, _year_first(texts))
        self._orders = [order for order, dates in found.items() if not np.isnat(dates).any()]
        if not self._orders:
            raise error(
                min(map(np.isnat, found.values()), key=np.count_nonzero),
                "is no date in a usual form, or not in that of the other rows. Mend it, or set "
                "source.table.date_format. Several columns make the time in source.table.time.",
            )
        if not self._doubt and (differ := found[self._orders[0]] != found[self._orders[-1]]).any():
            self._doubt = error(
                differ,
                "may have the day or the month first, and no row settles that. Set "
                "source.table.date_format, as in '%d/%m/%Y' or '%m/%d/%Y'.",
            )
        return found


def _parsed(texts: Any, form: str) -> np.ndarray:
    """In UTC, with NaT for what is no date. pandas would take "now" for one."""
    own = pc.if_else(matching(texts, r"\d"), texts, None).to_numpy(zero_copy_only=False)
    dates = pd.to_datetime(own, format=form, utc=True, errors="coerce")
    return np.asarray(dates.tz_localize(None).to_numpy().astype(_MICROSECONDS))


def _year_first(texts: Any) -> np.ndarray:
    with contextlib.suppress(pa.ArrowInvalid):
        return np.asarray(texts.cast(pa.timestamp("us")).to_numpy())
    for number, month in enumerate(_MONTHS * bool(matching(texts, r"^\d\d?[- ]\pL").any()), 1):
        pattern = _NAMED_MONTH.replace("MONTH", month)
        texts = pc.replace_substring_regex(texts, pattern, rf"\2-{number}-\1")
    for pattern, replacement in _REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    days = matching(texts, _MIDNIGHT).astype("m8[D]")
    texts = pc.replace_substring_regex(texts, _MIDNIGHT, r"\100\2")
    return np.asarray(_parsed(pc.if_else(matching(texts, _ISO), texts, None), "ISO8601") + days)
