"""Puts small twins that give the same examples into one block."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.arithmetic.runs import Runs
from shardmill.basics.graphs import NODE_INDICES
from shardmill.planning.blocks import block_tasks
from shardmill.planning.job import Job, Task
from shardmill.planning.ranges import kinship
from shardmill.planning.splits import SplitPlan

# Enough to spread the cost of a block thinly, and few enough to leave blocks for all workers.
_BUNDLE_BYTES = 4 * 2**20


def bundled_tasks(job: Job, split: SplitPlan) -> Iterator[Task]:
    """As `block_tasks`."""
    catalog, budget = job.catalog_of(split.key), job.execution.block_size
    members, examples = catalog.members, split.examples
    # An error about edges that change with time names the block's trajectory.
    has_edges = not catalog.first.variables.keys().isdisjoint(NODE_INDICES)
    if not job.bundles or len(members) == 1 or catalog.joined or has_edges:
        yield from block_tasks(split, catalog, budget)
        return

    def tasks_of(indices: Iterable[int]) -> Iterator[Task]:
        some = dataclasses.replace(split, ranges={x: split.ranges[x] for x in indices})
        return block_tasks(some, catalog, budget)

    counts, first_ranks = np.zeros((2, len(members)), np.int64)
    counts[examples.series] = examples.counts()
    first_ranks[1:] = np.cumsum(counts)[:-1]
    has_all = counts[examples.series] == np.diff(examples.before) * len(examples.patches)
    groups: dict[object, list[int]] = {}
    for index, is_whole in zip(examples.series.tolist(), has_all.tolist(), strict=True):
        if counts[index]:
            key = kinship(members[index], split.ranges[index]), id(split.windows[index])
            groups.setdefault(key if is_whole else index, []).append(index)
    yield from tasks_of(own[0] for own in groups.values() if len(own) == 1)
    for own in (own for own in groups.values() if len(own) > 1):
        member = members[own[0]]
        # The kernel pads a block's steps to a power of two.
        steps = max(1, min(budget, _BUNDLE_BYTES) // max(1, member.step_bytes))
        most = max(1, (1 << steps.bit_length() - 1) // len(member.timeline))
        tasks = list(tasks_of(own[:1]))
        for twins in (own[start : start + most] for start in range(0, len(own), most)):
            shifts = (first_ranks[twins] - first_ranks[own[0]])[:, None]
            for task in tasks:
                first, count = np.broadcast_arrays(task.ranks.first + shifts, task.ranks.count)
                ranks = Runs(first.ravel(), count.ravel())
                yield dataclasses.replace(task, member=twins[0], twins=twins[1:], ranks=ranks)
