"""`shardmill.plan`: what a build would write."""

import dataclasses
from collections.abc import Iterable

from shardmill.basics.processes import thread_count
from shardmill.planning.blocks import block_capacity, lane_bytes
from shardmill.planning.layouts import Layouts, compare_layouts
from shardmill.planning.notices import warnings_of
from shardmill.planning.plan import Plan
from shardmill.planning.splits import SplitPlan, short_members
from shardmill.sources.member import Member
from shardmill.store.pieces import room_in
from shardmill.store.schema import Schema

_LIBRARY_BYTES = 1_200_000_000  # TensorFlow and Beam, once imported


@dataclasses.dataclass(frozen=True)
class SplitSummary:
    examples: int
    exact: bool  # if not, `examples` is an upper bound: `missing: drop` may lower it
    shards: int
    bytes: int
    left_out: dict[str, int]  # starts, by reason
    short_trajectories: int  # which give no example
    schema: Schema


@dataclasses.dataclass(frozen=True)
class VariableSummary:
    """How a variable was read."""

    time: str  # its dimension; nothing for a static variable
    units: str
    packing: str
    missing: str  # the stored values that become NaN

    @classmethod
    def of(cls, member: Member, name: str) -> "VariableSummary":
        variable, pieces = member.dataset.variables[name], member.stored.pieces(name)
        if member.stored.view.prepare:
            pieces = [piece for piece in pieces if piece.name == name]
        packing = {piece.decoding.packing(): None for piece in pieces}
        missing = {piece.decoding.missing(): None for piece in pieces}
        first, second = (
            next(iter(x), "") + " (by file)" * (len(x) > 1) for x in (packing, missing)
        )
        time = member.dim * (name in member.variables)
        return cls(time, str(variable.attrs.get("units", "")), first.strip(), second.strip())


@dataclasses.dataclass(frozen=True)
class Summary:
    sample_dim: str
    steps: int  # of the longest series
    step: str
    extent: str
    series: int
    patches: int  # of each step
    source_bytes: int  # decoded
    bytes: int
    layout: str
    layouts: Layouts
    expansion: float  # of the output over the decoded source
    memory_bytes: int  # of one worker, estimated
    splits: dict[str, SplitSummary]
    steps_left_out: dict[str, int]
    warnings: list[str]
    bytes_to_write: int
    time: str  # where it was found, and in what form
    variables: dict[str, VariableSummary]
    variables_left_out: dict[str, str]  # and why
    status: str = "built"  # that a build would end with
    reasons: list[str] = dataclasses.field(default_factory=list)  # why it has work to do


def summarize(plan: Plan, written: Iterable[SplitPlan]) -> Summary:
    catalog, execution = plan.catalog, plan.config.execution
    timeline = max(catalog.timelines, key=len)
    splits = {
        name: SplitSummary(
            examples=len(split),
            exact=not plan.config.missing.drop,
            shards=sum(own.shards for own in plan.stored_for(name)),
            bytes=sum(own.nbytes for own in plan.stored_for(name)),
            left_out=dict(split.left_out),
            short_trajectories=len(short_members(split.ranges, split.windows)),
            schema=split.schema,
        )
        for name, split in plan.splits.items()
    }
    source_bytes = catalog.nbytes
    total = sum(split.bytes for split in splits.values())
    block = record = 0
    for split in plan.stored.values():
        if plan.slab_variables(split):
            record = max(record, room_in(plan.config.output.max_record_size, None))
            continue
        record = max(record, split.record_size)
        for index in split.windows:
            own = catalog.sources[split.source]
            member, steps = (
                own.members[index],
                block_capacity(split, own, index, execution.block_size),
            )
            padding = 2 ** len(catalog.varying)  # at most, up to a power of two
            block = max(block, padding * steps * lane_bytes(member, split.patches))
        block = max(block, execution.block_size * any(x.joined for x in split.windows.values()))
    # A thread holds a block that it reads, the chunks that it decodes, and a batch of records.
    per_thread = 2 * block + max(min(execution.block_size, total), 4 * record)
    return Summary(
        sample_dim=catalog.dim,
        steps=len(timeline),
        step=timeline.describe_step(),
        extent=timeline.axis.extent(),
        series=catalog.series_count,
        patches=plan.patches.count,
        source_bytes=source_bytes,
        bytes=total,
        layout=plan.config.output.layout or "windows",
        layouts=compare_layouts(plan),
        expansion=total / max(1, source_bytes),
        memory_bytes=_LIBRARY_BYTES + (thread_count(execution.threads) + 1) * per_thread,
        splits=splits,
        steps_left_out=dict(catalog.steps_left_out),
        warnings=warnings_of(plan),
        time=catalog.first.notes.time,
        variables={
            x: VariableSummary.of(catalog.first, x) for x in map(str, catalog.first.view.variables)
        },
        variables_left_out=catalog.first.notes.variables_left_out,
        bytes_to_write=sum(split.nbytes for split in written),
    )
