"""Ops that draw entries. A draw is a function of the seed, the epoch and the example's `_id`."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt

from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Level, Node
from shardmill.ops.keys_and_shapes import rearranged
from shardmill.ops.registry import op
from shardmill.ops.scope import Keys, Scope


def _take(
    scope: Scope, keys: tuple[Keys, Keys, Keys], draw: Callable[..., Any], fewest: int, **facts: Any
) -> None:
    """Takes the same entries of each key. `draw` gets the length, the epoch and a hasher."""
    pairs = scope.pairs(*keys, default=lambda node: node.is_float and node.level > Level.SERIES)
    nodes = {inkey: scope.nodes[inkey] for inkey, _ in pairs}
    lengths = {node.shape[:1] for node in nodes.values()}
    shapes = ", ".join(f"`{key}` is {node.shape}" for key, node in nodes.items())
    if () in lengths or len(lengths - {(None,)}) > 1:
        raise ShardmillError(f"the keys must have one length along their first axis ({shapes}).")
    if any(node.shape[0] is not None and node.largest[0] < fewest for node in nodes.values()):
        raise ShardmillError(f"there are fewer than {fewest} entries ({shapes}).")
    salt, names = scope.salt, ", ".join(nodes)

    def indices(xp: Namespace, seed: Any, epoch: Any, identity: Any, *arrays: Any) -> Any:
        length = xp.length(arrays[0])
        if (None,) in lengths:
            xp.refuse(length < fewest, f"choice: an example has too few entries in {names}.")
            for other in arrays[1:]:
                xp.refuse(xp.length(other) != length, f"choice: {names} differ in length.")
            length = xp.maximum(length, fewest)
        return draw(xp, length, epoch, lambda *more: xp.hash(salt, seed, identity, *more))

    drawn = scope.derive(
        indices, scope.seed, scope.epoch, scope.require("_id"), *nodes.values(), **facts
    )

    def taken(node: Node) -> Node:
        dims = (*[""] * len(drawn.dims), *node.dims[1:])
        facts: dict[str, Any] = rearranged(node) | {"dims": dims, "offsets": None}

        def take(xp: Namespace, x: Any, at: Any) -> Any:
            if node.shape[0] is None:  # TensorFlow must get to the end to report a refusal
                at = xp.minimum(at, xp.length(x))
                widths = [(0, 1), *[(0, 0)] * (len(node.dims) - 1)]
                x = xp.pad_with(x, widths, "" if node.is_text else 0)
            return xp.take(x, at, axis=0)

        return scope.derive(take, node, drawn, **facts)

    scope.put({outkey: taken(nodes[inkey]) for inkey, outkey in pairs})


def _order(xp: Namespace, length: Any, hasher: Callable[..., Any], turn: Any) -> Any:
    return xp.argsort(hasher(turn, xp.arange(length, dtype=np.int64)))


@op
def choice(
    scope: Scope,
    n: Literal["single"] | NonNegativeInt | tuple[NonNegativeInt, NonNegativeInt] = "single",
    key: Keys = None,
    fewer_ok: bool = False,
    inkey: Keys = None,
    outkey: Keys = None,
) -> None:
    low, high = n if isinstance(n, tuple) else (1, 1) if n == "single" else (n, n)
    if low > high:
        raise ShardmillError(f"n is [min, max], and {low} is above {high}.")

    def draw(xp: Namespace, length: Any, epoch: Any, hasher: Callable[..., Any]) -> Any:
        order = _order(xp, length, hasher, epoch)
        if n == "single":
            return order[0]
        is_fixed = low == high or (isinstance(length, int) and length <= low)
        return xp.sort(order[: low if is_fixed else xp.draw_count(hasher(epoch)[0], low, high)])

    fewest = 1 if n == "single" else 0 if fewer_ok else high
    _take(scope, (key, inkey, outkey), draw, fewest, draws_shape=low < high)


@op
def choice_no_replacement(
    scope: Scope, key: Keys = None, inkey: Keys = None, outkey: Keys = None
) -> None:
    def draw(xp: Namespace, length: Any, epoch: Any, hasher: Callable[..., Any]) -> Any:
        return xp.take(_order(xp, length, hasher, epoch // length), epoch % length, axis=0)

    _take(scope, (key, inkey, outkey), draw, 1)
