"""Statistics that are taken from another dataset."""

import dataclasses

import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.sources.catalog import Catalog
from shardmill.sources.opening.agreement import are_same_units
from shardmill.store.folders import open_folder
from shardmill.store.static import Static
from shardmill.store.statistics import Statistics


def borrow_statistics(path: str, catalog: Catalog) -> Statistics:
    """They must be in the same units, and on the same labels of each kept dimension."""
    try:
        folder = open_folder(path)
        manifest = folder.manifest()
        static = Static.from_bytes(folder.read(manifest.static))
    except ShardmillError as error:
        raise ShardmillError(f"statistics.from: {error}") from None
    if static.statistics is None:
        raise ShardmillError(f"statistics.from: {path} has none. Build it with `statistics: true`.")
    theirs, ours, statistics = static.undecoded(), catalog.static.dataset, static.statistics
    member = catalog.first
    for name in catalog.owners.keys() - statistics.dims.keys():
        if catalog.variable(name).dtype.kind in "biuf":
            raise ShardmillError(f"statistics.from: {path} has no statistics of `{name}`.")
    names = [
        name for name in statistics.dims if name in (*member.dataset.variables, *catalog.owners)
    ]
    for name in names:
        attrs = static.layout["variable_attrs"][name], catalog.variable(name).attrs
        units = {str(each["units"]).strip() for each in attrs if "units" in each}
        if not are_same_units(units):
            raise ShardmillError(
                f"statistics.from: `{name}` has other units in {path} "
                f"({' and '.join(sorted(units))})."
            )
        sizes = catalog.step_shape(name) | {catalog.series_dim: catalog.series_count}
        for dim, size in zip(
            statistics.dims[name], statistics.values[name]["mean"].shape, strict=True
        ):
            labelled = dim in theirs.coords and dim in ours.coords
            if sizes.get(dim) != size or (
                labelled and not _same(theirs[dim].values, ours[dim].values)
            ):
                raise ShardmillError(
                    f"statistics.from: those of `{name}` in {path} are per `{dim}`, which differs "
                    "in this source. Select the same labels, in the same order."
                )
    ticks = (manifest.time.units, manifest.time.step)
    same_step = ticks == (member.timeline.axis.units or None, float(member.timeline.step))
    return dataclasses.replace(
        statistics,
        lag=statistics.lag if same_step else 0,
        lags={name: lag * same_step for name, lag in statistics.lags.items() if name in names},
        dims={name: statistics.dims[name] for name in names},
        values={name: statistics.values[name] for name in names},
        spare=[name for name in statistics.spare if name in names],
        histograms={},  # they would pass for this source's
    )


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    if {first.dtype.kind, second.dtype.kind} <= set("iuf"):
        return bool(np.allclose(first, second, 2e-7, 0))
    return bool(np.array_equal(first.astype(str), second.astype(str)))
