"""Binds a config's ops to a plan, for the keys and the static data that they give."""

import contextlib
import dataclasses
import functools
from typing import TYPE_CHECKING

from shardmill.basics.errors import ShardmillError
from shardmill.basics.graphs import CONTEXT
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.planning import frames, static_data
from shardmill.planning.job import Ops
from shardmill.planning.keys import source_schema
from shardmill.planning.splits import SplitPlan
from shardmill.store.static import Static

if TYPE_CHECKING:
    from shardmill.planning.plan import Plan


def _ops(plan: "Plan") -> Ops:
    catalog, spacing = plan.catalog, plan.statistics or plan.wanted
    context = Context(
        static=_static_before_ops(plan),
        time_dim=catalog.dim,
        series_dim=catalog.series_dim,
        clock=catalog.first.timeline.axis.clock,
        split="",
        lag=spacing.lag if spacing else 0,
        target="build",
        files=plan.ops.context.files if plan.ops else {},
        step=float(catalog.first.timeline.step),
        joined=frozenset(name for name, source in catalog.owners.items() if source),
    )
    return Ops(plan.config.preprocess, plan.config.imports, context)


def with_ops(plan: "Plan") -> tuple["Plan", bool]:
    """The plan with the schemas that the ops give, and whether they use statistics."""
    needed = False
    if plan.calls:
        ops, splits = _ops(plan), {}
        for name, split in plan.splits.items():
            splits[name] = _after(split, program := ops.bind(split))
            needed = needed or program.scope.needs_statistics
        are_own = not (plan.config.statistics and plan.config.statistics.dataset)
        ops = dataclasses.replace(ops, uses_own_statistics=needed and are_own)
        plan = dataclasses.replace(plan, ops=ops, splits=splits)
    plan = with_frames(plan) if plan.config.output.layout == "frames" else plan
    return _with_logs(plan), needed


def _with_logs(plan: "Plan") -> "Plan":
    """Says of which variables the survey measures `log1p`, for the ops or for a reader's."""
    if not plan.wanted:
        return plan
    logged, spare = frozenset(plan.ops.context.logged if plan.ops else ()), set()
    if plan.config.statistics:
        splits = plan.splits.values()
        used = {x.variable for own in splits for x in own.source_schema.values()}
        features = (x for own in splits for x in own.schema.values())
        plain = {x.variable for x in features if x.log1p or not x.changed_units}
        spare = {*plan.catalog.data_names, *plan.catalog.owners} - (used - plain) - logged
    logs = functools.partial(dataclasses.replace, logged=logged, spare=frozenset(spare))
    joined = {name: logs(each) for name, each in plan.joined_wanted.items()}
    return dataclasses.replace(plan, wanted=logs(plan.wanted), joined_wanted=joined)


def with_frames(plan: "Plan") -> "Plan":
    """In the `frames` layout. The splits then say what a reader makes of the frames."""
    # An op may stack the variables in the order that the parts give.
    for by_parts in () if plan.is_assembled else (False, True):
        with contextlib.suppress(ShardmillError):  # the ops suit a window, but not one step
            if found := _with_ops_on_frames(plan, by_parts):
                return found
    return _with_plain_frames(plan)


def _with_plain_frames(plan: "Plan") -> "Plan":
    """As the sources have them. A reader runs any ops."""
    stored, splits = [], {}
    for name, split in plan.splits.items():
        stored.append(frames.frames_of(split, plan.patches.panes(), plan.catalog, by_parts=False))
        stored += frames.joined_frames(split, plan.catalog)
        before = {
            k: x.model_copy(update={"frame": x.variable}) if x.offsets else x
            for k, x in split.source_schema.items()
        }
        splits[name] = dataclasses.replace(
            split, source_schema=before, schema=split.schema if plan.calls else before
        )
    by_name = {x.name: frames.by_variable(x) for x in stored}
    return dataclasses.replace(plan, splits=splits, frames=by_name, defers_ops=bool(plan.calls))


def _with_ops_on_frames(plan: "Plan", by_parts: bool) -> "Plan | None":
    """None unless the ops give on a window what they give on each of its steps."""
    panes = frames.panes_for(plan.patches, plan.calls, plan.catalog)
    splits, stored = {}, {}
    for name, split in plan.splits.items():
        stored[name] = own = frames.frames_of(split, panes, plan.catalog, by_parts)
        as_read = _in_patches(plan, own)
        if ops := plan.ops:
            programs = [ops.bind(each) for each in (split, as_read, own)]
            if not all(program.is_per_step for program in programs):
                return None
            as_read, stored[name] = _after(as_read, programs[1]), _after(own, programs[2])
        stored[name] = frames.by_variable(stored[name])
        schema = frames.window_schema(as_read.schema, split.windows, plan.catalog.dim, False)
        if not frames.has_same_keys(schema, split.schema):
            return None
        splits[name] = dataclasses.replace(split, schema={key: schema[key] for key in split.schema})
    return dataclasses.replace(plan, splits=splits, frames=stored)


def stored_static(plan: "Plan") -> Static:
    if plan.ops is None:
        return _static_before_ops(plan)
    splits = plan.splits if plan.defers_ops else plan.stored
    programs = [plan.ops.bind(_in_patches(plan, own)) for own in splits.values()]
    return static_data.after_ops(plan.ops.context.static, programs)


def _in_patches(plan: "Plan", stored: SplitPlan) -> SplitPlan:
    """With the keys that it would have in the plan's patches, where it is stored in panes."""
    schema = source_schema(stored.windows, plan.catalog, plan.patches)
    return dataclasses.replace(stored, patches=plan.patches, source_schema=schema, schema=schema)


def _after(split: SplitPlan, program: Program) -> SplitPlan:
    schema = program.schema(with_sources=split.holds_frames)
    return dataclasses.replace(split, schema=schema, largest_sizes=program.largest_sizes())


def _static_before_ops(plan: "Plan") -> Static:
    histories = {CONTEXT} if plan.config.source.trajectories else set()
    for call in plan.calls:
        if call.name == "context_history":
            histories |= {CONTEXT, *(text.rpartition("/")[2] for text in call.texts())}
    return static_data.before_ops(
        plan.catalog, plan.fills, plan.statistics, sorted(histories), plan.patches
    )
