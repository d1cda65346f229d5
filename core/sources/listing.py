"""What listings say of a source's files and chunks, row by row: what may have changed."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.sources.files import Files
from shardmill.sources.lazy import Piece, whereabouts
from shardmill.sources.stamps import UNKNOWN, ChunkStamps, Stamps, hashed
from shardmill.sources.timeline import Timeline


@dataclasses.dataclass(frozen=True)
class Listing:
    variables: dict[str, Stamps]
    whole: int  # changes with any file or chunk that the source draws on, static ones included


class Lister:
    """Lists each file and each Zarr array once."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._arrays: dict[tuple[str, str, Hashable], ChunkStamps] = {}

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
            names = [name for name in file.dataset(part).variables if name in raw.variables]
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

    def _array(self, piece: Piece) -> ChunkStamps:
        if (key := (piece.path, piece.part, piece.name)) not in self._arrays:
            with self._files.open(piece.path, piece.part) as file:
                self._arrays[key] = file.stamps(piece.part, piece.name)
        return self._arrays[key]
