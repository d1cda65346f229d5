"""A block's part of `output.index`, from its values before the ops."""

import math
from collections.abc import Iterator

import numpy as np

from shardmill.arithmetic import tallies
from shardmill.arithmetic.links import Boxes
from shardmill.arithmetic.runs import Ints
from shardmill.cutting.blocks import Block
from shardmill.planning.index_columns import Column, boxes_of, columns_of, of_windows
from shardmill.store.schema import row_offsets
from shardmill.store.tally_files import Rows


def tallies_of(block: Block) -> Iterator[Rows]:
    split, slab = block.split, block.task.slab
    for column in columns_of(split.output):
        if slab and not (slab.is_for_index and column.variable in slab.variables):
            continue
        is_own = column.variable in block.member.variables
        if split.holds_frames:
            yield from _of_frames(block, column) if is_own else ()
        elif (feature := split.source_schema.get(column.key)) and feature.offsets:
            yield from (_of_examples if is_own else _of_joined)(block, column)


def _examples(block: Block, each: int = 1) -> Iterator[tuple[Ints, Ints, Ints, Ints]]:
    """Their ranks, series, rows and patches, a few at a time."""
    for at in tallies.strips(len(block.task.ranks), each):
        ranks, examples = block.task.ranks.at(at), block.split.examples
        yield ranks, *examples.locate(ranks), examples.patch_of(ranks)


def _of_examples(block: Block, column: Column) -> Iterator[Rows]:
    """An example's entry is its rank."""
    size = block.split.windows[block.task.member].size
    offsets = np.array(row_offsets(block.split.source_schema[column.key])[:size])
    lanes = (block.values(column.variable, patch) for patch in block.patches.tolist())
    steps = np.concatenate([tallies.tallied(x, column.how) for x in lanes]).reshape(-1, 2)
    for ranks, series, rows, patches in _examples(block, len(offsets)):
        at = block.starts(series, rows, patches)[:, None] + offsets
        if block.task.slab:  # which has some steps of one example
            turns = np.flatnonzero((at[0] >= 0) & (at[0] < len(steps)))
            yield Rows.of(column.number, ranks.repeat(len(turns)), turns, steps[at[0, turns]])
        else:
            yield Rows.of(column.number, ranks, 0, tallies.of_steps(steps[at], column.how))


def _of_joined(block: Block, column: Column) -> Iterator[Rows]:
    split, key = block.split, column.key
    [share] = (each for each in block.joined if column.variable in each.names)
    for ranks, series, rows, patches in _examples(block, split.source_schema[key].nbytes):
        values = share.assembly.arrays(share.take, series, rows, patches, key.__eq__)[key]
        found = of_windows(values, split.source_schema[key], column.how, split.patches, patches)
        yield Rows.of(column.number, ranks, 0, found)


def _of_frames(block: Block, column: Column) -> Iterator[Rows]:
    """Each step has an entry for each patch, or for each box of a joined source."""
    job, frames = block.job, block.split
    link = job.source.links.get(frames.source)
    if link and link.alignment and link.alignment.align == "linear":
        return  # the extremes of a blend do not follow from those of its steps
    boxes = link.boxes if link else boxes_of(job.patches)
    ranks = block.task.ranks.values()
    panes, dims = frames.examples.patch_of(ranks), list(block.sizes(column.variable))
    for pane in block.patches.tolist():
        own, values = ranks[panes == pane], block.values(column.variable, pane)
        series, rows = frames.examples.locate(own)
        at = block.series.searchsorted(series), rows - block.rows.start
        entries = own // len(frames.examples.patches) * len(boxes.starts)
        if not link and frames.patches == job.patches:
            yield Rows.of(column.number, entries + pane, 0, tallies.tallied(values, column.how)[at])
            continue
        for box, cells in _shares(boxes, frames.patches.cells(frames.patches.runs(pane)), dims):
            part = values
            for dim, taken in cells.items():
                part = part.take(taken, 2 + dims.index(dim))
            yield Rows.of(column.number, entries + box, pane, tallies.tallied(part, column.how)[at])


def _shares(
    boxes: Boxes, pane: dict[str, slice], dims: list[str]
) -> Iterator[tuple[int, dict[str, Ints]]]:
    """The boxes that draw on a pane of a variable, and which of its cells they take."""
    pane = {dim: pane.get(dim, slice(0, boxes.totals[dim])) for dim in boxes.sizes}
    is_near = np.ones(len(boxes.starts), bool)
    for (dim, at), starts in zip(pane.items(), boxes.starts.T, strict=True):
        ahead, behind = np.array([at.start - starts, starts - at.start]) % boxes.totals[dim]
        is_near &= (ahead < boxes.sizes[dim]) | (behind < at.stop - at.start)
    for box in np.flatnonzero(is_near).tolist():
        found = {}
        for (dim, at), start in zip(pane.items(), boxes.starts[box], strict=True):
            # Along a dimension that the variable lacks, every pane repeats it.
            cells = start + np.arange(boxes.sizes[dim] if dim in dims else 1)
            cells = cells if dim in boxes.padded else cells % boxes.totals[dim]
            found[dim] = cells[(cells >= at.start) & (cells < at.stop)] - at.start
        if math.prod(map(len, found.values())):
            yield box, {dim: cells for dim, cells in found.items() if dim in dims}
