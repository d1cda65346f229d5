"""Zarr stores: folders, zip files and object stores."""

import posixpath
from typing import Any

import xarray
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.local import LocalFileSystem

from shardmill.basics.errors import ShardmillError
from shardmill.remote.relay import Relay
from shardmill.sources.assembly import dataset_of
from shardmill.sources.formats.base import DECODING, OpenFile, Ranks, Store, Tree, natural_order


class ZarrStore(Tree):
    is_thread_safe = True
    may_lack_chunks = True

    def __init__(self, path: str, fs: Any, root: str, group: str | None) -> None:
        super().__init__(group)
        store: Any
        if isinstance(fs, LocalFileSystem):
            store = zarr.storage.LocalStore(root, read_only=True)
        elif "::" in path:  # a chain's inner file system is bound to fsspec's event loop
            own = AsyncFileSystemWrapper(fs, asynchronous=True)
            store = zarr.storage.FsspecStore(own, read_only=True, path=root)
        elif fs.async_impl:
            store = zarr.storage.FsspecStore(Relay(fs), read_only=True, path=root.rstrip("/"))
        else:
            store = zarr.storage.FsspecStore.from_mapper(fs.get_mapper(root), read_only=True)
        self._top = zarr.open_group(store, mode="r")
        if (
            "http" in fs.protocol
            and not self._top.metadata.consolidated_metadata
            and not any(self._top.keys())
        ):
            raise ShardmillError(
                f"source.path: {path} has no consolidated metadata, and a web server cannot list "
                "its arrays. Run `zarr.consolidate_metadata` on it, or give its gs:// or s3:// URL."
            )
        if group:
            if not isinstance(inner := self._top.get(group), zarr.Group):
                raise ShardmillError(f"source.group: {path} has no group {group!r}.")
            self._top = inner
        self._path, self._fs, self._root = path, fs, posixpath.join(root, group or "")

    def _find(self, part: str) -> Any:
        return self._top[part] if part else self._top

    def _members(self, part: str) -> tuple[Ranks, list[str]]:
        members = dict(self._find(part).members())
        ranks = {
            name: each.ndim
            for name, each in members.items()
            if isinstance(each, zarr.Array) and _dims(each) != [name]
        }
        return ranks, [name for name, each in members.items() if isinstance(each, zarr.Group)]

    def _open_group(self, part: str) -> OpenFile:
        # From the open group: by its path, each would read the whole store's metadata again.
        group = self._find(part)
        store = xarray.backends.ZarrStore(
            group, mode="r", use_zarr_fill_value_as_mask=group.metadata.zarr_format == 2
        )
        try:
            dataset = xarray.open_dataset(store, engine="store", **DECODING)
        except KeyError as error:
            if "dimension" not in str(error).lower():
                raise
            raise ShardmillError(
                f"source.path: the arrays in {self._path} have no dimension names, so their time "
                "axis is unknown. Add `dimension_names` (Zarr 3) or `_ARRAY_DIMENSIONS` (Zarr 2)."
            ) from None
        # A store lists its arrays in no fixed order, and channels are stacked in this one.
        ordered = sorted(dataset.variables.items(), key=lambda item: natural_order(str(item[0])))
        dataset = dataset_of(dict(ordered), dataset.coords, dataset.attrs)
        keys = {name: posixpath.join(part, str(name)) for name in dataset.variables}
        return OpenFile(dataset, Store(self._top, self._fs, self._root, keys))

    def close(self) -> None:
        """A store holds no file open."""


def _dims(array: Any) -> list[str]:
    named = getattr(array.metadata, "dimension_names", None)
    return list(named or array.attrs.get("_ARRAY_DIMENSIONS", ()))
