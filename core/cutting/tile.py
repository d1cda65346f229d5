"""What a cutter gives."""

import dataclasses

from shardmill.arithmetic.runs import Ints
from shardmill.store.records import Arrays


@dataclasses.dataclass(frozen=True)
class Tile:
    """Examples of one shape, on the first axis of `arrays`. Or else one piece of one example."""

    ranks: Ints
    arrays: Arrays
    piece: int | None = None

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())
