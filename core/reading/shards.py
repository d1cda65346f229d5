"""Random access to the examples of a stored split."""

import copy
import functools
from collections.abc import Collection
from typing import Any, Self

import numpy as np

from shardmill.arithmetic.links import Link, unpacked
from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import ShuffleSelector
from shardmill.basics.processes import per_process
from shardmill.reading.stored_columns import StoredColumns
from shardmill.reading.stored_records import StoredRecords
from shardmill.store import archives
from shardmill.store.folders import Folder
from shardmill.store.lanes import ByLane, lane_of, of_lanes
from shardmill.store.manifest import Manifest, SplitEntry
from shardmill.store.records import ALL, Arrays, Parts, unstacked
from shardmill.store.schema import is_own
from shardmill.store.static import Static


class StoredVersion:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest

    @functools.cached_property
    def static(self) -> Static:
        return Static.from_bytes(self.folder.read(self.manifest.static))

    def with_static(self, static: Static) -> "StoredVersion":
        version = StoredVersion(self.folder, self.manifest)
        version.static = static
        return version

    @functools.cached_property
    def before_ops(self) -> "StoredVersion":
        """Where a reader runs `preprocess`."""
        assert self.manifest.deferred is not None
        return self.with_static(Static.from_bytes(self.folder.read(self.manifest.deferred)))

    @functools.cached_property
    def links(self) -> dict[str, Link]:
        """Of the joined sources, in the `frames` layout."""
        if not (self.manifest.joined and self.manifest.outline):
            return {}
        layout, arrays = archives.unpack(self.folder.read(self.manifest.outline))
        return {name: unpacked(each, arrays) for name, each in layout["links"].items()}

    @per_process
    def _opened(self) -> dict[tuple[type, str], Any]:
        """Views of a split share what has been mapped, held and checked."""
        return {}

    def _open(self, kind: type, name: str) -> Any:
        if (kind, name) not in self._opened:
            every = self.manifest.model_copy(update={"splits": self.manifest.entries})
            self._opened.setdefault((kind, name), kind(self.folder, every, name))
        return self._opened[kind, name]

    def records(self, name: str) -> StoredRecords:
        return self._open(StoredRecords, name)

    def columns(self, name: str) -> StoredColumns:
        return self._open(StoredColumns, name)


class SplitReader:
    """Checks all that it reads. It pickles, and any thread or process may use it."""

    def __init__(self, version: StoredVersion, name: str, entry: SplitEntry) -> None:
        self.version, self.name, self.entry, self.shards = version, name, entry, entry.shards
        self.label = name  # tells its examples from those of any other reader of this version
        self.hidden: frozenset[str] = frozenset()  # the keys that `with_keys` has left out
        self.has_chosen_keys = False

    @property
    def records(self) -> StoredRecords:
        return self.version.records(self.name)

    @property
    def has_one_shape(self) -> bool:
        return not any(each.varies for each in self.entry.features.values())

    @property
    def is_in_memory(self) -> bool:
        """Whether a read is a mere copy, from the second on."""
        return self.records.is_mapped

    @functools.cached_property
    def example_bytes(self) -> int:
        """About how many an example takes, at most, while it is read."""
        return max(self._bytes_read(), sum(x.nbytes for x in self.entry.features.values()))

    def _bytes_read(self) -> int:
        return self.records.mean_bytes

    def with_keys(self, keys: Collection[str]) -> Self:
        """With those of them that it has, and shardmill's own."""
        features = {k: x for k, x in self.entry.features.items() if k in keys or is_own(k)}
        result = copy.copy(self)
        result.entry = self.entry.model_copy(update={"features": features})
        result.hidden = self.hidden | (self.entry.features.keys() - features.keys())
        result.has_chosen_keys = True
        for name in ("example_bytes", "static_features"):
            vars(result).pop(name, None)
        return result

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
        return self.parts(positions)(ALL)

    def parts(self, positions: Ints) -> Parts:
        """As `batch`, but it only works out where they lie."""
        stacked = self._stacked(positions)
        return lambda at: self._with_static(stacked(at))

    def examples(self, positions: Ints) -> list[Arrays]:
        if not (self.has_one_shape and len(positions)):
            return list(map(self._with_static, self._each(positions)))
        return unstacked(self.batch(positions))

    def _stacked(self, positions: Ints) -> Parts:
        return self.records.parts(positions)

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
        lanes = None
        if self.static_features:  # of each example, even if there is but one
            lanes = lane_of(arrays, self.version.manifest.patches) + 0 * arrays["_id"]
        static = {k: np.array(of_lanes(x, lanes))[()] for k, x in self.static_features.items()}
        return {key: static[key] if key in static else arrays[key] for key in self.entry.features}
