"""The keys of a split's examples, before any op."""

import numpy as np

from shardmill.arithmetic.patches import Patches
from shardmill.planning.matching import Links
from shardmill.planning.windows import Window
from shardmill.sources.catalog import Catalog
from shardmill.store.lanes import PATCH
from shardmill.store.schema import ISSUED, Feature, Schema


def _feature(
    name: str, catalog: Catalog, patches: Patches, leading: dict[str, int | None], **more: object
) -> Feature:
    sizes = leading | {dim: n for dim, n in catalog.step_shape(name).items() if dim != PATCH}
    sizes |= {dim: size for dim, size in patches.sizes.items() if dim in sizes}
    stored, link = catalog.variable(name).dtype, catalog.links.get(catalog.owners.get(name, ""))
    if link and link.alignment and link.alignment.align == "linear":
        stored = np.result_type(stored, np.float32)
    dtype = "str" if stored.kind in "OSUT" else stored.name
    return Feature(
        dtype=dtype, shape=tuple(sizes.values()), dims=tuple(sizes), variable=name, **more
    )


def step_feature(name: str, catalog: Catalog, patches: Patches) -> Feature:
    """As a window of one step has it, or as a part has a static variable."""
    if name in catalog.owners:
        return _feature(name, catalog, patches, {catalog.dim: 1}, offsets=(0,))
    per_patch = name in catalog.per_patch(patches)
    per_series = name in catalog.static.per_series or not per_patch
    return _feature(name, catalog, patches, {}, per_series=per_series, per_patch=per_patch)


def issued_keys(window: Window, links: Links) -> Schema:
    runs = (x for x in window.joined if (own := links[x].alignment) and own.issued is not None)
    return {ISSUED + name: Feature(dtype="int64") for name in runs}


def source_schema(windows: dict[int, Window], catalog: Catalog, patches: Patches) -> Schema:
    longest = max(windows.values(), key=lambda window: window.size)
    varies = any(window.size != longest.size for window in windows.values())
    schema = {}
    for part in longest.all_parts:
        steps = {part.prefix + catalog.dim: None if varies else len(part.offsets)}
        for name in sorted(part.variables, key=longest.is_static):
            schema[part.prefix + name] = (
                step_feature(name, catalog, patches)
                if longest.is_static(name)
                else _feature(name, catalog, patches, steps, offsets=part.offsets.tolist())
            )
    schema |= {x: step_feature(x, catalog, patches) for x in catalog.in_each_example(patches)}
    if patches.pads:
        shape, dims = tuple(patches.sizes.values()), tuple(patches.sizes)
        schema["_inside"] = Feature(dtype="bool", shape=shape, dims=dims, per_patch=True)
    scalars = ["_id", "_time", *["_series"] * bool(catalog.series_dim), *["_patch"] * bool(patches)]
    return (
        schema
        | dict.fromkeys(scalars, Feature(dtype="int64"))
        | issued_keys(longest, catalog.links)
    )
