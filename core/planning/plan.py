"""The plan of a build: all that its workers need to know, and no credentials."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Self

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import Selector
from shardmill.config.imports import import_module
from shardmill.config.model import Config
from shardmill.errors import ShardmillError
from shardmill.ops.parser import parse
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.planning import blocks, missing, static_data
from shardmill.planning.blocks import Block
from shardmill.planning.borrowed import borrow_statistics
from shardmill.planning.splits import SplitPlan, plan_splits
from shardmill.planning.statistics import Recipe
from shardmill.sources.opening import open_source
from shardmill.sources.source import Source
from shardmill.store.manifest import File, Ids
from shardmill.store.static import Static
from shardmill.store.statistics import Statistics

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
    recipe: Recipe | None = None  # of statistics that the survey is to compute
    statistics: Statistics | None = None
    fills: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # for NaN, by variable
    static: Static | None = None  # before the ops, where there are any
    op_files: dict[str, bytes] = dataclasses.field(default_factory=dict)
    chosen_blocks: list[Block] | None = None  # where a selector has acted
    static_file: File | None = None  # once it is stored

    @classmethod
    def draft(cls, config: Config, source: Source | None = None) -> "Plan":
        """From the source's metadata alone. It is the final plan unless it `needs_survey`."""
        calls = parse(config.preprocess, "preprocess")
        texts = {text for call in calls for text in call.texts()}
        if any(call.name == "lookup" for call in calls):
            texts |= set(config.source.variables or ())
        source = source or open_source(config.source, texts)
        public_source = config.source.model_copy(update={"storage_options": {}})
        config = config.model_copy(update={"source": public_source, "beam": {}})
        with contextlib.closing(source.files):
            splits = plan_splits(config, source)
            missing.keys_to_drop(config.missing.drop or [], splits.values())
            plan = cls(config, source, splits, _ids(source))
            if isinstance(fill := config.missing.fill, float):
                plan.fills.update(missing.fills_by_number(fill, source))
            if config.statistics and config.statistics.dataset:
                return plan.with_statistics(borrow_statistics(config.statistics.dataset, source))
            plan = dataclasses.replace(plan, recipe=Recipe.of(config, splits, source))
            plan, ops_need_them = plan._with_ops()
        if config.statistics or ops_need_them or fill == "mean":
            return plan
        return dataclasses.replace(plan, recipe=None)

    def with_statistics(self, found: Statistics) -> "Plan":
        plan = dataclasses.replace(self, statistics=found, recipe=None)
        if self.config.missing.fill == "mean":
            plan = dataclasses.replace(plan, fills=missing.fills_by_mean(found, self.source))
        return plan._with_ops()[0]

    def _with_ops(self) -> tuple["Plan", bool]:
        """The plan with the schemas that the ops give, and whether they use statistics."""
        if not parse(self.config.preprocess, "preprocess"):
            return self, False
        static = static_data.before_ops(self.source, self.fills, self.statistics)
        plan = dataclasses.replace(self, static=static)
        programs = {name: plan.program(name) for name in self.splits}
        splits = {
            name: dataclasses.replace(
                self.splits[name], schema=program.schema(), largest_sizes=program.largest_sizes()
            ).checked()
            for name, program in programs.items()
        }
        needed = any(program.scope.needs_statistics for program in programs.values())
        return dataclasses.replace(plan, splits=splits), needed

    def program(self, split: str) -> Program:
        """The ops, bound anew in each process: functions do not travel in the plan."""
        for module in self.config.imports:
            import_module(module, "imports")
        source, spacing = self.source, self.statistics or self.recipe
        assert self.static is not None
        context = Context(
            static=self.static,
            time_dim=source.dim,
            series_dim=source.stored_series_dim,
            clock=source.timeline.axis.clock,
            split=split,
            lag=spacing.lag if spacing else 0,
            target="build",
            files=self.op_files,
        )
        calls = parse(self.config.preprocess, "preprocess")
        return Program(calls, self.splits[split].source_schema, context)

    def stored_static(self) -> Static:
        if self.static is None:
            return static_data.before_ops(self.source, self.fills, self.statistics)
        return static_data.after_ops(self.static, [self.program(name) for name in self.splits])

    @property
    def looks_for_missing(self) -> bool:
        return bool(self.config.missing.fail or self.config.missing.drop)

    @property
    def keeps_missing(self) -> bool:
        return not self.looks_for_missing and self.config.missing.fill is None

    @property
    def needs_survey(self) -> bool:
        return self.looks_for_missing or self.recipe is not None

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
