"""Cuts a source into blocks of rows, series and patches that follow its chunks."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.arithmetic.patches import Box, Patches
from shardmill.planning.job import Task
from shardmill.planning.loads import loads_of
from shardmill.planning.splits import SplitPlan
from shardmill.sources.catalog import Catalog
from shardmill.sources.lazy import chunks_of
from shardmill.sources.member import Member
from shardmill.windowing.samplers import Windower


def lane_bytes(member: Member, patches: Patches) -> int:
    """Of one step of one series in one patch, with the cells up to the next patch."""
    lengths = {cut.dim: max(cut.size, min(cut.shift, cut.total)) for cut in patches.cuts}
    return sum(
        math.prod(lengths.get(dim, size) for dim, size in member.step_sizes(name).items())
        * variable.dtype.itemsize
        for name, variable in member.variables.items()
    )


def _totals(member: Member, patches: Patches) -> dict[str, int]:
    """The series and the patches along each of their dimensions."""
    series = dict(zip(member.series_dims, member.series_shape, strict=True))
    return series | {cut.dim: cut.count for cut in patches.cuts}


def block_sizes(member: Member, span: int, budget: int, patches: Patches) -> dict[str, int]:
    """A block's length along time, without its overlap, and in series and patches."""
    chunks, time = member.chunks(list(patches.sizes)), member.dim
    chunks |= {cut.dim: -(-chunks[cut.dim] // cut.shift) for cut in patches.cuts}
    totals = _totals(member, patches) | {time: len(member.timeline) + _phase(member)}
    room = max(1, budget // max(1, lane_bytes(member, patches)))

    def longest(dim: str) -> int:
        """That fits beside the other dimensions."""
        lengths = sizes | {time: min(sizes[time] + span - 1, totals[time])}
        return room // math.prod(lengths[each] for each in sizes if each != dim) - (
            span - 1 if dim == time else 0
        )

    # Start from whole chunks that are long against the overlap, shrink to fit, then fill up.
    sizes = {dim: min(chunks[dim], totals[dim]) for dim in chunks}
    wanted = 4 * span if span > 1 else 1
    sizes[time] = min(-(-wanted // chunks[time]) * chunks[time], totals[time])
    for dim in [*reversed([each for each in chunks if each != time]), time]:
        if (limit := max(1, longest(dim))) < min(
            sizes[dim], totals[dim] - (span - 1) * (dim == time)
        ):
            whole = limit // chunks[dim] * chunks[dim]
            sizes[dim] = whole or -(-sizes[dim] // -(-sizes[dim] // limit))
    for dim in chunks:
        sizes[dim] = min(max(sizes[dim], longest(dim) // chunks[dim] * chunks[dim]), totals[dim])
    return sizes


def sizes_of(split: SplitPlan, catalog: Catalog, index: int, budget: int) -> dict[str, int]:
    """As `block_sizes`, with room for what the joined sources give."""
    member, span = catalog.members[index], split.windows[index].span
    sizes = block_sizes(member, span, budget, split.patches)
    if not (loads := list(loads_of(split, catalog).values())):
        return sizes
    longest, is_shared = sizes.pop(member.dim), any(load.is_shared for load in loads)
    sizes = _totals(member, split.patches) if is_shared else sizes
    span = max(span, *(load.span for load in loads))

    def fitting() -> int:
        series = math.prod(sizes[dim] for dim in member.series_dims)
        lanes = math.prod(sizes.values())
        each = lanes * lane_bytes(member, split.patches) + sum(
            x.nbytes(series, lanes) for x in loads
        )
        return int(budget / max(each, 1))

    # No chunk is in more than two blocks that are as long as itself and the span. Longer chunks are
    # copied, unless fewer series make room.
    chunks = [min(load.chunk, len(member.timeline)) for load in loads]
    chunk = min(member.chunks()[member.dim], longest)
    wanted = span if is_shared else min(longest, max(chunk, *chunks, 3 * span))
    while 2 * fitting() < wanted + span and max(sizes.values(), default=1) > 1:
        widest = max(sizes, key=sizes.__getitem__)
        sizes[widest] = -(-sizes[widest] // 2)
    room = fitting()
    length = max(1, room - span, span + max((x for x in chunks if x <= 2 * room + span), default=0))
    length = length // chunk * chunk if length >= 2 * chunk + span + max(chunks) else length
    return sizes | {member.dim: min(length, len(member.timeline) + _phase(member))}


def _phase(member: Member) -> int:
    """How far into its chunk the first row is."""
    return int(member.timeline.source_rows[0]) % member.chunks()[member.dim]


def block_capacity(split: SplitPlan, catalog: Catalog, index: int, budget: int) -> int:
    """The most steps, over all its series and patches, that a block holds."""
    member, span = catalog.members[index], split.windows[index].span
    sizes = sizes_of(split, catalog, index, budget)
    sizes[member.dim] = min(sizes[member.dim] + span - 1, len(member.timeline))
    return math.prod(sizes.values())


def mean_block(split: SplitPlan, catalog: Catalog, budget: int) -> tuple[float, float]:
    """About how many examples a block gives, and their share of the ranks that they lie among."""
    index = next(iter(split.windows))
    member, sizes = catalog.members[index], sizes_of(split, catalog, index, budget)
    totals = _totals(member, split.patches) | {member.dim: len(member.timeline)}
    means = {dim: total / -(-total // sizes[dim]) for dim, total in totals.items()}
    examples = max(1, math.prod(means.values()) / split.examples.starts.step)
    has_series = any(sizes[dim] > 1 for dim in member.series_dims)
    return examples, means[member.dim] / totals[member.dim] if has_series else 1


def grid(
    member: Member, span: int, sizes: dict[str, int], patches: Patches
) -> tuple[list[tuple[Box, Box]], list[slice]]:
    """Boxes of series with runs of patches, and rows that overlap so that each span is in one."""
    phase = _phase(member)
    rows = len(member.timeline) + phase
    sampler = Windower(window_size=span, stride_between_windows=1)
    slices = sampler.list_block_slices(sizes[member.dim] + span - 1, rows)
    slices = [slice(max(each.start - phase, 0), each.stop - phase) for each in slices]
    totals = _totals(member, patches)
    cuts = [
        [slice(start, min(start + sizes[dim], total)) for start in range(0, total, sizes[dim])]
        for dim, total in totals.items()
    ]
    boxes = [
        ({dim: box[dim] for dim in member.series_dims}, {dim: box[dim] for dim in patches.sizes})
        for box in (dict(zip(totals, each, strict=True)) for each in itertools.product(*cuts))
    ]
    return boxes, [each for each in slices if each.stop - each.start >= span]


def block_tasks(split: SplitPlan, catalog: Catalog, budget: int) -> Iterator[Task]:
    """Each block holds whole windows, however large, and is trimmed to its examples."""
    for index in split.ranges:
        yield from _of_member(split, catalog, index, budget)


def _of_member(split: SplitPlan, catalog: Catalog, index: int, budget: int) -> Iterator[Task]:
    member, window = catalog.members[index], split.windows[index]
    sizes = sizes_of(split, catalog, index, budget)
    boxes, slices = grid(member, window.span, sizes, split.patches)
    for box, runs in boxes:
        series = member.series_in(box)
        series = series[np.isin(series, split.examples.series)]
        if not len(series):
            continue
        places = np.unravel_index(series, member.series_shape) if box else ()
        box = split.patches.cells(runs) | {
            dim: slice(int(at.min()), int(at.max()) + 1)
            for dim, at in zip(box, places, strict=True)
        }
        series, patches = member.series_in(box), split.patches.numbers(runs) if runs else None
        read_up_to = 0
        for rows in slices:
            starts = rows.start + window.before, rows.stop - window.after
            if not len(ranks := split.examples.ranks(series, *starts, patches)):
                continue
            start = int(split.examples.locate(ranks.first)[1].min()) - window.before
            stop = int(split.examples.locate(ranks.stop - 1)[1].max()) + window.after + 1
            own = box | {member.dim: slice(start, stop)}
            yield Task(split.key, index, own, max(start, read_up_to), ranks, runs)
            read_up_to = stop


def with_long_chunks(catalog: Catalog, splits: Iterable[SplitPlan], budget: int) -> list[str]:
    """The variables of which each chunk would be decoded for more than about two blocks."""
    lengths: dict[str, float] = {}  # of the shortest blocks, in each source's rows
    for split in splits:
        own = catalog.sources[split.source]
        length = sizes_of(split, own, 0, budget)[own.dim]
        found = {name: length * x.rows for name, x in loads_of(split, own).items()}
        for name, rows in (found | {split.source: length}).items():
            lengths[name] = min(rows, lengths.get(name, rows))
    return [
        name
        for source, length in lengths.items()
        if not (member := catalog.sources[source].first).stored.view.prepare
        for name, variable in member.variables.items()
        if min(chunks_of(variable)[member.dim], len(member.timeline)) > 2 * length
        and variable.dtype.kind in "biufc"
    ]
