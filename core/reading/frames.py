"""Reads a split in the `frames` layout, where each example is put together from its steps."""

import functools

import numpy as np

from shardmill.arithmetic.patches import within
from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import ShuffleSelector
from shardmill.basics.errors import DamagedDatasetError
from shardmill.reading.shards import SplitReader, StoredVersion
from shardmill.store.frame_plans import FramePlan
from shardmill.store.manifest import SplitEntry
from shardmill.store.ragged import Ragged
from shardmill.store.records import Arrays, unstacked
from shardmill.store.schema import Feature


class FramesReader(SplitReader):
    """`plan` stands in for the stored ones, for windows other than those that were built."""

    def __init__(
        self,
        version: StoredVersion,
        name: str,
        entry: SplitEntry | None = None,
        plan: FramePlan | None = None,
    ) -> None:
        entry = entry or version.manifest.splits[name]
        assert entry.frames is not None
        self._frames, self._plan = entry.frames, plan
        self._windowed = {key: x for key, x in entry.features.items() if x.frame}
        self._offsets = np.unique(np.concatenate([x.offsets for x in self._windowed.values()]))
        self._records_per_example = len(self._offsets)
        super().__init__(version, name, entry)

    @functools.cached_property
    def stored_plans(self) -> list[FramePlan]:
        segments = self.version.manifest.splits[self.name].segments
        return [FramePlan.from_bytes(self.version.folder.read(x.plan)) for x in segments if x.plan]

    def _locate(self, positions: Ints) -> Ints:
        """A column for each: its series, row and patch, and its steps if those vary, else 0."""
        found, first = np.zeros((4, len(positions)), np.int64), 0
        plans = [self._plan] if self._plan else self.stored_plans
        for segment, plan in zip(self.entry.segments, plans, strict=True):
            own = (positions >= first) & (positions < first + segment.examples)
            ranks = positions[own] - first
            if segment.seed is not None:
                ranks = ShuffleSelector(segment.seed).ranks(ranks, segment.examples)
            series, rows = plan.examples.locate(ranks)
            found[:, own] = series, rows, plan.examples.patch_of(ranks), plan.sizes_of(series)
            first += segment.examples
        return found

    def _at(self, name: str, series: Ints, rows: Ints) -> Ints:
        """The `times` or the `steps` of rows."""
        table = self.version.static.named(name)
        return (
            table.values[table.starts[series] + rows] if isinstance(table, Ragged) else table[rows]
        )

    def _read(self, series: Ints, rows: Ints, panes: Ints) -> Arrays:
        """The frames at these places, which broadcast, with the places' shape in front."""
        shape = np.broadcast_shapes(series.shape, rows.shape, panes.shape)
        series, rows, panes = (np.broadcast_to(x, shape).ravel() for x in (series, rows, panes))
        positions, first = np.full(len(rows), -1), 0
        for plan in self.stored_plans:
            own = plan.frames.patch_by_patch(series, rows, panes)
            positions, first = np.where(own < 0, positions, first + own), first + len(plan.frames)
        expected = self._frames.ids.pack(series, self._at("steps", series, rows), panes)
        frames = self.records.stacked(positions) if positions.min() >= 0 else {}
        if not np.array_equal(frames.get("_id", ()), expected):
            raise DamagedDatasetError(
                f"{self.version.folder.location}: the frames of `{self.name}` are not where its "
                "plan has them. Run `shardmill verify`, or build the dataset again."
            )
        return {
            key: values.reshape(*shape, *values.shape[2:])
            for key, values in frames.items()
            if values.ndim > 1
        }

    def _assembled(self, series: Ints, rows: Ints, own_patches: Ints) -> Arrays:
        """For each key of the frames, `[examples, offsets, ...]`. `rows` has those two axes."""
        patches, panes = self.version.manifest.patches, self._frames.panes
        if patches == panes:
            return self._read(series[:, None], rows, own_patches[:, None])
        shares = [
            (example, *share)
            for example, patch in enumerate(own_patches.tolist())
            for share in patches.shares(patch, panes)
        ]
        owners, numbers = (np.array([share[n] for share in shares]) for n in (0, 1))
        result = {}
        for key, read in self._read(series[owners, None], rows[owners], numbers[:, None]).items():
            dims = self._frames.features[key].dims[1:]
            shape = patches.shaped(dict(zip(dims, read.shape[2:], strict=True)))
            result[key] = whole = np.zeros((*rows.shape, *shape.values()), read.dtype)
            for values, (example, _, taken, placed) in zip(read, shares, strict=True):
                whole[example][within(placed, dims)] = values[within(taken, dims)]
        return result

    def _examples_at(self, series: Ints, rows: Ints, patches: Ints, sizes: Ints) -> Arrays:
        offsets = self._offsets[: int(sizes[0]) or None]
        frames, used = self._assembled(series, rows[:, None] + offsets, patches), set()

        def window(feature: Feature) -> np.ndarray:
            own = offsets.searchsorted((feature.offsets or ())[: len(offsets)])
            values = frames[str(feature.frame)]
            # No two keys share memory, as none do in the `windows` layout.
            is_all = np.array_equal(own, np.arange(len(offsets))) and feature.frame not in used
            used.add(feature.frame)
            return values if is_all else values.take(own, axis=1)

        ids = self.version.manifest.ids
        return {key: window(feature) for key, feature in self._windowed.items()} | {
            "_id": ids.pack(series, self._at("steps", series, rows), patches),
            "_time": self._at("times", series, rows),
            "_series": series,
            "_patch": patches,
        }

    def _stacked(self, positions: Ints) -> Arrays:
        return self._examples_at(*self._locate(positions))

    def _each(self, positions: Ints) -> list[Arrays]:
        places = self._locate(positions).T
        return [unstacked(self._examples_at(*place[:, None]))[0] for place in places]


def reader_of(version: StoredVersion, name: str) -> SplitReader:
    """For a split in either layout."""
    return (FramesReader if version.manifest.splits[name].frames else SplitReader)(version, name)
