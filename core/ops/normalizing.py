"""Ops that use the dataset's statistics."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Level, Node, Scaling
from shardmill.ops.registry import keyed_op, op
from shardmill.ops.scope import Keys, Scope
from shardmill.ops.values import spread, working_type
from shardmill.store.statistics import or_pooled


def _statistic(scope: Scope, key: str, node: Node, name: str, default: float) -> Node:
    """With the node's rank. A group without a value, such as a level of NaN, has the default."""
    scope.needs_statistics = True
    stored = scope.context.static.statistics
    if node.variable is None or (node.nonlinear and not node.logs):
        raise ShardmillError(
            f"`{key}` no longer holds a source variable's values, so no statistics apply to it. "
            "Put this op earlier, leave the key out, or derive it in `source.prepare`."
        )
    if node.logs:
        scope.context.logged.add(node.variable)
    if stored is None:
        if scope.context.target != "build":
            raise ShardmillError("the dataset has no statistics. Build it with `statistics: true`.")
        return spread(scope, node, default)  # a stand-in until the survey has run
    if node.variable not in stored.dims:
        raise ShardmillError(f"there are no statistics of `{node.variable}`.")
    figures, dims = stored.values[node.variable], stored.dims[node.variable]
    if node.logs and not (figures := stored.of_log1p(node.variable)):
        raise ShardmillError(
            f"the statistics have no figures of `{node.variable}` after log1p. A build with "
            "`statistics: true` computes them if it has no value of -1 or less, and any build "
            "whose `preprocess` has this op after log1p, but none with statistics.from. Build the "
            "dataset so, with `--full` if its config is the same."
        )
    if node.level <= Level.SERIES and figures["count"].max() == 1:
        figures, dims = _pooled(figures["mean"][figures["count"] == 1]), []
    by_series = dims[:1] == [scope.context.series_dim]
    values = or_pooled(figures, name) if by_series else figures[name]
    sizes = dict(zip(dims[by_series:], values.shape[by_series:], strict=True))
    own = dict(zip(node.dims, node.shape, strict=True))
    if any(own.get(dim) != size for dim, size in scope.context.patches.shaped(sizes).items()):
        raise ShardmillError(f"the statistics are per {', '.join(sizes)}, which `{key}` has lost.")
    if np.isinf([figures[end] for end in ("min", "max")]).any():
        raise ShardmillError(f"`{node.variable}` holds infinity. Mask it in `source.prepare`.")
    order = [list(sizes).index(dim) + by_series for dim in node.dims if dim in sizes]
    values = np.where(np.isnan(values), default, values).transpose([0] * by_series + order)
    shape = [*values.shape[:by_series], *(sizes.get(dim, 1) for dim in node.dims)]
    return scope.of_source(values.reshape(shape), node.dims)


def _pooled(values: np.ndarray) -> dict[str, np.ndarray]:
    """For a static variable with one value in each group, which its own means would erase."""
    with np.errstate(invalid="ignore"):
        mean, std = values.mean(), (values - values.min()).std()
    figures = {"mean": mean, "std": std, "min": values.min(), "max": values.max()}
    return {name: np.asarray(x) for name, x in (figures | {"count": values.size}).items()}


def _by_value(scope: Scope, function: Callable[..., Any], *inputs: Node, **facts: Any) -> Node:
    return scope.derive(function, *inputs, broadcasts=True, **facts)


def _nonzero(scope: Scope, scale: Node) -> Node:
    return _by_value(scope, lambda xp, x: np.where(x == 0, 1.0, x), scale)


@keyed_op()
def normalize(scope: Scope, key: str, node: Node, by: Literal["std", "range"] = "std") -> Node:
    dtype = working_type(key, node)
    if node.scaling:
        raise ShardmillError(
            f"`{key}` is rescaled already, and the statistics are in the source's units. "
            "Put normalize first, and once."
        )
    if by == "std":
        offset = _statistic(scope, key, node, "mean", 0)
        scale = _statistic(scope, key, node, "std", 1)
    else:
        offset, top = _statistic(scope, key, node, "min", 0), _statistic(scope, key, node, "max", 1)
        scale = _by_value(scope, lambda xp, high, low: high - low, top, offset)
    scale = _nonzero(scope, scale)
    # float32 cannot hold a mean of 101325.003, so what its rounding loses is taken off afterwards.
    inner = np.dtype(np.float64) if node.dtype.kind in "iu" and node.dtype.itemsize > 2 else dtype
    near = _by_value(scope, lambda xp, x: np.asarray(x).astype(inner), offset)
    rest = _by_value(scope, lambda xp, x, y, z: np.asarray((x - y) / z, inner), offset, near, scale)
    # XLA turns a division into this product for some shapes only, which would round differently.
    factor = _by_value(scope, lambda xp, x: np.asarray(1 / x).astype(inner), scale)

    def function(xp: Namespace, x: Any, near: Any, rest: Any, factor: Any) -> Any:
        return xp.astype(xp.rescale(xp.astype(x, inner), near, factor, rest), dtype)

    units: dict[str, Any] = {
        "scaling": Scaling(scale, offset),
        "nonlinear": False,
        "logs": node.logs,
    }
    return _by_value(scope, function, node, near, rest, factor, per_step=True, **units)


