"""Reads the columns beside the time: the labels of series, and values."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.basics.errors import ShardmillError
from shardmill.sources.formats.base import natural_order
from shardmill.sources.formats.tables.batches import Batch, as_text, distinct
from shardmill.sources.formats.tables.numbers import Numbers, like_numbers, no_number, present

_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,8})(\.(0|\d{0,14}[1-9]))?", re.ASCII)


class Labels:
    """The different texts of a column, numbered as they come."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self.is_text = False

    def read(self, batch: Batch, name: str) -> np.ndarray:
        """Only an empty one is missing: "NA" may be Namibia."""
        codes, values = distinct(batch.columns[name])
        if pa.types.is_duration(values.type):
            values = pa.array(values.to_pandas().astype(str), pa.string())
        self.is_text |= name in batch.texts
        texts = [unicodedata.normalize("NFC", x) for x in as_text(values).to_pylist()]
        own = [self.codes.setdefault(x, len(self.codes)) if x else -1 for x in texts]
        return np.array(own, np.min_scalar_type(-len(self.codes) - 1)).take(codes)

    def in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels, and each code's place among them. They are numbers if that loses nothing."""
        texts = list(self.codes)
        for pattern, dtype in () if self.is_text else ((_WHOLE, np.int64), (_DECIMAL, np.float64)):
            if all(map(pattern.fullmatch, texts)):
                labels, places = np.unique(np.array(texts).astype(dtype), return_inverse=True)
                if len(labels) == len(texts):
                    return labels, places
        order = sorted(range(len(texts)), key=lambda n: (natural_order(texts[n]), texts[n]))
        return np.array(texts)[order], np.argsort(order)


class Column:
    """Numbers, or else the codes of its texts. Either is NaN where it is missing."""

    def __init__(self, name: str, missing: Collection[str]) -> None:
        self.name, self._missing = name, missing
        self.is_empty = True
        self.labels: Labels | None = None  # if it is text
        self._first_text: ShardmillError | None = None

    def read(self, batch: Batch, numbers: Numbers) -> np.ndarray:
        array = batch.columns[self.name]
        if not self.labels and (values := _typed(array)) is not None:
            self.is_empty = False
            return values
        if not self.labels:
            texts = present(array, self._missing)
            if self.is_empty and len(first := texts.drop_null()[:1000].unique()):
                self.is_empty = False
                if self.name in batch.texts or (are := like_numbers(first)).mean() < 0.5:
                    self.labels = Labels()
                if self.labels and self.name not in batch.texts:
                    text = first[int(are.argmin())].as_py()
                    self._first_text = no_number(batch, texts.index(text).as_py(), self.name, text)
            if not self.labels:
                return numbers.read(batch, self.name, texts)
        codes = self.labels.read(batch, self.name)
        return np.where(codes < 0, np.nan, codes.astype(np.float64))

    def meanings(self) -> np.ndarray | None:
        """Once all rows are read: what each code stands for, and then what NaN does."""
        if not self.labels:
            return None
        texts = list(self.labels.codes)
        known = present(pa.array(texts, pa.string()), self._missing)
        if self._first_text and like_numbers(known.drop_null()).mean() >= 0.5:
            raise self._first_text  # numbers, which only began with text
        words = [x and x.lower() for x in known.to_pylist()]
        if self._first_text and set(words) <= {"true", "false", None}:
            return np.array([*(x == "true" if x else np.nan for x in words), np.nan])
        return np.array([*texts, ""])


def _typed(array: Any) -> np.ndarray | None:
    """The values of a column whose file says that it holds numbers."""
    kind = array.type
    if pa.types.is_decimal(kind):
        array = array.cast(pa.string()).cast(pa.float64())  # a direct cast does not round well
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        if array.null_count:
            array = array.cast(pa.float32() if kind.bit_width <= 16 else pa.float64(), safe=False)
    elif not pa.types.is_floating(kind):
        return None
    return np.asarray(array.to_numpy(zero_copy_only=False))
