"""The two ways to store kerchunk references. Each has Zarr's metadata, and a reference by key."""

import base64
import functools
import io
import json
import math
import posixpath
from typing import Any, NamedTuple

import numpy as np
from fsspec.implementations.reference import ReferenceFileSystem

_METADATA = (".zgroup", ".zarray", ".zattrs", "zarr.json")
_RECORDS_KEPT = 32


class Range(NamedTuple):
    url: str
    offset: int = 0
    size: int | None = None  # None for the whole file


def _reference(value: Any) -> bytes | Range:
    if isinstance(value, list):
        return Range(*value)
    content = value.encode() if isinstance(value, str) else value
    return base64.b64decode(content[7:]) if content.startswith(b"base64:") else bytes(content)


class JsonSet:
    def __init__(self, content: dict[str, Any]) -> None:
        # With simple templates, fsspec would pass over the references in `gen`.
        self._all = ReferenceFileSystem(content, fs={}, simple_templates=False).references
        keys = [key for key in self._all if posixpath.basename(key) in _METADATA]
        self.metadata = {key: _reference(self._all[key]) for key in keys}

    def get(self, key: str) -> bytes | Range | None:
        return _reference(self._all[key]) if key in self._all else None

    def of_array(self, array: str) -> dict[str, bytes | Range]:
        start = f"{array}/"
        own = (key for key in self._all if key.startswith(start) and key not in self.metadata)
        return {key: _reference(self._all[key]) for key in own}


class ParquetSet:
    """An array's references lie in C order, in files of `record_size` rows.

    fsspec's own reader takes a damaged file for absent chunks.
    """

    def __init__(self, content: dict[str, Any], fs: Any, root: str) -> None:
        self._fs, self._root, self._rows = fs, root, content["record_size"]
        self._entries = {
            key: json.loads(each) if isinstance(each, str) else each
            for key, each in content["metadata"].items()
            if posixpath.basename(key) in _METADATA
        }
        self.metadata = {key: json.dumps(each).encode() for key, each in self._entries.items()}
        self._record = functools.lru_cache(_RECORDS_KEPT)(self._read)

    def get(self, key: str) -> bytes | Range | None:
        array, _, place = key.rpartition("/")
        number = np.ravel_multi_index(tuple(map(int, place.split("."))), self._grid(array))
        record, row = divmod(int(number), self._rows)
        return self._record(array, record).get(row)

    def of_array(self, array: str) -> dict[str, bytes | Range]:
        grid, found = self._grid(array), {}
        for record in range(-(-math.prod(grid) // self._rows)):
            rows = self._record(array, record)
            numbers = np.fromiter(rows, np.int64) + record * self._rows
            places = np.transpose(np.unravel_index(numbers, grid)).tolist()
            for place, reference in zip(places, rows.values(), strict=True):
                found[f"{array}/{'.'.join(map(str, place))}"] = reference
        return found

    def _grid(self, array: str) -> list[int]:
        own = self._entries[f"{array}/.zarray"]
        return [-(-x // y) for x, y in zip(own["shape"], own["chunks"], strict=True)] or [1]

    def _read(self, array: str, record: int) -> dict[int, bytes | Range]:
        import pyarrow.parquet  # which takes a while

        try:
            content = self._fs.cat_file(f"{self._root}/{array}/refs.{record}.parq")
        except FileNotFoundError:  # none is written where all its chunks are absent
            return {}
        table = pyarrow.parquet.ParquetFile(io.BytesIO(content)).read(use_threads=False)
        found: dict[int, bytes | Range] = {}
        for number, row in enumerate(table.to_pylist()):
            if isinstance(raw := row.get("raw"), bytes):
                found[number] = raw
            elif isinstance(url := row.get("path"), str):
                found[number] = Range(url, row["offset"], row["size"] or None)
        return found
