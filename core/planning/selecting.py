"""A plan with only the blocks that a user's selector keeps."""

import dataclasses
from collections import Counter

import numpy as np

from shardmill.arithmetic.selectors import Selector
from shardmill.basics.errors import ShardmillError
from shardmill.planning.blocks import block_tasks
from shardmill.planning.plan import Plan


def selected(plan: Plan, selector: Selector) -> Plan:
    """The plan with only the examples of the blocks that `selector` keeps of each split."""
    if plan.frames:
        raise ShardmillError("A selector chooses blocks of windows. Use `output.layout: windows`.")
    splits = {}
    for name, split in plan.splits.items():
        own = list(block_tasks(split, plan.catalog, plan.config.execution.block_size))
        kept = selector.select(own)
        identities = set(map(id, kept))
        if len(identities) < len(kept) or not identities <= set(map(id, own)):
            raise ShardmillError("A build's selector must return its own blocks, each once.")
        holes = [np.zeros((4, 0), np.int64)]
        for task in (task for task in own if id(task) not in identities):
            member, window = plan.catalog.members[task.member], split.windows[task.member]
            series, rows = member.series_in(task.box)[:, None], task.box[member.dim]
            start, stop = rows.start + window.before, rows.stop - window.after
            lanes = np.broadcast_arrays(series, start, stop, plan.patches.numbers(task.patches))
            holes.append(np.reshape(lanes, (4, -1)))
        examples = split.examples.without(*np.concatenate(holes, axis=1))
        splits[name] = split.with_fewer(examples, Counter(not_selected=len(split) - len(examples)))
    return dataclasses.replace(plan, splits=splits)
