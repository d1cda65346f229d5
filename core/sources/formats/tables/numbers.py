"""Reads numbers that are written as text."""

import contextlib
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.basics.errors import ShardmillError
from shardmill.sources.formats.tables.batches import Batch, as_text, matching

_WORDS = (
    "",
    "NA",
    "N/A",
    "#N/A",
    "<NA>",
    "NaN",
    "NaT",
    "Null",
    "None",
    "Missing",
    r"\N",
    "-",
    "--",
)
MISSING = frozenset(x for word in _WORDS for x in (word, word.lower(), word.upper()))
_NUMBER = r"^[-+]?((\d+M?\d*|M\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan))$"
_SPACES = " '\u00a0\u202f"
# Also what a spreadsheet makes of one, which is then an error and not a column of text.
_LIKE_A_NUMBER = (
    rf"^[-+(\x{{2212}}]?([.,]?\d[\d.,{_SPACES}]*([eE][-+]?\d+)?[-)%]?|(?i:inf|infinity))$"
)
_LIKE_A_DATE = r"^\d\d?\.\d\d?\.\d\d|^\d{4}\.\d\d?\.\d"


def present(array: Any, missing: Collection[str] = ()) -> Any:
    """As text, with null for what is missing."""
    texts = as_text(array)
    return pc.if_else(pc.is_in(texts, pa.array([*MISSING, *missing])), None, texts)


def like_numbers(texts: Any) -> np.ndarray:
    return np.asarray(matching(texts, _LIKE_A_NUMBER) & ~matching(texts, _LIKE_A_DATE))


def no_number(batch: Batch, row: int, name: str, text: str) -> ShardmillError:
    remedy = (
        "If it has marks between thousands, set source.table.decimal."
        if re.fullmatch(rf"[-+]?\d[\d.,{_SPACES}]*\d", text)
        else "Mend it, or list it in source.missing_values. If the column is no measurement, name "
        "it in source.series_dims, or leave it out of source.variables."
    )
    return batch.error(row, name, f"{text!r:.60} is no number. {remedy}")


class Numbers:
    """Of one file, which has decimal points or decimal commas."""

    def __init__(self, decimal: str | None) -> None:
        self._decimal, self._has_points, self._has_commas = decimal, False, False
        self._first_comma: ShardmillError | None = None

    def read(self, batch: Batch, name: str, texts: Any) -> np.ndarray:
        """`texts` are those `present` in the column."""
        if self._decimal != ",":
            with contextlib.suppress(pa.ArrowInvalid):
                return self._cast(texts, texts)
        plain, marks = texts, self._decimal or ".,"
        if self._decimal:
            between = f"[{'.,'.replace(marks, '')}{_SPACES}]"
            is_grouped = matching(texts, rf"^[-+]?[1-9]\d?\d?({between}\d\d\d)+([{marks}]\d*)?$")
            plain = pc.if_else(is_grouped, pc.replace_substring_regex(texts, between, ""), texts)
        is_number = matching(plain.fill_null("0"), _NUMBER.replace("M", f"[{marks}]"))
        if not is_number.all():
            row = int(is_number.argmin())
            raise no_number(batch, row, name, texts[row].as_py())
        if not (self._decimal or self._has_commas) and (commas := matching(texts, ",")).any():
            row = int(commas.argmax())
            self._first_comma = self._first_comma or batch.error(
                row,
                name,
                f"the comma in {texts[row].as_py()!r} may be a decimal one or mark thousands, and "
                "the file's other numbers do not settle that. Set source.table.decimal to `,` or "
                "to `.`.",
            )
            self._has_commas = not matching(texts.filter(commas), r"^[-+]?[1-9]\d?\d?,\d{3}$").all()
        return self._cast(pc.replace_substring(plain, ",", "."), texts)

    def _cast(self, plain: Any, texts: Any) -> np.ndarray:
        values = plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
        self._has_points = self._has_points or bool(pc.any(pc.match_substring(texts, ".")).as_py())
        return np.asarray(values)

    def finish(self) -> None:
        if self._first_comma and (self._has_points or not self._has_commas):
            raise self._first_comma
