"""The plan of a build: all that its workers need to know, and no credentials."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from shardmill.arithmetic.patches import Patches
from shardmill.basics.errors import ShardmillError
from shardmill.config.model import Config
from shardmill.ops.graph import Level
from shardmill.ops.parser import Call, parse
from shardmill.ops.program import Program
from shardmill.planning import blocks, missing, preprocessing, slabs
from shardmill.planning.blocks import Block
from shardmill.planning.foreign_statistics import borrow_statistics
from shardmill.planning.layouts import require_sane_output
from shardmill.planning.missing import Holes, Known, Masks
from shardmill.planning.outline import Outline
from shardmill.planning.patches import resolve_patches
from shardmill.planning.splits import SplitPlan, plan_splits
from shardmill.planning.statistics import Recipe
from shardmill.sources.catalog import Collection
from shardmill.sources.member import Source
from shardmill.sources.opening.catalogs import open_collection
from shardmill.store.history import Digest
from shardmill.store.manifest import Ids
from shardmill.store.schema import in_records
from shardmill.store.static import Static
from shardmill.store.statistics import Statistics


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config
    collection: Collection
    splits: dict[str, SplitPlan]
    patches: Patches
    ids: Ids
    frames: dict[str, SplitPlan] = dataclasses.field(default_factory=dict)  # in that layout
    holes: dict[str, Holes] = dataclasses.field(default_factory=dict)  # under `drop` or `fail`
    recipe: Recipe | None = None  # of statistics that the survey is to compute
    statistics: Statistics | None = None
    fills: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # for NaN, by variable
    static: Static | None = None  # before the ops, where there are any
    op_files: dict[str, bytes] = dataclasses.field(default_factory=dict)
    chosen_blocks: list[Block] | None = None  # where a selector has acted
    known: Known | None = None  # where it goes on from an earlier version
    masks: Masks = dataclasses.field(default_factory=dict)  # that the survey has found
    surveyed: list[Digest] = dataclasses.field(default_factory=list)
    jobs: dict[str, SplitPlan] | None = None  # the segments to write, by their keys

    @classmethod
    def draft(
        cls,
        config: Config,
        source: Source | None = None,
        arrange: Callable[[Collection], Collection] | None = None,
    ) -> "Plan":
        """From the source's metadata alone. It is the final plan unless it `needs_survey`."""
        if source:
            collection = Collection([source], source.warnings)
        else:
            config, collection = open_collection(config, _texts(config))
            collection = arrange(collection) if arrange else collection
        public_source = config.source.model_copy(update={"storage_options": {}})
        config = config.model_copy(update={"source": public_source, "beam": {}})
        with contextlib.closing(collection.files):
            plan = cls._of(config, collection)
            require_sane_output(plan)
        return plan

    @classmethod
    def _of(cls, config: Config, collection: Collection) -> "Plan":
        patches = resolve_patches(config.patches, collection)
        splits = plan_splits(config, collection, patches)
        plan = cls(config, collection, splits, patches, _ids(collection, patches))
        missing.keys_to_drop(config.missing.drop or [], plan._source_keys().values())
        if isinstance(fill := config.missing.fill, float):
            plan.fills.update(missing.fills_by_number(fill, collection))
        if config.statistics and config.statistics.dataset:
            return plan.with_statistics(borrow_statistics(config.statistics.dataset, collection))
        plan = dataclasses.replace(plan, recipe=Recipe.of(config, splits, collection))
        plan, ops_need_them = preprocessing.with_ops(plan)
        if config.statistics or ops_need_them or fill == "mean":
            return plan
        return dataclasses.replace(plan, recipe=None)

    @property
    def written(self) -> dict[str, SplitPlan]:
        """What goes through the pipeline: segments of the splits, or of their frames."""
        return self.stored if self.jobs is None else self.jobs

    @property
    def stored(self) -> dict[str, SplitPlan]:
        """What the shards hold once the build is done."""
        return self.frames or self.splits

    def reopened(self) -> Collection:
        """The source as it is now."""
        options = {"storage_options": self.collection.files.storage_options}
        config = self.config.model_copy(
            update={"source": self.config.source.model_copy(update=options)}
        )
        return open_collection(config, _texts(config))[1]

    def ids_of(self, split: SplitPlan) -> Ids:
        return _ids(self.collection, split.patches) if split.holds_frames else self.ids

    @property
    def _statics(self) -> list[str]:
        return self.collection.in_each_example(self.patches)

    def _source_keys(self) -> dict[str, missing.Keys]:
        return {name: missing.keys_of(x.windows, self._statics) for name, x in self.splits.items()}

    def with_holes(self, holes: dict[str, Holes]) -> "Plan":
        """Acts on the missing values that the survey has found."""
        if self.config.missing.fail:
            missing.require_none(holes, self.splits.values(), self.collection)
            return dataclasses.replace(self, holes=holes)  # they lie outside the splits, for now
        keys, splits = self._source_keys(), {}
        dropped = missing.keys_to_drop(self.config.missing.drop or [], keys.values())
        for name, split in self.splits.items():
            own = {key: each for key, each in keys[name].items() if key in dropped}
            splits[name] = split.with_fewer(*missing.drop(split.examples, own, holes))
        return dataclasses.replace(self, splits=splits, holes=holes)

    def with_statistics(self, found: Statistics) -> "Plan":
        plan = dataclasses.replace(self, statistics=found, recipe=None)
        if self.config.missing.fill == "mean":
            plan = dataclasses.replace(plan, fills=missing.fills_by_mean(found, self.collection))
        return preprocessing.with_ops(plan)[0]

    @property
    def calls(self) -> list[Call]:
        return parse(self.config.preprocess, "preprocess")

    def program(self, split: str) -> Program:
        """The ops on what is written, bound anew in each process: functions do not travel."""
        return preprocessing.bind(self, self.stored[split])

    def stored_static(self) -> Static:
        return preprocessing.stored_static(self)

    def outline(self) -> Outline:
        return Outline(
            timelines=self.collection.timelines,
            ranges={name: split.ranges for name, split in self.splits.items()},
            variables=list(self.collection.first.variables),
            statics=self._statics,
            patches=self.patches.count,
            drop=self.config.missing.drop or [],
            holes=self.holes,
        )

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
        for split in self.written.values():
            if variables := self.slab_variables(split):
                cuts_steps = self.static is None and not split.patches
                yield from slabs.list_slabs(split, self.collection, variables, cuts_steps)
            else:
                yield from self.whole_blocks(split)

    def in_whole_blocks(self) -> Self:
        """Each of its blocks holds whole windows, however large they are."""
        chosen = [block for split in self.written.values() for block in self.whole_blocks(split)]
        return dataclasses.replace(self, chosen_blocks=chosen)

    def whole_blocks(self, split: SplitPlan) -> Iterator[Block]:
        budget = self.config.execution.block_size
        for member in split.ranges:
            yield from blocks.list_blocks(split, self.collection.members[member], member, budget)

    def slab_variables(self, split: SplitPlan) -> dict[str, str] | None:
        """Each key's variable, if examples are cut piece by piece as a window exceeds a block."""
        features = {key: x for key, x in in_records(split.schema).items() if x.offsets}
        varies = any(x.varies for x in (*features.values(), *split.source_schema.values()))
        span = max(window.span for window in split.windows.values())
        window_bytes = span * blocks.lane_bytes(self.collection.first, split.patches)
        if not split.in_pieces or varies or window_bytes <= self.config.execution.block_size:
            return None
        if self.static is None:
            return {key: str(feature.variable) for key, feature in features.items()}
        program = self.program(split.name)
        outputs = {
            k: x for k, x in program.outputs.items() if x.level > Level.SERIES and not x.is_label
        }
        if any(node.level != Level.STEP for node in outputs.values()):
            return None  # an op needs the whole example
        return {key: program.sources(node)[0] for key, node in outputs.items()}


def _texts(config: Config) -> set[str]:
    """The variables that may hold text, because an op may turn it into numbers."""
    calls = parse(config.preprocess, "preprocess")
    texts = {text for call in calls for text in call.texts()}
    if any(call.name == "lookup" for call in calls):
        texts |= set(config.source.variables or ())
    return texts


def _ids(collection: Collection, patches: Patches) -> Ids:
    """Leaves the start room to grow, so that a longer source keeps its examples' ids."""
    last = max(int(timeline.steps[-1]) for timeline in collection.timelines)
    patch_bits = (patches.count - 1).bit_length()
    start_bits = max(min(32, 40 - patch_bits), last.bit_length() + 1)
    if start_bits + patch_bits + collection.series_count.bit_length() > 63:
        raise ShardmillError("source: has too many steps, series and patches for a 63-bit `_id`.")
    timeline = collection.first.timeline
    origin = int(timeline.times[0]) if timeline.origin is None else timeline.origin
    return Ids(origin=origin, start_bits=start_bits, patch_bits=patch_bits)
