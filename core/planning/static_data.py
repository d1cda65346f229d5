"""What a build stores once, before its ops and after them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.patches import Patches
from shardmill.ops.graph import Level, Node
from shardmill.ops.program import Program, named_dims
from shardmill.sources.catalog import Catalog
from shardmill.sources.reads import read_whole
from shardmill.store.lanes import PATCH
from shardmill.store.ragged import Ragged, Stack, stacked
from shardmill.store.static import Static
from shardmill.store.statistics import Statistics


def before_ops(
    catalog: Catalog,
    fills: dict[str, np.ndarray],
    statistics: Statistics | None,
    histories: Iterable[str],
    patches: Patches,
) -> Static:
    """`histories` names the windowed variables to store whole as well, if there are such."""

    def filled(name: str, values: Stack, has_steps: bool = False) -> Any:
        if (fill := fills.get(name)) is None:
            return values
        by_series = fill.ndim > len(catalog.step_shape(name))
        if isinstance(values, Ragged):
            own = (fill[series] if by_series else fill for series in range(len(values)))
            return Ragged.of([_filled(values[series], each) for series, each in enumerate(own)])
        return _filled(values, fill[:, None] if by_series and has_steps else fill)

    static, member = catalog.static.dataset.copy(), catalog.first
    for name in fills.keys() & static.variables.keys():
        static[name] = static.variables[name].copy(data=filled(name, static[name].values))
    named = {f"series/{name}": filled(name, x) for name, x in catalog.static.per_series.items()}
    for name in filter(member.variables.__contains__, histories):
        named[f"history/{name}"] = filled(name, _history(catalog, name), has_steps=True)
    for name in catalog.per_patch(patches):
        values = named.setdefault(f"series/{name}", static.variables[name].values[None])
        if PATCH in static.variables[name].dims:
            named[f"lanes/{name}"] = named.pop(f"series/{name}").reshape(-1, *values.shape[2:])
    if patches:  # the panes of `frames` may pass the edge where the patches do not
        named["series/_inside"] = np.ones([1, *(cut.total for cut in patches.cuts)], bool)
    named["times"] = catalog.times
    steps = [timeline.steps for timeline in catalog.timelines]
    named["steps"] = Ragged.of(steps) if isinstance(named["times"], Ragged) else steps[0]
    attrs = {str(name): each.attrs for name, each in member.dataset.variables.items()}
    attrs |= {name: catalog.variable(name).attrs for name in catalog.owners}
    ragged, joined = catalog.static.ragged, member.joined_static
    return Static.of(static, attrs, named, statistics, ragged, catalog.varying, joined)


def _history(catalog: Catalog, name: str) -> Stack:
    """All the steps of a windowed variable, series by series."""
    whole = [read_whole(member, name) for member in catalog.members]
    return whole[0] if len(whole) == 1 else stacked([each[0] for each in whole])


def _filled(values: np.ndarray, fill: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), fill.astype(values.dtype), values)


def after_ops(static: Static, programs: list[Program]) -> Static:
    """Ops treat static data alike in every split, so any split's program says what became of it."""
    scope, old = programs[0].scope, static.undecoded()
    variables, coords, gone = programs[0].static_changes()

    def as_variable(name: str, node: Node) -> xarray.Variable:
        dims = (*[scope.context.series_dim] * (node.level == Level.SERIES), *named_dims(name, node))
        attrs = static.layout["variable_attrs"].get(node.variable, {})
        stale = ("bounds", "units") if node.nonlinear or node.scaling else ("bounds",)
        return xarray.Variable(
            dims, scope.value(node), {k: attrs[k] for k in attrs if k not in stale}
        )

    changed = variables | coords
    if scope.context.patches:  # ops have seen patches, so the whole fields stay as they were
        gone -= coords.keys()
        changed = {name: node for name, node in changed.items() if node.level == Level.STATIC}
    count = old.sizes.get(scope.context.series_dim, 0)
    changed = {  # what parts hold, and what all series share of that, is only among the stacks
        name: x
        for name, x in changed.items()
        if name not in scope.in_parts and (x.level == Level.STATIC or len(scope.value(x)) == count)
    }
    new = {name: as_variable(name, x) for name, x in changed.items() if None not in x.shape}
    gone |= changed.keys()
    sizes = {dim: size for each in new.values() for dim, size in each.sizes.items()}
    for name, variable in old.variables.items():
        if name not in gone and all(sizes.get(dim, n) == n for dim, n in variable.sizes.items()):
            new.setdefault(str(name), variable)
    dataset = xarray.Dataset(new, attrs=old.attrs).set_coords(new.keys() & {*coords, *old.coords})
    named = {name: values for program in programs for name, values in program.stored_arrays()}
    unchanged = {key: static.stack_of(key) for x in programs for key in x.unchanged_statics()}
    kept = {f"{kind}/{key}": values for key, (kind, values) in unchanged.items()}
    for name, values in (static.stacks | kept).items():
        if name in kept or not name.startswith(("series/", "lanes/")):
            named.setdefault(name, values)  # a reader's ops replace the build's scales
    attrs, varying = static.layout["variable_attrs"], static.layout["varying"]
    return Static.of(
        dataset, attrs, named, static.statistics, static.ragged, varying, static.joined
    )
