"""The steps that a file holds values for, where its format lets it leave chunks out."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.sources.axis import Axis


@dataclasses.dataclass(frozen=True)
class AbsentChunks:
    """For each stretch of time in which a variable lacks chunks, its ends and their number."""

    variable: str
    fill: str
    counts: Ints
    first: Axis | None = None  # None for a static variable or a coordinate
    last: Axis | None = None


@dataclasses.dataclass(frozen=True)
class Written:
    """A file's steps from `start` to `stop`, and the chunks that are absent among them."""

    start: int = 0
    stop: int | None = None
    trimmed: int = 0  # the steps outside
    absent: list[AbsentChunks] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    @property
    def left_out(self) -> Counter[str]:
        return +Counter(not_written=self.trimmed)

    def of(self, dataset: xarray.Dataset, dim: str | None) -> xarray.Dataset:
        return dataset.isel({dim: slice(self.start, self.stop)}) if self.trimmed else dataset


def describe_absent(absent: list[AbsentChunks], times: Axis) -> list[str]:
    """One warning per variable that lacks chunks within `times`."""
    found: dict[str, list[tuple[Any, str, int, str]]] = {}
    for each in absent:
        if each.first is None or each.last is None:
            found.setdefault(each.variable, []).append((0, "", int(each.counts[0]), each.fill))
            continue
        first, last, used = _seconds(each.first), _seconds(each.last), _seconds(times)
        inside = np.ones(len(first), bool)
        if each.first.kind == times.kind:
            inside = used.searchsorted(last, "right") > used.searchsorted(first)
        if inside.any():
            where = f", the first at {each.first.format(int(inside.argmax()))}"
            entry = (first[inside][0], where, int(each.counts[inside].sum()), each.fill)
            found.setdefault(each.variable, []).append(entry)
    return [
        f"`{name}` lacks {sum(entry[2] for entry in entries):,} of its Zarr chunks"
        f"{min(entries)[1]}. They read as the fill value, {min(entries)[3]}. Zarr leaves out "
        "chunks that hold only that value; if these should hold data, the store is incomplete."
        for name, entries in found.items()
    ]


def _seconds(axis: Axis) -> np.ndarray:
    return axis.values / axis.clock.per_second if axis.clock else axis.values
