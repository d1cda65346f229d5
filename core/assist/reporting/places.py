"""Where in time a split's examples lie, from as few reads as that takes.

Ranks go by series, time and patch. So where two examples are as many starts apart as they are
ranks, all those between them are known, and halving finds the holes between any other two.
"""

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.assist.reporting.excerpts import RecordExcerpts
from shardmill.assist.reporting.starts import all_steps, has_trajectories
from shardmill.basics.errors import DamagedDatasetError
from shardmill.reading.deferred import DeferredOps
from shardmill.reading.frames import FramesReader
from shardmill.reading.shards import SplitReader

_LOOKS, _REMOTE_LOOKS, _CHEAP_LOOKS = 4096, 384, 200_000
_FIRST_LOOKS = 2048


class Places:
    """`series`, `starts` and `patches` are those of the ascending `ranks` that were looked up."""

    def __init__(self, reader: SplitReader, shift: int, budget: int) -> None:
        self.reader, self.shift = reader, shift
        self._width = reader.version.manifest.patches.count
        self.bounds = np.cumsum([0, *(each.examples for each in reader.entry.segments)])
        count, looks = len(reader), self._looks(budget)
        # One from each of equal shares of the ranks, and so a fair sample.
        edges = np.linspace(0, count, min(count, _FIRST_LOOKS, looks // 2) + 1).astype(np.int64)
        self.fair = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        ends = np.r_[self.bounds[:-1], self.bounds[1:] - 1]
        ends = ends if len(ends) <= looks // 4 else np.array([0, count - 1])
        new = np.union1d(self.fair, ends.clip(0, count - 1))
        found = np.zeros((4, 0), np.int64)
        while len(new):
            found = np.c_[found, np.stack([new, *self.look_up(new)])]
            found = found[:, np.argsort(found[0])]
            self.ranks, self.series, self.starts, self.patches = found
            self.is_known = self._known()
            unknown = np.flatnonzero(~self.is_known)
            # A round that cannot halve them all would only make the sample uneven.
            unknown = unknown[: len(unknown) * (len(self.ranks) + len(unknown) <= looks)]
            new = (self.ranks[unknown] + self.ranks[unknown + 1]) // 2
        self._require_order()

    def _looks(self, budget: int) -> int:
        if (reader := self.reader).entry.frames:
            return _CHEAP_LOOKS
        excerpts = RecordExcerpts(reader)
        is_local, stored = reader.version.folder.is_local, sum(x.size for x in reader.shards)
        if is_local and excerpts.template and stored <= budget:
            return _CHEAP_LOOKS
        looks = _LOOKS if is_local else _REMOTE_LOOKS
        if not excerpts.reads_ranges:
            looks = min(looks, budget * len(reader) // stored)
        elif not excerpts.template:  # each key before `_id` takes a read
            looks //= 1 + sum(key < "_id" for key in reader.entry.features) // 4
        return max(2, looks)

    def look_up(self, ranks: Ints) -> tuple[Ints, Ints, Ints]:
        """The series, start and patch of each."""
        frames = self.reader.frames if isinstance(self.reader, DeferredOps) else self.reader
        if isinstance(frames, FramesReader):
            return self._from_plans(frames, ranks)
        ids = self.reader.version.manifest.ids
        found = RecordExcerpts(self.reader).ids(self.reader.in_time_order(ranks))
        lanes, patches = np.divmod(found, 1 << ids.patch_bits)
        return lanes >> ids.start_bits, lanes & (1 << ids.start_bits) - 1, patches

    def _from_plans(self, reader: FramesReader, ranks: Ints) -> tuple[Ints, Ints, Ints]:
        series, rows, patches = np.zeros((3, len(ranks)), np.int64)
        segments = self._segments(ranks)
        for segment in np.unique(segments).tolist():
            own, index = segments == segment, reader.stored_plans[segment].examples
            local = ranks[own] - self.bounds[segment]
            (series[own], rows[own]), patches[own] = index.locate(local), index.patch_of(local)
        if has_trajectories(reader.version):
            rows += reader.version.static.named("steps").starts[series]
        return series, all_steps(reader.version)[rows], patches

    def _segments(self, ranks: Ints) -> Ints:
        return self.bounds.searchsorted(ranks, "right") - 1

    @property
    def follows(self) -> np.ndarray:
        """For each pair of neighbours, whether they are of one series and one segment."""
        return np.asarray((np.diff(self.series) == 0) & (np.diff(self._segments(self.ranks)) == 0))

    def _known(self) -> np.ndarray:
        """For each pair of neighbours, whether all the examples between them are known."""
        shifts, rest = np.divmod(np.diff(self.starts), self.shift)
        apart = np.diff(self.ranks)
        is_full = (rest == 0) & (shifts * self._width + np.diff(self.patches) == apart)
        return np.asarray((apart == 1) | (self.follows & is_full))

    @property
    def is_exact(self) -> bool:
        return bool(self.is_known.all())

    def _require_order(self) -> None:
        stored = self.reader.version
        ids = stored.manifest.ids.pack(self.series, self.starts, self.patches)
        if (
            ((np.diff(ids) <= 0) & (np.diff(self._segments(self.ranks)) == 0)).any()
            or not np.isin(self.starts, all_steps(stored)).all()
            or self.series.min() < 0
            or (has_trajectories(stored) and self.series.max() >= len(stored.static.named("steps")))
        ):
            raise DamagedDatasetError(
                f"{stored.folder.location}: the examples of `{self.reader.name}` are not where its "
                "permutation has them. Run `shardmill verify`, or build the dataset again."
            )

    def starts_at(self, ranks: Ints) -> Ints:
        """Of ranks that were looked up, or of any if all are known."""
        before = self.ranks.searchsorted(ranks, "right") - 1
        later = (ranks - self.ranks[before] + self.patches[before]) // self._width
        return self.starts[before] + later * self.shift

    def spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """First steps, end steps, and the examples between. An example takes a shift's room."""
        room, counts = self.shift / self._width, np.diff(self.ranks, append=len(self.reader))
        first = self.starts + self.patches * room
        spreads = np.r_[self.follows & (counts[:-1] > 1), False]
        return first, np.where(spreads, np.roll(first, -1), first + room), counts
