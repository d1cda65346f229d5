"""Reads a split in the `frames` layout, where each example is put together from its steps."""

import collections
import functools
from typing import Any

import numpy as np

from shardmill.arithmetic.patches import within
from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import ShuffleSelector
from shardmill.basics.errors import DamagedDatasetError
from shardmill.reading.shards import SplitReader, StoredVersion
from shardmill.store.frame_plans import FramePlaces, FramePlan
from shardmill.store.manifest import SplitEntry
from shardmill.store.ragged import Ragged
from shardmill.store.records import Arrays, unstacked

Offsets = tuple[int, ...]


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

    @property
    def _windowed(self) -> dict[str, tuple[str, Offsets]]:
        """Of each key: the frames' key that its steps come from, and their offsets."""
        features = self.entry.features.items()
        return {key: (x.frame, x.offsets or ()) for key, x in features if x.frame}

    def _bytes_read(self) -> int:
        columns = self.version.columns(self.name)
        return sum(columns.bytes_read(key, len(own)) for key, own in self._windowed.values())

    @functools.cached_property
    def stored_plans(self) -> list[FramePlan]:
        segments = self.version.manifest.splits[self.name].segments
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

    def _read(self, series: Ints, rows: Ints, panes: Ints, size: int | None) -> Arrays:
        """Each key's windows at these places, of at most `size` steps."""
        groups, found = collections.defaultdict(list), Arrays()
        for key, (frame, offsets) in self._windowed.items():
            groups[offsets[:size]].append((key, frame))
        columns = self.version.columns(self.name)
        for offsets, pairs in groups.items():
            keys, frames = zip(*pairs, strict=True)
            firsts, room = self.places.of(series, rows + offsets[0], panes)
            is_slice = offsets == tuple(range(offsets[0], offsets[0] + len(offsets)))
            is_cut = room < len(offsets) if is_slice else np.ones(len(rows), bool)
            if not is_cut.all():
                firsts[is_cut] = firsts[is_cut.argmin()]  # any window that is in one piece
                found |= zip(keys, columns.windows(frames, firsts, len(offsets)), strict=True)
            if is_cut.any():  # such as one that begins in one segment and ends in the next
                steps = self._positions(series[is_cut], rows[is_cut], panes[is_cut], offsets)
                for key, values in zip(keys, columns.windows(frames, steps, 1), strict=True):
                    values = values.reshape(is_cut.sum(), len(offsets), *values.shape[2:])
                    if found.setdefault(key, values) is not values:
                        found[key][is_cut] = values
        return found

    def _assembled(self, series: Ints, rows: Ints, own_patches: Ints, size: int | None) -> Arrays:
        patches, panes = self.version.manifest.patches, self._frames.panes
        if patches == panes:
            return self._read(series, rows, own_patches, size)
        shares = [
            (example, *share)
            for example, patch in enumerate(own_patches.tolist())
            for share in patches.shares(patch, panes)
        ]
        owners, numbers = (np.array([share[n] for share in shares]) for n in (0, 1))
        result = {}
        for key, read in self._read(series[owners], rows[owners], numbers, size).items():
            dims = self._frames.features[str(self.entry.features[key].frame)].dims[1:]
            shape = patches.shaped(dict(zip(dims, read.shape[2:], strict=True)))
            result[key] = whole = np.zeros((len(rows), read.shape[1], *shape.values()), read.dtype)
            for values, (example, _, taken, placed) in zip(read, shares, strict=True):
                whole[example][within(placed, dims)] = values[within(taken, dims)]
        return result

    def _examples_at(self, series: Ints, rows: Ints, patches: Ints, sizes: Ints) -> Arrays:
        return self._assembled(series, rows, patches, int(sizes[0]) or None) | {
            "_id": self.version.manifest.ids.pack(series, self._at("steps", series, rows), patches),
            "_time": self._at("times", series, rows),
            "_series": series,
            "_patch": patches,
        }

    def _stacked(self, positions: Ints) -> Arrays:
        return self._examples_at(*self._locate(positions))

    def _each(self, positions: Ints) -> list[Arrays]:
        places = self._locate(positions).T
        return [unstacked(self._examples_at(*place[:, None]))[0] for place in places]


class FrameRecordsReader(FramesReader):
    """Of frames that are a record each: in format version 1, and in ArrayRecord files."""

    @property
    def _offsets(self) -> Offsets:
        return tuple(sorted({offset for _, own in self._windowed.values() for offset in own}))

    def _bytes_read(self) -> int:
        return self.records.mean_bytes * len(self._offsets)

    def _read(self, series: Ints, rows: Ints, panes: Ints, size: int | None) -> Arrays:
        if not (offsets := self._offsets[:size]):
            return {}
        frames = self.records.stacked(self._positions(series, rows, panes, offsets))
        steps = self._at("steps", series[:, None], rows[:, None] + offsets)
        expected = self._frames.ids.pack(series[:, None], steps, panes[:, None])
        if not np.array_equal(frames["_id"], expected.ravel()):
            raise self._misplaced()
        found, used = {}, set()
        for key, (frame, own) in self._windowed.items():
            values = frames[frame].reshape(*steps.shape, *frames[frame].shape[2:])
            # No two keys share memory, as none do in the `windows` layout.
            is_all = own[:size] == offsets and frame not in used
            found[key] = values if is_all else values.take(np.searchsorted(offsets, own[:size]), 1)
            used.add(frame)
        return found


def reader_of(version: StoredVersion, name: str) -> SplitReader:
    """For a split in either layout."""
    entry = version.manifest.splits[name]
    if not entry.frames:
        return SplitReader(version, name, entry)
    return (FramesReader if entry.frames.run_steps else FrameRecordsReader)(version, name, entry)
