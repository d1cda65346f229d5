"""The plan of a build: all that its workers need to know, and no credentials."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np

from shardmill.arithmetic.selectors import Selector
from shardmill.config.imports import import_module
from shardmill.config.model import Config
from shardmill.errors import ShardmillError
from shardmill.graphs import CONTEXT
from shardmill.ops.parser import parse
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.planning import blocks, missing, static_data
from shardmill.planning.blocks import Block
from shardmill.planning.borrowed import borrow_statistics
from shardmill.planning.splits import SplitPlan, plan_splits
from shardmill.planning.statistics import Recipe
from shardmill.sources.claims import open_collection
from shardmill.sources.collection import Collection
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
    collection: Collection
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
        if source:
            collection = Collection([source], source.warnings)
        else:
            config, collection = open_collection(config, texts)
        public_source = config.source.model_copy(update={"storage_options": {}})
        config = config.model_copy(update={"source": public_source, "beam": {}})
        with contextlib.closing(collection.files):
            splits = plan_splits(config, collection)
            missing.keys_to_drop(config.missing.drop or [], splits.values())
            plan = cls(config, collection, splits, _ids(collection))
            if isinstance(fill := config.missing.fill, float):
                plan.fills.update(missing.fills_by_number(fill, collection))
            if config.statistics and config.statistics.dataset:
                borrowed = borrow_statistics(config.statistics.dataset, collection)
                return plan.with_statistics(borrowed)
            plan = dataclasses.replace(plan, recipe=Recipe.of(config, splits, collection))
            plan, ops_need_them = plan._with_ops()
        if config.statistics or ops_need_them or fill == "mean":
            return plan
        return dataclasses.replace(plan, recipe=None)

    def with_statistics(self, found: Statistics) -> "Plan":
        plan = dataclasses.replace(self, statistics=found, recipe=None)
        if self.config.missing.fill == "mean":
            plan = dataclasses.replace(plan, fills=missing.fills_by_mean(found, self.collection))
        return plan._with_ops()[0]

    def _with_ops(self) -> tuple["Plan", bool]:
        """The plan with the schemas that the ops give, and whether they use statistics."""
        if not parse(self.config.preprocess, "preprocess"):
            return self, False
        plan = dataclasses.replace(self, static=self._static_before_ops())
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
        source, spacing = self.collection.first, self.statistics or self.recipe
        assert self.static is not None
        context = Context(
            static=self.static,
            time_dim=source.dim,
            series_dim=self.collection.series_dim,
            clock=source.timeline.axis.clock,
            split=split,
            lag=spacing.lag if spacing else 0,
            target="build",
            files=self.op_files,
        )
        calls = parse(self.config.preprocess, "preprocess")
        return Program(calls, self.splits[split].source_schema, context)

    def _static_before_ops(self) -> Static:
        histories = {CONTEXT} if self.config.source.trajectories else set()
        for call in parse(self.config.preprocess, "preprocess"):
            if call.name == "context_history":
                histories |= {CONTEXT, *(text.rpartition("/")[2] for text in call.texts())}
        return static_data.before_ops(
            self.collection, self.fills, self.statistics, sorted(histories)
        )

    def stored_static(self) -> Static:
        if self.static is None:
            return self._static_before_ops()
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
        budget = self.config.execution.block_size
        for split in self.splits.values():
            for member in split.ranges:
                yield from blocks.list_blocks(
                    split, self.collection.members[member], member, budget
                )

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
                source, window = self.collection.members[block.member], split.windows[block.member]
                series, rows = source.series_in(block.box), block.box[source.dim]
                start, stop = rows.start + window.before, rows.stop - window.after
                holes.append(np.stack(np.broadcast_arrays(series, start, stop)))
            splits[name] = split.without("not_selected", *np.concatenate(holes, axis=1))
            chosen += kept
        return dataclasses.replace(self, splits=splits, chosen_blocks=chosen)

    def warnings(self) -> list[str]:
        notes = list(self.collection.warnings)
        for reason, count in (self.collection.steps_left_out).items():
            notes.append(f"Steps that {_STEP_NOTICES[reason]} are left out: {count:,}.")
        for name, split in self.splits.items():
            if (asked := self.config.output.shards or 0) > split.shards:
                notes.append(
                    f"`{name}` has {len(split):,} examples, so it gets {split.shards:,} shards "
                    f"and not {asked:,}: no shard is empty."
                )
            if short := split.short_members:
                notes.append(
                    f"Trajectories of `{name}` that are shorter than its window give no example: "
                    f"{len(short):,} of {len(split.ranges):,}, the first "
                    f"{self.collection.members[short[0]].name}."
                )
        return notes + list(itertools.islice(self._unused_starts(), 1))

    def _unused_starts(self) -> Iterator[str]:
        for member, timeline in enumerate(self.collection.timelines):
            splits = [split for split in self.splits.values() if member in split.ranges]
            starts = (split.windows[member].at for split in splits)
            unused = np.concatenate([[], *(rows for rows in starts if rows is not None)])
            for each in (each for split in splits for each in split.ranges[member]):
                unused = unused[(unused < each.start) | (unused >= each.stop)]
            if len(unused):
                first = timeline.axis.format(int(unused.min()))
                yield f"window.at: starts in no split are left out, the first at {first}."


def _ids(collection: Collection) -> Ids:
    """Leaves the start room to grow, so that a longer source keeps its examples' ids."""
    last = max(int(timeline.steps[-1]) for timeline in collection.timelines)
    start_bits = max(32, last.bit_length() + 1)
    if start_bits + collection.series_count.bit_length() > 63:
        raise ShardmillError("source: has too many steps and series for a 63-bit `_id`.")
    return Ids(origin=int(collection.first.timeline.times[0]), start_bits=start_bits)
