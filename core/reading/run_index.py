"""Where the runs of steps are, in the shards of frames that are stored by variable."""

from collections.abc import Sequence

import numpy as np

from shardmill.arithmetic.runs import Ints, Runs, interval_of
from shardmill.basics.processes import Once
from shardmill.store.folders import Folder
from shardmill.store.formats import columns
from shardmill.store.manifest import File, Shard

_INDEX_BYTES = 128 * 2**20  # Of a larger index, each read fetches its own entries.
_MISMATCH = "holds a run of steps that does not match its checksum"


class RunIndex:
    """Runs are numbered through all shards, and keys share their numbers."""

    def __init__(self, folder: Folder, shards: Sequence[Shard], keys: int, run_steps: int) -> None:
        self._folder, self._shards, self._keys, self.run_steps = folder, shards, keys, run_steps
        self._files: list[File] = list(filter(None, (shard.index for shard in shards)))
        counts = np.array([shard.examples for shard in shards])
        self._steps = np.r_[0, np.cumsum(counts)]
        self._runs = np.r_[0, np.cumsum(-(-counts // run_steps))]
        self._sizes = np.array([shard.size for shard in shards])
        self.steps, self.count = int(self._steps[-1]), int(self._runs[-1])
        self.is_kept = self.count * keys * columns.ENTRY.itemsize <= _INDEX_BYTES
        self._table = np.empty((self.count * self.is_kept, keys), columns.ENTRY)
        self._read = Once(len(shards))

    def locate(self, positions: Ints) -> tuple[Ints, Ints]:
        """The run of each step, and its place in that."""
        shards = interval_of(positions, self._steps)
        steps = positions - self._steps[shards]
        runs = steps // self.run_steps
        return runs + self._runs[shards], steps - runs * self.run_steps

    def covering(self, firsts: Ints, length: int) -> Ints:
        """The ascending runs that hold a step of these windows."""
        low, high = self.locate(firsts)[0], self.locate(firsts + length - 1)[0] + 1
        gaps = Runs.outside(low, high, self.count)
        return Runs.outside(gaps.first, gaps.stop, self.count).values()

    def shards_of(self, runs: Ints) -> Ints:
        return self._runs.searchsorted(runs, "right") - 1

    def first_steps(self, runs: Ints) -> Ints:
        shards = self.shards_of(runs)
        return self._steps[shards] + (runs - self._runs[shards]) * self.run_steps

    def entries(self, runs: Ints, keys: Ints) -> np.ndarray:
        """Of runs and keys that broadcast."""
        shards = self.shards_of(runs)
        if self.is_kept:
            self._read.ensure(shards.ravel(), self._read_whole)
            entries: np.ndarray = self._table[runs, keys]
            return entries
        size = columns.ENTRY.itemsize
        starts = ((runs - self._runs[shards]) * self._keys + keys) * size
        found = self._folder.read_from(self._files, shards, starts, np.full(len(starts), size))
        entries = np.concatenate(found).view(columns.ENTRY)
        starts, sizes = entries["start"], entries["size"]
        for shard in shards[(starts < 0) | (sizes < 0) | (starts > self._sizes[shards] - sizes)]:
            raise self.damage(shard)
        return entries

    def _read_whole(self, shards: Ints) -> None:
        sizes = np.array([self._files[shard].size for shard in shards.tolist()])
        found = self._folder.read_from(self._files, shards, np.zeros_like(sizes), sizes)
        for shard, content in zip(shards.tolist(), found, strict=True):
            self._folder.require_checksum(self._files[shard], content)
            entries = content.view(columns.ENTRY).reshape(-1, self._keys)
            self._table[self._runs[shard] : self._runs[shard + 1]] = entries

    def damage(self, shard: int) -> Exception:
        self._folder.read(self._files[shard])  # which names the index, if the damage is there
        return self._folder.damage(self._shards[shard], _MISMATCH)
