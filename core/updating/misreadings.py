"""Whether a dataset of the first release holds what that release read wrongly.

Its statistics and its permanent mask are then wrong too, so nothing of it can be kept.
"""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from shardmill.planning.plan import Plan
from shardmill.sources.digests import of_times, rows_of
from shardmill.store.history import Digest
from shardmill.updating.previous import Previous

RULES = 2
_MOST_READ_AGAIN = 8 * 2**30  # bytes, which planning reads on one machine


def is_read_again(previous: Previous, plan: Plan) -> bool:
    """Only the values show a chunk that is cut short, or whole numbers that were never written."""
    sizes = (x.dataset.variables[name].nbytes for x in plan.catalog.members for name in x.variables)
    return previous.history.rules < RULES and sum(sizes) <= _MOST_READ_AGAIN


def misreading(
    previous: Previous, plan: Plan, checked: Mapping[Digest, Digest | None] | None
) -> str:
    """The reason to build anew, if so. Without `checked`, nothing can be kept in any case."""
    if previous.history.rules >= RULES:
        return ""
    found = [*_of_time(previous, plan), *_of_statistics(previous, plan), *_of_values(plan, checked)]
    return f"an earlier release misread the source: {found[0]}" if found else ""


def _of_time(previous: Previous, plan: Plan) -> Iterator[str]:
    if plan.catalog.first.timeline.kind == "date" != previous.manifest.time.kind:
        yield "its times are dates"
    ranges = [each for split in plan.config.splits.values() for each in split.all_ranges()]
    for timeline in plan.catalog.timelines:
        if timeline.changes_step:
            yield "its step changes"
        if (axis := timeline.axis).late is not None:
            by_stamp = dataclasses.replace(axis, late=None)
            has_moved = any((axis.between(x, "") != by_stamp.between(x, "")).any() for x in ranges)
            if has_moved or axis.dim in plan.config.source.select:
                yield "the bounds of its times decide the splits"


def _of_statistics(previous: Previous, plan: Plan) -> Iterator[str]:
    if not (stored := previous.static.statistics) or not plan.wanted:
        return
    catalog = plan.catalog
    for name in (name for name in stored.dims if name in catalog.first.dataset.variables):
        dims = set(plan.wanted.per) & catalog.step_shape(name).keys()
        for dim in sorted(dims - set(stored.dims[name])):
            yield f"`{name}` has statistics for each label of `{dim}`"
        if name in catalog.static.dataset.variables:
            values = catalog.static.dataset.variables[name].values
            has_nan = values.dtype.kind == "f" and np.isnan(values).any()
            if has_nan != stored.values[name]["missing"].any():
                yield from (f"`{name}`: {x}" for y in catalog.first.pieces(name) for x in y.rules)


def _of_values(plan: Plan, checked: Mapping[Digest, Digest | None] | None) -> Iterator[str]:
    """The stamps of a variable that has new rules are new too, so it has been read again."""
    members = {member.name: member for member in plan.catalog.members}
    differing = (
        {(x.name, name) for x in members.values() for name in x.variables}
        if checked is None
        else set()
    )
    for digest in (old for old, new in (checked or {}).items() if new is None):
        member = members.get(digest.member)
        if member and digest.variable in member.variables:
            rows = rows_of(digest, member)
            if rows.stop <= len(member.timeline) and of_times(member, rows) == digest.times:
                differing.add((digest.member, digest.variable))
    for key, name in sorted(differing):
        yield from (f"`{name}`: {rule}" for x in members[key].pieces(name) for rule in x.rules)
