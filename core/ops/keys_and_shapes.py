"""Ops that choose, copy and reshape keys."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt

from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Level, Node, Scaling
from shardmill.ops.registry import keyed_op, op
from shardmill.ops.scope import NESTED, Keys, Scope

Scalar = bool | int | float | str


def rearranged(node: Node) -> dict[str, Any]:
    """The facts of a node whose values have moved, so that its scaling no longer lines up."""
    nonlinear, logs = node.nonlinear or bool(node.scaling), () if node.scaling else node.logs
    return {"scaling": None, "channels": None, "nonlinear": nonlinear, "logs": logs}


@op
def keep(scope: Scope, *keys: str) -> None:
    kept = scope.find(keys)
    if not kept:
        raise ShardmillError("name the keys to keep.")
    scope.remove(
        [key for key, x in scope.nodes.items() if key not in kept and x.level > Level.STATIC]
    )


@op
def drop(scope: Scope, *keys: str) -> None:
    scope.remove(scope.find(keys))


@op
def copy(scope: Scope, inkey: Keys, outkey: Keys) -> None:
    scope.put(
        {
            new: scope.derive(lambda xp, x: xp.copy(x), scope.nodes[old], per_step=True)
            for old, new in scope.pairs(None, inkey, outkey)
        }
    )


@op
def flatten(scope: Scope) -> None:
    nodes = {key.replace(NESTED, "/"): node for key, node in scope.nodes.items()}
    if len(nodes) < len(scope.nodes):
        raise ShardmillError("two keys would get the same name. Rename one.")
    scope.nodes = nodes


@op
def setdefault(scope: Scope, key: str, value: Any) -> None:
    default, node = np.asarray(value), scope.nodes.get(key)
    if default.dtype.kind not in "biufU":
        raise ShardmillError(f"{value!r} is no number, text or even list of those.")
    if default.dtype.kind == "f":
        default = default.astype(np.float32)
    if node is None:
        dims = ("",) * default.ndim  # derived from the seed only so that it is in every example
        scope.put(
            {key: scope.derive(lambda xp, _: xp.constant(default.copy()), scope.seed, dims=dims)}
        )
    elif 0 in node.largest:
        filled = np.broadcast_to(default, [max(size, 1) for size in node.largest])
        filled = filled.astype(str if node.is_text else node.dtype)
        dims = tuple(dim if size else "" for dim, size in zip(node.dims, node.largest, strict=True))
        scope.put({key: scope.derive(lambda xp, _: xp.constant(filled.copy()), node, dims=dims)})
    elif 0 in node.smallest:

        def at_least_one(xp: Namespace, x: Any) -> Any:
            widths = [(0, xp.maximum(1 - xp.length(x, axis), 0)) for axis in range(len(node.dims))]
            return xp.pad_with(x, widths, default.item())

        scope.put({key: scope.derive(at_least_one, node)})


@op
def concat(scope: Scope, inkeys: Keys, outkey: str | None = None, axis: int = -1) -> None:
    keys = scope.find(inkeys, once=True)
    nodes = [scope.nodes[key] for key in keys]
    if len({node.dtype.kind if node.is_text else node.dtype for node in nodes}) > 1:
        types = ", ".join(f"`{key}` is {scope.nodes[key].dtype}" for key in keys)
        raise ShardmillError(f"the types differ ({types}). Cast them to one first.")
    first = nodes[0]
    if not -len(first.dims) <= axis < len(first.dims):
        raise ShardmillError(f"`{keys[0]}` has the shape {first.shape}, and no axis {axis}.")
    axis %= len(first.dims)
    if len({node.shape[:axis] + node.shape[axis + 1 :] for node in nodes}) > 1:
        shapes = ", ".join(f"`{key}` is {scope.nodes[key].shape}" for key in keys)
        raise ShardmillError(f"the shapes differ beside axis {axis} ({shapes}).")
    joined = scope.derive(
        lambda xp, *arrays: xp.concatenate(arrays, axis),
        *nodes,
        dims=(*first.dims[:axis], "", *first.dims[axis + 1 :]),
        offsets=first.offsets if axis else None,
        variable=None,
        scaling=None,
        channels=None,
        nonlinear=any(node.nonlinear or node.scaling for node in nodes),
    )
    scope.put({outkey or keys[0]: joined})


def _reshaped(scope: Scope, node: Node, function: Any, **facts: Any) -> Node:
    """A scaling by one number survives any change of shape."""
    result = scope.derive(function, node, **rearranged(node) | facts)
    if node.scaling and all(set(x.largest) <= {1} for x in node.scaling):
        ones = (1,) * len(result.dims)
        parts = (
            scope.derive(lambda xp, x: xp.reshape(x, ones), each, dims=result.dims)
            for each in node.scaling
        )
        return dataclasses.replace(result, scaling=Scaling(*parts), nonlinear=False, logs=node.logs)
    return result


@keyed_op()
def squeeze_last_dim(scope: Scope, key: str, node: Node) -> Node:
    if node.shape[-1:] != (1,):
        raise ShardmillError(f"`{key}` has the shape {node.shape}, which does not end in 1.")
    is_step = len(node.dims) > 1
    offsets = node.offsets if is_step else None
    return _reshaped(
        scope, node, lambda xp, x: x[..., 0], per_step=is_step, dims=node.dims[:-1], offsets=offsets
    )


@keyed_op()
def reshape(scope: Scope, key: str, node: Node, new_shape: Sequence[int] | int) -> Node:
    shape = [new_shape] if isinstance(new_shape, int) else list(new_shape)
    try:
        steps = node.made_up(True).reshape(shape).shape[:1]
    except ValueError:
        raise ShardmillError(
            f"`{key}` has the shape {node.shape}, not {new_shape}'s size."
        ) from None
    keeps_steps = node.offsets is not None and steps == node.shape[:1]
    dims = (*node.dims[:keeps_steps], *[""] * (len(shape) - keeps_steps))
    offsets = node.offsets if keeps_steps else None

    def reshaped(xp: Namespace, x: Any) -> Any:
        try:
            return xp.reshape(x, shape)
        except ValueError:
            raise ShardmillError(
                f"examples differ in the shape of `{key}`, and not all reshape to {new_shape}."
            ) from None

    return _reshaped(scope, node, reshaped, dims=dims, offsets=offsets)


@keyed_op()
def pad_to_shape(
    scope: Scope,
    key: str,
    node: Node,
    shape: Sequence[NonNegativeInt | None],
    pad_value: Scalar = 0,
    where: Literal["before", "after", "both"] = "after",
) -> Node:
    if len(shape) != len(node.shape) or any(
        None not in (wanted, size) and wanted < size  # type: ignore[operator]
        for wanted, size in zip(shape, node.shape, strict=True)
    ):
        raise ShardmillError(f"`{key}` has the shape {node.shape}, which does not fit in {shape}.")

    if isinstance(pad_value, str) != node.is_text and (pad_value or not node.is_text):
        raise ShardmillError(f"pad_value {pad_value!r} does not suit `{key}`.")
    if node.dtype.kind in "iu" and float(pad_value) % 1:
        raise ShardmillError(f"`{key}` is {node.dtype}, so pad_value must be whole.")
    if (
        node.dtype.kind in "iu"
        and not np.iinfo(node.dtype).min <= int(pad_value) <= np.iinfo(node.dtype).max
    ):
        raise ShardmillError(f"pad_value {pad_value} does not fit `{key}`, a {node.dtype}.")
    value = pad_value or "" if node.is_text else pad_value

    def pad(xp: Namespace, x: Any) -> Any:
        widths = []
        for axis, wanted in enumerate(shape):
            extra = 0 if wanted is None else wanted - xp.length(x, axis)
            if node.shape[axis] is None:
                xp.refuse(extra < 0, f"pad_to_shape: an example's `{key}` does not fit in {shape}.")
                extra = xp.maximum(extra, 0)
            before = {"before": extra, "after": 0, "both": extra // 2}[where]
            widths.append((before, extra - before))
        padded = xp.pad_with(x, widths, value)
        return padded[tuple(slice(wanted) for wanted in shape)]

    same = [wanted in (None, size) for wanted, size in zip(shape, node.shape, strict=True)]
    dims = tuple(dim if kept else "" for dim, kept in zip(node.dims, same, strict=True))
    offsets = node.offsets if same[:1] == [True] else None
    return _reshaped(
        scope, node, pad, per_step=shape[:1] in ([None], (None,)), dims=dims, offsets=offsets
    )


@keyed_op()
def rag_tensor(scope: Scope, key: str, node: Node) -> Node:
    if scope.context.target != "tensorflow":
        raise ShardmillError(
            "a ragged tensor exists only in TensorFlow, and cannot be stored. "
            "Take the op out here, and give it to `split.tf_examples(ops=...)`."
        )
    result = _reshaped(scope, node, lambda xp, x: x[None], level=Level.EXAMPLE)
    return dataclasses.replace(result, function=lambda xp, x: xp.ragged(x[None]))
