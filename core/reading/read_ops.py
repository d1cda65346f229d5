"""Ops that run as a dataset is read."""

from collections.abc import Callable
from typing import Any

from shardmill.arithmetic.runs import Ints
from shardmill.basics.calendars import Clock
from shardmill.basics.errors import ShardmillError
from shardmill.basics.processes import per_process
from shardmill.ops.arrays import HOST, Device
from shardmill.ops.batch_program import BatchProgram, can_run_on_batches
from shardmill.ops.parser import parse
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.reading.shards import SplitReader
from shardmill.store.records import Arrays, Parts


def bind_ops(reader: SplitReader, ops: str | None, target: str) -> Program | None:
    if not isinstance(ops, str | None):
        raise ShardmillError(
            f"ops: must be text, such as 'normalize | time_features', not {ops!r}."
        )
    if not (calls := parse(ops, "ops")):
        return None
    return Program(calls, reader.entry.features, context_of(reader, target))


def context_of(reader: SplitReader, target: str, **more: Any) -> Context:
    manifest, static = reader.version.manifest, reader.version.static
    time = manifest.time
    return Context(
        static=static,
        time_dim=time.dim,
        series_dim=manifest.series_dim,
        clock=Clock(time.calendar, str(time.units).split()[0]) if time.calendar else None,
        split=reader.name,
        lag=static.statistics.lag if static.statistics else 0,
        target=target,
        patches=manifest.patches,
        hidden=reader.hidden,
        step=time.step,
        **more,
    )


class AfterOps:
    """A split's examples after ops. Each process binds the ops anew."""

    def __init__(self, reader: SplitReader, ops: str | None, seed: int) -> None:
        self._reader, self._ops, self._seed = reader, ops, seed
        program = self.program
        self.schema = program.schema() if program else reader.entry.features
        self.has_batches = reader.has_one_shape and (not program or can_run_on_batches(program))
        self.has_users = bool(program and any(node.is_users for node in program.steps[1]))

    @per_process
    def program(self) -> Program | None:
        return bind_ops(self._reader, self._ops, "numpy")

    def examples(self, positions: Ints, epoch: int) -> list[Arrays]:
        examples = self._reader.examples(positions)
        if program := self.program:
            return [program.apply(example, self._seed, epoch) for example in examples]
        return examples

    def batches_on(self, device: Device) -> Callable[[Ints, int], Parts]:
        """From positions and an epoch to their stacked examples, if it `has_batches`."""
        program = BatchProgram(self.program, device) if self.program else None

        def changed(batch: Arrays, epoch: int) -> dict[str, Any]:
            if program:
                return program.apply(batch, self._seed, epoch)
            if device is HOST:
                return batch
            return {
                key: device.constant(x) if device.has(x.dtype, to_compute=False) else x
                for key, x in batch.items()
            }

        def parts(positions: Ints, epoch: int) -> Parts:
            read = self._reader.parts(positions)
            return lambda at: changed(read(at), epoch)

        return parts
