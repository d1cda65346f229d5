"""Decodes plain Zarr chunks straight into their place. Zarr itself would copy each twice."""

import asyncio
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numcodecs
import numpy as np
from zarr.codecs import BytesCodec
from zarr.core.sync import sync

_CODECS = {"blosc": numcodecs.Blosc, "zstd": numcodecs.Zstd, "gzip": numcodecs.GZip}
_AT_ONCE, _AT_ONCE_BYTES = 16, 64 * 2**20
_Share = tuple[int, slice, slice]  # along one axis: a chunk, what is wanted of it, and where to


@dataclasses.dataclass(frozen=True)
class PlainArray:
    """Numbers in C order, with at most one compressor, and without shards or filters."""

    array: Any
    stored: np.dtype
    compressor: Any

    @classmethod
    def of(cls, array: Any) -> Self | None:
        if array.dtype.kind not in "iuf" or not array.ndim:
            return None
        if (metadata := array.metadata).zarr_format == 2:
            is_plain = metadata.order == "C" and not metadata.filters
            return cls(array, array.dtype, metadata.compressor) if is_plain else None
        first, *rest = metadata.codecs
        names = [each.to_dict()["name"] for each in rest]
        if type(first) is not BytesCodec or names[1:] or set(names) - _CODECS.keys():
            return None
        form: Any = first.to_dict().get("configuration", {})
        order = ">" if form.get("endian") == "big" else "<"
        return cls(array, array.dtype.newbyteorder(order), _CODECS[names[0]]() if names else None)

    def read(self, key: tuple[Any, ...], out: np.ndarray) -> bool:
        """False unless the key is a box within the array."""
        ends = zip(key, self.array.shape, strict=True)
        if not all(isinstance(at, slice) and at.stop <= size for at, size in ends):
            return False
        shape = self.array.chunks
        chunks = itertools.product(*map(_shares, key, shape))
        count = _AT_ONCE_BYTES // (math.prod(shape) * self.stored.itemsize)
        while batch := list(itertools.islice(chunks, max(1, min(count, _AT_ONCE)))):
            places, wanted, targets = zip(*(zip(*x, strict=True) for x in batch), strict=True)
            for content, own, target in zip(self._contents(places), wanted, targets, strict=True):
                if content is None:
                    out[target] = 0 if self.array.fill_value is None else self.array.fill_value
                else:
                    self._decode(content.as_numpy_array(), own, out[target])
        return True

    def _contents(self, places: tuple[tuple[int, ...], ...]) -> Iterable[Any]:
        paths = [self.array.store_path / self.array.metadata.encode_chunk_key(x) for x in places]
        if getattr(store := self.array.store, "is_local", False):  # then a thread is no gain
            return (store.get_now(each.path) for each in paths)

        async def fetch() -> list[Any]:
            return await asyncio.gather(*(each.get() for each in paths))

        return sync(fetch())

    def _decode(self, content: np.ndarray, wanted: tuple[slice, ...], out: np.ndarray) -> None:
        shape = self.array.chunks
        is_whole = out.shape == shape and out.dtype == self.stored and out.flags.c_contiguous
        # Bytes 4 to 7 of Blosc's header say how many it will fill.
        is_blosc = isinstance(self.compressor, numcodecs.Blosc)
        if is_whole and is_blosc and int.from_bytes(content[4:8].tobytes(), "little") == out.nbytes:
            self.compressor.decode(content, out)
            return
        raw = self.compressor.decode(content) if self.compressor else content
        values = numcodecs.compat.ensure_contiguous_ndarray(raw).view(np.uint8)
        out[...] = values.view(self.stored).reshape(shape)[wanted]


def _shares(at: slice, length: int) -> Iterator[_Share]:
    for number in range(at.start // length, -(-at.stop // length)):
        first = number * length
        start, stop = max(at.start, first), min(at.stop, first + length)
        yield number, slice(start - first, stop - first), slice(start - at.start, stop - at.start)
