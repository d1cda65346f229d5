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
from shardmill.updating import numbering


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
        catalog = numbering.as_first_seen(catalog, self.history.series)
        return numbering.from_first_origin(catalog, self.manifest, self.static)

    def damaged(self) -> frozenset[str]:
        """Its files that are absent, or have another size. Only `verify` reads them."""
        sizes = {name: info["size"] for name, info in self.folder.files_in("data").items()}
        return frozenset(x.path for x in self.manifest.files() if sizes.get(x.path) != x.size)
