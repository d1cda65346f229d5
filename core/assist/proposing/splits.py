"""Splits to propose: the last tenths of the time, or of the runs, are held out."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.config.model import Between
from shardmill.sources.axis import Axis, Flags
from shardmill.sources.catalog import Catalog
from shardmill.sources.opening.join import on_one_clock
from shardmill.sources.trajectories import TRAJECTORY

Splits = dict[str, dict[str, Any]]
_NAMES = ("train", "valid", "test")
_PERIODS = (r"-?\d+", r"-?\d+-\d+", r"-?\d+-\d+-\d+")  # a date's year, month and day


def candidates(catalog: Catalog, span: int, usable: Flags | None = None) -> Iterator[Splits]:
    """From three splits down to one, for windows of `span` steps. They share the `usable` rows."""
    if len(catalog.rows_by_split) > 1:  # a folder has a file for each
        yield {name: _in_order(name) for name in catalog.rows_by_split}
    elif len(catalog.members) > 1 and not catalog.first.timeline.axis.clock:
        yield from _by_run(len(catalog.members))
    else:
        axes = on_one_clock({str(n): x.axis for n, x in enumerate(catalog.timelines)})
        times = np.unique(np.concatenate([axis.values for axis in axes.values()]))
        times = times if usable is None else times[usable]
        yield from _by_time(dataclasses.replace(axes["0"], values=times), span)
    yield {"train": {}}


def _in_order(name: str) -> dict[str, Any]:
    return {} if name == "train" else {"shuffle": False}


def _edges(total: int, least: int) -> Iterator[list[int]]:
    """Where the splits start, and the end. Training keeps at least three fifths."""
    held = max(total // 10, least)
    for count in (2, 1):
        if count * held <= 0.4 * total:
            yield [0, *range(total - count * held, total + 1, held)]


def _by_run(count: int) -> Iterator[Splits]:
    for edges in _edges(count, 1):
        yield {
            name: {"series": {TRAJECTORY: {"from": start, "to": stop - 1}}} | _in_order(name)
            for name, (start, stop) in zip(_NAMES, itertools.pairwise(edges), strict=False)
        }


def _by_time(axis: Axis, span: int) -> Iterator[Splits]:
    for edges in _edges(len(axis), 2 * span):
        cuts = _rounded(axis, edges[1:-1], (edges[-1] - edges[-2]) // 2)
        starts = [{}, *({"from": start} for _, start in cuts)]
        stops = [*({"to": stop} for stop, _ in cuts), {}]
        yield {x: a | b | _in_order(x) for x, a, b in zip(_NAMES, starts, stops, strict=False)}


def _rounded(axis: Axis, rows: list[int], slack: int) -> list[tuple[Any, Any]]:
    """The labels before and after each cut: of whole years, months or days if those lie near."""
    for period in _PERIODS if axis.clock else ():
        moved = [_nearest_start(axis, row, period) for row in rows]
        if all(abs(new - row) < slack for new, row in zip(moved, rows, strict=True)):
            return [(_label(axis, row - 1, period), _label(axis, row, period)) for row in moved]
    return [(_label(axis, row - 1), _label(axis, row)) for row in rows]


def _nearest_start(axis: Axis, row: int, period: str) -> int:
    label = _label(axis, row, period)
    rows = np.flatnonzero(axis.between(Between.model_validate({"from": label, "to": label}), ""))
    return min(int(rows[0]), int(rows[-1]) + 1, key=lambda start: abs(start - row))


def _label(axis: Axis, row: int, period: str = ".*") -> Any:
    if not axis.clock:
        value = axis.values[row]
        return float(str(value)) if value.dtype.kind == "f" else int(value)
    text = axis.format(row)
    if period == ".*":  # a bare date would stand for its whole day
        return text if "T" in text else f"{text}T00:00:00"
    return re.findall(period, text)[0]
