"""Zarr stores whose chunks are entries of an index, and no files under their own names."""

import abc
from typing import Any

import fsspec
import xarray

from shardmill.sources.formats.chunk_lists import Chunks
from shardmill.sources.formats.zarr_store import ZarrStore
from shardmill.sources.stamps import ChunkStamps, hashed


class ChunkIndex(fsspec.AbstractFileSystem):
    """As much of a file system as `zarr_chunks.py` asks of one."""

    cachable = False
    store: Any  # for Zarr

    @abc.abstractmethod
    def chunks(self, array: str) -> dict[str, object]:
        """By key: what changes whenever the chunk does, or None if that is unknown."""

    def find(self, path: str, **_: Any) -> dict[str, dict[str, Any]]:
        return {key: {"ETag": stamp} for key, stamp in self.chunks(path).items()}


class IndexedZarr(ZarrStore):
    points_to_files = True

    def _zarr_store(self, path: str, fs: ChunkIndex, root: str) -> Any:
        return fs.store

    def _stamps(self, array: Any, variable: xarray.Variable, listed: Chunks | None) -> ChunkStamps:
        """An index may give the same chunks other codecs."""
        stamps = super()._stamps(array, variable, listed)
        metadata = array.metadata.to_dict()
        coding = [metadata.get(key) for key in ("codecs", "compressor", "filters", "order")]
        return stamps._replace(decoding=stamps.decoding and hashed(stamps.decoding, coding))
