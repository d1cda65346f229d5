"""What every file format of shards offers, and the index that goes with a shard."""

import abc
import functools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.store.folders import Folder
from shardmill.store.manifest import File, Shard
from shardmill.store.records import Records

_KEPT_INDEX_BYTES = 2**17


class RecordFormat(abc.ABC):
    """How a shard's file holds its records. What is in a record is the same in every format."""

    name: ClassVar[str]  # in `output.format`, and as the ending of its files
    # A shard is TFRecord's frames end to end, and its index has their offsets. Records can then be
    # written and read in place, whole or in part. Any other format's index counts records.
    is_framed: ClassVar[bool] = False

    def require(self) -> None:  # noqa: B027  (most need nothing)
        """Refuses a machine that cannot write it."""

    @abc.abstractmethod
    def write_shard(self, folder: Folder, stem: str, sections: Iterable[Records]) -> Shard:
        """Streams framed records, in their final order, to files whose names start with `stem`."""

    @abc.abstractmethod
    def read_payloads(self, folder: Folder, shard: Shard, numbers: Ints) -> Sequence[list[Any]]:
        """The records of each of these examples, checked and without frames."""


def encode_offsets(offsets: Ints) -> bytes:
    return offsets.astype("<u8").tobytes()


@functools.lru_cache(maxsize=2048)
def _kept_index(folder: Folder, index: File) -> Ints:
    """Halves the requests to a store."""
    return np.frombuffer(folder.read(index), "<i8")


def read_index(folder: Folder, index: File, numbers: Ints) -> tuple[Ints, Ints]:
    """Where each of these examples starts and ends."""
    if not folder.is_local and index.size <= _KEPT_INDEX_BYTES:
        offsets = _kept_index(folder, index)
        return offsets[numbers], offsets[numbers + 1]
    entries = folder.read_ranges(index, numbers * 8, np.full(len(numbers), 16))
    starts, stops = np.frombuffer(entries, "<i8").reshape(-1, 2).T
    return starts, stops
