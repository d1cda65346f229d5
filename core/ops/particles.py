"""Ops that turn a window of a particle or mesh trajectory into a model's inputs and target."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from shardmill.basics import graphs
from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Level, Node, Scaling
from shardmill.ops.registry import op
from shardmill.ops.scope import Keys, Scope
from shardmill.store.schema import are_rows


def _window_dim(scope: Scope, node: Node) -> str | None:
    return next((dim for dim in node.dims if dim.endswith(scope.context.time_dim)), None)


def _node_dim(scope: Scope) -> str:
    dims = {key: node.dims for key, node in scope.nodes.items()}
    if not (dim := graphs.node_dim(dims, scope.context.time_dim)):
        raise ShardmillError("no key has a dimension of nodes here. Put this op earlier.")
    return dim


def _input_key(scope: Scope, name: str) -> str:
    """The one key that a name stands for, once it is clear that it holds no target step."""
    found = scope.find(name)
    key = f"inputs/{name}" if f"inputs/{name}" in found else found[0]
    if len(found) > 1 and key != f"inputs/{name}":
        raise ShardmillError(f"{name!r} stands for {', '.join(found)}. Name one in key=.")
    if (own := _window_dim(scope, scope.nodes[key])) is None:
        raise ShardmillError(f"`{key}` has no window axis here.")
    if all(_window_dim(scope, node) in (own, None) for node in scope.nodes.values()):
        raise ShardmillError(
            f"`{key}` still holds the target steps. "
            "Put split_targets before this op, or give the window `parts`."
        )
    return key


def _inputs(targets: int, xp: Namespace, x: Any) -> Any:
    return x[:-targets]


def _targets(targets: int, xp: Namespace, x: Any) -> Any:
    length = xp.length(x)
    xp.refuse(length <= targets, f"split_targets: a trajectory has only {targets} steps or fewer.")
    return xp.take(x, xp.maximum(xp.arange(-targets, 0, dtype=np.int64) + length, 0), axis=0)


@op
def split_targets(
    scope: Scope, targets: PositiveInt = 1, key: Keys = "position", outkey: Keys = "target"
) -> None:
    results = {}
    for name, new in scope.pairs(None, key, outkey):
        node = scope.nodes[name]
        if node.offsets is None:
            raise ShardmillError(f"`{name}` has no window axis in front here. Put this op earlier.")
        if "/" in node.dims[0]:
            raise ShardmillError("the window's `parts` have split the example. Leave this op out.")
        if new in scope.nodes:
            raise ShardmillError(f"the example has a key `{new}` already. Give another outkey=.")
        results[new] = scope.derive(
            functools.partial(_targets, targets),
            node,
            dims=(f"target_{scope.context.time_dim}", *node.dims[1:]),
            offsets=None if node.shape[0] is None else node.offsets[-targets:],
        )
    for name, node in scope.nodes.items():
        if node.offsets is not None:
            if len(node.offsets) <= targets:
                raise ShardmillError(
                    f"`{name}` has {len(node.offsets)} steps, so {targets} targets leave no input. "
                    "Use fewer targets, or a larger window.size."
                )
            cut = functools.partial(_inputs, targets)
            results[name] = scope.derive(cut, node, offsets=node.offsets[:-targets])
    scope.put(results)


@op
def nodes_first(scope: Scope, key: Keys = None, inkey: Keys = None, outkey: Keys = None) -> None:
    dim = _node_dim(scope)

    def moved(name: str) -> Node:
        node = scope.nodes[name]
        if dim not in node.dims:
            raise ShardmillError(f"`{name}` lacks `{dim}`, the dimension of the nodes.")
        axis = node.dims.index(dim)
        order = [axis, *(each for each in range(len(node.dims)) if each != axis)]
        dims = tuple(node.dims[each] for each in order)

        def transposed(each: Node) -> Node:
            return scope.derive(lambda xp, x: xp.transpose(x, order), each, dims=dims)

        scaling = node.scaling and Scaling(*map(transposed, node.scaling))
        # Offsets describe the first axis, which is no longer the window's.
        return dataclasses.replace(transposed(node), offsets=None, scaling=scaling)

    pairs = scope.pairs(
        key, inkey, outkey, default=lambda x: dim in x.dims and bool(_window_dim(scope, x))
    )
    scope.put({new: moved(old) for old, new in pairs})


def _is_unchanged(node: Node) -> bool:
    while getattr(node.function, "func", None) is _inputs:
        node = node.inputs[0]
    return node.function is None and not node.scaling and not node.nonlinear


@op
def context_history(scope: Scope, key: str = graphs.CONTEXT) -> None:
    key = _input_key(scope, key)
    node = scope.nodes[key]
    if node.offsets is None or node.variable is None or not _is_unchanged(node):
        raise ShardmillError(
            f"an earlier op has changed `{key}`, and its history is of the source's values. "
            "Leave the key out of that op."
        )
    if not are_rows(node.offsets):
        raise ShardmillError(f"`{key}` is from a joined source, whose history is not stored.")
    history, offsets = scope.history(node.variable), np.array(node.offsets, np.int64)
    rows = history.largest[0] - 1

    def function(xp: Namespace, history: Any, step: Any, window: Any) -> Any:
        last = step + xp.take(xp.constant(offsets), xp.maximum(xp.length(window) - 1, 0), axis=0)
        xp.refuse(last >= rows, f"context_history: `{key}` holds a trajectory's last step.")
        steps = xp.arange(rows, dtype=np.int64)
        values = xp.take(history, xp.minimum(steps, xp.length(history) - 1), axis=0)
        is_past = xp.reshape(steps <= last, [rows, *[1] * (len(node.dims) - 1)])
        padded = xp.where(is_past, xp.astype(values, node.dtype), xp.constant(0, node.dtype))
        return xp.reshape(padded, [1, -1])

    facts: dict[str, Any] = {"dims": (graphs.GRAPH_DIM, ""), "offsets": None, "variable": None}
    scope.put(
        {key: scope.derive(function, history, scope.step, node, level=Level.EXAMPLE, **facts)}
    )


def _normal(xp: Namespace, bits: Any) -> Any:
    """Box and Muller's transform, of the two halves of each 62-bit hash."""
    high = xp.right_shift(bits, xp.constant(31, np.int64))
    low = xp.bitwise_and(bits, xp.constant(2**31 - 1, np.int64))
    radius, turn = ((xp.astype(each, np.float64) + 0.5) / 2**31 for each in (high, low))
    return xp.sqrt(xp.log(radius) * -2.0) * xp.cos(turn * (2 * np.pi))


