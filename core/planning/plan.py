"""The plan of a build: all that its workers need to know, and no credentials."""

import dataclasses
from collections.abc import Iterator
from typing import Self

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import Selector
from shardmill.config.model import Config
from shardmill.errors import ShardmillError
from shardmill.planning import blocks, missing, statistics
from shardmill.planning.blocks import Block
from shardmill.planning.splits import SplitPlan, plan_splits
from shardmill.sources.source import Source
from shardmill.store.manifest import File, Ids

_STEP_NOTICES = {
    "no_time": "have no time",
    "duplicate": "repeat a time",
    "not_in_every_variable": "are not in every variable",
    "not_written": "have no Zarr chunk yet",
}


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config
    source: Source
    splits: dict[str, SplitPlan]
    ids: Ids
    statistics: statistics.Recipe | None
    fills: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # for NaN, by variable
    chosen_blocks: list[Block] | None = None  # where a selector has acted
    static_file: File | None = None  # once it is stored

    @classmethod
    def draft(cls, config: Config, source: Source) -> Self:
        """From the time axis alone. It is the final plan unless it `needs_survey`."""
        splits = plan_splits(config, source)
        missing.keys_to_drop(config.missing.drop or [], splits.values())
        recipe = statistics.Recipe.of(splits, source) if config.missing.fill == "mean" else None
        public_source = config.source.model_copy(update={"storage_options": {}})
        config = config.model_copy(update={"source": public_source, "beam": {}})
        plan = cls(config, source, splits, _ids(source), recipe)
        if isinstance(fill := config.missing.fill, float):
            for name in plan.fillable():
                if abs(fill) > float(np.finfo(dtype := source.dataset[name].dtype).max):
                    raise ShardmillError(
                        f"missing.fill: {fill:g} does not fit `{name}`, a {dtype}."
                    )
                plan.fills[name] = np.array(fill)
        return plan

    @property
    def looks_for_missing(self) -> bool:
        return bool(self.config.missing.fail or self.config.missing.drop)

    @property
    def keeps_missing(self) -> bool:
        return not self.looks_for_missing and self.config.missing.fill is None

    @property
    def needs_survey(self) -> bool:
        return self.looks_for_missing or self.statistics is not None

    def fillable(self) -> list[str]:
        dataset = self.source.dataset
        names = dict.fromkeys([*map(str, dataset.data_vars), *self.source.per_series()])
        return [name for name in names if dataset.variables[name].dtype.kind == "f"]

    def blocks(self) -> Iterator[Block]:
        if self.chosen_blocks is not None:
            yield from self.chosen_blocks
            return
        for split in self.splits.values():
            yield from blocks.list_blocks(split, self.source, self.config.execution.block_size)

    def selected(self, selector: Selector) -> Self:
        """The plan with only the examples of the blocks that `selector` keeps of each split."""
        every, splits, chosen = list(self.blocks()), {}, []
        for name, split in self.splits.items():
            own = [block for block in every if block.split == name]
            kept = selector.select(own)
            identities = set(map(id, kept))
            if len(identities) < len(kept) or not identities <= set(map(id, own)):
                raise ShardmillError("A build's selector must return its own blocks, each once.")
            holes = [np.zeros((3, 0), np.int64)]
            for block in (block for block in own if id(block) not in identities):
                series, rows = self.source.series_in(block.box), block.box[self.source.dim]
                start, stop = rows.start + split.window.before, rows.stop - split.window.after
                holes.append(np.stack(np.broadcast_arrays(series, start, stop)))
            splits[name] = split.without("not_selected", *np.concatenate(holes, axis=1))
            chosen += kept
        return dataclasses.replace(self, splits=splits, chosen_blocks=chosen)

    def example_ids(self, series: Ints, rows: Ints) -> Ints:
        return series << self.ids.start_bits | self.source.timeline.steps[rows]

    def warnings(self) -> list[str]:
        notes = list(self.source.warnings)
        for reason, count in (+self.source.steps_left_out).items():
            notes.append(f"Steps that {_STEP_NOTICES[reason]} are left out: {count:,}.")
        for name, split in self.splits.items():
            if (asked := self.config.output.shards or 0) > split.shards:
                notes.append(
                    f"`{name}` has {len(split):,} examples, so it gets {split.shards:,} shards "
                    f"and not {asked:,}: no shard is empty."
                )
        unused = np.concatenate(
            [[], *(each.window.at for each in self.splits.values() if each.window.at is not None)]
        )
        for each in (each for split in self.splits.values() for each in split.ranges):
            unused = unused[(unused < each.start) | (unused >= each.stop)]
        if len(unused):
            first = self.source.timeline.axis.format(int(unused.min()))
            notes.append(f"window.at: starts in no split are left out, the first at {first}.")
        return notes


def _ids(source: Source) -> Ids:
    """Leaves the start room to grow, so that a longer source keeps its examples' ids."""
    timeline = source.timeline
    start_bits = max(32, int(timeline.steps[-1]).bit_length() + 1)
    if start_bits + source.series_count.bit_length() > 63:
        raise ShardmillError("source: has too many steps and series for a 63-bit `_id`.")
    return Ids(origin=int(timeline.times[0]), start_bits=start_bits)
