"""A config, resolved on its source. Workers get the job that it gives, and the commit gets it."""

import contextlib
import dataclasses
from collections import Counter

import numpy as np

from shardmill.arithmetic.patches import Patches
from shardmill.basics.values import Value
from shardmill.config.model import Config
from shardmill.ops.parser import Call, parse
from shardmill.planning import dropping, index_columns, joined_statistics, missing, preprocessing
from shardmill.planning.foreign_statistics import borrow_statistics
from shardmill.planning.job import Job, Ops
from shardmill.planning.keys import step_feature
from shardmill.planning.layouts import require_sane_output
from shardmill.planning.missing import Holes, Known, Masks
from shardmill.planning.outline import Outline
from shardmill.planning.patches import resolve_patches
from shardmill.planning.splits import SplitPlan, names_of, plan_splits
from shardmill.planning.statistics import StatisticsPlan
from shardmill.planning.tasks import slab_variables
from shardmill.sources.catalog import Catalog, StaticValues
from shardmill.sources.joining.linking import with_joins
from shardmill.store.history import Digest
from shardmill.store.manifest import Ids, frames_name
from shardmill.store.static import Static
from shardmill.store.statistics import Statistics


@dataclasses.dataclass(frozen=True)
class Surveyed:
    """What the survey has found of missing values, and what it has read."""

    holes: dict[str, Holes] = dataclasses.field(default_factory=dict)  # under `drop` or `fail`
    masks: Masks = dataclasses.field(default_factory=dict)
    digests: list[Digest] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, eq=False)
