"""Buckets, the keys of the shuffle: each is one shard of a split, or a run of its shards."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import ShardSelector
from shardmill.planning.splits import SplitPlan

# Below this, a parcel's own cost in the runner outweighs its records'.
_PARCEL_BYTES = 256 * 2**10
# One worker may have to hold a whole bucket on its disk.
_BUCKET_BYTES = 2 * 2**30
_BATCH_BYTES = 16 * 2**20


@dataclasses.dataclass(frozen=True)
class Bucket:
    split: SplitPlan
    shards: range


class Buckets:
    def __init__(self, splits: Iterable[SplitPlan], block_size: int) -> None:
        self.splits = list(splits)
        # The records that are sorted together, and later placed together.
        self.batch_bytes = min(_BATCH_BYTES, max(block_size, _PARCEL_BYTES))
        self._widths = {split.key: self._width(split) for split in self.splits}

    def _width(self, split: SplitPlan) -> int:
        if split.seed is None:  # neighbours stay together, so parcels are large anyway
            return 1
        total = split.nbytes
        wanted = -(-split.shards * _PARCEL_BYTES // min(self.batch_bytes, total))
        return max(1, min(wanted, _BUCKET_BYTES * split.shards // total))

    def divide(self, split: SplitPlan, positions: Ints) -> Iterator[tuple[int, slice]]:
        """The key of each bucket that ascending positions fall in, and which of them do."""
        shards = ShardSelector.shards(positions, len(split), split.shards)
        numbers, starts = np.unique(shards // self._widths[split.key], return_index=True)
        keys = numbers * len(self.splits) + list(self._widths).index(split.key)
        stops = [*starts[1:].tolist(), len(positions)]
        return zip(keys.tolist(), map(slice, starts.tolist(), stops), strict=True)

    def __getitem__(self, key: int) -> Bucket:
        number, index = divmod(key, len(self.splits))
        split = self.splits[index]
        width = self._widths[split.key]
        return Bucket(split, range(number * width, min((number + 1) * width, split.shards)))