@op
def random_walk_noise(
    scope: Scope,
    std: Annotated[float, Field(ge=0, allow_inf_nan=False)],
    key: str = "position",
    fixed_types: Sequence[int] | int = (),
    type_key: str = "particle_type",
    noise_key: str | None = None,
) -> None:
    if scope.context.target == "build":
        raise ShardmillError(
            "stored noise would be the same in every epoch. "
            "Take the op out here, and give it to `split.loader(ops=...)`."
        )
    key = _input_key(scope, key)
    node, salt = scope.nodes[key], scope.salt
    if not node.is_float:
        raise ShardmillError(f"`{key}` is {node.dtype.name}. Cast it to a floating-point type.")
    if noise_key in scope.nodes:
        raise ShardmillError(f"the example has a key `{noise_key}` already. Name another.")
    axis, rank = node.dims.index(str(_window_dim(scope, node))), len(node.dims)
    if node.largest[axis] < 2:
        raise ShardmillError(f"`{key}` has one step, and a velocity needs two.")

    def walk(xp: Namespace, x: Any, *numbers: Any) -> Any:
        shape = [xp.length(x, each) for each in range(rank)]
        velocities = shape[axis] = xp.maximum(shape[axis] - 1, 0)
        bits = xp.hash(salt, *numbers, xp.arange(math.prod(shape), dtype=np.int64))
        scale = xp.constant(std) / xp.sqrt(xp.astype(xp.maximum(velocities, 1), np.float64))
        increments = xp.reshape(_normal(xp, bits) * scale, shape)
        summed = xp.cumsum(xp.cumsum(increments, axis), axis)
        widths = [(xp.length(x, each) - shape[each], 0) for each in range(rank)]
        return xp.astype(xp.pad_with(summed, widths, 0), node.dtype)

    numbers = scope.seed, scope.epoch, scope.require("_id")
    noise = scope.derive(walk, node, *numbers, variable=None, scaling=None, logs=())
    if fixed := [fixed_types] if isinstance(fixed_types, int) else list(fixed_types):
        noise = _zero_for_types(scope, noise, type_key, fixed)
    scope.put({key: scope.derive(lambda xp, x, y: x + y, node, noise)})
    if noise_key is not None:
        scope.put({noise_key: noise})


def _zero_for_types(scope: Scope, noise: Node, key: str, fixed: list[int]) -> Node:
    types = scope.require(key)
    if len(types.dims) != 1 or types.dims[0] not in noise.dims:
        raise ShardmillError(f"`{key}` has the shape {types.shape}, not one type for each node.")
    shape = [-1 if dim == types.dims[0] else 1 for dim in noise.dims]

    def function(xp: Namespace, x: Any, types: Any) -> Any:
        matches = xp.astype(types, np.int64)[:, None] == xp.constant(fixed, np.int64)
        return xp.where(xp.reshape(xp.any(matches, axis=1), shape), xp.constant(0, noise.dtype), x)

    return scope.derive(function, noise, types)
