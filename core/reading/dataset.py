"""A stored dataset."""

import functools
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from shardmill.basics.errors import ShardmillError, suggest
from shardmill.reading import tables
from shardmill.reading.readers import reader_of
from shardmill.reading.shards import StoredVersion
from shardmill.reading.split import Split
from shardmill.reading.views import StoredView
from shardmill.store.folders import Folder, open_folder
from shardmill.store.manifest import Manifest

if TYPE_CHECKING:
    import xarray


class UnknownSplitError(ShardmillError, KeyError):
    __str__ = ValueError.__str__


def open_dataset(
    path: str | os.PathLike[str],
    version: int | None = None,
    *,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str = "20GB",
) -> "Dataset":
    """Opens the dataset at a build's `output.path`: its current version, or an earlier one.

    `cache` is a local folder for copies of a remote dataset's files, up to `cache_size` in all.

        split = shardmill.open_dataset("out/")["train"]
        split[0]["t2m"].shape  # (steps, lat, lon)
    """
    manifest = (folder := open_folder(path)).manifest(version)
    if cache is not None:
        from shardmill.reading.caching import with_cache

        folder = with_cache(folder, manifest.files(), cache, cache_size)
    return Dataset(folder, manifest)


class Dataset(Mapping[str, Split]):
    """One version of a stored dataset: a mapping from names to splits."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._stored = StoredVersion(folder, self._manifest)
        self._splits = {x: Split(StoredView(reader_of(self._stored, x))) for x in manifest.splits}

    @property
    def version(self) -> int:
        return self._manifest.version

    @property
    def splits(self) -> list[str]:
        return list(self._splits)

    @functools.cached_property
    def static(self) -> "xarray.Dataset":
        """The variables without a time axis, the coordinates and the source's attributes."""
        from shardmill.basics.dates import with_dates

        return with_dates(self._stored.static.undecoded())

    @property
    def statistics(self) -> dict[str, dict[str, Any]]:
        """By variable: mean, std, min, max, count, missing, diff_mean and diff_std.

        They are in the source's units. Each is a number, or an array over the dimensions that
        `statistics.per` keeps. A dataset that was built without statistics has none. Where the ops
        use statistics after `log1p`, those follow as log1p_mean, log1p_std and so on.
        """
        if not (stored := self._stored.static.statistics):
            return {}
        return {
            variable: {name: values.copy()[()] for name, values in stored.shown(variable).items()}
            for variable in stored.values
        }

    def __getitem__(self, name: str) -> Split:
        if name not in self._splits:
            raise UnknownSplitError(
                f"{self._folder.location}: has no split {name!r}. {suggest(name, self._splits)}"
            )
        return self._splits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}: {len(split):,}" for name, split in self.items())
        return f"<shardmill.Dataset {self._folder.location}, version {self.version} ({counts})>"

    def _repr_html_(self) -> str:
        title = f"shardmill.Dataset {self._folder.location}, version {self.version}"
        manifest = self._manifest
        return tables.page(f"{title}, built {manifest.created}", manifest, manifest.splits)
