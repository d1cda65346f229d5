"""The `frames` layout: the ordinary build, with windows of one step and no shuffle."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.patches import Cut, Patches
from shardmill.basics.coordinates import is_vertical
from shardmill.basics.errors import ShardmillError
from shardmill.ops.parser import Call
from shardmill.planning.ranges import Ranges
from shardmill.planning.reach import joined_ranges
from shardmill.planning.splits import SplitPlan, plan_split
from shardmill.planning.windows import Part, Window
from shardmill.sources.catalog import Catalog
from shardmill.store.formats.columns import run_steps_for
from shardmill.store.formats.tfrecord import TFRecord
from shardmill.store.frame_plans import FramePlan
from shardmill.store.manifest import frames_name
from shardmill.store.schema import Feature, Schema

_LEAST_PANE = 8
# These treat each cell alone, so a patch may be put together from panes that they have changed.
_CELL_BY_CELL = {"cast", "clip", "copy", "drop", "fill_nan", "keep", "log1p", "lookup", "normalize"}


def panes_for(patches: Patches, calls: list[Call], catalog: Catalog) -> Patches:
    """Any other op has to see the patches themselves, and so those are stored, overlap and all."""
    source = catalog.first.dataset
    vertical = [dim for dim in patches.sizes if is_vertical(dim, source[dim].attrs)]

    def is_cell_by_cell(call: Call) -> bool:
        if call.name == "stack_channels":  # unless it may fold a dimension that is cut
            return not patches.cuts_any([*call.texts(), *vertical])
        return call.name in _CELL_BY_CELL or call.name in ("solar", "time_features")

    return patches.panes() if all(map(is_cell_by_cell, calls)) else patches


def frames_of(split: SplitPlan, panes: Patches, catalog: Catalog, by_parts: bool) -> SplitPlan:
    """Each step of the split's ranges, with every variable, so that any window can be read."""
    parts = next(iter(split.windows.values())).parts * by_parts
    names = [*(name for part in parts for name in part.variables), *catalog.first.variables]
    ranges = {n: split.windows[n].reached(catalog.timelines[n], x) for n, x in split.ranges.items()}
    alone = dataclasses.replace(catalog, joined={})  # so that every pane is stored
    return _steps(split.name, ranges, list(dict.fromkeys(names)), panes, split, alone)


def _steps(
    name: str, ranges: Ranges, names: list[str], panes: Patches, split: SplitPlan, catalog: Catalog
) -> SplitPlan:
    windows = dict.fromkeys(ranges, Window([Part("", names, np.zeros(1, np.int64))], 1, 0, None))
    is_joined = name != split.name  # whose answers may lie on both sides of an absent step
    frames = plan_split(name, ranges, windows, panes, None, split.output, catalog, is_joined)
    return dataclasses.replace(frames, holds_frames=True)


def joined_frames(split: SplitPlan, catalog: Catalog) -> Iterator[SplitPlan]:
    """A box lies in at most two panes along each dimension."""
    for source, own in list(catalog.sources.items())[1:]:
        boxes, cuts = catalog.links[source].boxes, []
        for dim, total in boxes.totals.items():
            if (count := total // max(boxes.sizes[dim], _LEAST_PANE)) > 1:
                size = -(-total // count)
                cuts.append(Cut.of(dim, total, size, size, "pad" if total % size else "drop"))
        if ranges := joined_ranges(split, catalog, source, "store"):
            name, names = frames_name(split.name, source), list(own.first.variables)
            frames = _steps(name, {0: ranges}, names, Patches(tuple(cuts)), split, own)
            yield dataclasses.replace(frames, source=source)


def by_variable(frames: SplitPlan) -> SplitPlan:
    """Unless the config asks for another format than the default."""
    if frames.output.format != TFRecord.name:
        return frames
    steps = run_steps_for(frames.schema, frames.output.compression)
    return dataclasses.replace(frames, run_steps=steps)


def window_schema(
    frame: Schema,
    windows: Mapping[int, Window],
    time_dim: str,
    in_part_order: bool,
    statics: Schema | None = None,
) -> Schema:
    """The keys of examples that are put together from frames with the keys `frame`.

    `statics` are the variables that a part may name.
    """
    longest = max(windows.values(), key=lambda window: window.size)
    varies = any(window.size != longest.size for window in windows.values())
    schema = {}
    for part in longest.all_parts:
        places = {name: n for n, name in enumerate(part.variables * in_part_order)}
        for key, feature in sorted(frame.items(), key=lambda x: places.get(x[0], len(places))):
            if feature.offsets and _is_in(part, key, feature):
                # An axis that an op has made is named after its key.
                made = (f"{key}_", key[:-1] if feature.channels else f"{key}_")
                dims = [part.prefix * dim.startswith(made) + dim for dim in feature.dims[1:]]
                changes = {
                    "shape": (None if varies else len(part.offsets), *feature.shape[1:]),
                    "dims": (part.prefix + time_dim, *dims),
                    "offsets": tuple(part.offsets.tolist()),
                    "frame": key,
                    "made_of": None,
                }
                schema[part.prefix + key] = feature.model_copy(update=changes)
        for name in filter(longest.is_static, part.variables if statics else ()):
            schema[part.prefix + name] = (statics or {})[name]
    if not schema:
        raise ShardmillError("window.parts: the ops have left none of the parts' variables.")
    rest = {key: x for key, x in frame.items() if not x.offsets}
    return schema | {key: x.model_copy(update={"made_of": None}) for key, x in rest.items()}


def in_frames_order(split: SplitPlan, frames: SplitPlan, time_dim: str) -> Schema:
    """The split's keys as format version 1 ordered them, which its datasets keep."""
    keys = window_schema(frames.schema, split.windows, time_dim, in_part_order=False)
    return {key: split.schema[key] for key in (*keys, *split.schema) if key in split.schema}


def _is_in(part: Part, key: str, feature: Feature) -> bool:
    sources = set(feature.made_of if feature.made_of is not None else [str(feature.variable)])
    if sources - set(part.variables) and sources & set(part.variables):
        raise ShardmillError(
            f"window.parts.{part.prefix[:-1]}.variables: `frames` stores `{key}` once for all "
            f"parts, and it is made of {', '.join(sorted(sources))}. Give the part all of "
            "them, or build without the op that makes it and give that to `with_ops`."
        )
    return sources <= set(part.variables)


def has_same_keys(from_frames: Schema, from_windows: Schema) -> bool:
    return from_frames.keys() == from_windows.keys() and all(
        from_frames[key].model_copy(update={"frame": theirs.frame}) == theirs
        for key, theirs in from_windows.items()
    )


def frame_plan(
    examples: ExampleIndex, windows: Mapping[int, Window], frames: ExampleIndex
) -> FramePlan:
    sizes = np.array([window.size for window in windows.values()])
    # Windows differ only between trajectories, where each member is one series.
    return FramePlan(examples, frames, sizes if np.ptp(sizes) else np.zeros_like(examples.series))
