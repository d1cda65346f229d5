"""Ops on a grid's dimensions: coarsening, and stacking variables into channels."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from shardmill.basics.coordinates import is_longitude, is_vertical
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Level, Node, Scaling
from shardmill.ops.registry import op
from shardmill.ops.scope import Keys, Scope
from shardmill.ops.values import require_real, spread, working_type
from shardmill.store.schema import Content, are_rows


@op
def coarsen(
    scope: Scope,
    factor: PositiveInt | Mapping[str, PositiveInt] | None = None,
    key: Keys = None,
    boundary: Literal["exact", "trim"] = "exact",
    **by_dim: PositiveInt,
) -> None:
    keys = scope.find(key, lambda node: not node.is_text)
    spatial = [scope.nodes[each].dims[bool(scope.nodes[each].offsets) :] for each in keys]
    factors = dict(by_dim)
    if isinstance(factor, int):
        grids = [
            [x for x in dims if x and x != "channel" and not is_vertical(x, scope.attrs(x))]
            for dims in spatial
        ]
        factors = dict.fromkeys(max(grids, key=len)[-2:], factor) | factors
        joined = scope.context.static.joined
        for grid in (set(x[-2:]) for x in grids if len(x) > 1):
            is_apart = grid - factors.keys() and not grid.union(factors).isdisjoint(joined)
            if is_apart and any(x.offsets and grid <= set(x.dims) for x in scope.nodes.values()):
                raise ShardmillError(
                    f"the keys lie on several grids ({', '.join(sorted(grid.union(factors)))}). "
                    "Give a factor for each dimension to coarsen, as in coarsen(lat=2, lon=2)."
                )
    else:
        factors |= factor or {}
    known = dict.fromkeys(itertools.chain(*spatial))
    for dim in factors:
        if not dim or dim not in known:
            raise ShardmillError(f"no step has a dimension {dim!r}. {suggest(dim, known)}")
    if not factors:
        raise ShardmillError(
            "give a factor for keys that have a grid, as in coarsen(lat=2, lon=2)."
        )
    if "_inside" in scope.nodes and factors.keys() & set(scope.nodes["_inside"].dims):
        raise ShardmillError(
            "a mean would take in padding. Use `edge: align` or `drop` for patches."
        )
    # Where other keys keep the fine grid, the coarse one needs dimensions of its own.
    names = {dim: dim if key is None else f"{dim}_by_{n}" for dim, n in factors.items()}

    def coarse(name: str, node: Node) -> Node:
        return _block_means(scope, name, node, factors, names, boundary == "trim")

    for name, node in list(scope.coords.items()):
        if factors.keys() & set(node.dims):
            is_in_examples = name in scope.nodes and node.level == Level.SERIES
            if key is None:
                del scope.coords[name]
                scope.remove([name] * (name in scope.nodes and scope.nodes[name].is_label))
            if not node.is_text and (name in names or (key is None and not scope.is_bounds(name))):
                scope.coords[names.get(name, name)] = _coarse_labels(scope, name, node, coarse)
                if is_in_examples and scope.context.patches:
                    label = dataclasses.replace(scope.coords[names.get(name, name)], is_label=True)
                    scope.nodes[names.get(name, name)] = label
    scope.put(
        {
            name: coarse(name, scope.nodes[name])
            for name in keys
            if factors.keys() & set(scope.nodes[name].dims)
        }
    )


def _coarse_labels(
    scope: Scope, name: str, node: Node, coarse: Callable[[str, Node], Node]
) -> Node:
    """Means in float64. Longitudes of 350 and 0 have the mean 355, and not 175."""

    def mean_of(function: Callable[[np.ndarray], np.ndarray]) -> Node:
        return coarse(name, scope.derive(lambda xp, x: function(x.astype(np.float64)), node))

    result = mean_of(lambda x: x)
    if is_longitude(name, scope.attrs(name)):
        west = -180 if (np.asarray(scope.value(node)) < 0).any() else 0

        def across_seam(xp: Namespace, plain: Any, sin: Any, cos: Any) -> Any:
            circular = (np.degrees(np.arctan2(sin, cos)) - west) % 360 + west
            return np.where(
                np.cos(np.radians(plain - circular)) > np.cos(np.pi / 180), plain, circular
            )

        waves = mean_of(lambda x: np.sin(np.radians(x))), mean_of(lambda x: np.cos(np.radians(x)))
        result = scope.derive(across_seam, result, *waves)
    return scope.derive(lambda xp, x: x.astype(node.dtype), result) if node.is_float else result


def _block_means(
    scope: Scope, key: str, node: Node, factors: dict[str, int], names: dict[str, str], trim: bool
) -> Node:
    dtype = working_type(key, node)
    cuts, axes = [], []
    shape: list[int | None] = []
    for dim, size in zip(node.dims, node.shape, strict=True):
        factor = factors.get(dim)
        if factor and size is None:
            raise ShardmillError(
                f"examples differ in the size of `{dim}`. Coarsen it in `source.prepare`."
            )
        if factor and size is not None and (size < factor or (size % factor and not trim)):
            raise ShardmillError(
                f"`{dim}` has {size} entries, which is no multiple of {factor}. "
                "Choose another factor, or boundary='trim' to leave the rest out."
            )
        cuts.append(slice(size // factor * factor if size and factor else None))
        shape += [size // factor, factor] if size and factor else [None]
        axes += [len(shape) - 1] * bool(factor)
    if node.scaling and any(
        size > 1 and dim in factors
        for part in node.scaling
        for dim, size in zip(node.dims, part.largest, strict=True)
    ):
        node = scope.derive(lambda xp, x: x, node, per_step=True, scaling=None, nonlinear=True)

    def mean(xp: Namespace, x: Any) -> Any:
        kept = (xp.length(x, axis) for axis, dim in enumerate(node.dims) if dim not in factors)
        cells = xp.reshape(xp.astype(x, dtype)[tuple(cuts)], [size or next(kept) for size in shape])
        present = xp.logical_not(xp.isnan(cells))
        total = xp.sum(xp.where(present, cells, xp.constant(0, dtype)), axis=tuple(axes))
        return total / xp.sum(xp.astype(present, dtype), axis=tuple(axes))

    def renamed(dims: Sequence[str]) -> tuple[str, ...]:
        return tuple(names.get(x, x) if x in node.dims else x for x in dims)

    contents = tuple(x.model_copy(update={"dims": renamed(x.dims)}) for x in node.contents)
    return scope.derive(mean, node, per_step=True, dims=renamed(node.dims), contents=contents)


@op
def stack_channels(
    scope: Scope,
    key: Keys = None,
    outkey: str = "channels",
    fold: Sequence[str] | str | None = None,
) -> None:
    statics = [node for name, node in scope.nodes.items() if name in scope.in_parts]
    keys = scope.find(key, lambda x: x.is_float and (x.offsets is not None or x in statics))
    parts: dict[str, list[str]] = {}
    for name in keys:
        if (node := scope.nodes[name]).offsets is not None:
            parts.setdefault(node.dims[0].removesuffix(scope.context.time_dim), []).append(name)
        elif name in scope.in_parts:
            parts.setdefault(name.removesuffix(scope.in_parts[name]), []).append(name)
    shared = set(keys).difference(*parts.values())
    results = {}
    for prefix, own in parts.items() or [("", [])]:
        others = shared - {scope.in_parts.get(each) for each in own}
        names = [each for each in keys if each in own or each in others]
        results[prefix + outkey] = _stacked(scope, names, prefix, fold)
    scope.remove([name for name in keys if scope.nodes[name].level > Level.STATIC])
    scope.put(results)


def _stacked(scope: Scope, keys: list[str], prefix: str, fold: Sequence[str] | str | None) -> Node:
    nodes = [scope.nodes[key] for key in keys]
    sizes: dict[str, int | None] = {}
    for key, node in sorted(
        zip(keys, nodes, strict=True), key=lambda it: (not it[1].offsets, -len(it[1].dims))
    ):
        require_real(key, node)
        for dim, size in zip(node.dims, node.shape, strict=True):
            if (size is None and not dim) or (dim and sizes.setdefault(dim, size) != size):
                raise ShardmillError(f"`{key}` differs from the other keys in `{dim}`.")
    folded = [fold] if isinstance(fold, str) else fold
    for dim in folded or ():
        if dim not in sizes:
            raise ShardmillError(f"fold: the keys have no dimension {dim!r}. {suggest(dim, sizes)}")
    if folded is None:
        folded = [dim for dim in sizes if is_vertical(dim, scope.attrs(dim))]
    kept = [dim for dim in sizes if dim not in (*folded, "channel")]
    for dim in sizes:
        if sizes[dim] is None and dim not in kept:
            raise ShardmillError(f"fold: examples differ in the size of `{dim}`. Leave it out.")
    if not any(set(kept[1:]) <= set(node.dims) for node in nodes):
        raise ShardmillError(
            f"the keys lie on different grids ({', '.join(kept)}). Use key= or fold=."
        )
    # Static fields follow the windowed ones' type.
    types = {node.dtype for node in [x for x in nodes if x.offsets] or nodes if node.is_float}
    dtype = (
        types.pop() if len(types) == 1 else np.result_type(np.float32, *types & {np.dtype("f8")})
    )

    def stack(xp: Namespace, arrays: Sequence[Any], dtype: np.dtype) -> Any:
        """Arrays may have length 1 where their node has more."""
        pieces = []
        for node, x in zip(nodes, arrays, strict=True):
            lengths = [xp.length(x, axis) for axis in range(len(node.dims))]
            extra = [axis for axis, dim in enumerate(node.dims) if dim not in kept]
            own = [node.dims.index(dim) for dim in kept if dim in node.dims]
            full = [node.largest[i] if i in extra else n for i, n in enumerate(lengths)]
            x = xp.transpose(xp.broadcast_to(xp.astype(x, dtype), full), own + extra) if full else x
            shape = [lengths[node.dims.index(dim)] if dim in node.dims else 1 for dim in kept]
            pieces.append(
                xp.reshape(xp.astype(x, dtype), [*shape, math.prod(full[i] for i in extra)])
            )
        common = [
            xp.length(next((x for x in pieces if x.shape[axis] != 1), pieces[0]), axis)
            for axis in range(len(kept))
        ]
        return xp.concatenate([xp.broadcast_to(x, (*common, x.shape[-1])) for x in pieces], -1)

    facts: dict[str, Any] = {"dims": (*kept, "channel"), "variable": None, "scaling": None}
    has_logs = any(node.scaling and node.logs for node in nodes)
    facts["nonlinear"] = any(node.nonlinear and not (has_logs and node.logs) for node in nodes)
    if any(node.scaling for node in nodes) and not facts["nonlinear"]:
        scalings = [x.scaling or Scaling(spread(scope, x, 1), spread(scope, x, 0)) for x in nodes]
        scale, offset = (
            scope.derive(lambda xp, *each: stack(xp, each, np.dtype("f8")), *parts, **facts)
            for parts in zip(*scalings, strict=True)
        )
        facts["scaling"] = Scaling(scale, offset)
        if has_logs:
            facts["logs"] = tuple(flag for node in nodes for flag in _logs_by_channel(node, kept))
    facts["stepwise"] = all(node.stepwise or node.level <= Level.SERIES for node in nodes)
    result = scope.derive(lambda xp, *arrays: stack(xp, arrays, dtype), *nodes, **facts)
    channels = [
        name
        for key, node in zip(keys, nodes, strict=True)
        for name in _channel_names(scope, key.removeprefix(prefix), node, kept)
    ]
    offsets = max((x.offsets for x in nodes if x.offsets), key=are_rows, default=None)
    each = [_contents(k.removeprefix(prefix), x, kept) for k, x in zip(keys, nodes, strict=True)]
    contents = tuple(itertools.chain(*each)) if all(each) else ()
    return dataclasses.replace(result, channels=tuple(channels), offsets=offsets, contents=contents)


def _contents(name: str, node: Node, kept: list[str]) -> list[Content]:
    """Nothing, if they cannot be told apart."""
    if node.channels:
        if not set(node.dims[:-1]) <= set(kept):
            return []
        is_log = bool(node.logs) and not node.scaling
        return [each.after(node.between, is_log) for each in node.contents]
    axes = list(enumerate(zip(node.dims, node.largest, strict=True)))[node.offsets is not None :]
    sizes = {dim or f"{name}_dim{axis}": size for axis, (dim, size) in axes}
    content = Content(
        name=name,
        variable=node.variable,
        dims=tuple(sizes),
        folded={dim: size for dim, size in sizes.items() if dim not in kept},
        has_steps=node.offsets is not None,
    )
    return [content.after(node.between, bool(node.logs))]


def _logs_by_channel(node: Node, kept: list[str]) -> list[bool]:
    sizes = [size for dim, size in zip(node.dims, node.largest, strict=True) if dim not in kept]
    return list(np.broadcast_to(node.logs or False, sizes or 1).ravel().tolist())


def _channel_names(scope: Scope, name: str, node: Node, kept: list[str]) -> list[str]:
    """`t2m`, or `z_500` for each label of the folded dimensions."""
    labels: list[Sequence[Any]] = []
    for dim, size in zip(node.dims, node.largest, strict=True):
        if dim == "channel" and node.channels:
            return list(node.channels)
        if dim not in kept:
            is_labelled = dim in scope.coords and scope.coords[dim].level == Level.STATIC
            labels.append(scope.value(scope.coords[dim]).tolist() if is_labelled else range(size))
    return ["_".join([name, *map(channel_label, each)]) for each in itertools.product(*labels)]


def channel_label(label: Any) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)
