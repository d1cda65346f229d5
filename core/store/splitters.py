"""Cuts a message that is too large for one record into chunks. `pieces` stores and merges them.

A message is a dict of arrays, which may nest. A chunk is a smaller message, or a slab of an array.
"""

import abc
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardmill.basics.errors import ShardmillError

FieldTags = tuple[str | int, ...]
# Of one key in a record, beside its name and its values: the protobuf's, and zstd's at worst.
_KEY_BYTES = 128


@dataclasses.dataclass(frozen=True)
class VersionDef:
    splitter_version: int = 1
    join_version: int = 1  # the oldest reader that can merge the chunks
    bad_consumers: tuple[int, ...] = ()  # readers that are known to merge them wrongly


@dataclasses.dataclass(frozen=True)
class ChunkedField:
    """Where the chunk with this index belongs: keys, and for a slab the position of its corner."""

    field_tags: FieldTags
    index: int


@dataclasses.dataclass(frozen=True)
class Hollow:
    """Stands in a message for an array whose values are in other chunks."""

    dtype: np.dtype
    shape: tuple[int, ...]


class ComposableSplitter(abc.ABC):
    """Splits `message`. A subclass writes `build_chunks`, and may hand parts to child splitters.

    `build_chunks` calls `add_chunk` for what it takes out, and sets `self.message` to what remains.
    A child has `parent_splitter`, and `fields_in_parent`: the path of its part.
    """

    def __init__(
        self,
        message: Any,
        *,
        parent_splitter: "ComposableSplitter | None" = None,
        fields_in_parent: Sequence[str | int] = (),
    ) -> None:
        self.message = message
        self._parent, self._path = parent_splitter, tuple(fields_in_parent)
        self._chunks: list[Any] = []  # after the first, which is what remains of the message
        self._tags: list[FieldTags] = []  # of each of those
        self._is_built = False

    @property
    def version_def(self) -> VersionDef:
        return VersionDef()

    @abc.abstractmethod
    def build_chunks(self) -> None:
        """Takes the large parts out of the message."""

    def add_chunk(
        self, chunk: Any, field_tags: Sequence[str | int], index: int | None = None
    ) -> None:
        """Adds a chunk at the end, or before the one that has `index`. Later chunks merge later.

        `field_tags` are the keys that lead to its place. A dict merges into the dict that is there.
        Arrays with one path join along their first axis; a last tag may give the position on it.
        """
        if isinstance(field_tags, str) or not all(
            isinstance(tag, str | int | np.integer) for tag in field_tags
        ):
            raise ShardmillError(
                f"add_chunk: field_tags must be a list of keys and positions, not {field_tags!r}."
            )
        if self._parent is not None:
            self._parent.add_chunk(chunk, (*self._path, *field_tags), index)
            return
        index = len(self._chunks) + 1 if index is None else index
        if not 1 <= index <= len(self._chunks) + 1:
            raise ShardmillError(
                f"add_chunk: index must be from 1 to {len(self._chunks) + 1}, not {index}. "
                "Chunk 0 is what remains of the message."
            )
        self._chunks.insert(index - 1, chunk)
        tags = tuple(tag if isinstance(tag, str) else int(tag) for tag in field_tags)
        self._tags.insert(index - 1, tags)

    def split(self) -> tuple[list[Any], list[ChunkedField]]:
        """The chunks, what remains of the message first, and where each of the others belongs."""
        if self._parent is not None:
            raise ShardmillError("Only the root splitter may split or write. Call it on the root.")
        if not self._is_built:
            self.build_chunks()
            self._is_built = True
        fields = [ChunkedField(tags, index) for index, tags in enumerate(self._tags, 1)]
        return [self.message, *self._chunks], fields

    def write(self, file_prefix: str | os.PathLike[str]) -> str:
        """Writes a TFRecord file, and returns its path. Without chunks it is one plain record."""
        from shardmill.store.pieces import write_message

        return write_message(self, os.fspath(file_prefix))


class ArraySplitter(ComposableSplitter):
    """Cuts an array into slabs of at most `max_size` bytes, each a run of its values in C order."""

    def __init__(self, array: np.ndarray, max_size: int, **parent: Any) -> None:
        super().__init__(array, **parent)
        self._max_size = max_size

    def build_chunks(self) -> None:
        array = self.message
        self.message = Hollow(array.dtype, array.shape)
        if array.nbytes <= self._max_size:
            self.add_chunk(array, ())
            return
        sizes = [math.prod(array.shape[n + 1 :]) * array.itemsize for n in range(array.ndim)]
        axis = next(axis for axis, size in enumerate(sizes) if size <= self._max_size)
        length = self._max_size // sizes[axis]
        for outer in np.ndindex(array.shape[:axis]):
            for start in range(0, array.shape[axis], length):
                slab = array[*(slice(n, n + 1) for n in outer), start : start + length]
                self.add_chunk(slab, (*outer, start))


class ExampleSplitter(ComposableSplitter):
    """Hands each large array to an `ArraySplitter`. It looks at shapes and types, not at values."""

    def __init__(self, example: Mapping[str, np.ndarray], max_size: int, **parent: Any) -> None:
        super().__init__(dict(example), **parent)
        self._max_size = max_size

    def build_chunks(self) -> None:
        costs = {key: x.nbytes + len(key.encode()) + _KEY_BYTES for key, x in self.message.items()}
        if sum(costs.values()) <= self._max_size:
            return
        room, small = self._max_size, self._max_size // (2 * len(costs))
        # shardmill's own scalars, such as `_id`, get the room first.
        own = {key for key, x in self.message.items() if key.startswith("_") and not x.ndim}
        for key in sorted(costs, key=lambda key: (key not in own, key)):
            if (self.message[key].nbytes <= small or key in own) and costs[key] <= room:
                room -= costs[key]
                continue
            child = ArraySplitter(
                self.message[key], self._max_size, parent_splitter=self, fields_in_parent=[key]
            )
            child.build_chunks()
            self.message[key] = child.message
