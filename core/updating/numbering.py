"""Keeps the numbers that are in an `_id` as they were first given."""

import dataclasses

from shardmill.sources.catalog import Catalog
from shardmill.store.manifest import Manifest
from shardmill.store.static import Static


def as_first_seen(catalog: Catalog, names: list[str]) -> Catalog:
    """With the series that `names` has first, in that order, if it still has them all."""
    own = catalog.series_names()
    places = {name: number for number, name in enumerate(own)}
    if own[: len(names)] == names or len(places) < len(own) or not places.keys() >= set(names):
        return catalog
    return catalog.reordered([places.pop(name) for name in names] + list(places.values()))


def from_first_origin(catalog: Catalog, manifest: Manifest, static: Static) -> Catalog:
    """An archive that drops its oldest steps still counts its steps from the first that it had."""
    if len(catalog.members) > 1 or static.named("times").ndim > 1:
        return catalog
    timeline, times = catalog.first.timeline, static.named("times")
    row = int(times.searchsorted(timeline.times[0]))
    if (
        row == len(times)
        or times[row] != timeline.times[0]
        or not (skipped := static.named("steps")[row])
    ):
        return catalog
    timeline = dataclasses.replace(
        timeline, steps=timeline.steps + skipped, origin=manifest.ids.origin
    )
    return catalog.with_first(timeline=timeline)
