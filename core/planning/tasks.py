"""A job's tasks. Where a window is larger than a block, each gives one piece of one example."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from shardmill.arithmetic.runs import Runs
from shardmill.ops.graph import Level
from shardmill.planning.blocks import lane_bytes
from shardmill.planning.bundles import bundled_tasks
from shardmill.planning.index_columns import columns_of
from shardmill.planning.job import Job, Ops, Slab, Task
from shardmill.planning.splits import SplitPlan
from shardmill.sources.catalog import Catalog
from shardmill.store.schema import in_records, row_offsets
from shardmill.store.splitters import Hollow


def list_tasks(job: Job) -> Iterator[Task]:
    return (task for key in job.splits for task in tasks_of(job, key))


def tasks_of(job: Job, key: str) -> Iterator[Task]:
    split, catalog = job.splits[key], job.catalog_of(key)
    if key in job.slabs:
        yield from _slab_tasks(split, catalog, job.slabs[key], not (job.ops or split.patches))
        yield from _index_tasks(split, catalog, job.execution.block_size)
    else:
        yield from bundled_tasks(job, split)


def slab_variables(
    split: SplitPlan, catalog: Catalog, ops: Ops | None, budget: int
) -> dict[str, str]:
    """Each key's variable, if examples are cut piece by piece as a window exceeds a block."""
    features = {key: x for key, x in in_records(split.schema).items() if x.offsets}
    varies = any(x.varies for x in (*features.values(), *split.source_schema.values()))
    span = max(window.span for window in split.windows.values())
    if any(window.joined for window in split.windows.values()):
        return {}
    if not split.in_pieces or varies or span * lane_bytes(catalog.first, split.patches) <= budget:
        return {}
    if ops is None:
        return {key: str(feature.variable) for key, feature in features.items()}
    program = ops.bind(split)
    outputs = {
        k: x for k, x in program.outputs.items() if x.level > Level.SERIES and not x.is_label
    }
    if any(node.level != Level.STEP for node in outputs.values()):
        return {}  # an op needs the whole example
    return {key: program.sources(node)[0] for key, node in outputs.items()}


def keys_of(split: SplitPlan, piece: int) -> dict[str, tuple[slice, ...]]:
    """The windowed keys that a piece holds, and its place in each. Piece 0 has the small ones."""
    if piece:
        return dict([split.pieces.slab(piece)])
    remains = split.pieces.chunks[0].items()
    held = (key for key, x in remains if not isinstance(x, Hollow) and split.schema[key].offsets)
    return dict.fromkeys(held, (slice(None),))


def _slab_tasks(
    split: SplitPlan, catalog: Catalog, variables: Mapping[str, str], cuts_steps: bool
) -> Iterator[Task]:
    """`variables` has each key's. With `cuts_steps`, a block may be a part of one step."""
    pieces = [keys_of(split, piece) for piece in range(len(split.pieces.chunks))]
    unread: dict[object, np.ndarray] = {}  # the rows of one series, by patch, variable and cells
    last_series = None
    for rank in range(len(split)):
        ranks = np.array([rank])
        (series,), (row,) = (each.tolist() for each in split.examples.locate(ranks))
        if series != last_series:
            unread, last_series = {}, series
        index, patch = catalog.member_of(series), int(split.examples.patch_of(ranks)[0])
        member, runs = catalog.members[index], split.patches.runs(patch)
        lane = split.patches.cells(runs) | member.box_of(series)
        for piece, keys in enumerate(pieces):
            offsets = [x for key in keys for x in (split.schema[key].offsets or ())[keys[key][0]]]
            rows = slice(row + min(offsets, default=0), row + max(offsets, default=0) + 1)
            cells: dict[str, slice] = {}
            if piece and cuts_steps:
                [(key, place)] = keys.items()
                cells = dict(zip(split.schema[key].dims[1:], place[1:], strict=True))
            names = list(dict.fromkeys(variables[key] for key in keys))
            new_rows = {}
            for name in names:
                region = patch, name, *((dim, at.start) for dim, at in cells.items() if at.start)
                if region not in unread:
                    unread[region] = np.ones(len(member.timeline), bool)
                new_rows[name] = unread[region][rows].tolist()
                unread[region][rows] = False
            box, slab = lane | cells | {member.dim: rows}, Slab(piece, names, new_rows)
            yield Task(split.key, index, box, rows.start, Runs(rank, 1), runs, slab)


def _index_tasks(split: SplitPlan, catalog: Catalog, budget: int) -> Iterator[Task]:
    """For `output.index`, whose steps no piece need hold: ops may have dropped them."""
    wanted: dict[str, set[int]] = {}
    for column in columns_of(split.output):
        feature = split.source_schema.get(column.variable if split.holds_frames else column.key)
        if feature and feature.offsets:
            wanted.setdefault(column.variable, set()).update(row_offsets(feature))
    length = max(1, budget // max(1, lane_bytes(catalog.first, split.patches)))
    groups = [
        (name, list(own))
        for name, offsets in wanted.items()
        for _, own in itertools.groupby(sorted(offsets), lambda offset: offset // length)
    ]
    for rank in range(len(split) if groups else 0):
        ranks = np.array([rank])
        (series,), (row,) = (each.tolist() for each in split.examples.locate(ranks))
        index = catalog.member_of(series)
        runs = split.patches.runs(int(split.examples.patch_of(ranks)[0]))
        lane = split.patches.cells(runs) | catalog.members[index].box_of(series)
        for number, (name, offsets) in enumerate(groups, 1):
            rows, slab = slice(row + offsets[0], row + offsets[-1] + 1), Slab(-number, [name], {})
            box = lane | {catalog.dim: rows}
            yield Task(split.key, index, box, rows.start, Runs(rank, 1), runs, slab)
