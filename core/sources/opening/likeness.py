"""Tells which trajectories would open as an earlier one has, but for their variables' values."""

import dataclasses
import hashlib
from collections.abc import Hashable

import xarray

from shardmill.config import model
from shardmill.sources.axis import is_dated
from shardmill.sources.files import Files
from shardmill.sources.formats.gathering import Gathering
from shardmill.sources.lazy import PIECE, Hdf5Piece, NumericPiece, Piece
from shardmill.sources.member import Member
from shardmill.sources.recalling import few_values
from shardmill.sources.times import may_be_time

_LABEL_BYTES = 2**20


def may_have_twins(files: Files, path: str, config: model.Source) -> bool:
    """Not where more than a part's form and labels decide how it opens, or what its stamp is."""
    is_derived = config.prepare or config.prepare_file or config.resample or config.forecast
    kind = files.kind(path)
    is_special = kind.may_lack_chunks or issubclass(kind, Gathering) or path in files.fields
    return not (is_derived or is_special or files.has_chunk_files(path))


@dataclasses.dataclass(frozen=True)
class Likeness:
    """Of the parts that have one form."""

    labels: list[Hashable]  # in the file: the variables whose values count in opening it
    own: frozenset[Hashable]  # in the member: those that it keeps, of the others

    @classmethod
    def of(cls, stored: xarray.Dataset, member: Member, config: model.Source) -> "Likeness | None":
        """None if the member cannot stand for others."""
        view, names = member.view, config.rename or {}
        is_sliced = all(isinstance(each, slice) for each in view.indexers.values())
        if not is_sliced or member.notes.warnings:  # which may name its file
            return None
        pieces = {
            x: y.encoding[PIECE] for x, y in view.raw.variables.items() if PIECE in y.encoding
        }
        kept = {piece.name for name, piece in pieces.items() if name in view.coords}
        labels = [
            name
            for name, each in stored.variables.items()
            if name in stored.coords
            or name in kept
            or each.dtype.kind not in "biufc"
            or is_dated(each)
            or (known_as := names.get(str(name), name)) == config.sample_dim
            or may_be_time(known_as, each)
        ]
        own = frozenset(x for x in view.variables if x in pieces and pieces[x].name not in labels)
        is_plain = all(
            type(pieces[x]) in (Piece, NumericPiece, Hdf5Piece)
            and view.raw.variables[x].shape == stored.variables[pieces[x].name].shape
            for x in own
        )
        is_small = sum(stored.variables[name].nbytes for name in labels) <= _LABEL_BYTES
        return cls(labels, own) if is_plain and is_small else None

    def mark(self, files: Files, path: str, part: str) -> bytes:
        """The same for parts whose labels are."""
        digest = hashlib.sha256()
        for values in (few_values(files, path, part, name) for name in self.labels):
            is_text = values.dtype.kind in "OT"
            digest.update(repr(values.tolist()).encode() if is_text else values.tobytes())
        return digest.digest()
