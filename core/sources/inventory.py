"""What one planning knows of its sources without asking them again."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from shardmill.sources.descriptions import Descriptions
from shardmill.sources.formats.chunk_lists import ChunkLists, Chunks, Shelf
from shardmill.store.history import Described


@dataclasses.dataclass(frozen=True)
class Found:
    """By an earlier build, or by a worker of this one."""

    described: Described = dataclasses.field(default_factory=Described)
    chunks: dict[Shelf, Chunks] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Inventory:
    descriptions: Descriptions | None = None  # only while planning
    chunk_lists: ChunkLists = dataclasses.field(default_factory=ChunkLists)

    @classmethod
    def of(cls, found: Sequence[Found]) -> Self:
        chunks = {shelf: own for each in found for shelf, own in each.chunks.items()}
        return cls(Descriptions(*(each.described for each in found)), ChunkLists(chunks))

    def close(self) -> Described:
        """What was asked of the files. From now on, reads go to them."""
        described = self.descriptions.asked() if self.descriptions else Described()
        self.descriptions, self.chunk_lists.found = None, {}
        return described
