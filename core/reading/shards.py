"""Random access to the examples of a stored split."""

import functools

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import ShuffleSelector
from shardmill.reading.stored_records import StoredRecords
from shardmill.store.folders import Folder
from shardmill.store.lanes import ByLane, lane_of, of_lanes
from shardmill.store.manifest import Manifest, SplitEntry
from shardmill.store.records import Arrays, unstacked
from shardmill.store.static import Static


class StoredVersion:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest

    @functools.cached_property
    def static(self) -> Static:
        return Static.from_bytes(self.folder.read(self.manifest.static))


class SplitReader:
    """Checks every record that it reads. It pickles, and any thread or process may use it."""

    _records_per_example = 1

    def __init__(self, version: StoredVersion, name: str, entry: SplitEntry | None = None) -> None:
        self.version, self.name = version, name
        self.label = name  # tells its examples from those of any other reader of this version
        self.entry = entry = entry or version.manifest.splits[name]
        self.shards = entry.shards
        self.records = StoredRecords(
            version.folder, version.manifest, entry.frames or entry, self.shards
        )
        self.has_one_shape = not any(each.varies for each in entry.features.values())
        stored = self.records.mean_bytes * self._records_per_example
        self.example_bytes = max(stored, sum(x.nbytes for x in entry.features.values()))

    def __len__(self) -> int:
        return self.entry.examples

    def in_time_order(self, ranks: Ints) -> Ints:
        """The positions of the examples that are numbered by segment, series and then time."""
        positions, first = np.array(ranks), 0
        for segment in self.entry.segments:
            own = (ranks >= first) & (ranks < first + segment.examples)
            if segment.seed is not None:
                selector = ShuffleSelector(segment.seed)
                positions[own] = first + selector.positions(ranks[own] - first, segment.examples)
            first += segment.examples
        return positions

    def batch(self, positions: Ints) -> Arrays:
        """The examples at these positions, stacked. They must have one shape."""
        return self._with_static(self._stacked(positions))

    def examples(self, positions: Ints) -> list[Arrays]:
        if not (self.has_one_shape and len(positions)):
            return list(map(self._with_static, self._each(positions)))
        return unstacked(self.batch(positions))

    def _stacked(self, positions: Ints) -> Arrays:
        return self.records.stacked(positions)

    def _each(self, positions: Ints) -> list[Arrays]:
        return self.records.each(positions)

    @functools.cached_property
    def static_features(self) -> dict[str, ByLane]:
        """The values of the keys that are not in the records."""
        patches = self.version.manifest.patches
        return {
            key: self.version.static.by_lane(key, feature, patches)
            for key, feature in self.entry.features.items()
            if feature.is_static
        }

    def _with_static(self, arrays: Arrays) -> Arrays:
        lanes = lane_of(arrays, self.version.manifest.patches)
        static = {k: np.array(of_lanes(x, lanes))[()] for k, x in self.static_features.items()}
        return {key: static[key] if key in static else arrays[key] for key in self.entry.features}
