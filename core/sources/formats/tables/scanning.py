"""The one pass over a table's files, which checks every cell and keeps it as a number."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from shardmill.basics.coordinates import is_latitude, is_longitude
from shardmill.config.model import Source
from shardmill.sources.formats.tables.batches import Batch, Tables, is_plain
from shardmill.sources.formats.tables.columns import Column, Labels
from shardmill.sources.formats.tables.keys import Keys, require_column
from shardmill.sources.formats.tables.numbers import Numbers
from shardmill.sources.formats.tables.spill import Spill, Spilled
from shardmill.sources.formats.tables.times import Times
from shardmill.sources.notes import Notes

if TYPE_CHECKING:
    from shardmill.sources.files import Files

_MOST_TEXTS = 2**16


def is_place(name: str) -> bool:
    return is_latitude(name, {}) or is_longitude(name, {})


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that decides how the files are read."""

    tables: Tables
    keys: Keys
    config: Source  # without its paths and credentials

    def wants(self, name: str) -> bool:
        chosen = None if self.config.modules() else self.config.variables
        return not chosen or name in (*chosen, *self.keys.labels, *self.keys.time) or is_place(name)

    def missing(self, name: str) -> list[str]:
        given = self.config.missing_values
        own = given.get(name) if isinstance(given, dict) else given
        return [each.strip() for each in own or () if isinstance(each, str)]


@dataclasses.dataclass(frozen=True)
class Part:
    """A batch, once it is read."""

    place: str  # before the number of a line
    lines: range | Spilled
    labels: list[Spilled]
    time: Spilled  # each row's place in `times`
    times: dict[str, Spilled]  # by the order of day and month
    values: dict[str, Spilled]

    def describe(self, row: int) -> str:
        line = self.lines[row] if isinstance(self.lines, range) else self.lines.get()[row]
        return f"{self.place} {line}"


class Scan:
    def __init__(self, files: "Files", recipe: Recipe) -> None:
        self._recipe, self._spill, table = recipe, Spill(), recipe.tables.table
        self._times = Times(recipe.keys.time, table.date_format)
        self.labels = {name: Labels() for name in recipe.keys.labels}
        self.columns: dict[str, Column] = {}
        self.own_names: dict[str, str] = {}
        self.parts: list[Part] = []
        self.notes = Notes()
        for path in recipe.tables.fields:
            numbers = Numbers(table.decimal)
            for batch in recipe.tables.batches(files, path, recipe.wants, self.own_names):
                self._add(batch, numbers)
            numbers.finish()
        self.order = self._times.order() if recipe.keys.time else ""

    def _add(self, batch: Batch, numbers: Numbers) -> None:
        keys, put = self._recipe.keys, self._spill.put
        for key, names in (("series_dims", keys.labels), ("sample_dim", keys.time)):
            for name in names:
                require_column(batch, name, key)
        for name in batch.columns:
            if name not in (*keys.labels, *keys.time) and name not in self.columns:
                self.columns[name] = Column(name, self._recipe.missing(name))
        if not len(batch):
            return
        codes, times = np.zeros(len(batch), np.uint8), {"": np.zeros(1, int)}
        if keys.time:
            codes, written = self._times.written(batch)
            if written.null_count:
                has_time = written.is_valid().to_numpy(zero_copy_only=False)[codes]
                self.notes.steps_left_out["no_time"] += int((~has_time).sum())
                return self._add(batch.where(has_time), numbers)
            times = self._times.read(batch, codes, written, numbers)
            codes = codes.astype(np.min_scalar_type(len(written)))
        labels = [put(self._series(batch, name)) for name in self.labels]
        taken = (each for each in self.columns.values() if self._takes(batch, each))
        values = {each.name: put(each.read(batch, numbers)) for each in taken}
        lines = batch.lines if isinstance(batch.lines, range) else put(batch.lines)
        spilled = {order: put(each) for order, each in times.items()}
        place = f"{batch.path}, {batch.unit}"
        self.parts.append(Part(place, lines, labels, put(codes), spilled, values))

    def _series(self, batch: Batch, name: str) -> np.ndarray:
        codes = self.labels[name].read(batch, name)
        if codes.min() < 0:
            raise batch.error(int(codes.argmin()), name, "is empty, so the row has no series.")
        return codes

    def _takes(self, batch: Batch, column: Column) -> bool:
        name, left_out = column.name, self.notes.variables_left_out
        if name not in batch.columns or name in left_out or not self._recipe.wants(name):
            return False
        series = math.prod(len(each.codes) for each in self.labels.values())
        if not is_plain(batch.columns[name]):
            self.notes.leave_out(name, "it holds lists, records or bytes")
        elif name == self._recipe.keys.dim and self._recipe.keys.time:
            self.notes.leave_out(name, "the time has that name")
        elif column.labels and len(column.labels.codes) > max(_MOST_TEXTS, series):
            self.notes.leave_out(name, "it holds text that differs from row to row")
        return name not in left_out
