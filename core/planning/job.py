"""What planning hands to the workers: one job, and a task for each block."""

import dataclasses
from collections import Counter

import numpy as np

from shardmill.arithmetic.patches import Box
from shardmill.arithmetic.runs import Runs
from shardmill.config.imports import import_module
from shardmill.config.model import Execution
from shardmill.ops.parser import parse
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.planning.missing import Masks
from shardmill.planning.splits import SplitPlan
from shardmill.sources.catalog import Catalog


@dataclasses.dataclass(frozen=True)
class Ops:
    """`preprocess`, and what it may know. Functions do not travel, so each worker binds it."""

    text: str | None
    imports: list[str]
    context: Context
    uses_own_statistics: bool = False  # those of the source, and not of another dataset

    def bind(self, split: SplitPlan, per_step_only: str | None = None) -> Program:
        """To a split's examples, or to its frames."""
        for module in self.imports:
            import_module(module, "imports")
        context = dataclasses.replace(self.context, split=split.name, patches=split.patches)
        return Program(parse(self.text, "preprocess"), split.source_schema, context, per_step_only)


@dataclasses.dataclass(frozen=True)
class Job:
    """What is the same for all tasks of a build. It holds no credentials."""

    sources: tuple[Catalog, ...]
    splits: dict[str, SplitPlan]  # the segments to write, by their keys
    slabs: dict[str, dict[str, str]]  # of those that are cut piece by piece: each key's variable
    ops: Ops | None
    fills: dict[str, np.ndarray]  # for NaN, by variable
    counts_missing: bool
    masks: Masks | None  # the permanent ones, if an earlier version has settled them
    left_out: Counter[str]  # starts, by reason
    execution: Execution

    @property
    def source(self) -> Catalog:
        """The one that gives the reference times, the series and the patches."""
        return self.sources[0]


@dataclasses.dataclass(frozen=True)
class Read:
    """What a task takes from one source."""

    member: int
    box: Box
    first_new_row: int  # the rows before it are also in the block before


@dataclasses.dataclass(frozen=True)
class Slab:
    """One piece of one example, where a window is too large for a block."""

    piece: int
    variables: list[str]
    new_rows: dict[str, list[bool]]  # by variable: which of the rows no earlier slab has read


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """One block's work."""

    split: str  # its key; or nothing, in a task without rows that only keeps the steps going
    reads: tuple[Read, ...]  # for each of the job's sources
    ranks: Runs  # of the examples whose whole span lies in the block
    patches: Box = dataclasses.field(default_factory=dict)  # a run of them along each cut
    slab: Slab | None = None  # if set, it gives just that

    @property
    def member(self) -> int:
        return self.reads[0].member

    @property
    def box(self) -> Box:
        return self.reads[0].box

    @property
    def first_new_row(self) -> int:
        return self.reads[0].first_new_row

    @property
    def name(self) -> str:
        piece = self.slab and (int(self.ranks.first[0]), self.slab.piece)
        boxes = [(x.member, sorted(x.box.items())) for x in self.reads]
        return repr((self.split, boxes, self.patches, piece))
