"""Random access to the examples of a stored split."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import ShuffleSelector
from shardmill.store import array_records, records, tfrecords
from shardmill.store.folder import Folder
from shardmill.store.manifest import Manifest, Shard
from shardmill.store.records import Arrays, Template
from shardmill.store.schema import in_records
from shardmill.store.static import Static

_LARGE_RECORD_BYTES = 2**17


class StoredVersion:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest

    @functools.cached_property
    def static(self) -> Static:
        return Static.from_bytes(self.folder.read(self.manifest.static))


class SplitReader:
    """Checks every record that it reads. It pickles, and any thread or process may use it."""

    def __init__(self, version: StoredVersion, name: str) -> None:
        self.version, self.name = version, name
        self.entry = version.manifest.splits[name]
        self.shards = self.entry.shards
        self.bounds = np.cumsum([0, *(shard.examples for shard in self.shards)])
        self._template = Template.of(self.entry.features) if self.entry.record_size else None
        self.has_one_shape = not any(each.varies for each in self.entry.features.values())
        stored = sum(shard.size for shard in self.shards) // len(self)
        self.example_bytes = max(stored, sum(x.nbytes for x in self.entry.features.values()))

    def __len__(self) -> int:
        return int(self.bounds[-1])

    @property
    def has_large_records(self) -> bool:
        return self.example_bytes >= _LARGE_RECORD_BYTES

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

    def _by_shard(self, positions: Ints) -> Iterator[tuple[Shard, Ints, Ints]]:
        """Each shard, its records' ascending numbers, and their places among `positions`."""
        order = np.argsort(positions)
        shards = self.bounds.searchsorted(positions[order], "right") - 1
        numbers, starts = np.unique(shards, return_index=True)
        for number, places in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
            yield self.shards[number], positions[places] - self.bounds[number], places

    def batch(self, positions: Ints) -> Arrays:
        """The examples at these positions, stacked. They must have one shape."""
        if self._template is not None:
            return self._with_series_values(self._read_rows(positions, self._template))
        examples = self.examples(positions)
        return {key: np.stack([each[key] for each in examples]) for key in self.entry.features}

    def _read_rows(self, positions: Ints, template: Template) -> Arrays:
        folder, features = self.version.folder, self.entry.features
        if self.has_large_records and tfrecords.can_read_in_place(folder, template):
            shapes: dict[str, Any] = {key: x.shape for key, x in in_records(features).items()}
            batch = {
                key: np.empty((len(positions), *shape), features[key].numpy_dtype)
                for key, shape in shapes.items()
            }
            raw = {key: records.raw_rows(array) for key, array in batch.items()}
            for shard, numbers, places in self._by_shard(positions):
                targets = [{key: rows[place] for key, rows in raw.items()} for place in places]
                tfrecords.read_in_place(folder, shard, numbers, template, targets)
        else:
            rows = np.empty((len(positions), template.size), np.uint8)
            for shard, numbers, places in self._by_shard(positions):
                rows[places] = tfrecords.read_rows(folder, shard, numbers, template.size)
            batch = records.decode_rows(rows, features, template)
        return batch

    def examples(self, positions: Ints) -> list[Arrays]:
        if (template := self._template) is not None:
            batch = self._read_rows(positions, template)
            if self.has_one_shape:
                batch = self._with_series_values(batch)
            rows = [dict(zip(batch, x, strict=True)) for x in zip(*batch.values(), strict=True)]
            return rows if self.has_one_shape else list(map(self._with_series_values, rows))
        folder, manifest = self.version.folder, self.version.manifest
        examples: dict[int, Arrays] = {}
        for shard, numbers, places in self._by_shard(positions):
            payloads: list[Any]
            if manifest.record_format == "array_record":
                payloads = array_records.read(folder, shard, numbers.tolist())
            else:
                payloads = tfrecords.read_payloads(folder, shard, numbers)
            for place, payload in zip(places.tolist(), payloads, strict=True):
                example = records.decode(payload, self.entry.features, manifest.compression)
                examples[place] = self._with_series_values(example)
        return [examples[place] for place in range(len(positions))]

    def _with_series_values(self, arrays: Arrays) -> Arrays:
        def of_series(key: str, dtype: np.dtype) -> np.ndarray:
            values = self.version.static.named(f"series/{key}")
            return np.array(values[arrays["_series"]], dtype)[()]

        return {
            key: of_series(key, feature.numpy_dtype) if feature.per_series else arrays[key]
            for key, feature in self.entry.features.items()
        }
