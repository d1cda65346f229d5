"""From the kernel's arrays to records, each with its address in the split.

An address is the example's position. In a split whose examples may span several records, it is
`position << PIECE_BITS | piece << 1 | is_last`, so that a writer can tell that it has them all.
"""

from collections.abc import Iterator

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.cutting.tile import Tile
from shardmill.planning.splits import SplitPlan
from shardmill.store import records
from shardmill.store.pieces import Pieces
from shardmill.store.records import Records
from shardmill.store.schema import in_records

PIECE_BITS = 24


def positions_of(addresses: Ints, split: SplitPlan) -> Ints:
    return addresses >> PIECE_BITS if split.in_pieces else addresses


def encode(split: SplitPlan, tile: Tile) -> Iterator[tuple[Ints, Records]]:
    positions, arrays = split.positions(tile.ranks), dict(tile.arrays)
    if tile.piece is not None:
        pieces, numbers = split.pieces, [tile.piece]
        example = {key: values[0] for key, values in arrays.items()}
        chunk = example[pieces.slab(tile.piece)[0]] if tile.piece else example
        if not tile.piece:  # the table travels with the first piece
            numbers += range(len(pieces.chunks), len(pieces))
        for number in numbers:
            yield _piece(pieces, positions[0], number, int(example["_id"]), chunk)
    elif split.in_pieces and not split.fits({k: x[0].nbytes for k, x in arrays.items()}):
        for index, position in enumerate(positions):
            example = {key: arrays[key][index, ...] for key in in_records(split.schema)}
            pieces = Pieces.of(example, split.output.max_record_size, split.output.compression)
            for number in range(len(pieces)):
                yield _piece(pieces, position, number, int(example["_id"]))
    else:
        addresses = positions << PIECE_BITS | 1 if split.in_pieces else positions
        if split.output.compression and not split.run_steps:
            yield addresses, records.encode_compressed(arrays, split.schema)
        else:
            yield addresses, Records.of_rows(records.encode(arrays, split.schema))


def _piece(
    pieces: Pieces, position: int, number: int, identity: int, chunk: object = None
) -> tuple[Ints, Records]:
    address = position << PIECE_BITS | number << 1 | (number == len(pieces) - 1)
    return np.array([address]), Records.of_rows(pieces.record(number, identity, chunk)[None])
