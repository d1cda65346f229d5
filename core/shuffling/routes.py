"""Which transport each split takes."""

import dataclasses
import functools
import itertools
from typing import Self

from shardmill.config.model import Execution
from shardmill.planning.job import Job
from shardmill.planning.splits import SMALL_RECORD_BYTES, SplitPlan
from shardmill.planning.tasks import tasks_of
from shardmill.shuffling.buckets import Buckets
from shardmill.shuffling.large_records import StagedLarge
from shardmill.shuffling.placing import Placed
from shardmill.shuffling.transports import Inline, Staged, StagedInStore, Transport
from shardmill.store.folders import Folder

_LARGE_RECORD_BYTES = 2**18


@dataclasses.dataclass(frozen=True)
class Shuffle:
    """The part of a job that the steps after the kernel need."""

    splits: dict[str, SplitPlan]
    execution: Execution
    in_runs: frozenset[str] = frozenset()  # the splits whose tiles hold neighbouring positions

    @classmethod
    def of(cls, job: Job) -> Self:
        blocks = {
            key: len(list(itertools.islice(tasks_of(job, key), 2)))
            for key, split in job.splits.items()
            if split.has_one_size and split.record_size < SMALL_RECORD_BYTES
        }
        return cls(job.splits, job.execution, frozenset(x for x in blocks if blocks[x] == 1))

    @functools.cached_property
    def buckets(self) -> Buckets:
        return Buckets(self.splits.values(), self.execution.block_size)

    def transports(self, runner: str, folder: Folder, build: str, key: str) -> dict[str, Transport]:
        """`runner` is `local` (one machine), `dataflow` or `other`. `key` names the plan."""
        return {
            name: self._choose(runner, folder, split)(folder, build, self.buckets, key)
            for name, split in self.splits.items()
        }

    def _choose(self, runner: str, folder: Folder, split: SplitPlan) -> type[Transport]:
        choice, size = self.execution.transport, split.record_size * split.has_one_size
        if choice == "inline" or (choice == "auto" and runner == "dataflow"):
            return Inline
        if not folder.is_local:
            return StagedInStore
        is_long = size >= SMALL_RECORD_BYTES or split.key in self.in_runs
        if choice == "auto" and runner == "local" and is_long:
            return Placed
        return StagedLarge if size >= _LARGE_RECORD_BYTES else Staged
