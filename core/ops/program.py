"""Ops bound to a schema: what they give, and where each part of them runs."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.ops import (  # noqa: F401  (importing them registers their ops)
    choices,
    grids,
    keys_and_shapes,
    labels,
    normalizing,
    particles,
    solar,
    time_features,
    values,
)
from shardmill.ops.arrays import NUMPY, Namespace
from shardmill.ops.graph import Level, Node, ancestry, to_compute
from shardmill.ops.parser import Call
from shardmill.ops.registry import bind
from shardmill.ops.scope import NESTED, Context, Scope
from shardmill.store.lanes import lane_of, listed
from shardmill.store.ragged import Stack
from shardmill.store.records import Arrays
from shardmill.store.schema import Feature, Schema, is_own

# After these, a key's dimensions may no longer tell where a patch's padding is.
_MOVE_CELLS = {"concat", "pad_to_shape", "reshape", "stack_channels"}


class Program:
    """Binding runs each op once on made-up values, so it finds mistakes without any data."""

    def __init__(self, calls: list[Call], schema: Schema, context: Context) -> None:
        self.scope = scope = Scope(schema, context, {x for call in calls for x in call.texts()})
        self._before, self._coords = dict(scope.nodes), dict(scope.coords)
        self.is_per_step = True  # whether every op treats each step alone
        inside = scope.nodes.get("_inside") if context.target == "build" else None
        for scope.salt, call in enumerate(calls):
            if inside and call.name in _MOVE_CELLS:
                self._clear_outside(inside)
            bind(scope, call)
            self.is_per_step &= all(map(_is_per_step, scope.nodes.values()))
        if inside:
            self._clear_outside(inside)
        outputs = {
            key: node
            for key, node in scope.nodes.items()
            if node.level > Level.STATIC and (key in schema or node is not self._before.get(key))
        }
        self.outputs = dict(sorted(outputs.items(), key=lambda item: is_own(item[0])))
        if context.target == "build":
            self._require_storable(calls[-1])

    def _clear_outside(self, inside: Node) -> None:
        """The ops have seen the edge's cells repeated in the padding, which is to hold zeros."""
        for key, node in self.scope.nodes.items():
            sizes = dict(zip(node.dims, node.shape, strict=True))
            own = [x for x, n in zip(inside.dims, inside.shape, strict=True) if sizes.get(x) == n]
            is_whole_field = node.level <= Level.SERIES and node is self._before.get(key)
            if own and not is_whole_field and not node.is_text:
                clear = functools.partial(_cleared, node, inside.dims, own)
                self.scope.nodes[key] = self.scope.derive(clear, node, inside, per_step=True)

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
        if all(map(is_own, self.outputs)):
            raise last.place.error("no key is left to store.")

    def schema(self, with_sources: bool = False) -> Schema:
        return {
            key: Feature(
                dtype="str" if node.is_text else node.dtype.name,
                shape=node.shape,
                dims=named_dims(key, node),
                variable=node.variable,
                offsets=node.offsets,
                per_series=node.level == Level.SERIES and self._differs(node, by_series=True),
                per_patch=node.level == Level.SERIES and self._differs(node, by_series=False),
                made_of=tuple(self.sources(node)) if with_sources else None,
                channels=node.channels,
                changed_units=node.nonlinear or node.scaling is not None,
                invertible=node.scaling is not None and not node.logs,
                expm1=node.logs if node.scaling else (),
                log1p=bool(node.logs) and not node.scaling,
                between=node.between,
                contents=node.contents if node.channels else (),
            )
            for key, node in self.outputs.items()
        }

    def sources(self, node: Node) -> list[str]:
        """The windowed variables of the source whose values go into a node."""
        leaves = (each for each in ancestry([node]) if each.function is None and each.offsets)
        is_clock = node.variable is None and self.scope.step in ancestry([node])
        return [] if is_clock and not node.channels else sorted({str(x.variable) for x in leaves})

    def _differs(self, node: Node, by_series: bool) -> bool:
        """Whether a node that is in no record differs by series, or else by patch."""
        if not (patches := self.scope.context.patches):
            return by_series
        leaves = [x for x in ancestry([node]) if x.function is None and x.level == Level.SERIES]
        if by_series:
            return any(len(self.scope.value(x)) > patches.count for x in leaves) or not any(
                patches.cuts_any(x.dims) for x in leaves
            )
        return any(patches.cuts_any(x.dims) for x in leaves)

    def unchanged_statics(self) -> list[str]:
        """The keys whose values stay in the static file as the source has them."""
        static = (key for key, node in self.outputs.items() if node.level == Level.SERIES)
        return [key for key in static if self.outputs[key] is self._before.get(key)]

    def largest_sizes(self) -> dict[str, int]:
        """The most bytes that each key of a record can take."""
        return {
            key: math.prod(node.largest) * node.dtype.itemsize
            for key, node in self.outputs.items()
            if node.level > Level.SERIES
        }

    def stored_arrays(self) -> Iterator[tuple[str, Stack]]:
        """What a reader needs beside the records, by its name in the static file."""
        split = self.scope.context.split

        def value(node: Node) -> Stack:
            return listed(self.scope.value(node))

        for key, node in self.outputs.items():
            if node.level == Level.SERIES and node is not self._before.get(key):
                yield f"{'lanes' if self.scope.context.patches else 'series'}/{key}", value(node)
            if node.scaling:
                yield f"scale/{split}/{key}", value(node.scaling.scale)
                yield f"offset/{split}/{key}", value(node.scaling.offset)

    def static_changes(self) -> tuple[dict[str, Node], dict[str, Node], set[str]]:
        """The static variables and the coordinates that are new, and the names that are gone."""
        scope = self.scope
        in_parts = {self._before[key] for key in scope.in_parts}  # the examples' alone
        variables = {
            key: node
            for key, node in scope.nodes.items()
            if node.level <= Level.SERIES
            and node is not self._before.get(key)
            and key not in self._coords
            and in_parts.isdisjoint(ancestry([node]))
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
    def steps(self) -> tuple[list[Node], list[Node]]:
        """What an example must be given, and then what is computed from that, in order."""
        outputs = list(self.outputs.values())
        given = self.inputs(outputs, Level.STEP)
        return given, to_compute(outputs, set(given))

    @property
    def has_varying_inputs(self) -> bool:
        """Whether what goes into the records depends on arrays that differ in shape."""
        outputs = [node for node in self.outputs.values() if node.level > Level.SERIES]
        return any(None in node.shape for node in self.inputs(outputs, Level.STEP))

    def apply(self, example: Arrays, seed: int, epoch: int, xp: Namespace = NUMPY) -> Arrays:
        """Runs the ops on one example."""
        (given, computed), known = self.steps, {}
        for node in given:
            known[node] = self.given(node, example, seed, epoch, xp)
        with np.errstate(all="ignore"):
            for node in computed:
                known[node] = node.compute(xp, known)
        return {key: known[node] for key, node in self.outputs.items()}

    def given(
        self, node: Node, example: Arrays, seed: int, epoch: int, xp: Namespace = NUMPY
    ) -> Any:
        numbers = {"#seed": seed % 2**63, "#epoch": epoch}
        if node.level == Level.STATIC:
            return xp.constant(self.scope.value(node))
        if node.level == Level.SERIES:
            return xp.entry(self.scope.value(node), lane_of(example, self.scope.context.patches))
        if node.name in numbers:
            return xp.constant(numbers[node.name], np.int64)
        if node is self.scope.step:
            times = self.scope.context.static.named("times")
            own = xp.entry(times, example["_series"]) if times.ndim > 1 else xp.constant(times)
            return xp.position(own, example["_time"])
        if node.name not in example:
            raise ShardmillError(f"The example lacks the key `{node.name}`.")
        return np.asarray(example[node.name]) if xp is NUMPY else example[node.name]


def _is_per_step(node: Node) -> bool:
    return node.level <= Level.SERIES or node.is_label or (node.stepwise and bool(node.offsets))


def _cleared(
    node: Node, dims: tuple[str, ...], own: list[str], xp: Namespace, x: Any, inside: Any
) -> Any:
    """`inside` has `dims`, and is true in a box from its first corner. `x` has `own` of them."""
    flags = inside[tuple(slice(None) if dim in own else 0 for dim in dims)]
    flags = xp.transpose(flags, [own.index(dim) for dim in node.dims if dim in own])
    shape = [size if dim in own else 1 for dim, size in zip(node.dims, node.largest, strict=True)]
    return xp.where(xp.reshape(flags, shape), x, xp.constant(0, node.dtype))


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
