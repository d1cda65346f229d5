"""Applies a build's ops around the gather: per-step ones to a block, and the rest to each tile."""

import concurrent.futures
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.basics.memory import part_of
from shardmill.ops.graph import Level, Node
from shardmill.ops.program import Program, first_twins
from shardmill.store.lanes import lane_of, of_lanes
from shardmill.store.records import Arrays
from shardmill.windowing import kernel
from shardmill.windowing.stages import Refusals, Stage


class Bound(NamedTuple):
    """Of a tile."""

    nbytes: int
    most: int

    def entries(self, each: int) -> int:
        """How many of `each` bytes fit."""
        return min(max(1, self.nbytes // max(1, each)), self.most)


class TileOps:
    """XLA's rounding varies with shape, so the schema fixes that of strips and of tiles."""

    def __init__(
        self, program: Program, tile: Bound, gather: Bound, keys: tuple[str, ...] = ()
    ) -> None:
        """`gather` bounds a tile that no op works on. With `keys`, it computes just those."""
        self._program, self._of_keys = program, dict[tuple[str, ...], TileOps]()
        self._outputs = {k: x for k, x in program.outputs.items() if x.level > Level.SERIES}
        self._outputs = {key: self._outputs[key] for key in keys or self._outputs}
        self._examples = Stage(program, list(dict.fromkeys(self._outputs.values())), Level.EXAMPLE)
        self.windowed = [node for node in self._examples.inputs if node.level == Level.STEP]
        self._twins = first_twins(program, self.windowed)
        self._distinct = list(dict.fromkeys(self._twins[node] for node in self.windowed))
        self._steps = Stage(program, self._distinct, Level.STEP)
        self.leaves = [node for node in self._steps.inputs if node.level == Level.STEP]

        steps = [sum(_bytes(x, 1) for x in nodes) for nodes in (self.leaves, self._distinct)]
        self.strip_steps = tile.entries(max(steps))
        joined = [x for x in self._examples.inputs if x.level == Level.EXAMPLE and x.offsets]
        examples = (self.windowed + joined, list(self._outputs.values()))
        self._is_bare = set(self._outputs.values()) <= set(self._examples.inputs)
        example_bytes = max(sum(map(_bytes, nodes)) for nodes in examples)
        self._examples_per_tile = (gather if self._is_bare else tile).entries(example_bytes)

    def examples_per_tile(self, capacity: int) -> int:
        """For a block of that many steps, which may count only where nothing is rounded."""
        return min(self._examples_per_tile, capacity) if self._is_bare else self._examples_per_tile

    def on_block(
        self, variables: dict[str, Any], steps: int, device: str, pool: concurrent.futures.Executor
    ) -> tuple[dict[Node, Any], Refusals]:
        """From the source's variables, padded to whole strips, to the tensors to gather from."""
        given = {node: variables[str(node.variable)] for node in self.leaves}
        changed = [node for node in self._distinct if node not in given]
        if not changed:
            return {node: given[self._twins[node]] for node in self.windowed}, {}
        length, capacity = self.strip_steps, len(next(iter(given.values())))

        with kernel.on(device):
            parts = {x: tf.split(tensor, capacity // length) for x, tensor in given.items()}

        def one_strip(number: int) -> tuple[dict[Node, Any], Refusals]:
            with kernel.on(device):
                return self._steps({x: own[number] for x, own in parts.items()})

        strips = list(pool.map(one_strip, range(-(-steps // length))))
        strips += strips[-1:] * (capacity // length - len(strips))
        with kernel.on(device):
            joined = {x: tf.concat([results[x] for results, _ in strips], 0) for x in changed}
        none = np.zeros(length, bool)
        refusals = {
            message: np.concatenate([found.get(message, none) for _, found in strips])
            for message in dict.fromkeys(message for _, found in strips for message in found)
        }
        return {node: (given | joined)[self._twins[node]] for node in self.windowed}, refusals

    def on_slab(
        self,
        variables: dict[str, Any],
        wanted: dict[str, Ints],
        steps: int,
        device: str,
        pool: concurrent.futures.Executor,
    ) -> dict[str, Any]:
        """As `on_block`, for keys that per-step ops alone give. Only their `wanted` steps count."""
        if (keys := tuple(wanted)) not in self._of_keys:
            part = TileOps(self._program, Bound(1, 1), Bound(1, 1), keys)
            part.strip_steps = self.strip_steps  # so that XLA rounds as it would for all keys
            self._of_keys[keys] = part
        part = self._of_keys[keys]
        tensors, refusals = part.on_block(variables, steps, device, pool)
        for (message, _), flags in refusals.items():
            if any(flags[own].any() for own in wanted.values()):
                raise ShardmillError(f"preprocess: {message}")
        return {key: tensors[node] for key, node in part._outputs.items()}

    def check_steps(self, refusals: Refusals, starts: Ints) -> None:
        """What a per-step op refused counts only once an example holds that step of that key."""
        for (message, source), flags in refusals.items():
            for node, twin in self._twins.items():
                if (
                    twin is self._twins[source]
                    and flags[starts[:, None] + np.array(node.offsets)].any()
                ):
                    raise ShardmillError(f"preprocess: {message}")

    def on_tile(
        self, windows: dict[Node, Any], scalars: Arrays, count: int
    ) -> list[tuple[Ints, Arrays]]:
        """The first `count` examples after the ops, grouped by shape: their places and arrays."""
        given, scope = dict(windows), self._program.scope
        lanes = lane_of(scalars, scope.context.patches)
        for node in self._examples.inputs:
            if node.level == Level.SERIES:
                given[node] = kernel.from_numpy(of_lanes(scope.value(node), lanes))
            elif node.level == Level.EXAMPLE:
                given[node] = kernel.from_numpy(scalars[str(node.name)])
        if not self._examples.one_by_one:
            arrays = {key: part_of(x, slice(count)) for key, x in self._run(given).items()}
            return [(np.arange(count), arrays)]
        return _by_shape(
            self._run({node: tensor[index] for node, tensor in given.items()})
            for index in range(count)
        )

    def _run(self, given: dict[Node, Any]) -> Arrays:
        results, refusals = self._examples(given)
        for message, _ in refusals:
            raise ShardmillError(f"preprocess: {message}")
        return {key: kernel.to_numpy(results[node]) for key, node in self._outputs.items()}


def example_by_example(program: Program, tile: Arrays, seed: int) -> list[tuple[Ints, Arrays]]:
    """Runs the ops in NumPy, for trajectories that differ in shape.

    XLA would compile them once for each shape, and padding would change what some of them give.
    """
    tile = {k: np.char.decode(x.astype("S")) if x.dtype == object else x for k, x in tile.items()}
    keys = [key for key, node in program.outputs.items() if node.level > Level.SERIES]

    def run(values: tuple[Any, ...]) -> Arrays:
        try:
            example = program.apply(dict(zip(tile, values, strict=True)), seed, 0)
        except ShardmillError as error:
            raise ShardmillError(f"preprocess: {str(error).removeprefix('preprocess: ')}") from None
        return {key: example[key] for key in keys}

    return _by_shape(map(run, zip(*tile.values(), strict=True)))


def _by_shape(examples: Iterable[Arrays]) -> list[tuple[Ints, Arrays]]:
    """For each shape, the places of the examples that have it, and those examples stacked."""
    groups: dict[Any, dict[int, Arrays]] = {}
    for index, example in enumerate(examples):
        groups.setdefault(tuple(map(np.shape, example.values())), {})[index] = example
    return [
        (np.array(list(own)), {k: np.stack([x[k] for x in own.values()]) for k in own[min(own)]})
        for own in groups.values()
    ]


def _bytes(node: Node, skipped_axes: int = 0) -> int:
    return math.prod(node.largest[skipped_axes:]) * max(node.dtype.itemsize, 1)