@op
def difference(
    scope: Scope,
    key: Keys = None,
    scale: bool = False,
    inputs: str = "inputs",
    targets: str = "targets",
) -> None:
    has_parts = any(node.offsets and "/" in node.dims[0] for node in scope.nodes.values())
    keys = scope.find(key, lambda node: node.is_float and node.offsets is not None)
    if has_parts and not (keys := [each for each in keys if each.startswith(f"{targets}/")]):
        raise ShardmillError(f"no such key is in a part `{targets}`. Name the part in targets=.")
    results = {}
    for name in keys:
        node = scope.nodes[name]
        before = scope.require(inputs + name.removeprefix(targets)) if has_parts else None
        results[name] = _increments(scope, name, node, before, scale)
    if not has_parts and any(x.offsets for name, x in scope.nodes.items() if name not in results):
        # The other keys keep a step more, so these need a window axis of their own.
        dim = f"increment_{scope.context.time_dim}"
        results = {k: dataclasses.replace(x, dims=(dim, *x.dims[1:])) for k, x in results.items()}
    scope.put(results)


def _same_scaling(scope: Scope, first: Scaling | None, second: Scaling | None) -> bool:
    if first is None or second is None:
        return first is second
    pairs = zip(first, second, strict=True)
    return all(np.array_equal(scope.value(a), scope.value(b)) for a, b in pairs)


def _increments(scope: Scope, key: str, node: Node, before: Node | None, scale: bool) -> Node:
    """Each step less the one before it. The first target's is the last input."""
    if node.offsets is None or (before and before.offsets is None):
        raise ShardmillError(f"`{key}` has no window axis here.")
    has_units = scale or not node.nonlinear
    if before and not (
        _same_scaling(scope, node.scaling, before.scaling)
        and node.nonlinear == before.nonlinear
        and (node.logs == before.logs or not has_units)
    ):
        raise ShardmillError(f"`{key}` and its input are in different units. Treat them alike.")
    offsets = (*(before.offsets[-1:] if before and before.offsets else ()), *node.offsets)
    if len(offsets) < 2:
        raise ShardmillError(f"`{key}` has one step, and a difference needs two.")
    dtype = working_type(key, node)
    unit = node.scaling.scale if node.scaling else spread(scope, node, 1)
    new_unit = unit
    if scale:
        new_unit = _nonzero(scope, _statistic(scope, key, node, "diff_std", 1))
        spacings, lag = np.unique(np.diff(offsets).round(9)).tolist(), float(scope.context.lag)
        if stored := scope.context.static.statistics:
            lag = stored.lags.get(str(node.variable), lag)
        elif node.variable in scope.context.joined:
            lag = spacings[0]  # the survey is yet to run
        if not np.allclose(spacings, lag, rtol=1e-6):
            raise ShardmillError(
                f"the steps of `{key}` are {spacings} apart, and diff_std is of steps {lag:g} "
                "apart. Space the steps evenly, and set statistics.lag to that."
            )
    factor = _by_value(scope, lambda xp, old, new: np.asarray(old / new, dtype), unit, new_unit)

    def function(xp: Namespace, x: Any, factor: Any, *earlier: Any) -> Any:
        steps = xp.concatenate([xp.astype(y, dtype) for y in (*(z[-1:] for z in earlier), x)], 0)
        return (steps[1:] - steps[:-1]) * factor

    result = scope.derive(function, node, factor, *filter(None, [before]), level=Level.EXAMPLE)
    between = offsets if node.between is None else ()
    result = dataclasses.replace(result, offsets=offsets[1:], logs=(), between=between)
    if not has_units:
        return result
    # An increment of a logarithm does not lead back to one of the source's values.
    scaling, logs = Scaling(new_unit, spread(scope, node, 0)), (False,) * len(node.logs)
    return dataclasses.replace(result, scaling=scaling, nonlinear=False, logs=logs)