class Plan(Value):
    config: Config
    catalog: Catalog
    splits: dict[str, SplitPlan]
    frames: dict[str, SplitPlan] = dataclasses.field(default_factory=dict)  # in that layout
    ops: Ops | None = None
    defers_ops: bool = False  # whether the reader of the frames runs them
    wanted: StatisticsPlan | None = None  # the statistics that the survey is yet to compute
    joined_wanted: dict[str, StatisticsPlan] = dataclasses.field(default_factory=dict)
    statistics: Statistics | None = None
    surveyed: Surveyed = Surveyed()
    known: Known | None = None  # where it goes on from an earlier version

    @classmethod
    def draft(cls, config: Config, catalog: Catalog) -> "Plan":
        """From the metadata and the static data. It is the final plan unless it `needs_survey`."""
        public_source = config.source.model_copy(update={"storage_options": {}})
        config = config.model_copy(update={"source": public_source, "beam": {}})
        with contextlib.closing(catalog.files):
            patches = resolve_patches(config.patches, catalog)
            plan = cls._of(config, with_joins(config, catalog, patches).with_static(), patches)
            require_sane_output(plan)
        return plan

    @classmethod
    def _of(cls, config: Config, catalog: Catalog, patches: Patches) -> "Plan":
        splits = plan_splits(config, catalog, patches)
        plan = cls(config, catalog, splits)
        dropping.keys_to_drop(config.missing.drop or [], plan._source_keys().values())
        index_columns.require_valid(config.output, splits.values(), catalog)
        _ = plan.fills  # which refuses a number that does not fit
        if config.statistics and config.statistics.dataset:
            return plan.with_statistics(borrow_statistics(config.statistics.dataset, catalog))
        wanted = joined_statistics.plan_statistics(config, splits, catalog)
        plan = dataclasses.replace(plan, wanted=wanted.pop(""), joined_wanted=wanted)
        plan, ops_need_them = preprocessing.with_ops(plan)
        if config.statistics or ops_need_them or config.missing.fill == "mean":
            return plan
        return dataclasses.replace(plan, wanted=None, joined_wanted={})

    def wanted_of(self, source: str) -> StatisticsPlan | None:
        return self.joined_wanted[source] if source and self.wanted else self.wanted

    @property
    def is_assembled(self) -> bool:
        """Whether frames would hold less than ops need, so that a reader has to run those."""
        has_statics = any(
            x.has_statics for own in self.splits.values() for x in own.windows.values()
        )
        has_joins = any(x.catalog or x.link.boxes.sizes for x in self.catalog.joined.values())
        return self.defers_ops or has_statics or has_joins

    @property
    def stored(self) -> dict[str, SplitPlan]:
        """What the shards hold once the build is done."""
        return self.frames or self.splits

    def stored_for(self, split: str) -> list[SplitPlan]:
        """With the frames of the joined sources."""
        return [x for name, x in self.stored.items() if name == frames_name(split, x.source)]

    @property
    def patches(self) -> Patches:
        return next(iter(self.splits.values())).patches

    @property
    def ids(self) -> Ids:
        return next(iter(self.splits.values())).ids

    @property
    def fills(self) -> dict[str, np.ndarray]:
        """For NaN, by variable."""
        fills: dict[str, np.ndarray] = {}
        for name, catalog in self.catalog.sources.items():
            if isinstance(fill := self.config.missing.fill, float):
                fills |= missing.fills_by_number(fill, catalog)
            elif fill and self.statistics:
                own = joined_statistics.of_source(self.statistics, self.catalog, name)
                fills |= missing.fills_by_mean(own, catalog)
        return fills

    @property
    def _statics(self) -> list[str]:
        return self.catalog.in_each_example(self.patches)

    def _source_keys(self) -> dict[str, dropping.Keys]:
        return {name: dropping.keys_of(x.windows, self._statics) for name, x in self.splits.items()}

    def with_holes(self, holes: dict[str, Holes]) -> "Plan":
        """Acts on the missing values that the survey has found."""
        if self.config.missing.fail:
            dropping.require_none(holes, self.splits.values(), self.catalog)
            return self  # they lie outside the splits, for now
        keys, splits = self._source_keys(), {}
        dropped = dropping.keys_to_drop(self.config.missing.drop or [], keys.values())
        for name, split in self.splits.items():
            own = {key: each for key, each in keys[name].items() if key in dropped}
            fewer = dropping.drop(split.examples, split.windows, own, holes, self.catalog.links)
            splits[name] = split.with_fewer(*fewer)
        return dataclasses.replace(self, splits=splits)

    def with_statistics(self, found: Statistics) -> "Plan":
        plan = dataclasses.replace(self, statistics=found, wanted=None, joined_wanted={})
        return preprocessing.with_ops(plan)[0]

    @property
    def calls(self) -> list[Call]:
        return parse(self.config.preprocess, "preprocess")

    def stored_static(self) -> Static:
        static = preprocessing.stored_static(self)
        before = self.ops.context.static if self.ops else static
        return index_columns.with_static_columns(static, before, self.config.output, self.splits)

    def outline(self) -> Outline:
        names = names_of(self.catalog)
        if self.calls and not self.defers_ops:  # the static data is stored as the ops leave it
            names = dataclasses.replace(names, static=[])
        others = [*(name for name, source in names.timed.items() if source), *names.static]
        return Outline(
            timelines=self.catalog.timelines,
            ranges={name: split.ranges for name, split in self.splits.items()},
            names=names,
            features={name: step_feature(name, self.catalog, self.patches) for name in others},
            links=self.catalog.links,
            statics=self._statics,
            patches=self.patches.count,
            drop=self.config.missing.drop or [],
            holes=self.surveyed.holes,
            absent=self.catalog.absent,
        )

    @property
    def looks_for_missing(self) -> bool:
        return bool(self.config.missing.fail or self.config.missing.drop)

    @property
    def keeps_missing(self) -> bool:
        return not self.looks_for_missing and self.config.missing.fill is None

    @property
    def needs_survey(self) -> bool:
        return self.looks_for_missing or self.wanted is not None

    def slab_variables(self, split: SplitPlan) -> dict[str, str]:
        catalog, ops = self.catalog.sources[split.source], None if self.defers_ops else self.ops
        return slab_variables(split, catalog, ops, self.config.execution.block_size)

    def job(self, written: dict[str, SplitPlan], in_slabs: bool = True) -> Job:
        """That writes these segments. Without `in_slabs`, each block holds whole windows."""
        slabs = {key: self.slab_variables(split) for key, split in written.items()}
        return Job(
            source=dataclasses.replace(self.catalog, static=StaticValues()),
            splits=written,
            slabs={key: own for key, own in slabs.items() if own and in_slabs},
            ops=None if self.defers_ops else self.ops,
            fills=self.fills,
            counts_missing=self.keeps_missing,
            masks=self.known.masks if self.known else None,
            left_out=sum((split.left_out for split in self.splits.values()), Counter()),
            execution=self.config.execution,
            patches=self.patches,
        )
