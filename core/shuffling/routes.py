"""Which transport each split takes."""

import dataclasses
import functools
import sys

from shardmill.config.model import Execution
from shardmill.planning.splits import SplitPlan
from shardmill.shuffling.buckets import Buckets
from shardmill.shuffling.large_records import StagedLarge
from shardmill.shuffling.placing import Placed
from shardmill.shuffling.transports import Inline, Staged, StagedInStore, Transport
from shardmill.store.folders import Folder

# Smaller records cost more in system calls, written one by one, than in being staged.
_PLACED_RECORD_BYTES = 32_000
_LARGE_RECORD_BYTES = 2**18


@dataclasses.dataclass(frozen=True)
class Shuffle:
    """The part of a job that the steps after the kernel need."""

    splits: dict[str, SplitPlan]
    execution: Execution

    @functools.cached_property
    def buckets(self) -> Buckets:
        return Buckets(self.splits.values(), self.execution.block_size)

    def transports(self, runner: str, folder: Folder, build: str, key: str) -> dict[str, Transport]:
        """`runner` is `local` (one machine), `dataflow` or `other`. `key` names the plan."""
        choice = self.execution.transport
        return {
            name: _choose(choice, runner, folder, split)(folder, build, self.buckets, key)
            for name, split in self.splits.items()
        }


def _choose(choice: str, runner: str, folder: Folder, split: SplitPlan) -> type[Transport]:
    if choice == "inline" or (choice == "auto" and runner == "dataflow"):
        return Inline
    if not folder.is_local:
        return StagedInStore
    size = split.record_size * split.has_one_size
    if choice == "auto" and runner == "local" and size >= _PLACED_RECORD_BYTES:
        return Placed
    return StagedLarge if size >= _LARGE_RECORD_BYTES and sys.platform == "linux" else Staged
