"""Binds a config's ops to a plan, for the keys and the static data that they give."""

import dataclasses
from typing import TYPE_CHECKING

from shardmill.basics.errors import ShardmillError
from shardmill.basics.graphs import CONTEXT
from shardmill.config.imports import import_module
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.planning import frames, static_data
from shardmill.planning.splits import SplitPlan, source_schema
from shardmill.store.static import Static

if TYPE_CHECKING:
    from shardmill.planning.plan import Plan


def bind(plan: "Plan", split: SplitPlan, per_step_only: bool = False) -> Program:
    """The ops on a split's examples, or on its frames."""
    for module in plan.config.imports:
        import_module(module, "imports")
    source, spacing = plan.collection.first, plan.statistics or plan.recipe
    assert plan.static is not None
    context = Context(
        static=plan.static,
        time_dim=source.dim,
        series_dim=plan.collection.series_dim,
        clock=source.timeline.axis.clock,
        split=split.name,
        lag=spacing.lag if spacing else 0,
        target="build",
        files=plan.op_files,
        patches=split.patches,
    )
    remedy = frames.USE_LOADER if per_step_only else None
    return Program(plan.calls, split.source_schema, context, remedy)


def with_ops(plan: "Plan") -> tuple["Plan", bool]:
    """The plan with the schemas that the ops give, and whether they use statistics."""
    needed = False
    if plan.calls:
        plan, splits = dataclasses.replace(plan, static=_static_before_ops(plan)), {}
        for name, split in plan.splits.items():
            splits[name] = _after(split, program := bind(plan, split))
            needed = needed or program.scope.needs_statistics
        plan = dataclasses.replace(plan, splits=splits)
    return with_frames(plan) if plan.config.output.layout == "frames" else plan, needed


def with_frames(plan: "Plan") -> "Plan":
    """In the `frames` layout. The splits then say what a reader makes of the frames."""
    tiles = frames.tiles_for(plan.patches, plan.calls, plan.collection)
    splits, stored = {}, {}
    for name, split in plan.splits.items():
        stored[name] = own = frames.frames_of(split, tiles, plan.collection)
        as_read = _in_patches(plan, own)
        if plan.calls:
            bind(plan, split, per_step_only=True)
            as_read, stored[name] = _frames_after_ops(plan, as_read), _frames_after_ops(plan, own)
        schema = frames.window_schema(as_read.schema, split.windows, plan.collection.dim)
        frames.require_same_keys(schema, split.schema)
        splits[name] = dataclasses.replace(split, schema=schema)
    return dataclasses.replace(plan, splits=splits, frames=stored)


def stored_static(plan: "Plan") -> Static:
    if plan.static is None:
        return _static_before_ops(plan)
    programs = [bind(plan, _in_patches(plan, own)) for own in plan.stored.values()]
    return static_data.after_ops(plan.static, programs)


def _in_patches(plan: "Plan", stored: SplitPlan) -> SplitPlan:
    """With the keys that it would have in the plan's patches, where it is stored in tiles."""
    schema = source_schema(stored.windows, plan.collection, plan.patches)
    return dataclasses.replace(stored, patches=plan.patches, source_schema=schema, schema=schema)


def _frames_after_ops(plan: "Plan", stored: SplitPlan) -> SplitPlan:
    try:
        program = bind(plan, stored, per_step_only=True)
    except ShardmillError as error:
        raise ShardmillError(
            f"{error}\n`frames` stores each step once, so its ops see one step and no parts. "
            f"{frames.USE_LOADER}"
        ) from None
    return _after(stored, program)


def _after(split: SplitPlan, program: Program) -> SplitPlan:
    schema = program.schema(with_sources=split.holds_frames)
    return dataclasses.replace(split, schema=schema, largest_sizes=program.largest_sizes())


def _static_before_ops(plan: "Plan") -> Static:
    histories = {CONTEXT} if plan.config.source.trajectories else set()
    for call in plan.calls:
        if call.name == "context_history":
            histories |= {CONTEXT, *(text.rpartition("/")[2] for text in call.texts())}
    return static_data.before_ops(
        plan.collection, plan.fills, plan.statistics, sorted(histories), plan.patches
    )
