"""Icechunk repositories, at one snapshot of the branch `main`."""

import concurrent.futures
import functools
import os
from typing import Any, Self

from zarr.abc.store import RangeByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator, sync

from shardmill.basics.errors import ShardmillError
from shardmill.remote.icechunk_storage import storage_of
from shardmill.sources.formats.base import Candidate
from shardmill.sources.formats.indexed_zarr import ChunkIndex, IndexedZarr

_ASKED_AT_ONCE = 16


class IcechunkRepository(IndexedZarr):
    title = "Icechunk"
    endings = (".icechunk",)
    markers = ("refs/branch.main/ref.json", "snapshots/1CECHNKREP0F1RSTCMT0")

    @classmethod
    def open_if_own(cls, file: Candidate) -> Self | None:
        if file.marker not in cls.markers:
            return None
        try:
            import icechunk
        except ImportError:
            raise ShardmillError(
                f"source.path: {file.path} is an Icechunk repository, and icechunk is not "
                "installed: pip install 'shardmill[icechunk]'"
            ) from None
        if "ICECHUNK_LOG" not in os.environ:  # or it warns every reader of concurrent commits
            icechunk.set_logs_filter("error")
        function, arguments = storage_of(file.path, file.fs, file.name)
        repository = icechunk.Repository.open(getattr(icechunk, function)(**arguments))
        if (path := file.path.rstrip("/")) not in file.snapshots:
            file.snapshots[path] = repository.lookup_branch("main")
        return cls(file, _Snapshot(repository, file.snapshots[path]), "")


class _Snapshot(ChunkIndex):
    def __init__(self, repository: Any, snapshot: str) -> None:
        super().__init__()
        self._repository = repository
        self._session = repository.readonly_session(snapshot_id=snapshot)
        self.store = self._session.store

    def chunks(self, array: str) -> dict[str, object]:
        """A chunk's stamp is the snapshot since which it has been as it is."""
        oldest, written = self._history
        own = written.get(f"/{array}", {})
        places = collect_aiterator(self._session.chunk_coordinates(f"/{array}"))
        return {"/".join([array, "c", *map(str, at)]): own.get(at, oldest) for at in places}

    @functools.cached_property
    def _history(self) -> tuple[str, dict[str, dict[tuple[int, ...], str]]]:
        """The oldest snapshot, and by array and chunk the last of the later ones that wrote it."""
        ancestry = self._repository.ancestry(snapshot_id=self._session.snapshot_id)
        ids = [each.id for each in ancestry][::-1]
        # The first is empty. What expired snapshots wrote is in the second, but not in its diff.
        oldest, *later = ids[1:] or ids

        def diff(before: str, after: str) -> Any:
            return self._repository.diff(from_snapshot_id=before, to_snapshot_id=after)

        written: dict[str, dict[tuple[int, ...], str]] = {}
        with concurrent.futures.ThreadPoolExecutor(_ASKED_AT_ONCE) as pool:
            for snapshot, found in zip(later, pool.map(diff, [oldest, *later], later), strict=True):
                if getattr(found, "moved_nodes", None):  # as Icechunk 2 allows
                    oldest, written = snapshot, {}
                for array, places in found.updated_chunks.items():
                    written.setdefault(array, {}).update(
                        dict.fromkeys(map(tuple, places), snapshot)
                    )
        return oldest, written

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        span = RangeByteRequest(*slice(start, end).indices(self.size(path))[:2])
        return bytes(sync(self.store.get(path, default_buffer_prototype(), span)).to_bytes())

    def size(self, path: str) -> int:
        return int(sync(self.store.getsize(path)))
