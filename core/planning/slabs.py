"""Blocks for windows that are larger than a block: each gives one piece of one example."""

from collections.abc import Iterator, Mapping

import numpy as np

from shardmill.planning.blocks import Block, Slab
from shardmill.planning.splits import SplitPlan
from shardmill.sources.catalog import Collection
from shardmill.store.splitters import Hollow


def keys_of(split: SplitPlan, piece: int) -> dict[str, tuple[slice, ...]]:
    """The windowed keys that a piece holds, and its place in each. Piece 0 has the small ones."""
    if piece:
        return dict([split.pieces.slab(piece)])
    remains = split.pieces.chunks[0].items()
    held = (key for key, x in remains if not isinstance(x, Hollow) and split.schema[key].offsets)
    return dict.fromkeys(held, (slice(None),))


def list_slabs(
    split: SplitPlan, collection: Collection, variables: Mapping[str, str], cuts_steps: bool
) -> Iterator[Block]:
    """`variables` has each key's. With `cuts_steps`, a block may be a part of one step."""
    pieces = [keys_of(split, piece) for piece in range(len(split.pieces.chunks))]
    unread: dict[object, np.ndarray] = {}  # the rows of one series, by patch, variable and cells
    last_series = None
    for rank in range(len(split)):
        ranks = np.array([rank])
        (series,), (row,) = (each.tolist() for each in split.examples.locate(ranks))
        if series != last_series:
            unread, last_series = {}, series
        member, patch = collection.member_of(series), int(split.examples.patch_of(ranks)[0])
        source, runs = collection.members[member], split.patches.runs(patch)
        lane = split.patches.cells(runs) | source.box_of(series)
        for piece, keys in enumerate(pieces):
            offsets = [x for key in keys for x in (split.schema[key].offsets or ())[keys[key][0]]]
            rows = slice(row + min(offsets, default=0), row + max(offsets, default=0) + 1)
            cells: dict[str, slice] = {}
            if piece and cuts_steps:
                [(key, place)] = keys.items()
                cells = dict(zip(split.schema[key].dims[1:], place[1:], strict=True))
            names = list(dict.fromkeys(variables[key] for key in keys))
            new_rows = {}
            for name in names:
                region = patch, name, *((dim, at.start) for dim, at in cells.items() if at.start)
                if region not in unread:
                    unread[region] = np.ones(len(source.timeline), bool)
                new_rows[name] = unread[region][rows].tolist()
                unread[region][rows] = False
            box, slab = lane | cells | {source.dim: rows}, Slab(rank, piece, names, new_rows)
            yield Block(split.key, box, rows.start, member, runs, slab)
