"""Computes stored examples again from the source, in NumPy and without the pipeline."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from shardmill.arithmetic.alignment import NONE
from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.config.loading import load_config
from shardmill.planning.matching import alignment_of, assembly_of, hulls
from shardmill.planning.plan import Plan
from shardmill.reading.readers import reader_of
from shardmill.reading.shards import StoredVersion
from shardmill.sources.opening.catalogs import open_catalog
from shardmill.sources.reads import read_box, read_places
from shardmill.store.lanes import lane_of, of_lanes
from shardmill.store.records import Arrays
from shardmill.updating.previous import Previous


def compare_with_source(version: StoredVersion, count: int) -> Iterator[str]:
    """A line for each of `count` random examples, over all splits, that the source contradicts."""
    manifest = version.manifest
    if not (previous := Previous.of(version.folder, manifest)) or manifest.has_own_steps:
        raise ShardmillError(
            f"{version.folder.location}: was built by a pipeline of your own, or its history is "
            "damaged, so its examples cannot be computed again from its config."
        )
    config, catalog = open_catalog(load_config(manifest.config))
    plan = Plan.draft(config, previous.numbered_as_before(catalog))
    readers = [reader_of(version, name) for name in manifest.splits]
    bounds = np.cumsum([0, *map(len, readers)])
    chosen = np.random.default_rng().choice(bounds[-1], min(count, bounds[-1]), replace=False)
    with contextlib.closing(plan.catalog.files):
        if plan.wanted and previous.static.statistics:
            plan = plan.with_statistics(previous.static.statistics)
        for reader, start, stop in zip(readers, bounds, bounds[1:], strict=False):
            examples = _Examples(plan, reader.name)
            for position in np.sort(chosen[(chosen >= start) & (chosen < stop)] - start).tolist():
                [stored] = reader.examples(np.array([position]))
                if problem := examples.difference(stored):
                    yield f"example {position} of `{reader.name}` (_id {stored['_id']}): {problem}"


class _Examples:
    def __init__(self, plan: Plan, split: str) -> None:
        self._plan, self._split = plan, plan.splits[split]
        self._program = plan.ops and plan.ops.bind(self._split)
        self._static = plan.ops.context.static if plan.ops else plan.stored_static()

    def difference(self, stored: Arrays) -> str | None:
        if (expected := self._computed(stored)) is None:
            return "the source no longer has its steps"
        for key, values in stored.items():
            if key not in expected or not _agree(values, expected[key], bool(self._program)):
                return f"`{key}` is not what the source gives"
        return None

    def _computed(self, stored: Arrays) -> Arrays | None:
        plan = self._plan
        series, patch = int(stored.get("_series", 0)), int(stored.get("_patch", 0))
        index = plan.catalog.member_of(series)
        if series >= plan.catalog.series_count or index not in self._split.windows:
            return None
        member, window = plan.catalog.members[index], self._split.windows[index]
        row = int(member.timeline.times.searchsorted(stored["_time"]))
        rows, breaks = slice(row - window.before, row + window.after + 1), member.timeline.stretches
        if (
            rows.start < 0
            or rows.stop > len(member.timeline)
            or np.ptp(breaks.searchsorted([rows.start, rows.stop - 1], "right"))
        ):
            return None
        box = member.box_of(series) | plan.patches.cells(plan.patches.runs(patch))
        box[member.dim] = rows
        chunk, outside = read_box(member, box), "edge" if self._program else "constant"
        identity = plan.ids.pack(np.array(series), member.timeline.steps[row], np.array(patch))
        example: Arrays = {key: stored[key] for key in ("_series", "_patch") if key in stored}
        example |= {"_id": identity, "_time": member.timeline.times[row]}
        for key, feature in self._split.source_schema.items():
            if feature.is_static:
                values = self._static.by_lane(key, feature, plan.patches)
                example[key] = of_lanes(values, lane_of(example, plan.patches))
            elif feature.offsets and feature.variable in member.variables:
                name, sizes = str(feature.variable), member.step_sizes(str(feature.variable))
                steps = member.stacked(chunk, name, box)[(0,) * len(member.series_dims)]
                steps = steps[np.array(feature.offsets[: window.size]) + window.before]
                steps = plan.patches.cut(steps, list(sizes), patch, box, outside)  # type: ignore[arg-type]
                if (fill := plan.fills.get(name)) is not None:
                    fill = fill[series] if fill.ndim > len(sizes) else fill
                    fill = plan.patches.cut(
                        np.broadcast_to(fill, list(sizes.values())), list(sizes), patch
                    )
                    steps = np.where(np.isnan(steps), fill.astype(steps.dtype), steps)
                example[key] = steps.astype(str) if feature.dtype == "str" else steps
        for source, parts in window.joined.items():
            link, lane = plan.catalog.links[source], np.array([[series], [row], [patch]])
            is_answered = hulls(lane[1], parts, alignment_of(plan.catalog.links, source))[1][0]
            if not is_answered or NONE in (link.series[series], link.box_of(lane[0], lane[2])[0]):
                return None
            assembly = assembly_of(source, self._split.source_schema, plan.catalog)
            take = functools.partial(self._take, source)
            found = assembly.arrays(take, lane[0], lane[1], lane[2], clears=not self._program)
            example |= {key: values[0] for key, values in found.items()}
        if not self._program:
            return example
        # The ops see the edge's cells in the padding, where a reader gets zeros.
        unchanged = {key: example[key] for key in self._program.unchanged_statics()}
        return self._program.apply(example, self._split.seed or 0, 0) | unchanged

    def _take(self, source: str, names: list[str], series: Ints, rows: Ints, boxes: Ints) -> Arrays:
        """For one example, from whole steps."""
        member, link = self._plan.catalog.sources[source].first, self._plan.catalog.links[source]
        distinct, inverse = np.unique(rows[0], return_inverse=True)
        places: dict[str, Any] = {**member.box_of(int(series[0])), member.dim: distinct}
        found = {}
        for name in names:
            sizes = member.step_sizes(name)
            steps = read_places(member, name, places).transpose(..., member.dim, *sizes).values
            steps = steps.reshape(len(distinct), *sizes.values())
            if (fill := self._plan.fills.get(name)) is not None:
                fill = fill[series[0]] if fill.ndim > len(sizes) else fill
                steps = np.where(np.isnan(steps), fill.astype(steps.dtype), steps)
            found[name] = link.boxes.cut(steps, list(sizes), int(boxes[0]))[None, inverse]
        return found


def _agree(stored: Any, expected: Any, after_ops: bool) -> bool:
    """XLA and NumPy round differently, so what ops give need only be near."""
    stored, expected = np.asarray(stored), np.asarray(expected)
    if stored.shape != expected.shape:
        return False
    if not after_ops or stored.dtype.kind in "biu":
        return np.array_equal(stored, expected, equal_nan=stored.dtype.kind not in "biu")
    slack = max(2 * float(ml_dtypes.finfo(stored.dtype).eps), 1e-5)
    wide = np.complex128 if stored.dtype.kind == "c" else np.float64
    return np.allclose(stored.astype(wide), expected.astype(wide), slack, 1e-5, equal_nan=True)
