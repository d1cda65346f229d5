"""TFRecord files with one `tf.train.SequenceExample` per trajectory, read without TensorFlow."""

import contextlib
import dataclasses
import functools
import json
import math
import posixpath
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import xarray
from xarray.core.indexing import IndexingSupport

from shardmill.basics.errors import ShardmillError
from shardmill.basics.graphs import CONTEXT
from shardmill.basics.wire import MalformedError, Wire
from shardmill.sources.assembly import LazyArray, lazy_variable
from shardmill.sources.formats.base import Candidate, Parts, SourceFormat
from shardmill.store import checksums
from shardmill.store.records import FOOTER, HEADER

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
_HELD_RECORDS = 4


def _has_checksum(data: Any, stored: bytes) -> bool:
    return checksums.masked(checksums.crc(data)).to_bytes(4, "little") == stored


def _is_header(header: bytes) -> bool:
    return _has_checksum(header[:8], header[8:])


@dataclasses.dataclass(frozen=True)
class _Metadata:
    dim: int
    context: int | None


class SequenceExamples(SourceFormat):
    """A part is `number@offset`, so that a worker need not walk the records before it."""

    title = "TFRecord of SequenceExample"
    endings = (".tfrecord", ".tfrecords")
    is_thread_safe = True

    def __init__(self, path: str, fs: Any, name: str) -> None:
        super().__init__()
        self.path, self._fs, self._name, self.size = path, fs, name, fs.size(name)

    @classmethod
    def open_if_own(cls, file: Candidate) -> Self | None:
        is_named = ".tfrecord" in posixpath.basename(file.name) and not file.marker
        is_own = is_named or _is_header(file.head[:HEADER])
        return cls(file.path, file.fs, file.name) if is_own else None

    def fetch(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        return bytes(self._fs.cat_file(self._name, start=start, end=stop)) if start < stop else b""

    @functools.cached_property
    def metadata(self) -> _Metadata:
        name = posixpath.join(posixpath.dirname(self._name), "metadata.json")
        try:
            content = json.loads(self._fs.cat_file(name))
        except FileNotFoundError:
            raise ShardmillError(
                f"source.path: {self.path} has no metadata.json beside it, which gives the `dim` "
                "of its positions. Put it there."
            ) from None
        except ValueError as error:
            raise ShardmillError(f"source.path: {name} is no JSON ({error}). Mend it.") from None
        dim = content.get("dim") if isinstance(content, dict) else None
        if type(dim) is not int or dim < 1:
            raise ShardmillError(
                f"source.path: {name} must give `dim`, the number of values in one position, "
                "such as 2 or 3. Add it."
            )
        mean = content.get("context_mean")
        return _Metadata(dim, None if mean is None else len(mean) if isinstance(mean, list) else 1)

    def parts(self) -> Parts:
        parts: dict[str, str] = {}
        offset = 0
        while offset < self.size:
            number = len(parts)
            parts[f"[{number}]"] = f"{number}@{offset}"
            offset = _Record(self, number, offset).span.stop + FOOTER
        return Parts(parts)

    def open_part(self, part: str) -> xarray.Dataset:
        if not part:
            raise ShardmillError(
                f"source.path: {self.path} is a TFRecord file, where each record is a trajectory. "
                "Set `source.trajectories: true`."
            )
        return _Record(self, *map(int, part.split("@"))).dataset()

    def close(self) -> None:
        _checked.cache_clear()


@dataclasses.dataclass(frozen=True)
class _Steps:
    """A feature list whose steps are of one size. Each step's values end its row."""

    span: range
    count: int
    value_bytes: int


class _Record:
    def __init__(self, file: SequenceExamples, number: int, offset: int) -> None:
        self._file, self._name, self._wire = file, f"{file.path}[{number}]", Wire(file.fetch)
        self._lock = threading.Lock()
        header = self._wire.read(range(offset, offset + HEADER))
        if len(header) == HEADER and not _is_header(header):
            if not offset and header.startswith(b"\x1f\x8b"):
                raise ShardmillError(f"source.path: {file.path} is compressed. Unpack it first.")
            raise self._damaged("its length does not match its checksum")
        start = offset + HEADER
        self.span = range(start, start + int.from_bytes(header[:8], "little"))
        if self.span.stop + FOOTER > file.size:
            raise self._damaged("it is cut short")

    def _damaged(self, how: str) -> ShardmillError:
        return ShardmillError(
            f"source.path: the trajectory {self._name} is damaged: {how}. Fetch the file again."
        )

    def _unfit(self, what: str) -> ShardmillError:
        self.checked_bytes()  # damage is the likelier cause, and has another remedy
        return ShardmillError(
            f"source.path: the trajectory {self._name} {what}. Check how the record was written, "
            "and that the metadata.json beside the file belongs to it."
        )

    @contextlib.contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except MalformedError:
            raise self._unfit("is no tf.train.SequenceExample") from None

    def checked_bytes(self) -> np.ndarray:
        data = np.frombuffer(self._file.fetch(self.span.start, self.span.stop + FOOTER), np.uint8)
        if not _has_checksum(data[:-FOOTER], data[-FOOTER:].tobytes()):
            raise self._damaged("its content does not match its checksum")
        return data

    def dataset(self) -> xarray.Dataset:
        metadata, wire = self._file.metadata, self._wire
        with self._parsing():
            context = wire.mapping(wire.field(self.span, 1))
            key = self._key(context.get("key", range(0)))
            static = {
                name: self._integers(name, context[name])
                for name in ("particle_type", "senders", "receivers")
                if name in context
            }
            lists = wire.mapping(wire.field(self.span, 2))
            needed = ["position"] if metadata.context is None else ["position", CONTEXT]
            if absent := {"particle_type"} - static.keys() or set(needed) - lists.keys():
                raise self._unfit(f"has no `{min(absent)}`")
            steps = {name: self._steps(name, lists[name]) for name in needed}
        ends = [static[name].size if name in static else None for name in ("senders", "receivers")]
        if ends[0] != ends[1]:
            raise self._unfit(f"has {ends[0] or 0:,} `senders` and {ends[1] or 0:,} `receivers`")
        sizes = {"node": static["particle_type"].size, "dim": metadata.dim}
        data = {"position": self._timed("position", steps["position"], sizes)} | static
        if metadata.context is not None:
            if steps[CONTEXT].count != steps["position"].count:
                raise self._unfit(
                    f"has {steps['position'].count:,} steps of `position` and "
                    f"{steps[CONTEXT].count:,} of `{CONTEXT}`"
                )
            data[CONTEXT] = self._timed(CONTEXT, steps[CONTEXT], {"context": metadata.context})
        return xarray.Dataset(data | {"key": xarray.Variable((), key)})

    def _key(self, feature: range) -> np.ndarray:
        value = self._wire.number(self._wire.field(feature, _INT64_LIST), 1)
        return np.array(value % 2**64, np.uint64).astype(np.int64)

    def _values(self, name: str, feature: range) -> list[range]:
        if any(self._wire.field(feature, kind) for kind in (_FLOAT_LIST, _INT64_LIST)):
            raise self._unfit(f"has `{name}` as a list of numbers, not as raw bytes")
        return list(self._wire.fields(self._wire.field(feature, _BYTES_LIST), 1))

    def _integers(self, name: str, feature: range) -> xarray.Variable:
        spans = self._values(name, feature)
        count, rest = divmod(sum(map(len, spans)), 8)
        if rest:
            raise self._unfit(f"has `{name}` of {count * 8 + rest:,} bytes, which are no int64s")

        def read(key: tuple[Any, ...]) -> np.ndarray:
            return np.frombuffer(b"".join(map(Wire(self._file.fetch).read, spans)), "<i8")[key]

        return _lazy({"node" if name == "particle_type" else "edge": count}, np.dtype("<i8"), read)

    def _steps(self, name: str, span: range) -> _Steps:
        """From the first step alone. A read checks that the others are like it."""
        if not span:
            return _Steps(span, 0, 0)
        first = self._wire.field(span, 1)
        values, row = self._values(name, first), first.stop - span.start
        if row <= 0 or len(values) > 1 or (values and values[0].stop != first.stop):
            raise self._unfit(f"does not have `{name}` as one string of bytes per step")
        if len(span) % row:
            raise self._unfit(f"has steps of `{name}` that differ in size")
        return _Steps(span, len(span) // row, sum(map(len, values)))

    def _timed(self, name: str, steps: _Steps, sizes: dict[str, int]) -> xarray.Variable:
        count = math.prod(sizes.values())
        if steps.count and steps.value_bytes not in (4 * count, 8 * count):
            shape = ", ".join(f"{dim} {size:,}" for dim, size in sizes.items())
            raise self._unfit(
                f"has {steps.value_bytes:,} bytes in a step of `{name}`, which fits neither "
                f"float32 nor float64 ({shape})"
            )
        dtype = np.dtype("<f4" if steps.value_bytes == 4 * count else "<f8")

        def read(key: tuple[Any, ...]) -> np.ndarray:
            if name == "position":
                with self._lock:  # threads that want one record wait for one read
                    data = _checked(self)[steps.span.start - self.span.start :][: len(steps.span)]
            else:
                data = np.frombuffer(self._file.fetch(steps.span.start, steps.span.stop), np.uint8)
            rows = data.reshape(steps.count, -1)
            framing, values = np.split(rows, [rows.shape[1] - steps.value_bytes], axis=1)
            if (framing != framing[0]).any():
                raise self._unfit(f"has steps of `{name}` that differ in size")
            return np.array(values.view(dtype).reshape(steps.count, *sizes.values())[key])

        return _lazy({"time": steps.count} | sizes, dtype, read)


# The blocks of a long trajectory follow each other, and each needs the whole record's checksum.
_checked = functools.lru_cache(_HELD_RECORDS)(_Record.checked_bytes)


def _lazy(
    sizes: dict[str, int], dtype: np.dtype, read: Callable[..., np.ndarray]
) -> xarray.Variable:
    array = LazyArray(tuple(sizes.values()), dtype, read, IndexingSupport.BASIC)
    return lazy_variable(tuple(sizes), array)
