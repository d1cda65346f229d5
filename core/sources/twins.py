"""Trajectories that differ only in their values, and so share one description."""

import dataclasses
import math
import posixpath
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
import xarray

from shardmill.sources.assembly import LazyArray, dataset_of, lazy_variable
from shardmill.sources.files import Files
from shardmill.sources.lazy import PIECE, Hdf5Piece, Origin, Piece
from shardmill.sources.member import Member, View
from shardmill.sources.recalling import few_values

# Beyond this, opening a part costs little beside the read.
_FEW_VALUES = 2**20


@dataclasses.dataclass(frozen=True, eq=False)
class _OwnPiece(Piece):
    def _raw(self, files: Files, key: tuple[Any, ...]) -> np.ndarray:
        return few_values(files, self.path, self.part, self.name, key)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Twin(Member):
    """Its twins have the same view and timeline. Only `cells` gives the values of `own`."""

    files: Files
    own: frozenset[Hashable]  # the variables in whose values it may differ from them

    @property
    def reads_in_turn(self) -> bool:
        is_small = sum(each.size for each in self.variables.values()) <= _FEW_VALUES
        return is_small or super().reads_in_turn

    def _moved(self, piece: Piece, count: int = 0) -> Piece:
        """The model's piece in this one's place, for a read of `count` values."""
        path, part = self.places[0]
        facts = path, part, piece.name, piece.dims, piece.decoding
        if count <= _FEW_VALUES:
            return _OwnPiece(*facts)
        theirs, ours = (posixpath.join("/", x, str(piece.name)) for x in (piece.part, part))
        if isinstance(piece, Hdf5Piece) and piece.array.endswith(theirs):  # or it is inherited
            return Hdf5Piece(*facts, array=piece.array.removesuffix(theirs) + ours)
        return Piece(*facts)

    def origin(self, name: str) -> Origin | None:
        found = super().origin(name)
        return found and dataclasses.replace(found, pieces=self.pieces(name))

    def pieces(self, name: str) -> list[Piece]:
        return list(map(self._moved, super().pieces(name)))

    def cells(self, name: Hashable, places: Mapping[Hashable, Any]) -> xarray.Variable:
        if name not in self.own:
            return super().cells(name, places)
        variable, key, within = self.view.dataset.variables[name], [], {}
        for dim, size in zip(variable.dims, variable.shape, strict=True):
            chosen = self.view.indexers.get(str(dim))
            first, at = chosen.start if isinstance(chosen, slice) else 0, places.get(dim)
            if isinstance(at, np.ndarray):
                within[dim], at = at, None
            start, stop, _ = (at or slice(None)).indices(size)
            key.append(slice(first + start, first + max(start, stop)))
        if 0 in (shape := [at.stop - at.start for at in key]):
            values = np.empty(shape, variable.dtype)
        else:
            piece = self._moved(variable.encoding[PIECE], math.prod(shape))
            values = piece.fetch(self.files, tuple(key))
        values = np.asarray(values, variable.dtype)
        loaded = xarray.Variable(variable.dims, values, variable.attrs, fastpath=True)
        return loaded.isel(within) if within else loaded


def twins_of(
    model: Member, own: frozenset[Hashable], places: Iterable[tuple[str, str, str]], files: Files
) -> list[Member]:
    """One for each name, path and part."""
    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    del fields["name"], fields["places"]
    fields |= {"view": _hollow(model.view, own), "files": files, "own": own}
    return [Twin(**fields, name=name, places=[(path, part)]) for name, path, part in places]


def _hollow(view: View, names: frozenset[Hashable]) -> View:
    """So that no twin can take another's values for its own."""
    variables = dict(view.raw.variables)
    for name in names:
        real = variables[name]
        array = LazyArray(real.shape, real.dtype, _refuse)
        variables[name] = lazy_variable(real.dims, array, real.attrs)
        variables[name].encoding = real.encoding
    return dataclasses.replace(view, raw=dataset_of(variables, view.raw.coords, view.raw.attrs))


def _refuse(_: object) -> NoReturn:
    raise AssertionError("A twin's values are read by `Member.cells`.")
