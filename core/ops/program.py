"""Ops bound to a schema: what they give, and where each part of them runs."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.errors import ShardmillError
from shardmill.ops import (  # noqa: F401  (importing them registers their ops)
    choices,
    grids,
    keys_and_shapes,
    labels,
    normalizing,
    particles,
    time_features,
    values,
)
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Level, Node, ancestry
from shardmill.ops.parser import Call
from shardmill.ops.registry import bind
from shardmill.ops.scope import NESTED, OWN_KEYS, Context, Scope
from shardmill.store.records import Arrays
from shardmill.store.schema import Feature, Schema

_NUMPY = Namespace()


class Program:
    """Binding runs each op once on made-up values, so it finds mistakes without any data."""

    def __init__(self, calls: list[Call], schema: Schema, context: Context) -> None:
        self.scope = scope = Scope(schema, context, {x for call in calls for x in call.texts()})
        self._before, self._coords = dict(scope.nodes), dict(scope.coords)
        for scope.salt, call in enumerate(calls):
            bind(scope, call)
        outputs = {
            key: node
            for key, node in scope.nodes.items()
            if node.level > Level.STATIC and (key in schema or node is not self._before.get(key))
        }
        self.outputs = dict(sorted(outputs.items(), key=lambda item: item[0] in OWN_KEYS))
        if context.target == "build":
            self._require_storable(calls[-1])

    def _require_storable(self, last: Call) -> None:
        for key, node in self.outputs.items():
            if NESTED in key:
                name = key.partition(NESTED)[0]
                raise last.place.error(f"`{name}` is a nested dict. Add `| flatten` after this.")
            if not node.is_float and node.dtype.kind not in "biuc":
                raise last.place.error(
                    f"`{key}` is no number after the last op, and cannot be stored. "
                    "Turn text into numbers with lookup, or drop it."
                )
        if not self.outputs.keys() - OWN_KEYS:
            raise last.place.error("no key is left to store.")

    def schema(self) -> Schema:
        return {
            key: Feature(
                dtype="str" if node.is_text else node.dtype.name,
                shape=node.shape,
                dims=named_dims(key, node),
                variable=node.variable,
                offsets=node.offsets,
                per_series=node.level == Level.SERIES,
                channels=node.channels,
                changed_units=node.nonlinear or node.scaling is not None,
                invertible=node.scaling is not None,
            )
            for key, node in self.outputs.items()
        }

    def largest_sizes(self) -> dict[str, int]:
        """The most bytes that each key of a record can take."""
        return {
            key: math.prod(node.largest) * node.dtype.itemsize
            for key, node in self.outputs.items()
            if node.level > Level.SERIES
        }

    def stored_arrays(self) -> Iterator[tuple[str, Any]]:
        """What a reader needs beside the records, by its name in the static file."""
        split, value = self.scope.context.split, self.scope.value
        for key, node in self.outputs.items():
            if node.level == Level.SERIES:
                yield f"series/{key}", value(node)
            if node.scaling:
                yield f"scale/{split}/{key}", value(node.scaling.scale)
                yield f"offset/{split}/{key}", value(node.scaling.offset)

    def static_changes(self) -> tuple[dict[str, Node], dict[str, Node], set[str]]:
        """The static variables and the coordinates that are new, and the names that are gone."""
        scope = self.scope
        variables = {
            key: node
            for key, node in scope.nodes.items()
            if node.level <= Level.SERIES
            and node is not self._before.get(key)
            and key not in self._coords
        }
        coords = {name: x for name, x in scope.coords.items() if x is not self._coords.get(name)}
        gone = {
            key
            for key, node in self._before.items()
            if node.level == Level.STATIC and key not in scope.nodes and not node.is_label
        }
        return variables, coords, gone | (self._coords.keys() - scope.coords.keys())

    def inputs(self, outputs: list[Node], level: Level) -> list[Node]:
        """The nodes that must be given to compute `outputs` at a level."""

        def is_given(node: Node) -> bool:
            return node.level < level or node.function is None

        return [node for node in ancestry(outputs, is_given) if is_given(node)]

    @functools.cached_property
    def _steps(self) -> tuple[list[Node], list[Node]]:
        """What an example must be given, and then what is computed from that, in order."""
        outputs = list(self.outputs.values())
        given = self.inputs(outputs, Level.STEP)
        return given, [
            node for node in ancestry(outputs, set(given).__contains__) if node not in given
        ]

    @property
    def has_varying_inputs(self) -> bool:
        """Whether what goes into the records depends on arrays that differ in shape."""
        outputs = [node for node in self.outputs.values() if node.level > Level.SERIES]
        return any(None in node.shape for node in self.inputs(outputs, Level.STEP))

    def apply(self, example: Arrays, seed: int, epoch: int, xp: Namespace = _NUMPY) -> Arrays:
        """Runs the ops on one example."""
        (given, computed), known = self._steps, {}
        for node in given:
            known[node] = self._given(node, example, {"#seed": seed % 2**63, "#epoch": epoch}, xp)
        with np.errstate(all="ignore"):
            for node in computed:
                assert node.function is not None
                known[node] = node.function(xp, *(known[each] for each in node.inputs))
        return {key: known[node] for key, node in self.outputs.items()}

    def _given(self, node: Node, example: Arrays, numbers: dict[str, int], xp: Namespace) -> Any:
        if node.level == Level.STATIC:
            return xp.constant(self.scope.value(node))
        if node.level == Level.SERIES:
            return xp.entry(self.scope.value(node), example["_series"])
        if node.name in numbers:
            return xp.constant(numbers[node.name], np.int64)
        if node is self.scope.step:
            times = self.scope.context.static.named("times")
            own = xp.entry(times, example["_series"]) if times.ndim > 1 else xp.constant(times)
            return xp.position(own, example["_time"])
        if node.name not in example:
            raise ShardmillError(f"The example lacks the key `{node.name}`.")
        return np.asarray(example[node.name]) if xp is _NUMPY else example[node.name]


def named_dims(key: str, node: Node) -> tuple[str, ...]:
    """An axis that an op has made is named after its key, so that no two clash."""
    dims = [dim or f"{key}_dim{axis}" for axis, dim in enumerate(node.dims)]
    if node.channels and dims[-1] == "channel":
        dims[-1] = key[:-1] if key.endswith("channels") else f"{key}_channel"
    return tuple(dims)


def first_twins(program: Program, outputs: list[Node]) -> dict[Node, Node]:
    """For each per-step node, the first that has the same values at every step.

    A variable that is in two parts is two nodes, which the same ops mostly treat alike.
    """
    first: dict[object, Node] = {}
    twins: dict[Node, Node] = {}

    def identity(node: Node) -> object:
        if node.level == Level.STEP:
            return twins[node]
        array = program.scope.value(node)
        return array.dtype, array.shape, array.tobytes()

    for node in ancestry(outputs, lambda node: node.level < Level.STEP):
        if node.level == Level.STEP:
            code = getattr(node.function, "__code__", node) if node.function else node.variable
            twins[node] = first.setdefault((node.op, code, *map(identity, node.inputs)), node)
    return twins
