"""Keeps the numbers that are in an `_id` as they were first given."""

import dataclasses

import numpy as np

from shardmill.arithmetic.runs import as_slice
from shardmill.sources.axis import Axis
from shardmill.sources.catalog import Collection, Trajectories
from shardmill.sources.member import Source
from shardmill.sources.stamps import hashed
from shardmill.store.manifest import Manifest
from shardmill.store.static import Static


def series_names(collection: Collection) -> list[str]:
    """Of the trajectories, or along the first series dimension: only there can series be added."""
    if isinstance(collection, Trajectories):
        return [member.name for member in collection.members]
    source = collection.first
    if not source.series_dims:
        return []
    first, *others = (Axis.of(source.dataset, dim).values.tolist() for dim in source.series_dims)
    inner = f" {hashed(others)}" if others else ""
    return [f"{label}{inner}" for label in first]


def as_first_seen(collection: Collection, names: list[str]) -> Collection:
    """With the series that `names` has first, in that order, if it still has them all."""
    own = series_names(collection)
    places = {name: number for number, name in enumerate(own)}
    if own[: len(names)] == names or len(places) < len(own) or not places.keys() >= set(names):
        return collection
    order = [places.pop(name) for name in names] + list(places.values())
    if not isinstance(collection, Trajectories):
        return dataclasses.replace(collection, members=[_reordered(collection.first, order)])
    numbers = {old: new for new, old in enumerate(order)}
    members = [collection.members[old] for old in order]
    for number, member in enumerate(members):
        member.first_series = number
    claims = {
        split: dict(sorted((numbers[old], rows) for old, rows in claimed.items()))
        for split, claimed in collection.claims.items()
    }
    return Trajectories(members, collection.warnings, claims)


def _reordered(source: Source, order: list[int]) -> Source:
    dim, indexers = source.series_dims[0], source.recipe.indexers
    chosen = np.r_[indexers.get(dim, slice(0, len(order)))]
    recipe = dataclasses.replace(source.recipe, indexers=indexers | {dim: as_slice(chosen[order])})
    return dataclasses.replace(source, recipe=recipe)


def from_first_origin(collection: Collection, manifest: Manifest, static: Static) -> Collection:
    """An archive that drops its oldest steps still counts its steps from the first that it had."""
    if isinstance(collection, Trajectories) or static.named("times").ndim > 1:
        return collection
    source, times = collection.first, static.named("times")
    timeline, row = source.timeline, int(times.searchsorted(source.timeline.times[0]))
    if (
        row == len(times)
        or times[row] != timeline.times[0]
        or not (skipped := static.named("steps")[row])
    ):
        return collection
    timeline = dataclasses.replace(
        timeline, steps=timeline.steps + skipped, origin=manifest.ids.origin
    )
    return dataclasses.replace(collection, members=[dataclasses.replace(source, timeline=timeline)])
