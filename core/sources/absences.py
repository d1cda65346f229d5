"""The steps that one series lacks and others have. Its values there are NaN, but not missing."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import xarray

from shardmill.basics.dates import with_dates
from shardmill.sources.files import Files
from shardmill.sources.lazy import Origin, Piece, file_variable

LOST = (
    "changes the times or the series, so a step that a series lacks is a missing value (NaN), and "
    "no gap. `missing: drop` leaves such examples out."
)


@dataclasses.dataclass(frozen=True, eq=False)
class _Flags(Piece):
    def fetch(self, files: Files, key: tuple[Any, ...]) -> np.ndarray:
        if self.absent is None:
            return np.zeros([len(np.r_[at]) for at in key], bool)
        return np.asarray(self.absent[key].values)


def absences_in(
    files: Files, raw: xarray.Dataset, origins: dict[Hashable, Origin]
) -> list[xarray.Variable]:
    """Lazy flags. A series lacks a step where any is true."""
    found = {}
    for name, origin in origins.items():
        if any(piece.absent is not None for piece in origin.pieces):
            pieces: list[Piece] = [
                _Flags(x.path, x.part, x.name, x.dims, x.decoding, x.order, x.absent)
                for x in origin.pieces
            ]
            own = dataclasses.replace(origin, pieces=pieces)
            key = tuple(id(piece.absent) for piece in pieces)  # a table's columns share theirs
            found[key] = file_variable(files, own, raw.variables[name], np.dtype(bool))
    return list(found.values())


def has_same_labels(
    before: xarray.Dataset, after: xarray.Dataset, dims: Iterable[Hashable]
) -> bool:
    """Whether flags along these dimensions still fit what a user's function has given."""
    before, after = with_dates(before), with_dates(after)
    return all(x in after.dims and np.array_equal(before[x], after[x]) for x in dims)
