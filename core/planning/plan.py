"""A config, resolved on its source. Workers get the job that it gives, and the commit gets it."""

import contextlib
import dataclasses
from collections import Counter

import numpy as np

from shardmill.arithmetic.patches import Patches
from shardmill.basics.values import Value
from shardmill.config.model import Config
from shardmill.ops.parser import Call, parse
from shardmill.planning import missing, preprocessing
from shardmill.planning.foreign_statistics import borrow_statistics
from shardmill.planning.job import Job, Ops
from shardmill.planning.layouts import require_sane_output
from shardmill.planning.missing import Holes, Known, Masks
from shardmill.planning.outline import Outline
from shardmill.planning.patches import resolve_patches
from shardmill.planning.splits import SplitPlan, plan_splits
from shardmill.planning.statistics import StatisticsPlan
from shardmill.planning.tasks import slab_variables
from shardmill.sources.catalog import Catalog, StaticValues
from shardmill.store.history import Digest
from shardmill.store.manifest import Ids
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
    wanted: StatisticsPlan | None = None  # the statistics that the survey is yet to compute
    statistics: Statistics | None = None
    surveyed: Surveyed = Surveyed()
    known: Known | None = None  # where it goes on from an earlier version

    @classmethod
    def draft(cls, config: Config, catalog: Catalog) -> "Plan":
        """From the metadata and the static data. It is the final plan unless it `needs_survey`."""
        public_source = config.source.model_copy(update={"storage_options": {}})
        config = config.model_copy(update={"source": public_source, "beam": {}})
        with contextlib.closing(catalog.files):
            plan = cls._of(config, catalog.with_static())
            require_sane_output(plan)
        return plan

    @classmethod
    def _of(cls, config: Config, catalog: Catalog) -> "Plan":
        splits = plan_splits(config, catalog, resolve_patches(config.patches, catalog))
        plan = cls(config, catalog, splits)
        missing.keys_to_drop(config.missing.drop or [], plan._source_keys().values())
        _ = plan.fills  # which refuses a number that does not fit
        if config.statistics and config.statistics.dataset:
            return plan.with_statistics(borrow_statistics(config.statistics.dataset, catalog))
        plan = dataclasses.replace(plan, wanted=StatisticsPlan.of(config, splits, catalog))
        plan, ops_need_them = preprocessing.with_ops(plan)
        if config.statistics or ops_need_them or config.missing.fill == "mean":
            return plan
        return dataclasses.replace(plan, wanted=None)

    @property
    def stored(self) -> dict[str, SplitPlan]:
        """What the shards hold once the build is done."""
        return self.frames or self.splits

    @property
    def patches(self) -> Patches:
        return next(iter(self.splits.values())).patches

    @property
    def ids(self) -> Ids:
        return next(iter(self.splits.values())).ids

    @property
    def fills(self) -> dict[str, np.ndarray]:
        """For NaN, by variable."""
        if isinstance(fill := self.config.missing.fill, float):
            return missing.fills_by_number(fill, self.catalog)
        if fill and self.statistics:
            return missing.fills_by_mean(self.statistics, self.catalog)
        return {}

    @property
    def _statics(self) -> list[str]:
        return self.catalog.in_each_example(self.patches)

    def _source_keys(self) -> dict[str, missing.Keys]:
        return {name: missing.keys_of(x.windows, self._statics) for name, x in self.splits.items()}

    def with_holes(self, holes: dict[str, Holes]) -> "Plan":
        """Acts on the missing values that the survey has found."""
        if self.config.missing.fail:
            missing.require_none(holes, self.splits.values(), self.catalog)
            return self  # they lie outside the splits, for now
        keys, splits = self._source_keys(), {}
        dropped = missing.keys_to_drop(self.config.missing.drop or [], keys.values())
        for name, split in self.splits.items():
            own = {key: each for key, each in keys[name].items() if key in dropped}
            splits[name] = split.with_fewer(*missing.drop(split.examples, own, holes))
        return dataclasses.replace(self, splits=splits)

    def with_statistics(self, found: Statistics) -> "Plan":
        plan = dataclasses.replace(self, statistics=found, wanted=None)
        return preprocessing.with_ops(plan)[0]

    @property
    def calls(self) -> list[Call]:
        return parse(self.config.preprocess, "preprocess")

    def stored_static(self) -> Static:
        return preprocessing.stored_static(self)

    def outline(self) -> Outline:
        return Outline(
            timelines=self.catalog.timelines,
            ranges={name: split.ranges for name, split in self.splits.items()},
            variables=list(self.catalog.first.variables),
            statics=self._statics,
            patches=self.patches.count,
            drop=self.config.missing.drop or [],
            holes=self.surveyed.holes,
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

    def job(self, written: dict[str, SplitPlan], in_slabs: bool = True) -> Job:
        """That writes these segments. Without `in_slabs`, each block holds whole windows."""
        budget = self.config.execution.block_size
        slabs = {k: slab_variables(x, self.catalog, self.ops, budget) for k, x in written.items()}
        return Job(
            sources=(dataclasses.replace(self.catalog, static=StaticValues()),),
            splits=written,
            slabs={key: own for key, own in slabs.items() if own and in_slabs},
            ops=self.ops,
            fills=self.fills,
            counts_missing=self.keeps_missing,
            masks=self.known.masks if self.known else None,
            left_out=sum((split.left_out for split in self.splits.values()), Counter()),
            execution=self.config.execution,
        )
