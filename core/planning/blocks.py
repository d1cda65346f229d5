"""Cuts a source into blocks of rows and series that follow its chunks."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from shardmill.arithmetic.runs import Runs
from shardmill.planning.splits import SplitPlan
from shardmill.sources.source import Box, Source
from shardmill.windowing.samplers import Windower


@dataclasses.dataclass(frozen=True)
class Block:
    """What one read holds. It gives the split's examples whose whole span lies in its box."""

    split: str
    box: Box
    first_new_row: int  # the rows before it are also in the block before
    member: int = 0


def block_sizes(source: Source, span: int, budget: int) -> dict[str, int]:
    """A block's length along time, without its overlap, and along each series dimension."""
    chunks, time = source.chunks(), source.dim
    totals = {dim: source.dataset.sizes[dim] for dim in chunks}
    totals[time] += _phase(source)
    room = max(1, budget // max(1, source.step_bytes))

    def longest(dim: str) -> int:
        """That fits beside the other dimensions."""
        lengths = sizes | {time: min(sizes[time] + span - 1, totals[time])}
        return room // math.prod(lengths[each] for each in sizes if each != dim) - (
            span - 1 if dim == time else 0
        )

    # Start from whole chunks that are long against the overlap, shrink to fit, then fill up.
    sizes = {dim: min(chunks[dim], totals[dim]) for dim in chunks}
    sizes[time] = min(-(-4 * span // chunks[time]) * chunks[time], totals[time])
    for dim in [*reversed([each for each in chunks if each != time]), time]:
        if (limit := max(1, longest(dim))) < min(
            sizes[dim], totals[dim] - (span - 1) * (dim == time)
        ):
            whole = limit // chunks[dim] * chunks[dim]
            sizes[dim] = whole or -(-sizes[dim] // -(-sizes[dim] // limit))
    for dim in chunks:
        sizes[dim] = min(max(sizes[dim], longest(dim) // chunks[dim] * chunks[dim]), totals[dim])
    return sizes


def _phase(source: Source) -> int:
    """How far into its chunk the first row is."""
    return int(source.timeline.source_rows[0]) % source.chunks()[source.dim]


def block_capacity(source: Source, span: int, budget: int) -> int:
    """The most steps, over all its series, that a block holds."""
    sizes = block_sizes(source, span, budget)
    sizes[source.dim] = min(sizes[source.dim] + span - 1, len(source.timeline))
    return math.prod(sizes.values())


def grid(source: Source, span: int, budget: int) -> tuple[list[Box], list[slice]]:
    """Boxes of series, and slices of rows that overlap so that each span lies in just one."""
    sizes, phase = block_sizes(source, span, budget), _phase(source)
    rows = len(source.timeline) + phase
    sampler = Windower(window_size=span, stride_between_windows=1)
    slices = sampler.list_block_slices(sizes[source.dim] + span - 1, rows)
    slices = [slice(max(each.start - phase, 0), each.stop - phase) for each in slices]
    cuts = [
        [slice(start, min(start + sizes[dim], total)) for start in range(0, total, sizes[dim])]
        for dim, total in zip(source.series_dims, source.series_shape, strict=True)
    ]
    boxes = [dict(zip(source.series_dims, each, strict=True)) for each in itertools.product(*cuts)]
    return boxes, [each for each in slices if each.stop - each.start >= span]


def ranks_in(box: Box, split: SplitPlan, source: Source, member: int) -> Runs:
    rows, window = box[source.dim], split.windows[member]
    return split.examples.ranks(
        source.series_in(box), rows.start + window.before, rows.stop - window.after
    )


def list_blocks(split: SplitPlan, source: Source, member: int, budget: int) -> Iterator[Block]:
    """Each block is trimmed to its examples, and one without any is left out."""
    window = split.windows[member]
    boxes, slices = grid(source, window.span, budget)
    for box in boxes:
        series = source.series_in(box)
        series = series[np.isin(series, split.examples.series)]
        if not len(series):
            continue
        places = np.unravel_index(series, source.series_shape) if box else ()
        box = {
            dim: slice(int(at.min()), int(at.max()) + 1)
            for dim, at in zip(box, places, strict=True)
        }
        read_up_to = 0
        for rows in slices:
            if not len(ranks := ranks_in(box | {source.dim: rows}, split, source, member)):
                continue
            start = int(split.examples.locate(ranks.first)[1].min()) - window.before
            stop = int(split.examples.locate(ranks.stop - 1)[1].max()) + window.after + 1
            own = box | {source.dim: slice(start, stop)}
            yield Block(split.name, own, max(start, read_up_to), member)
            read_up_to = stop
