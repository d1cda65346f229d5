"""The latitude and longitude of an example's cells, or of its series."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardmill.basics.coordinates import Attrs, is_latitude, is_longitude
from shardmill.basics.errors import ShardmillError
from shardmill.ops.graph import Level, Node
from shardmill.ops.scope import Scope


def places(scope: Scope) -> tuple[Node, Node]:
    """In degrees, as float64. They have the same dimensions, and broadcast against each other."""
    latitude = _degrees(scope, is_latitude, "lat or latitude, or in degrees_north", 90)
    longitude = longitudes(scope)
    sizes = {k: n for x in (latitude, longitude) for k, n in zip(x.dims, x.shape, strict=True)}
    fields = [x for x in scope.nodes.values() if x.offsets and sizes.keys() <= set(x.dims)]
    shapes = (zip(x.dims, x.shape, strict=True) for x in (latitude, *fields))
    if any(sizes.get(dim, size) != size for shape in shapes for dim, size in shape):
        raise ShardmillError("the keys have left the grid of the latitudes. Put this op earlier.")
    dims = tuple(dim for dim in (fields[0].dims if fields else sizes) if dim in sizes)

    def aligned(node: Node) -> Node:
        order = [node.dims.index(dim) for dim in dims if dim in node.dims]
        axes = tuple(slice(None) if dim in node.dims else None for dim in dims)
        return scope.derive(
            lambda xp, x: np.asarray(x, np.float64).transpose(order)[axes], node, dims=dims
        )

    return aligned(latitude), aligned(longitude)


def longitudes(scope: Scope) -> Node:
    return _degrees(scope, is_longitude, "lon or longitude, or in degrees_east", 720)


def _degrees(scope: Scope, is_it: Callable[[str, Attrs], bool], words: str, limit: int) -> Node:
    """As the source has them, whatever ops have done to a key of that name."""
    sources = scope.context.static.layout["variable_attrs"]
    found = [
        name
        for name, node in scope.statics.items()
        if is_it(name, sources.get(name) or scope.attrs(name))
        and not (node.is_text or scope.is_bounds(name))
    ]
    if not found:
        raise ShardmillError(f"it needs a coordinate or a static variable {words}.")
    joined = scope.context.static.joined  # of those, a site's place goes before the box around it
    ranks = {x: 1 + len(scope.statics[x].dims) if x in joined else 0 for x in found}
    name = min(found, key=lambda each: (each not in sources, ranks[each]))
    node = scope.coords.get(name, scope.statics[name])
    is_cut = node.level == Level.SERIES and scope.context.patches  # so the whole has not changed
    if scope.context.target != "build" and not is_cut:
        node = _before_the_build(scope, name, node)
    if (farthest := np.abs(_ends(scope, node)).max()) > limit + 1e-3:
        raise ShardmillError(f"`{name}` reaches {farthest:g}, so it is not in degrees.")
    return node


def _before_the_build(scope: Scope, name: str, node: Node) -> Node:
    static = scope.context.static
    had_units = "units" in static.layout["variable_attrs"].get(name, {})
    has_lost_units = (
        had_units and name in static.layout["variables"] and "units" not in scope.attrs(name)
    )
    if is_scaled := f"scale/{scope.context.split}/{name}" in static.stacks:
        scaling = scope.stored_scaling(name, node.dims)
        node = scope.derive(lambda xp, x, scale, offset: x * scale + offset, node, *scaling)
    low, high = _ends(scope, node)
    known = static.statistics.values.get(name) if static.statistics else None
    has_moved = known and ((known["min"] < low - 0.25) | (known["max"] > high + 0.25)).any()
    if has_moved or (has_lost_units and not is_scaled):
        raise ShardmillError(
            f"the build's ops have changed `{name}`. Leave it out of them, or put this op in "
            "`preprocess`."
        )
    return node


def _ends(scope: Scope, node: Node) -> np.ndarray:
    values: Any = scope.value(node)
    while not isinstance(values, np.ndarray):  # by lane, or ragged
        values = values.values
    return np.array([end.reduce(values, None) for end in (np.fmin, np.fmax)], np.float64)
