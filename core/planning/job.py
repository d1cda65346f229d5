"""What planning hands to the workers: one job, and a task for each block."""

import dataclasses
from collections import Counter

import numpy as np

from shardmill.arithmetic.patches import Box, Patches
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

    def bind(self, split: SplitPlan) -> Program:
        """To a split's examples, or to its frames."""
        for module in self.imports:
            import_module(module, "imports")
        context = dataclasses.replace(self.context, split=split.name, patches=split.patches)
        return Program(parse(self.text, "preprocess"), split.source_schema, context)


@dataclasses.dataclass(frozen=True)
class Job:
    """What is the same for all tasks of a build. It holds no credentials."""

    source: Catalog  # with those that are joined to it
    splits: dict[str, SplitPlan]  # the segments to write, by their keys
    slabs: dict[str, dict[str, str]]  # of those that are cut piece by piece: each key's variable
    ops: Ops | None
    fills: dict[str, np.ndarray]  # for NaN, by variable
    counts_missing: bool
    masks: Masks | None  # the permanent ones, if an earlier version has settled them
    left_out: Counter[str]  # starts, by reason
    execution: Execution
    patches: Patches  # of the examples, where the splits to write have the panes of frames
    bundles: bool = False  # whether a block may hold several twins, which users' steps never see

    def catalog_of(self, key: str) -> Catalog:
        """That a split's blocks are cut from, which may be a joined source's frames."""
        return self.source.sources[self.splits[key].source if key else ""]


@dataclasses.dataclass(frozen=True)
class Slab:
    """One piece of one example, where a window is too large for a block."""

    piece: int
    variables: list[str]
    new_rows: dict[str, list[bool]]  # by variable: which of the rows no earlier slab has read

    @property
    def is_for_index(self) -> bool:
        """Then it gives no piece, and its number only tells it from others."""
        return self.piece < 0


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """One block's work."""

    split: str  # its key; or nothing, in a task without rows that only keeps the steps going
    member: int
    box: Box  # what joined sources give follows from its examples
    first_new_row: int  # the rows before it are also in the block before
    ranks: Runs  # of the examples whose whole span lies in the block
    patches: Box = dataclasses.field(default_factory=dict)  # a run of them along each cut
    slab: Slab | None = None  # if set, it gives just that
    twins: list[int] = dataclasses.field(default_factory=list)  # later members with that box

    @property
    def name(self) -> str:
        piece = self.slab and (int(self.ranks.first[0]), self.slab.piece)
        facts = self.split, self.member, sorted(self.box.items()), self.patches, piece
        return repr((*facts, *self.twins))
