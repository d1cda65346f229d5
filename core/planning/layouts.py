"""What each layout would take, and the refusal of an output that nobody can have meant."""

import dataclasses
from typing import TYPE_CHECKING

from shardmill.basics.errors import ShardmillError
from shardmill.basics.text import format_size
from shardmill.planning.preprocessing import with_frames
from shardmill.planning.splits import SplitPlan

if TYPE_CHECKING:
    from shardmill.planning.plan import Plan

_LARGE_BYTES = 100 * 10**9
_LARGE_EXPANSION = 10
_MAX_SHARDS = 100_000
# Where each frame is read and checked alone, smaller ones cost more than they save.
_SMALLEST_RECORD = 1000


@dataclasses.dataclass(frozen=True)
class Layouts:
    windows: int  # bytes
    frames: int
    recommended: str


def _reads_fast(frames: SplitPlan) -> bool:
    return frames.run_steps > 1 or frames.record_size >= _SMALLEST_RECORD


def _lost_text(plan: "Plan") -> list[str]:
    """That a reader's ops would need. No shard holds text."""
    if not (plan.ops and plan.defers_ops):
        return []
    given = (node for split in plan.splits.values() for node in plan.ops.bind(split).steps[0])
    return [str(node.variable) for node in given if node.is_text and node.offsets]


def compare_layouts(plan: "Plan") -> Layouts:
    windows = sum(split.nbytes for split in plan.splits.values())
    splits = (in_frames := plan if plan.frames else with_frames(plan)).frames.values()
    frames = sum(split.nbytes for split in splits)
    is_fast = all(_reads_fast(split) for split in splits)
    is_better = 2 * frames <= windows and (is_fast or windows > _LARGE_BYTES)
    return Layouts(
        windows, frames, "frames" if is_better and not _lost_text(in_frames) else "windows"
    )


def require_sane_output(plan: "Plan") -> None:
    if text := _lost_text(plan):
        raise ShardmillError(
            f"preprocess: with `frames` the reader has to run these ops, and `{text[0]}` is text, "
            "which cannot be stored for it. Use `output.layout: windows` or, without joined "
            "sources, keep `lookup` here and give the other ops to `split.with_ops(...)`."
        )
    total, source = sum(split.nbytes for split in plan.stored.values()), plan.catalog.nbytes
    if plan.config.output.layout is None and total > max(_LARGE_BYTES, _LARGE_EXPANSION * source):
        size = format_size(compare_layouts(plan).frames)
        raise ShardmillError(
            f"output.layout: the output would take {format_size(total)}, {total / source:.0f} "
            f"times its source. Choose a layout. `frames` stores each step once ({size}), and "
            "shardmill's reader puts the same examples together. `windows` stores every example "
            f"whole ({format_size(total)}), for any reader of TFRecord or ArrayRecord."
        )
    for name, split in plan.stored.items():
        if split.shards > _MAX_SHARDS:
            raise ShardmillError(
                f"output.shards: `{name}` would have {split.shards:,} shards; the limit is "
                f"{_MAX_SHARDS:,}. Ask for fewer, or raise output.shard_size."
            )
