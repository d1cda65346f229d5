"""The survey: one pass over the source's values, where the plan depends on them."""

import dataclasses
from collections.abc import Iterable
from typing import Self

import numpy as np

from shardmill.arithmetic.moments import Moments
from shardmill.planning import blocks, missing
from shardmill.planning.missing import NaNs
from shardmill.planning.plan import Plan
from shardmill.planning.statistics import Key, Measure, add_moments
from shardmill.sources.source import Box

# Not `execution.block_size`: how sums are grouped decides their last bits, and so the shards'.
_SURVEY_BYTES = 64_000_000


@dataclasses.dataclass(frozen=True)
class Findings:
    nans: dict[str, NaNs]
    moments: dict[Key, Moments]

    @classmethod
    def merged(cls, parts: Iterable["Findings"]) -> Self:
        """The parts must come in the order of their boxes."""
        parts = list(parts)
        return cls(
            {name: NaNs.merged(part.nans[name] for part in parts) for name in parts[0].nans},
            add_moments({}, (item for part in parts for item in part.moments.items())),
        )


def list_boxes(plan: Plan) -> list[tuple[int, Box]]:
    """Each with its member."""
    found = []
    for member, source in enumerate(plan.collection.members):
        series, slices = blocks.grid(source, 1, _SURVEY_BYTES)
        if plan.recipe and not plan.looks_for_missing:
            own = plan.recipe.split.ranges.get(member, [])
            slices = [x for x in slices if any(y.start < x.stop and x.start < y.stop for y in own)]
        found += [(member, box | {source.dim: rows}) for box in series for rows in slices]
    return found


def survey_box(plan: Plan, member: int, box: Box) -> Findings:
    source, recipe = plan.collection.members[member], plan.recipe
    series, rows = source.series_in(box), box[source.dim]
    length = rows.stop - rows.start
    lags = [order * recipe.lag for order in range(recipe.orders + 1)] if recipe else [0]

    def read(start: int, stop: int) -> dict[str, np.ndarray]:
        end = len(source.timeline)
        within = box | {source.dim: slice(min(start, end), min(stop, end))}
        chunk, shape = source.read(within), (len(series), min(stop, end) - min(start, end))
        return {
            name: source.stacked(chunk, name, within).reshape(
                *shape, *source.step_sizes(name).values()
            )
            for name in source.variables
        }

    # The steps a lag later come with the same read, unless that would be mostly steps between.
    if not recipe or recipe.lag <= length:
        near = read(rows.start, rows.stop + lags[-1])
        reads = [{name: x[:, lag : lag + length] for name, x in near.items()} for lag in lags]
    else:
        reads = [read(rows.start + lag, rows.stop + lag) for lag in lags]
    findings = Findings({}, {})
    for name, values in reads[0].items():
        if plan.looks_for_missing:
            every = np.ones(values.shape[:2], bool)
            findings.nans[name] = NaNs.find(values, every, series, rows.start)
        if recipe and values.dtype.kind in "biuf":
            lagged = [each[name] for each in reads]
            add_moments(
                findings.moments, Measure(recipe, member, name).of_steps(lagged, series, rows)
            )
    return findings


def conclude(plan: Plan, findings: Findings) -> Plan:
    """The plan with what the survey found: now its counts are exact."""
    collection, config, splits = plan.collection, plan.config.missing, plan.splits
    nans = findings.nans | missing.static_nans(collection) if plan.looks_for_missing else {}
    if config.fail:
        missing.require_none(nans, splits.values(), collection)
    if config.drop:
        keys = missing.keys_to_drop(config.drop, splits.values())
        splits = {name: missing.drop(split, keys, nans) for name, split in splits.items()}
    plan = dataclasses.replace(plan, splits=splits)
    return plan.with_statistics(plan.recipe.conclude(findings.moments)) if plan.recipe else plan
