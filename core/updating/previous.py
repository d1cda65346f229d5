"""The version that a build comes after."""

import dataclasses
from typing import Self

import pydantic
import zstandard

from shardmill.basics.errors import DamagedDatasetError
from shardmill.sources.catalog import Catalog
from shardmill.store.folders import Folder
from shardmill.store.history import History
from shardmill.store.manifest import Manifest
from shardmill.store.static import Static


@dataclasses.dataclass(frozen=True)
class Previous:
    folder: Folder
    manifest: Manifest
    history: History
    static: Static

    @classmethod
    def of(cls, folder: Folder, manifest: Manifest) -> Self | None:
        """None if it cannot be built upon."""
        if manifest.history is None:
            return None
        try:
            history = History.from_bytes(folder.read(manifest.history))
            return cls(folder, manifest, history, Static.from_bytes(folder.read(manifest.static)))
        except (DamagedDatasetError, pydantic.ValidationError, zstandard.ZstdError):
            return None

    def numbered_as_before(self, catalog: Catalog) -> Catalog:
        """Keeps the numbers that are in an `_id` as they were first given.

        An archive that drops its oldest steps still counts its steps from the first that it had.
        """
        catalog = as_first_seen(catalog, self.history.series)
        timeline, times = catalog.first.timeline, self.static.named("times")
        if len(catalog.members) > 1 or times.ndim > 1:
            return catalog
        found = self.static.named("steps")[times == timeline.times[0]]
        if not found.any():
            return catalog
        steps, origin = timeline.steps + found[0], self.manifest.ids.origin
        return catalog.with_first(
            timeline=dataclasses.replace(timeline, steps=steps, origin=origin)
        )

    def damaged(self) -> frozenset[str]:
        """Its files that are absent, or have another size. Only `verify` reads them."""
        sizes = {name: info["size"] for name, info in self.folder.files_in("data").items()}
        return frozenset(x.path for x in self.manifest.files() if sizes.get(x.path) != x.size)


def as_first_seen(catalog: Catalog, names: list[str]) -> Catalog:
    """With the series that `names` has first, in that order, if it still has them all."""
    own = catalog.series_names()
    places = {name: number for number, name in enumerate(own)}
    if own[: len(names)] == names or len(places) < len(own) or not places.keys() >= set(names):
        return catalog
    return catalog.reordered([places.pop(name) for name in names] + list(places.values()))
