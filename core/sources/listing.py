"""What listings say of a source's files and chunks, row by row: what may have changed."""

import dataclasses
import hashlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.sources.files import Files, stamp_of
from shardmill.sources.lazy import Piece, whereabouts
from shardmill.sources.timeline import Timeline
from shardmill.store import checksums

UNKNOWN = 0
_DECODING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "dtype", "_Unsigned")


def hashed(*facts: object) -> int:
    """Above 0, and small enough for any JSON reader."""
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=6).digest()) + 1


@dataclasses.dataclass(frozen=True)
class Stamps:
    """Of one variable: runs of rows that have one stamp."""

    starts: Ints
    values: Ints

    @classmethod
    def of(cls, by_row: Ints) -> "Stamps":
        starts = np.flatnonzero(np.diff(by_row, prepend=-1))
        return cls(starts, by_row[starts])

    def labelled(self, chosen: int, labels: Ints) -> "Stamps":
        """A corrected coordinate gives a time or a label other values, from the same chunks.

        So each stamp also covers which cells were `chosen`, and the `labels` of its rows.
        """
        runs = zip(self.values.tolist(), np.split(labels, self.starts[1:]), strict=True)
        values = [stamp and hashed(stamp, chosen, checksums.crc(own)) for stamp, own in runs]
        return Stamps(self.starts, np.array(values, np.int64))

    def runs(self, rows: slice) -> Iterator[tuple[slice, int]]:
        first, stop = self.starts.searchsorted([rows.start + 1, rows.stop]).tolist()
        edges = [rows.start, *self.starts[first:stop].tolist(), rows.stop]
        stamps = self.values[first - 1 : stop].tolist()
        return zip(map(slice, edges, edges[1:]), stamps, strict=True)

    def over(self, rows: slice) -> int:
        stamps = [stamp for _, stamp in self.runs(rows)]
        return stamps[0] if len(stamps) == 1 else UNKNOWN not in stamps and hashed(stamps)


@dataclasses.dataclass(frozen=True)
class Listing:
    variables: dict[str, Stamps]
    whole: int  # changes with any file or chunk that the source draws on, static ones included


class Lister:
    """Lists each file and each Zarr array once."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._arrays: dict[
            tuple[str, str, Hashable], tuple[int, Any, dict[tuple[int, ...], int]]
        ] = {}

    def listing(
        self,
        raw: xarray.Dataset,
        dataset: xarray.Dataset,
        indexers: Mapping[str, slice | Ints],
        places: list[tuple[str, str]],
        timeline: Timeline,
    ) -> Listing:
        """`dataset` is what `indexers` choose of `raw`, whose files and parts are `places`."""
        whole, variables = self.whole(raw, places), {}
        dim = timeline.axis.dim
        for name, data in dataset.data_vars.items():
            if dim not in data.dims:
                continue
            # After `prepare`, any step may depend on any file.
            by_row, rows = np.full(data.sizes[dim], whole, np.int64), timeline.source_rows
            if found := whereabouts(data.variable, dim):
                pieces, numbers, rows = found
                edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
                for own in map(slice, edges, edges[1:]):
                    by_row[own] = self._of_rows(pieces[numbers[own.start]], dim, rows[own])
            chosen = [(x, np.r_[indexers.get(str(x), -1)].tolist()) for x in data.dims if x != dim]
            labels = np.stack([rows, timeline.times], axis=1)
            variables[str(name)] = Stamps.of(by_row).labelled(hashed(chosen), labels)
        return Listing(variables, whole)

    def whole(self, raw: xarray.Dataset, places: list[tuple[str, str]]) -> int:
        stamps = [self._whole(path, part, raw) for path, part in places]
        return UNKNOWN if UNKNOWN in stamps else hashed(stamps)

    def _whole(self, path: str, part: str, raw: xarray.Dataset) -> int:
        if not self._files.is_folder(path):
            return self._of_file(path)
        with self._files.open(path, part) as file:
            names = [name for name in file.dataset.variables if name in raw.variables]
        arrays = [self._array(Piece(path, name, (), part)) for name in names]
        return all(own for own, _, _ in arrays) and hashed(
            [(x, sorted(y.items())) for x, _, y in arrays]
        )

    def _of_file(self, path: str) -> int:
        return hashed(path, stamp) if (stamp := self._files.stamp(path)) else UNKNOWN

    def _of_rows(self, piece: Piece, dim: str, rows: Ints) -> Ints | int:
        if not self._files.is_folder(piece.path):
            return self._of_file(piece.path)
        own, lengths, chunks = self._array(piece)
        if own == UNKNOWN or dim not in piece.dims:
            return own and hashed(own, sorted(chunks.items()))
        axis, numbers = piece.dims.index(dim), dict[int, list[Any]]()
        for place, stamp in sorted(chunks.items()):
            numbers.setdefault(place[axis], []).append((place, stamp))
        starts = np.flatnonzero(np.diff(places := rows // lengths[axis], prepend=-1))
        stamps = [hashed(own, n, numbers.get(n)) for n in places[starts].tolist()]
        return np.repeat(stamps, np.diff(starts, append=len(rows)))

    def _array(self, piece: Piece) -> tuple[int, Any, dict[tuple[int, ...], int]]:
        """A stamp of how it is decoded, the shape that a file holds, and each file's stamp."""
        if (key := (piece.path, piece.part, piece.name)) not in self._arrays:
            with self._files.open(piece.path, piece.part) as file:
                store, encoding = file.store, file.dataset.variables[piece.name].encoding
                assert store is not None
                array = store.array(piece.name)
            lengths, chunks, own = array.shards or array.chunks, {}, UNKNOWN
            if store.can_list:
                decoding = [encoding.get(name) for name in _DECODING]
                own = hashed(piece.path, decoding, array.fill_value, lengths)
                with self._files.reading(piece.path):
                    files = store.chunk_files(piece.name).items()
                    chunks = {at: hashed(stamp_of(store.fs, *file)) for at, file in files}
            self._arrays[key] = own, lengths, chunks
        return self._arrays[key]
