"""A program's ops on stacked examples."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import NUMPY, Device
from shardmill.ops.batched import Batched, OnBatches
from shardmill.ops.graph import Level, Node, ancestry
from shardmill.ops.program import Program
from shardmill.store.ragged import Ragged
from shardmill.store.records import Arrays


def stack(key: str, arrays: Sequence[Any]) -> np.ndarray:
    if len(set(map(np.shape, arrays))) > 1:
        raise ShardmillError(
            f"The examples differ in the shape of `{key}`, and cannot be stacked. "
            'Join graphs with collate="concat", pad with ops="pad_to_shape(...)", '
            "or give collate= a function."
        )
    return np.stack(arrays)


def can_run_on_batches(program: Program) -> bool:
    return not any(None in node.shape for nodes in program.steps for node in nodes)


class BatchProgram:
    """Gives what `Program.apply` gives for each example, stacked, and on `device`.

    Users' ops, types that the device lacks, and all that leads up to them run in NumPy. So does
    what needs no values and has no grid, such as the time of day: its tables are larger than it.
    """

    def __init__(self, program: Program, device: Device) -> None:
        self._program, self._device = program, device
        self._given, self._computed = program.steps
        with_values = {x for x in self._given if x.level > Level.STATIC} - {program.scope.step}
        for node in self._computed:
            if with_values.intersection(node.inputs) or len(node.dims) > 1:
                with_values.add(node)
        in_numpy = ancestry(
            node
            for node in self._computed
            if node.is_users or not all(device.has(x.dtype) for x in (node, *node.inputs))
        )
        self._on_device = with_values.difference(in_numpy)
        self._uses = collections.Counter(x for node in self._computed for x in node.inputs)
        self._uses.update(program.outputs.values())
        device.keep([program.scope.value(x) for x in self._given if x.level == Level.STATIC])

    def apply(self, batch: Arrays, seed: int, epoch: Any) -> dict[str, Any]:
        """It may change the batch's arrays. `epoch` is a number, or one for each example."""
        count = len(batch["_id"])
        host, device = OnBatches(NUMPY, count), OnBatches(self._device, count)
        known = {node: self._value(node, batch, seed, epoch, host) for node in self._given}
        moved: dict[Node, Any] = {}

        def on_device(node: Node) -> Any:
            if node not in moved:
                moved[node] = x = known[node]
                if isinstance(x, Batched) and self._device.has(node.dtype, to_compute=False):
                    moved[node] = Batched(self._device.constant(x.values), device, x.is_spare)
            return moved[node]

        with np.errstate(all="ignore"):
            for node in self._computed:
                if node in self._on_device:
                    moved[node] = node.compute(device, {x: on_device(x) for x in node.inputs})
                    result = moved[node]
                else:
                    result = (
                        _users(node, known, host) if node.is_users else node.compute(host, known)
                    )
                    known[node] = result
                if isinstance(result, Batched):
                    result.is_spare = False
        results: dict[str, Any] = {}
        owners: set[int | None] = {None}
        for key, node in self._program.outputs.items():
            xp = device if self._device.has(node.dtype, to_compute=False) else host
            values = xp.values_of(on_device(node))
            owner = self._device.owner_of(values)  # no two keys share memory
            results[key] = self._device.own_copy(values) if owner in owners else values
            owners.add(owner)
        return results

    def _value(self, node: Node, batch: Arrays, seed: int, epoch: int, xp: OnBatches) -> Any:
        program = self._program
        if node is program.scope.step and (times := self._times).ndim > 1:
            return Batched(_rows(times, batch["_series"], batch["_time"]), xp)
        values = program.given(node, batch, seed, epoch)
        if node.level == Level.STATIC or node in (program.scope.seed, program.scope.epoch):
            return Batched(values, xp) if node is program.scope.epoch and values.ndim else values
        if node.level == Level.SERIES and values.ndim == len(node.shape):  # of the only lane
            return values
        return Batched(values, xp, is_spare=self._uses[node] == 1)

    @property
    def _times(self) -> Any:
        return self._program.scope.context.static.named("times")


def _rows(times: Any, series: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A binary search in each example's own series."""
    starts = (
        times.starts if isinstance(times, Ragged) else np.arange(len(times) + 1) * times.shape[1]
    )
    values = times.values if isinstance(times, Ragged) else times.ravel()
    low, high = starts[series], starts[series + 1] - 1
    while (low < high).any():
        is_later = values[middle := (low + high) // 2] < wanted
        low, high = np.where(is_later, middle + 1, low), np.where(is_later, high, middle)
    return low - starts[series]


def _users(node: Node, known: dict[Node, Any], xp: OnBatches) -> Any:
    """A per-step op gets the steps of all examples at once, and any other one example at a time."""
    inputs = {each: xp.values_of(known[each]) for each in node.inputs}
    first = node.inputs[0]
    count = len(inputs[first])
    if node.dtype != object and first.offsets is not None:
        steps = inputs[first].reshape(count * first.largest[0], *first.largest[1:])
        values = np.asarray(node.compute(NUMPY, {first: steps}))
        return Batched(values.reshape(count, first.largest[0], *values.shape[1:]), xp)
    each = [
        node.compute(NUMPY, {x: own[n, ...] for x, own in inputs.items()}) for n in range(count)
    ]
    if node.dtype != object:
        return Batched(stack(str(node.variable), each), xp)
    return {key: Batched(stack(key, [x[key] for x in each]), xp) for key in each[0]}
