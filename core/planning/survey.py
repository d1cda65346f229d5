"""The survey: one pass over the source's values, where the plan depends on them."""

import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import Self

import numpy as np

from shardmill.arithmetic.moments import Moments
from shardmill.errors import ShardmillError
from shardmill.planning import blocks, missing
from shardmill.planning.missing import NaNs
from shardmill.planning.plan import Plan
from shardmill.sources.source import Box

# Not `execution.block_size`: how sums are grouped decides their last bits, and so the shards'.
_SURVEY_BYTES = 64_000_000


@dataclasses.dataclass(frozen=True)
class Findings:
    nans: dict[str, NaNs]
    moments: dict[str, Moments]

    @classmethod
    def merged(cls, parts: Iterable["Findings"]) -> Self:
        """The parts must come in the order of their boxes."""
        parts = list(parts)
        return cls(
            {name: NaNs.merged(part.nans[name] for part in parts) for name in parts[0].nans},
            {
                name: functools.reduce(operator.add, (part.moments[name] for part in parts))
                for name in parts[0].moments
            },
        )


def list_boxes(plan: Plan) -> list[Box]:
    source = plan.source
    series, slices = blocks.grid(source, 1, _SURVEY_BYTES)
    boxes = [box | {source.dim: rows} for box in series for rows in slices]
    if plan.looks_for_missing or plan.statistics is None:
        return boxes
    split = plan.splits[plan.statistics.split]
    return [box for box in boxes if split.covers(source.series_in(box), box[source.dim]).any()]


def survey_box(plan: Plan, box: Box) -> Findings:
    source, recipe = plan.source, plan.statistics
    chunk, series, rows = source.read(box), source.series_in(box), box[source.dim]
    every = np.ones((len(series), rows.stop - rows.start), bool)
    counted = plan.splits[recipe.split].covers(series, rows) if recipe else every
    findings = Findings({}, {})
    for name in source.variables:
        values = source.stacked(chunk, name, box)
        values = values.reshape(*every.shape, *source.step_sizes(name).values())
        if plan.looks_for_missing:
            findings.nans[name] = NaNs.find(values, every, series, rows.start)
        if recipe and values.dtype.kind in "biuf":
            findings.moments[name] = recipe.moments(name, values, counted)
    return findings


def conclude(plan: Plan, findings: Findings) -> Plan:
    """The plan with what the survey found: now its counts are exact."""
    source, config, splits = plan.source, plan.config.missing, plan.splits
    nans = findings.nans | missing.static_nans(source) if plan.looks_for_missing else {}
    if config.fail:
        missing.require_none(nans, splits.values(), source)
    if config.drop:
        keys = missing.keys_to_drop(config.drop, splits.values())
        splits = {name: missing.drop(split, keys, nans, source) for name, split in splits.items()}
    fills = _means(plan, findings) if config.fill == "mean" else plan.fills
    return dataclasses.replace(plan, splits=splits, fills=fills)


def _means(plan: Plan, findings: Findings) -> dict[str, np.ndarray]:
    recipe, source = plan.statistics, plan.source
    assert recipe is not None
    static, per_series, means = source.static(), source.per_series(), {}
    for name in plan.fillable():
        moments = findings.moments.get(name) or recipe.of_static(
            name, static[name].values, plan.splits[recipe.split], name in per_series
        )
        if not moments.count.any():
            raise ShardmillError(
                f"missing.fill: `{name}` has no value in the split `{recipe.split}`, and so no "
                "mean. Fill with a number, or leave the variable out."
            )
        # A level that is all NaN, such as one below the sea floor, takes the variable's mean.
        overall = np.average(moments.mean, weights=moments.weight)
        means[name] = recipe.groupings[name].spread(np.where(moments.count, moments.mean, overall))
    return means
