"""Ops that change values one by one."""

from collections.abc import Sequence
from typing import Any, Literal

import ml_dtypes
import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Node, Scaling
from shardmill.ops.registry import keyed_op, op
from shardmill.ops.scope import Keys, Scope
from shardmill.store.schema import numpy_dtype

TypeName = Literal[
    "float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "bool",
]  # fmt: skip


def require_real(key: str, node: Node) -> None:
    if not node.is_float and node.dtype.kind not in "biu":
        raise ShardmillError(f"`{key}` is {node.dtype.name}, and no real number.")


def working_type(key: str, node: Node) -> np.dtype:
    """float64 stays, and all else is computed in float32."""
    require_real(key, node)
    return np.dtype(np.float64 if node.dtype == np.float64 else np.float32)


def spread(scope: Scope, node: Node, values: Any) -> Node:
    """A number, or a list over the last axis, as a float64 constant of the node's rank."""
    array = np.asarray(values, np.float64)
    if array.ndim and array.shape != node.shape[-1:]:
        raise ShardmillError(f"{len(array)} values do not fit the last axis of {node.shape}.")
    return scope.constant(
        array.reshape((1,) * (len(node.dims) - array.ndim) + array.shape), node.dims
    )


def _is_intensity(node: Node) -> bool:
    return node.dtype.kind in "iu" and node.variable not in (None, "label", "labels")


@op
def value_range(
    scope: Scope,
    vmin: float = -1,
    vmax: float = 1,
    in_min: float | Sequence[float] = 0,
    in_max: float | Sequence[float] = 255.0,
    clip_values: bool = False,
    key: Keys = None,
    inkey: Keys = None,
    outkey: Keys = None,
) -> None:
    has_floats = any(node.is_float and not node.is_label for node in scope.nodes.values())
    pairs = scope.pairs(key, inkey, outkey, **({} if has_floats else {"default": _is_intensity}))
    ranges = vmin, vmax, in_min, in_max
    scope.put({new: _in_range(scope, old, *ranges, clip_values) for old, new in pairs})


def _in_range(
    scope: Scope, key: str, vmin: float, vmax: float, in_min: Any, in_max: Any, clip_values: bool
) -> Node:
    node = scope.nodes[key]
    low, width = spread(scope, node, in_min), spread(scope, node, np.subtract(in_max, in_min))
    if vmin == vmax or not scope.value(width).all():
        raise ShardmillError("a range is empty: its two ends are equal.")
    dtype = working_type(key, node)

    def convert(xp: Namespace, x: Any) -> Any:
        x = xp.astype(x, dtype) - xp.constant(scope.value(low), dtype)
        x = x / xp.constant(scope.value(width), dtype) * (vmax - vmin) + vmin
        if clip_values:
            x = clipped(xp, x, min(vmin, vmax), max(vmin, vmax), dtype)
        return xp.astype(x, np.float32)

    scale = scope.derive(lambda xp, width: width / (vmax - vmin), width)
    offset = scope.derive(lambda xp, low, scale: low - vmin * scale, low, scale)
    if old := node.scaling:
        offset = scope.derive(lambda xp, a, b, c: a * b + c, offset, old.scale, old.offset)
        scale = scope.derive(lambda xp, a, b: a * b, scale, old.scale)
    scaling = old if node.nonlinear else Scaling(scale, offset)
    per_step = len(node.dims) > 1 or (low.shape, width.shape) == ((1,), (1,))
    return scope.derive(
        convert, node, per_step=per_step, scaling=scaling, logs=node.logs if old else ()
    )


def clipped(xp: Namespace, x: Any, low: float | None, high: float | None, dtype: np.dtype) -> Any:
    """By comparison, so that NaN stays NaN on every device."""
    if low is not None:
        x = xp.where(x < xp.constant(low, dtype), xp.constant(low, dtype), x)
    if high is not None:
        x = xp.where(x > xp.constant(high, dtype), xp.constant(high, dtype), x)
    return x


