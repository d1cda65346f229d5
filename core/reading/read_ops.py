"""Ops that run as a dataset is read."""

from typing import Any

from shardmill.basics.errors import ShardmillError
from shardmill.ops.parser import Call, parse
from shardmill.ops.scope import Context
from shardmill.reading.shards import SplitReader


def calls_of(ops: str | None) -> list[Call]:
    if not isinstance(ops, str | None):
        raise ShardmillError(
            f"ops: must be text, such as 'normalize | time_features', not {ops!r}."
        )
    return parse(ops, "ops")


def context_of(reader: SplitReader, target: str, **more: Any) -> Context:
    manifest, static = reader.version.manifest, reader.version.static
    time = manifest.time
    return Context(
        static=static,
        time_dim=time.dim,
        series_dim=manifest.series_dim,
        clock=time.clock,
        split=reader.name,
        lag=static.statistics.lag if static.statistics else 0,
        target=target,
        patches=manifest.patches,
        hidden=reader.hidden,
        step=time.step,
        **more,
    )
