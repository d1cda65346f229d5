"""What a build stores once, before its ops and after them."""

import numpy as np
import xarray

from shardmill.ops.graph import Level, Node
from shardmill.ops.program import Program, named_dims
from shardmill.sources.source import Source
from shardmill.store.static import Static
from shardmill.store.statistics import Statistics


def before_ops(
    source: Source, fills: dict[str, np.ndarray], statistics: Statistics | None
) -> Static:
    static = source.static()
    for name in fills.keys() & static.variables.keys():
        values = static.variables[name].values
        filled = np.where(np.isnan(values), fills[name].astype(values.dtype), values)
        static[name] = static.variables[name].copy(data=filled)
    named = {f"series/{name}": static[name].values for name in source.per_series()}
    attrs = {str(name): each.attrs for name, each in source.dataset.variables.items()}
    return Static.of(static, attrs, named | {"times": source.timeline.times}, statistics)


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

    new = {name: as_variable(name, node) for name, node in (variables | coords).items()}
    sizes = {dim: size for each in new.values() for dim, size in each.sizes.items()}
    for name, variable in old.variables.items():
        if name not in gone and all(sizes.get(dim, n) == n for dim, n in variable.sizes.items()):
            new.setdefault(str(name), variable)
    dataset = xarray.Dataset(new, attrs=old.attrs).set_coords(new.keys() & {*coords, *old.coords})
    named = {name: values for program in programs for name, values in program.stored_arrays()}
    named["times"] = static.named("times")
    return Static.of(dataset, static.layout["variable_attrs"], named, static.statistics)
