"""The keys of the shuffle. Each names a bucket or, above those, a share of a group of buckets."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.arithmetic.runs import Ints, run_starts
from shardmill.planning.levels import Budget, Levels
from shardmill.planning.splits import SplitPlan

_HEIGHT_SHIFT = 56


def height_of(key: int) -> int:
    """The levels that a parcel has yet to pass after this one."""
    return max(0, key) >> _HEIGHT_SHIFT


@dataclasses.dataclass(frozen=True)
class Bucket:
    """One shard of a split, or a run of its shards."""

    split: SplitPlan
    shards: range


class Buckets:
    def __init__(self, splits: Iterable[SplitPlan], block_size: int) -> None:
        self.splits, self.budget = list(splits), Budget.of(block_size)
        self.levels = {split.key: Levels.of(split, self.budget) for split in self.splits}
        self._numbers = {key: number for number, key in enumerate(self.levels)}

    def divide(
        self, split: SplitPlan, positions: Ints, height: int = 0
    ) -> Iterator[tuple[int, slice]]:
        """The key of each group that ascending positions fall in, and which of them do."""
        levels = self.levels[split.key]
        numbers = (split.bounds.searchsorted(positions, "right") - 1) // levels.widths[height]
        starts = run_starts(numbers)
        numbers, stops = numbers[starts], [*starts[1:].tolist(), len(positions)]
        if height:  # not by chance: Dask may take a part of each of two attempts
            keys: Ints = np.array([levels.keys_of(height, group) for group in numbers.tolist()])
            numbers += np.add.reduceat(positions, starts) % keys * levels.groups(height)
        numbers = numbers * len(self.splits) + self._numbers[split.key] | height << _HEIGHT_SHIFT
        return zip(numbers.tolist(), map(slice, starts.tolist(), stops), strict=True)

    def __getitem__(self, key: int) -> Bucket:
        """For an inner key, all shards of its group."""
        number, index = divmod(key % 2**_HEIGHT_SHIFT, len(self.splits))
        levels, height = self.levels[self.splits[index].key], height_of(key)
        return Bucket(self.splits[index], levels.shards_of(height, number % levels.groups(height)))
