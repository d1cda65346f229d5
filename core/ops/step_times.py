"""The window axes of an example, and the time of each of their steps."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from shardmill.basics.calendars import DAY, Clock
from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Node
from shardmill.ops.scope import Scope
from shardmill.store.ragged import Ragged
from shardmill.store.schema import are_rows


class StepTimes:
    def __init__(self, scope: Scope) -> None:
        context = scope.context
        if context.clock is None:
            raise ShardmillError(
                f"`{context.time_dim}` has no dates, and so no time of day or year."
            )
        self._scope, self.clock = scope, context.clock
        self.times, self._row = context.static.named("times"), scope.step
        if isinstance(self.times, Ragged):
            first_rows = scope.of_source(self.times.starts[:-1], ())
            self.times = self.times.values
            self._row = scope.derive(lambda xp, a, b: a + b, self._row, first_rows)
        windowed = [node for node in scope.nodes.values() if node.offsets]
        if not windowed:
            raise ShardmillError("no key has a window axis here. Put this op earlier.")
        axes = {x.dims[0]: x for x in (*windowed, *(x for x in windowed if are_rows(x.offsets)))}
        # By the prefix of its part's keys: a key that has the axis.
        self.axes = {dim.removesuffix(context.time_dim): like for dim, like in axes.items()}

    def at_rows(self, like: Node, table: np.ndarray) -> Node:
        """From a table with an entry for each of `times`. The key's offsets must be rows."""
        return self._along(like, functools.partial(_at_rows, table), np.array(like.offsets))

    def ticks(self, like: Node) -> Node:
        if are_rows(like.offsets):
            return self.at_rows(like, self.times)
        return self._along(like, functools.partial(_after_row, self.times), self._ahead(like))

    def _ahead(self, like: Node) -> np.ndarray:
        return np.rint(np.array(like.offsets) * self._scope.context.step).astype(np.int64)

    def _along(self, like: Node, function: Callable[..., Any], offsets: np.ndarray) -> Node:
        def at_steps(xp: Namespace, row: Any, *window: Any) -> Any:
            """Where windows differ in length, `window` has that of this one."""
            own = xp.constant(offsets)
            return function(xp, row, own[: xp.length(window[0])] if window else own)

        inputs = self._row, *[like] * (like.shape[0] is None)
        facts: dict[str, Any] = {"dims": like.dims[:1], "offsets": like.offsets, "stepwise": True}
        return self._scope.derive(at_steps, *inputs, **facts)

    def of_day(self, xp: Namespace, ticks: Any) -> Any:
        """How much of the day has passed, from 0 to 1."""
        day = DAY * self.clock.per_second
        return xp.astype(ticks % day, np.float64) / day

    def of_year(self, like: Node) -> Callable[[Namespace, Any], Any]:
        """From a key's ticks to how much of their own year has passed, from 0 to 1."""
        ahead = np.zeros(1, np.int64) if are_rows(like.offsets) else self._ahead(like)
        ends = int(self.times.min() + ahead.min()), int(self.times.max() + ahead.max())
        return functools.partial(_of_year, self.clock, self.clock.year_starts(*ends))


def _at_rows(table: np.ndarray, xp: Namespace, row: Any, offsets: Any) -> Any:
    rows = xp.minimum(xp.maximum(row + offsets, 0), len(table) - 1)
    return xp.take(xp.constant(table), rows, axis=0)


def _after_row(times: np.ndarray, xp: Namespace, row: Any, ahead: Any) -> Any:
    return _at_rows(times, xp, row, xp.constant([0], np.int64)) + ahead


def _of_year(clock: Clock, starts: np.ndarray, xp: Namespace, ticks: Any) -> Any:
    """The nearest new year begins the year or ends it, so no search is needed."""
    second, length = int(starts[1]) // clock.per_second, clock.year_seconds
    nearest = (ticks // clock.per_second + (length // 2 - second)) // length + 1
    new_year = _at_rows(starts, xp, nearest, 0)
    year = nearest - xp.astype(ticks < new_year, np.int64)
    passed = xp.astype(ticks - _at_rows(starts, xp, year, 0), np.float64)
    return passed / _at_rows(np.diff(starts).astype(np.float64), xp, year, 0)
