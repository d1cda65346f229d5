"""Which transport each split takes."""

from shardmill.planning.plan import Plan
from shardmill.planning.splits import SplitPlan
from shardmill.shuffling.buckets import Buckets
from shardmill.shuffling.placing import Placed
from shardmill.shuffling.transports import Inline, Staged, StagedInStore, Transport
from shardmill.store.folders import Folder

# Smaller records cost more in system calls, written one by one, than in being staged.
_PLACED_RECORD_BYTES = 32_000


def transports_of(
    plan: Plan, runner: str, folder: Folder, build: str, key: str
) -> dict[str, Transport]:
    """`runner` is `local` (one machine), `dataflow` or `other`. `key` names the plan."""
    choice, buckets = plan.config.execution.transport, Buckets(plan)
    return {
        name: _choose(choice, runner, folder, split)(folder, build, buckets, key)
        for name, split in plan.written.items()
    }


def _choose(choice: str, runner: str, folder: Folder, split: SplitPlan) -> type[Transport]:
    if choice == "inline" or (choice == "auto" and runner == "dataflow"):
        return Inline
    if not folder.is_local:
        return StagedInStore
    is_large = split.has_one_size and split.record_size >= _PLACED_RECORD_BYTES
    return Placed if choice == "auto" and runner == "local" and is_large else Staged
