"""Ops that run as a dataset is read."""

import functools
from typing import Any

from shardmill.arithmetic.runs import Ints
from shardmill.basics.calendars import Clock
from shardmill.basics.errors import ShardmillError
from shardmill.ops.parser import parse
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.reading.shards import SplitReader
from shardmill.store.records import Arrays


def bind_ops(reader: SplitReader, ops: str | None, target: str) -> Program | None:
    if not isinstance(ops, str | None):
        raise ShardmillError(
            f"ops: must be text, such as 'normalize | time_features', not {ops!r}."
        )
    if not (calls := parse(ops, "ops")):
        return None
    manifest, static = reader.version.manifest, reader.version.static
    time = manifest.time
    context = Context(
        static=static,
        time_dim=time.dim,
        series_dim=manifest.series_dim,
        clock=Clock(time.calendar, str(time.units).split()[0]) if time.calendar else None,
        split=reader.name,
        lag=static.statistics.lag if static.statistics else 0,
        target=target,
        patches=manifest.patches,
    )
    return Program(calls, reader.entry.features, context)


class AfterOps:
    """A split's examples after ops, in NumPy. Each process binds the ops anew."""

    def __init__(self, reader: SplitReader, ops: str | None, seed: int) -> None:
        self._reader, self._ops, self._seed = reader, ops, seed
        self.schema = self.program.schema() if self.program else reader.entry.features

    @functools.cached_property
    def program(self) -> Program | None:
        return bind_ops(self._reader, self._ops, "numpy")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "program"}

    def examples(self, positions: Ints, epoch: int) -> list[Arrays]:
        examples = self._reader.examples(positions)
        if program := self.program:
            return [program.apply(example, self._seed, epoch) for example in examples]
        return examples
