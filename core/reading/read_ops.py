"""Ops that run as a dataset is read."""

from shardmill.basics.calendars import Clock
from shardmill.basics.errors import ShardmillError
from shardmill.ops.parser import parse
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.reading.shards import SplitReader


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
