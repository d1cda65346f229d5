"""Kerchunk references: a Zarr store whose chunks are ranges of other files, the targets."""

import asyncio
import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import Any, Self

import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import cpu

from shardmill.basics import urls
from shardmill.basics.errors import ShardmillError
from shardmill.basics.processes import concurrently
from shardmill.remote.locating import locate_target, reason_of
from shardmill.sources.formats.base import Candidate
from shardmill.sources.formats.indexed_zarr import ChunkIndex, IndexedZarr
from shardmill.sources.formats.reference_sets import JsonSet, ParquetSet, Range
from shardmill.sources.stamps import hashed, stamp_of

_JSON = re.compile(
    rb'(?s)\s*\{.*("(refs|templates|gen)|\.z(group|attrs|array)|zarr\.json|/\d[\d.]*)"\s*:'
)


class References(IndexedZarr):
    title = "kerchunk references, as JSON or Parquet"
    endings = markers = ()  # most JSON is something else, and the folders have Zarr's marker

    @classmethod
    def open_if_own(cls, file: Candidate) -> Self | None:
        if _JSON.match(file.head):
            content = json.loads(file.fs.cat_file(file.name))
            return cls(file, _Targets(file, JsonSet(content)), "")
        if file.marker == ".zmetadata":
            root = file.name.rstrip("/")
            if "record_size" in (content := json.loads(file.fs.cat_file(f"{root}/.zmetadata"))):
                return cls(file, _Targets(file, ParquetSet(content, file.fs, root)), "")
        return None


class _Targets(ChunkIndex):
    """fsspec's own class gives Zarr what is left of a target that is cut short."""

    def __init__(self, file: Candidate, references: JsonSet | ParquetSet) -> None:
        super().__init__()
        self._path, self._options, self._references = file.path, file.options, references
        self._locate = functools.lru_cache(1024)(
            functools.partial(locate_target, origin=file.path, options=file.options)
        )
        self._listed: dict[str, tuple[int | None, list[str]]] = {}
        self.store = _Store(self, {x: self._whole(y) for x, y in references.metadata.items()})

    def chunks(self, array: str) -> dict[str, object]:
        references = self._references.of_array(array)
        new = {x.url for x in references.values() if isinstance(x, Range)} - self._listed.keys()
        located = {url: self._located(url) for url in sorted(new)}  # so that threads share clients
        self._listed |= zip(located, concurrently(self._list, list(located.items())), strict=True)
        return {key: self._stamp(each) for key, each in references.items()}

    def _list(self, target: tuple[str, tuple[Any, str]]) -> tuple[int | None, list[str]]:
        url, (fs, name) = target
        with self._reading(url):
            info = fs.info(name)
            return info.get("size"), stamp_of(fs, name, info)

    def _stamp(self, reference: bytes | Range) -> int | None:
        if isinstance(reference, bytes):
            return hashed(reference)
        url, offset, size = reference
        length, stamp = self._listed[url]
        if length is not None and offset + (size or 0) > length:
            raise self._failure(url, "it is cut short")
        return hashed(urls.public(url), offset, size, stamp) if stamp else None

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """None if there is no such reference."""
        reference = self._references.get(path)
        if not isinstance(reference, Range) or reference.size is None:
            return None if reference is None else self._whole(reference)[start:end]
        part = range(reference.offset, reference.offset + reference.size)[start:end]
        return self._whole(Range(reference.url, part.start, len(part)))

    def size(self, path: str) -> int:
        return getattr(self._references.get(path), "size", None) or len(self.cat_file(path) or b"")

    def _whole(self, reference: bytes | Range) -> bytes:
        if isinstance(reference, bytes):
            return reference
        url, offset, size = reference
        fs, name = self._located(url)
        with self._reading(url):
            span = {} if size is None else {"start": offset, "end": offset + size}
            content = bytes(fs.cat_file(name, **span))
        if size not in (None, len(content)):
            raise self._failure(url, "it is cut short")
        return content

    def _located(self, url: str) -> tuple[Any, str]:
        with self._reading(url):
            return self._locate(url)

    @contextlib.contextmanager
    def _reading(self, url: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the stores' clients share no type of error
            is_absent = isinstance(error, FileNotFoundError)
            why = "it does not exist" if is_absent else reason_of(error, self._options)
            raise self._failure(url, why) from None

    def _failure(self, url: str, why: str) -> ShardmillError:
        return ShardmillError(
            f"source.path: cannot read {url} ({why}), which {self._path} points to. Check that "
            "file and `source.storage_options`, or make the references again."
        )


class _Store(zarr.storage.MemoryStore):
    """It holds the metadata, and fetches the chunks."""

    def __init__(self, targets: _Targets, metadata: dict[str, bytes]) -> None:
        super().__init__({x: cpu.Buffer.from_bytes(y) for x, y in metadata.items()}, read_only=True)
        self._targets = targets

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        if not (key[-1].isdigit() or key.endswith("/c")):
            return await super().get(key, prototype, byte_range)
        span: tuple[int, ...] = ()
        match byte_range:
            case RangeByteRequest(start, end):
                span = start, end
            case OffsetByteRequest(offset):
                span = (offset,)
            case SuffixByteRequest(suffix):
                span = (-suffix,)
        content = await asyncio.to_thread(self._targets.cat_file, key, *span)
        return None if content is None else prototype.buffer.from_bytes(content)
