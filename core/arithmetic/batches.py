"""Who reads what: the examples of each batch of each worker, as a pure function of the step."""

import dataclasses
import functools
from typing import Any

import numpy as np

from shardmill.arithmetic.permutation import permute
from shardmill.arithmetic.runs import Ints, Runs
from shardmill.arithmetic.selectors import ShardSelector
from shardmill.basics.checks import require_at_least, require_index
from shardmill.basics.errors import ShardmillError

PADDING = -1
_MOST = 2**20


def _require_few(replicas: int, what: str) -> None:
    if replicas > _MOST:
        raise ShardmillError(f"{what}: the limit is {_MOST:,}.")


def batch_sizes_for_worker(
    global_batch_size: int, num_workers: int, num_replicas_per_worker: int, worker_index: int
) -> list[int]:
    """The cycle of a worker's batch sizes. In each step, all workers' add up to the global size.

    >>> batch_sizes_for_worker(7, num_workers=2, num_replicas_per_worker=2, worker_index=1)
    [2, 1, 2, 2]
    """
    require_at_least(
        1, global_batch_size=global_batch_size, num_replicas_per_worker=num_replicas_per_worker
    )
    require_index("num_workers", num_workers, "worker_index", worker_index)
    _require_few(num_workers * num_replicas_per_worker, "num_workers * num_replicas_per_worker")
    sizes = np.diff(ShardSelector.bounds(global_batch_size, num_workers * num_replicas_per_worker))
    return [int(size) for size in np.roll(sizes, -worker_index * num_replicas_per_worker)]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A step is one global batch: `replicas` batches on each of the workers."""

    shards: tuple[int, ...]  # the examples in each
    batch_size: int
    worker: int
    workers: int
    replicas: int
    policy: str  # file, data or off
    remainder: str
    seed: int | None  # None keeps the stored order

    def settled(self) -> "Schedule":
        """With the policy that `auto` stands for. Refuses one under which training would suffer."""
        _require_few(self.workers * self.replicas, "worker_count * replicas_per_worker")
        if self.remainder == "pad" and self.batch_size > max(_MOST, sum(self.shards)):
            raise ShardmillError(
                f"batch_size: {self.batch_size:,} is above the {sum(self.shards):,} examples, and "
                f"padding fills a batch to at most {_MOST:,}. Use a smaller one."
            )
        schedule = self
        if self.workers == 1:  # all policies agree, and only `data` resumes with more workers
            schedule = dataclasses.replace(self, policy="data")
        elif self.policy == "auto":
            by_file = dataclasses.replace(self, policy="file")
            is_even = np.ptp(by_file._shares) <= 1 and not by_file._obstacle()
            schedule = by_file if is_even else dataclasses.replace(self, policy="data")
        if obstacle := schedule._obstacle():
            raise ShardmillError(f"policy 'file': {obstacle}. Use policy='data'.")
        if not schedule.steps:
            raise ShardmillError(
                f"batch_size: {self.batch_size:,} is above the {sum(self.shards):,} examples, "
                "so remainder='drop' leaves no batch. Use a smaller one, or remainder='pad'."
            )
        return schedule

    def _obstacle(self) -> str | None:
        if self.policy != "file":
            return None
        if len(self.shards) < self.workers:
            return f"{self.workers} workers need a shard each, and the split has {len(self.shards)}"
        if self.remainder == "drop" and self.steps < sum(self.shards) // self.batch_size:
            low, high = self._shares.min(), self._shares.max()
            return f"the workers' shares, of {low:,} to {high:,} examples, would lose whole batches"
        return None

    @functools.cached_property
    def sizes(self) -> Ints:
        """`[workers, replicas]`. In step `s`, worker `w` takes row `(w + s) % workers`."""
        sizes = batch_sizes_for_worker(self.batch_size, self.workers, self.replicas, 0)
        return np.array(sizes).reshape(self.workers, self.replicas)

    @functools.cached_property
    def _taken(self) -> Ints:
        """The examples in the rows before each row of `sizes`, twice around."""
        return np.concatenate([[0], np.cumsum(np.tile(self.sizes.sum(axis=1), 2))])

    @functools.cached_property
    def _shares(self) -> Ints:
        """How many examples each worker draws from."""
        if self.policy != "file":
            return np.full(self.workers, sum(self.shards))
        own = (
            ShardSelector(each, self.workers).select(self.shards) for each in range(self.workers)
        )
        return np.array(list(map(sum, own)))

    def _steps_of_each(self, whole: bool) -> Ints:
        """How many steps each share fills, or else reaches into."""
        if self.policy == "data":
            return (self._shares + (0 if whole else self.batch_size - 1)) // self.batch_size
        rounds, rest = np.divmod(self._shares - (not whole), self.batch_size)
        workers = np.arange(self.workers)
        filled = self._taken.searchsorted(self._taken[workers] + rest, "right") - 1 - workers
        return rounds * self.workers + filled + (not whole)

    @functools.cached_property
    def steps(self) -> int:
        """In an epoch. It is the same for every worker."""
        if self.remainder == "drop":
            return int(self._steps_of_each(whole=True).min())
        return int(self._steps_of_each(whole=False).max())

    def _first(self, step: Any) -> Any:
        """Where this worker's part of a step begins, in the epoch's order of its share."""
        rounds, turn = divmod(step, self.workers)
        if self.policy == "data":
            return step * self.batch_size + self._taken[turn + self.worker] - self._taken[turn]
        taken = self._taken[self.worker + turn] - self._taken[self.worker]
        return rounds * self.batch_size + taken

    @functools.cached_property
    def own_steps(self) -> int:
        """Under `keep`, a worker ends its epoch once it has no example left."""
        if self.remainder != "keep":
            return self.steps
        steps = int(self._steps_of_each(whole=False)[self.worker])
        return steps - int(self._first(steps - 1) >= self._shares[self.worker])

    def has_one_size(self) -> bool:
        last_stop = self._first(max(self.own_steps - 1, 0)) + int(self.sizes[0].sum())
        is_cut = self.remainder == "keep" and last_stop > self._shares[self.worker]
        return not np.ptp(self.sizes) and not is_cut

    @functools.cached_property
    def _own(self) -> Runs:
        """The stored positions of the worker's share."""
        bounds = np.cumsum([0, *self.shards])
        if self.policy != "file":
            return Runs(0, bounds[-1])
        own = np.array(ShardSelector(self.worker, self.workers).select(range(len(self.shards))))
        return Runs(bounds[own], np.diff(bounds)[own])

    @functools.cached_property
    def filler(self) -> int:
        """A stored position in the worker's share, for a batch that is all padding."""
        return int(self._own.at(np.array([0]))[0])

    def batches(self, epoch: int, numbers: range) -> tuple[Ints, Ints]:
        """The stored positions in some of this worker's batches of an epoch, or `PADDING`.

        They lie end to end. With them comes where each batch starts, and where the last ends.
        """
        steps, replicas = np.divmod(np.asarray(numbers, np.int64), self.replicas)
        rows, count = (self.worker + steps) % self.workers, len(self._own)
        sizes = self.sizes[rows, replicas]
        first = self._first(steps) + self.sizes.cumsum(axis=1)[rows, replicas] - sizes
        if self.remainder == "keep":
            sizes = np.clip(count - first, 0, sizes)
        cuts = np.r_[0, np.cumsum(sizes)]
        ranks = np.repeat(first - cuts[:-1], sizes) + np.arange(cuts[-1])
        real = ranks < count if (first + sizes > count).any() else slice(None)
        order = ranks[real]
        if self.seed is not None:
            share = f"{self.worker}/{self.workers}" if self.policy == "file" else "all"
            order = permute(order, count, "epoch", self.seed, epoch, share)
        positions = np.full(len(ranks), PADDING)
        positions[real] = self._own.at(order)
        return positions, cuts
