"""Means, extremes and sums that are put together from parts, always in one order.

A tally is a last axis of two float64 values: the sum or the extreme so far, and how many values
that are not NaN went into it.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints

_STRIP = 2**20  # values that are widened at a time
_JOINS: dict[str, tuple[Any, float]] = {
    "mean": (np.add, 0.0),
    "sum": (np.add, 0.0),
    "min": (np.fmin, np.nan),
    "max": (np.fmax, np.nan),
}


def strips(count: int, each: int = 1) -> Iterator[Ints]:
    """The numbers below `count`, few enough at a time for entries of `each` values."""
    length = max(1, _STRIP // max(1, each))
    return (np.arange(start, min(start + length, count)) for start in range(0, count, length))


def empty(how: str, *shape: int) -> np.ndarray:
    return np.full((*shape, 2), [_JOINS[how][1], 0])


def tallied(values: np.ndarray, how: str) -> np.ndarray:
    """One for each entry of the first two axes."""
    (join, start), cells = _JOINS[how], math.prod(values.shape[2:])
    found = empty(how, math.prod(values.shape[:2]))
    for at in strips(len(found), cells):
        # Rows that are contiguous are added up alike, however many of them there are.
        own = np.ascontiguousarray(values[np.divmod(at, values.shape[1])], np.float64)
        own = own.reshape(len(at), cells)
        own[is_missing := np.isnan(own)] = start
        with np.errstate(invalid="ignore", over="ignore"):
            found[at, 0] = join.reduce(own, axis=1, initial=start)
        found[at, 1] = cells - is_missing.sum(axis=1)
    return found.reshape(*values.shape[:2], 2)


def of_steps(tallies: np.ndarray, how: str) -> np.ndarray:
    """Joins them along the second axis, one after another as `add_at` does."""
    with np.errstate(invalid="ignore", over="ignore"):
        values = _JOINS[how][0].accumulate(tallies[..., 0], axis=1)[:, -1]
    return np.stack([values, tallies[..., 1].sum(axis=1)], axis=-1)


def add_at(table: np.ndarray, entries: Ints, tallies: np.ndarray, how: str) -> None:
    with np.errstate(invalid="ignore", over="ignore"):
        _JOINS[how][0].at(table[:, 0], entries, tallies[:, 0])
    np.add.at(table[:, 1], entries, tallies[:, 1])


def finished(tallies: np.ndarray, how: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.asarray(tallies[..., 0] / (tallies[..., 1] if how == "mean" else 1))
