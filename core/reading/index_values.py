"""The columns that `output.index` asks for, from the tallies that the build has stored."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shardmill.arithmetic import tallies
from shardmill.arithmetic.runs import Ints
from shardmill.config.model import Output
from shardmill.planning.dropping import keys_of
from shardmill.planning.index_columns import Column, columns_of, of_windows
from shardmill.planning.outline import Outline
from shardmill.planning.windows import Window
from shardmill.reading.joined_frames import SourceFrames
from shardmill.reading.shards import SplitReader, StoredVersion
from shardmill.store.assembling import Assembly
from shardmill.store.frame_plans import FramePlaces, FramePlan
from shardmill.store.lanes import of_lanes
from shardmill.store.manifest import Segment, frames_name
from shardmill.store.records import Arrays
from shardmill.store.schema import Schema
from shardmill.store.tally_files import Rows, add_up


class Located(NamedTuple):
    """Some examples of a split."""

    ranks: Ints  # with the examples of earlier segments counted too
    series: Ints
    rows: Ints
    patches: Ints

    def only(self, at: Ints) -> "Located":
        return Located(*(values[at] for values in self))


Values = Callable[[Located], np.ndarray]


def values_of(reader: SplitReader, windows: dict[int, Window]) -> dict[str, Values]:
    """Of the columns whose key the split's window has. Only frames need `windows`."""
    manifest = reader.version.manifest
    if not (columns := columns_of(Output.model_validate(manifest.config["output"]))):
        return {}
    # `with_window` may have bound the ops anew, to static data without these columns.
    version = StoredVersion(reader.version.folder, manifest) if windows else reader.version
    frames = _Frames(version, reader.name, windows) if windows else None
    keys = frames.keys if frames else reader.entry.index_keys
    columns, found = [x for x in columns if x.key in keys], dict[str, Values]()
    timed = [x for x in columns if f"index/{x.name}" not in version.static.stacks]
    segments = reader.entry.segments
    tables = {} if frames else _tables(version, segments, [x.examples for x in segments], timed)

    def values(column: Column, own: Located) -> np.ndarray:
        if column not in timed:
            lanes = own.series * manifest.patches.count + own.patches
            return of_lanes(version.static.named(f"index/{column.name}"), lanes)
        tally = frames.tallies(column, own) if frames else tables[column.number][own.ranks]
        return tallies.finished(tally, column.how)

    for column in columns:
        found[column.name] = functools.partial(values, column)
    return found


def _tables(
    version: StoredVersion, segments: list[Segment], sizes: list[int], columns: list[Column]
) -> dict[int, np.ndarray]:
    """Each column's entries, of which the segments have that many, end to end."""
    tables, first = {x.number: tallies.empty(x.how, sum(sizes)) for x in columns}, 0
    for segment, size in zip(segments, sizes, strict=True):
        files = (Rows.from_bytes(version.folder.read(file)) for file in segment.tallies)
        add_up(files, {x.number: (tables[x.number][first : first + size], x.how) for x in columns})
        first += size
    return tables


class _Frames:
    """Puts the tallies of any window together from those of its steps."""

    def __init__(self, version: StoredVersion, split: str, windows: dict[int, Window]) -> None:
        assert version.manifest.outline is not None
        self._version, self._split = version, split
        self._outline = Outline.from_bytes(version.folder.read(version.manifest.outline))
        self.keys = keys_of(windows, self._outline.statics)
        self._window = max(windows.values(), key=lambda window: window.size)
        self._sizes = np.zeros(max(windows) + 1, np.int64)  # they differ only between trajectories
        self._sizes[list(windows)] = [window.size for window in windows.values()]
        self._steps = functools.cache(self._steps_of)

    def _steps_of(self, column: Column) -> Callable[[Ints, Ints, Ints], np.ndarray]:
        """From series, rows and patches or boxes, to the tallies of those steps."""
        version, source = self._version, self._window.source_of(column.variable)
        segments = version.manifest.entries[frames_name(self._split, source)].segments
        plans = [FramePlan.from_bytes(version.folder.read(x.plan)) for x in segments if x.plan]
        steps = [plan.frames.only_in(plan.frames.patches[:1]) for plan in plans]
        width = len(version.links[source].boxes.starts) if source else self._outline.patches
        table = _tables(version, segments, [len(x) * width for x in steps], [column])[column.number]
        places = FramePlaces(steps)
        return lambda series, rows, boxes: table[
            places.of(series[:, None], rows, 0 * rows)[0] * width + boxes[:, None]
        ]

    def tallies(self, column: Column, examples: Located) -> np.ndarray:
        offsets = self.keys[column.key][1].offsets
        source = self._window.source_of(column.variable)
        each = len(offsets) * (
            self._outline.features[column.variable].nbytes if self._blends(source) else 1
        )
        parts = (examples.only(at) for at in tallies.strips(len(examples.ranks), each))
        if source:
            return np.concatenate([self._of_joined(column, source, own) for own in parts])
        return np.concatenate([self._of_own(column, offsets, own) for own in parts])

    def _of_own(self, column: Column, offsets: Ints, own: Located) -> np.ndarray:
        is_held = np.arange(len(offsets)) < self._sizes[own.series % len(self._sizes), None]
        rows = own.rows[:, None] + np.where(is_held, offsets, offsets[0])
        steps = self._steps(column)(own.series, rows, own.patches)
        steps[~is_held] = tallies.empty(column.how)
        return tallies.of_steps(steps, column.how)

    def _blends(self, source: str) -> bool:
        """Then the build has stored no tallies, and the frames themselves are read."""
        alignment = self._version.links[source].alignment if source else None
        return alignment is not None and alignment.align == "linear"

    def _of_joined(self, column: Column, source: str, own: Located) -> np.ndarray:
        version, key, places = self._version, column.key, (own.series, own.rows, own.patches)
        features: Schema = {
            part.prefix + name: self._outline.features[name].model_copy(
                update={"offsets": tuple(part.offsets.tolist())}
            )
            for part in self._window.joined[source]
            for name in part.variables
        }
        assembly = Assembly(source, version.links[source], features)
        if self._blends(source):
            take = SourceFrames(version, self._split, source).take
            values = assembly.arrays(take, *places, key.__eq__)[key]
            patches = version.manifest.patches
            return of_windows(values, features[key], column.how, patches, own.patches)

        def steps(_: list[str], series: Ints, rows: Ints, boxes: Ints) -> Arrays:
            return {column.variable: self._steps(column)(series, rows, boxes)}

        found = assembly.arrays(steps, *places, key.__eq__, clears=False)[key]
        return tallies.of_steps(found, column.how)