@keyed_op()
def clip(
    scope: Scope, key: str, node: Node, min: float | None = None, max: float | None = None
) -> Node:
    require_real(key, node)
    if (min is None and max is None) or (min is not None and max is not None and min > max):
        raise ShardmillError("give min, max or both, with min not above max.")
    if node.dtype.kind == "b":
        raise ShardmillError(f"`{key}` is bool. Cast it first, or leave it out.")
    if not node.is_float and any(end % 1 for end in (min or 0, max or 0)):
        raise ShardmillError(f"`{key}` is {node.dtype}, so its limits must be whole.")
    if node.dtype.kind in "iu":  # a limit that the type cannot pass is no limit
        ends = np.iinfo(node.dtype)
        min = None if min is None or min <= ends.min else min
        max = None if max is None or max >= ends.max else max
    return scope.derive(lambda xp, x: clipped(xp, x, min, max, node.dtype), node, per_step=True)


@keyed_op()
def log1p(scope: Scope, key: str, node: Node) -> Node:
    dtype = working_type(key, node)

    def function(xp: Namespace, x: Any) -> Any:
        x = xp.astype(x, dtype)
        xp.refuse(x <= -1, f"log1p: `{key}` has a value of -1 or less. Clip it, or leave it out.")
        return xp.log1p(x)

    logs = () if node.scaling or node.nonlinear else (True,)
    return scope.derive(function, node, per_step=True, scaling=None, nonlinear=True, logs=logs)


@keyed_op()
def cast(scope: Scope, key: str, node: Node, dtype: TypeName) -> Node:
    require_real(key, node)
    target = numpy_dtype(dtype)
    message = (
        f"cast: `{key}` has a value that {dtype} cannot hold. "
        "Normalize, clip or fill it first, or cast to a wider type."
    )

    def convert(xp: Namespace, x: Any) -> Any:
        if node.dtype.name in ("float16", "bfloat16", "bool"):
            x = xp.astype(x, np.float32)
        if "float" in dtype:
            # Judged before the cast, as a compiler may skip the rounding of a value it reuses.
            info = ml_dtypes.finfo(target)
            limit = float(info.max) * (1 + float(info.eps) / (4 - 2 * float(info.eps)))
            wide = x if node.is_float else xp.astype(x, np.float64)
            if limit < (float(ml_dtypes.finfo(node.dtype).max) if node.is_float else 2.0**64):
                xp.refuse(xp.logical_and(xp.abs(wide) >= limit, xp.isfinite(wide)), message)
        elif dtype == "bool":
            xp.refuse(x != x, message)
        elif not np.can_cast(node.dtype, target):
            wide, ends = xp.astype(x, np.float64), np.iinfo(target)
            low = min(ends.min - 1.0, np.nextafter(float(ends.min), -np.inf))
            inside = xp.logical_and(wide > float(low), wide < ends.max + 1.0)
            xp.refuse(xp.logical_not(inside), message)
        return xp.astype(x, target)

    return node if target == node.dtype else scope.derive(convert, node, per_step=True)


@op
def fill_nan(
    scope: Scope,
    value: float = 0.0,
    mask: bool = False,
    key: Keys = None,
    inkey: Keys = None,
    outkey: Keys = None,
) -> None:
    for old, new in scope.pairs(key, inkey, outkey):
        node = scope.nodes[old]
        if not node.is_float:
            raise ShardmillError(f"`{old}` is {node.dtype.name}, which has no NaN.")
        if abs(value) > float(ml_dtypes.finfo(node.dtype).max):
            raise ShardmillError(f"{value:g} does not fit `{old}`, a {node.dtype.name}.")

        def fill(xp: Namespace, x: Any, dtype: np.dtype = node.dtype) -> Any:
            return xp.where(xp.isnan(x), xp.constant(value, dtype), x)

        scope.put({new: scope.derive(fill, node, per_step=True)})
        if mask:
            facts: dict[str, Any] = {"variable": None, "scaling": None, "nonlinear": False}
            valid = scope.derive(
                lambda xp, x: xp.logical_not(xp.isnan(x)), node, per_step=True, **facts
            )
            scope.put({f"{new}_mask": valid})
