"""Cuts a source into blocks of rows, series and patches that follow its chunks."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.arithmetic.patches import Box, Patches
from shardmill.arithmetic.runs import Runs
from shardmill.planning.splits import SplitPlan
from shardmill.sources.lazy import chunks_of
from shardmill.sources.member import Source
from shardmill.windowing.samplers import Windower


@dataclasses.dataclass(frozen=True)
class Slab:
    """One piece of one example, where a window is too large for a block."""

    rank: int
    piece: int
    variables: list[str]
    new_rows: dict[str, list[bool]]  # by variable: which of the rows no earlier slab has read


@dataclasses.dataclass(frozen=True)
class Block:
    """What one read holds. It gives the split's examples whose whole span lies in its box."""

    split: str  # its key; or nothing, in a block without rows that only keeps the steps going
    box: Box
    first_new_row: int  # the rows before it are also in the block before
    member: int = 0
    patches: Box = dataclasses.field(default_factory=dict)  # a run of them along each cut
    slab: Slab | None = None  # if set, it gives just that

    @property
    def name(self) -> str:
        piece = self.slab and (self.slab.rank, self.slab.piece)
        return repr((self.split, self.member, sorted(self.box.items()), self.patches, piece))


def lane_bytes(source: Source, patches: Patches) -> int:
    """Of one step of one series in one patch, with the cells up to the next patch."""
    lengths = {cut.dim: max(cut.size, min(cut.shift, cut.total)) for cut in patches.cuts}
    return sum(
        math.prod(lengths.get(dim, size) for dim, size in source.step_sizes(name).items())
        * variable.dtype.itemsize
        for name, variable in source.variables.items()
    )


def _totals(source: Source, patches: Patches) -> dict[str, int]:
    """The series and the patches along each of their dimensions."""
    series = dict(zip(source.series_dims, source.series_shape, strict=True))
    return series | {cut.dim: cut.count for cut in patches.cuts}


def block_sizes(source: Source, span: int, budget: int, patches: Patches) -> dict[str, int]:
    """A block's length along time, without its overlap, and in series and patches."""
    chunks, time = source.chunks(list(patches.sizes)), source.dim
    chunks |= {cut.dim: -(-chunks[cut.dim] // cut.shift) for cut in patches.cuts}
    totals = _totals(source, patches) | {time: len(source.timeline) + _phase(source)}
    room = max(1, budget // max(1, lane_bytes(source, patches)))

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


def _phase(source: Source) -> int:
    """How far into its chunk the first row is."""
    return int(source.timeline.source_rows[0]) % source.chunks()[source.dim]


def block_capacity(source: Source, span: int, budget: int, patches: Patches) -> int:
    """The most steps, over all its series and patches, that a block holds."""
    sizes = block_sizes(source, span, budget, patches)
    sizes[source.dim] = min(sizes[source.dim] + span - 1, len(source.timeline))
    return math.prod(sizes.values())


def grid(
    source: Source, span: int, budget: int, patches: Patches
) -> tuple[list[tuple[Box, Box]], list[slice]]:
    """Boxes of series with runs of patches, and rows that overlap so that each span is in one."""
    sizes, phase = block_sizes(source, span, budget, patches), _phase(source)
    rows = len(source.timeline) + phase
    sampler = Windower(window_size=span, stride_between_windows=1)
    slices = sampler.list_block_slices(sizes[source.dim] + span - 1, rows)
    slices = [slice(max(each.start - phase, 0), each.stop - phase) for each in slices]
    totals = _totals(source, patches)
    cuts = [
        [slice(start, min(start + sizes[dim], total)) for start in range(0, total, sizes[dim])]
        for dim, total in totals.items()
    ]
    boxes = [
        ({dim: box[dim] for dim in source.series_dims}, {dim: box[dim] for dim in patches.sizes})
        for box in (dict(zip(totals, each, strict=True)) for each in itertools.product(*cuts))
    ]
    return boxes, [each for each in slices if each.stop - each.start >= span]


def ranks_in(block: Block, split: SplitPlan, source: Source) -> Runs:
    if block.slab:
        return Runs(block.slab.rank, 1)
    rows, window = block.box[source.dim], split.windows[block.member]
    return split.examples.ranks(
        source.series_in(block.box),
        rows.start + window.before,
        rows.stop - window.after,
        split.patches.numbers(block.patches) if split.patches else None,
    )


def list_blocks(split: SplitPlan, source: Source, member: int, budget: int) -> Iterator[Block]:
    """Each block is trimmed to its examples, and one without any is left out."""
    window = split.windows[member]
    boxes, slices = grid(source, window.span, budget, split.patches)
    for box, runs in boxes:
        series = source.series_in(box)
        series = series[np.isin(series, split.examples.series)]
        if not len(series):
            continue
        places = np.unravel_index(series, source.series_shape) if box else ()
        box = split.patches.cells(runs) | {
            dim: slice(int(at.min()), int(at.max()) + 1)
            for dim, at in zip(box, places, strict=True)
        }
        read_up_to = 0
        for rows in slices:
            block = Block(split.key, box | {source.dim: rows}, 0, member, runs)
            if not len(ranks := ranks_in(block, split, source)):
                continue
            start = int(split.examples.locate(ranks.first)[1].min()) - window.before
            stop = int(split.examples.locate(ranks.stop - 1)[1].max()) + window.after + 1
            own = box | {source.dim: slice(start, stop)}
            yield Block(split.key, own, max(start, read_up_to), member, runs)
            read_up_to = stop


def with_long_chunks(source: Source, splits: Iterable[SplitPlan], budget: int) -> list[str]:
    """The variables of which each chunk would be decoded for more than about two blocks."""
    length = min(
        block_sizes(source, x.windows[0].span, budget, x.patches)[source.dim] for x in splits
    )
    return [
        name
        for name, variable in source.variables.items()
        if min(chunks_of(variable)[source.dim], len(source.timeline)) > 2 * length
        and variable.dtype.kind in "biufc"
    ]
