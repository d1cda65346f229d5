"""Reads a split in the `frames` layout, where each example is put together from its steps."""

import collections
import functools
from typing import Any, Protocol

import numpy as np

from shardmill.arithmetic.patches import within
from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import ShuffleSelector
from shardmill.basics.errors import DamagedDatasetError
from shardmill.reading.shards import SplitReader, StoredVersion
from shardmill.store.frame_plans import FramePlaces, FramePlan
from shardmill.store.manifest import SplitEntry
from shardmill.store.ragged import Ragged
from shardmill.store.records import ALL, Arrays, Parts, unstacked
from shardmill.store.schema import Schema, row_offsets

Offsets = tuple[int, ...]


class Joined(Protocol):
    def parts(self, features: Schema, series: Ints, rows: Ints, patches: Ints) -> Parts:
        """Those of these keys that joined sources give."""


class FramesReader(SplitReader):
    """Of frames that are stored by variable.

    `plan` stands in for the stored ones, for windows other than those that were built.
    """

    def __init__(
        self, version: StoredVersion, name: str, entry: SplitEntry, plan: FramePlan | None = None
    ) -> None:
        super().__init__(version, name, entry)
        assert entry.frames is not None
        self._frames, self._plan = entry.frames, plan
        self.joined: Joined | None = None

    @property
    def _windowed(self) -> dict[str, tuple[str, Offsets]]:
        """Of each key: the frames' key that its steps come from, and their offsets."""
        features = self.entry.features.items()
        return {
            key: (x.frame, row_offsets(x))
            for key, x in features
            if x.frame in self._frames.features
        }

    @property
    def is_in_memory(self) -> bool:
        columns = self.version.columns(self.name)
        is_whole = self.version.manifest.patches == self._frames.panes
        return (
            is_whole
            and not self.joined
            and all(columns.is_in_memory(key) for key, _ in self._windowed.values())
        )

    def _bytes_read(self) -> int:
        columns = self.version.columns(self.name)
        return sum(columns.bytes_read(key, len(own)) for key, own in self._windowed.values())

    @functools.cached_property
    def stored_plans(self) -> list[FramePlan]:
        segments = self.version.manifest.entries[self.name].segments
        return [FramePlan.from_bytes(self.version.folder.read(x.plan)) for x in segments if x.plan]

    @functools.cached_property
    def places(self) -> FramePlaces:
        return FramePlaces([plan.frames for plan in self.stored_plans])

    def _locate(self, positions: Ints) -> Ints:
        """A column for each: its series, row and patch, and its steps if those vary, else 0."""
        found, first = np.empty((4, len(positions)), np.int64), 0
        plans = [self._plan] if self._plan else self.stored_plans
        for segment, plan in zip(self.entry.segments, plans, strict=True):
            own: Any = slice(None)
            if len(plans) > 1:
                own = np.flatnonzero((positions >= first) & (positions < first + segment.examples))
            if len(ranks := positions[own] - first):
                if segment.seed is not None:
                    ranks = ShuffleSelector(segment.seed).ranks(ranks, segment.examples)
                series, rows = plan.examples.locate(ranks)
                found[0, own], found[1, own] = series, rows
                found[2, own], found[3, own] = plan.examples.patch_of(ranks), plan.sizes_of(series)
            first += segment.examples
        return found

    def _at(self, name: str, series: Ints, rows: Ints) -> Ints:
        """The `times` or the `steps` of rows."""
        table = self.version.static.named(name)
        return (
            table.values[table.starts[series] + rows] if isinstance(table, Ragged) else table[rows]
        )

    def _misplaced(self) -> DamagedDatasetError:
        return DamagedDatasetError(
            f"{self.version.folder.location}: the frames of `{self.name}` are not where its "
            "plan has them. Run `shardmill verify`, or build the dataset again."
        )

    def _positions(self, series: Ints, rows: Ints, panes: Ints, offsets: Offsets) -> Ints:
        """Of each step of each window, end to end."""
        steps = rows[:, None] + offsets
        positions, room = self.places.of(series[:, None], steps, panes[:, None])
        if room.min() < 1:
            raise self._misplaced()
        return positions.ravel()

    def read(self, series: Ints, rows: Ints, panes: Ints, size: int | None = None) -> Parts:
        """Each key's windows at these places, of at most `size` steps."""
        groups: dict[Offsets, dict[str, str]] = collections.defaultdict(dict)
        for key, (frame, offsets) in self._windowed.items():
            groups[offsets[:size]][key] = frame
        each = [self._windows(series, rows, panes, *group) for group in groups.items()]
        return lambda at: {key: values for read in each for key, values in read(at).items()}

    def _windows(
        self, series: Ints, rows: Ints, panes: Ints, offsets: Offsets, keys: dict[str, str]
    ) -> Parts:
        columns, frames = self.version.columns(self.name), list(keys.values())
        firsts, room = self.places.of(series, rows + offsets[0], panes)
        is_slice = offsets == tuple(range(offsets[0], offsets[0] + len(offsets)))
        # Such as one that begins in one segment and ends in the next.
        is_cut = room < len(offsets) if is_slice else np.ones(len(rows), bool)

        def by_step(own: Any) -> list[np.ndarray]:
            steps = self._positions(series[own], rows[own], panes[own], offsets)
            found = columns.windows(frames, steps, 1)(ALL)
            return [x.reshape(len(x) // len(offsets), len(offsets), *x.shape[2:]) for x in found]

        if is_cut.all():
            return lambda at: dict(zip(keys, by_step(at), strict=True))
        firsts[is_cut] = firsts[is_cut.argmin()]  # any window that is in one piece
        in_one_piece, has_cuts = columns.windows(frames, firsts, len(offsets)), is_cut.any()

        def read(at: slice) -> Arrays:
            found = in_one_piece(at)
            if has_cuts and len(cut := np.flatnonzero(is_cut[at])):
                for values, own in zip(found, by_step(cut + (at.start or 0)), strict=True):
                    values[cut] = own
            return dict(zip(keys, found, strict=True))

        return read

    def _assembled(self, series: Ints, rows: Ints, own_patches: Ints, size: int | None) -> Arrays:
        """From the panes that the patches overlap."""
        patches, panes = self.version.manifest.patches, self._frames.panes
        shares = [
            (example, *share)
            for example, patch in enumerate(own_patches.tolist())
            for share in patches.shares(patch, panes)
        ]
        owners, numbers = (np.array([share[n] for share in shares]) for n in (0, 1))
        result = {}
        for key, read in self.read(series[owners], rows[owners], numbers, size)(ALL).items():
            dims = self._frames.features[str(self.entry.features[key].frame)].dims[1:]
            shape = patches.shaped(dict(zip(dims, read.shape[2:], strict=True)))
            result[key] = whole = np.zeros((len(rows), read.shape[1], *shape.values()), read.dtype)
            for values, (example, _, taken, placed) in zip(read, shares, strict=True):
                whole[example][within(placed, dims)] = values[within(taken, dims)]
        return result

    def _examples_at(self, series: Ints, rows: Ints, patches: Ints, sizes: Ints) -> Parts:
        own = {
            "_id": self.version.manifest.ids.pack(series, self._at("steps", series, rows), patches),
            "_time": self._at("times", series, rows),
            "_series": series,
            "_patch": patches,
        }
        size = int(sizes[0]) or None
        values: Parts = (
            self.read(series, rows, patches, size)
            if self.version.manifest.patches == self._frames.panes
            else lambda at: self._assembled(series[at], rows[at], patches[at], size)
        )
        joined = self.joined and self.joined.parts(self.entry.features, series, rows, patches)
        return lambda at: (
            values(at)
            | (joined(at) if joined else {})
            | {key: x[at].copy() for key, x in own.items()}
        )

    def _stacked(self, positions: Ints) -> Parts:
        return self._examples_at(*self._locate(positions))

    def _each(self, positions: Ints) -> list[Arrays]:
        places = self._locate(positions).T
        return [unstacked(self._examples_at(*place[:, None])(ALL))[0] for place in places]


class FrameRecordsReader(FramesReader):
    """Of frames that are a record each: in format version 1, and in ArrayRecord files."""

    is_in_memory = False

    @property
    def _offsets(self) -> Offsets:
        return tuple(sorted({offset for _, own in self._windowed.values() for offset in own}))

    def _bytes_read(self) -> int:
        return self.records.mean_bytes * len(self._offsets)

    def read(self, series: Ints, rows: Ints, panes: Ints, size: int | None = None) -> Parts:
        return lambda at: self._decoded(series[at], rows[at], panes[at], size)

    def _decoded(self, series: Ints, rows: Ints, panes: Ints, size: int | None) -> Arrays:
        if not (offsets := self._offsets[:size]):
            return {}
        frames = self.records.parts(self._positions(series, rows, panes, offsets))(ALL)
        if self.name in self.version.manifest.splits:  # a joined source's steps are not stored
            steps = self._at("steps", series[:, None], rows[:, None] + offsets)
            expected = self._frames.ids.pack(series[:, None], steps, panes[:, None])
            if not np.array_equal(frames["_id"], expected.ravel()):
                raise self._misplaced()
        found, used = {}, set()
        for key, (frame, own) in self._windowed.items():
            values = frames[frame].reshape(len(rows), len(offsets), *frames[frame].shape[2:])
            # No two keys share memory, as none do in the `windows` layout.
            is_all = own[:size] == offsets and frame not in used
            found[key] = values if is_all else values.take(np.searchsorted(offsets, own[:size]), 1)
            used.add(frame)
        return found


def frames_reader(
    version: StoredVersion, name: str, entry: SplitEntry, plan: FramePlan | None = None
) -> FramesReader:
    kind = FramesReader if entry.frames and entry.frames.run_steps else FrameRecordsReader
    return kind(version, name, entry, plan)
