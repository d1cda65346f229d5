"""Random access to the records in a list of shards: a split's examples, or its frames."""

import concurrent.futures
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.checks import require_one_of
from shardmill.basics.errors import DamagedDatasetError
from shardmill.basics.gathering import gather, gathering
from shardmill.store import pieces, records
from shardmill.store.checksums import Bytes
from shardmill.store.folders import Folder, LocalFolder
from shardmill.store.formats import RECORD_FORMATS, tfrecord
from shardmill.store.manifest import Manifest, Shard
from shardmill.store.mapping import MappedFiles
from shardmill.store.records import Arrays, Parts, Template
from shardmill.store.schema import in_records

LARGE_BYTES = 2**17
_SHARDS_AT_ONCE = 32


class StoredRecords:
    """Checks all that it reads. Positions that follow each other come in one read."""

    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        entry = manifest.splits[split]
        storage, shards = entry.frames or entry, entry.shards
        self._folder, self._manifest, self._shards = folder, manifest, shards
        self.features, self._in_pieces = in_records(storage.features), storage.in_pieces
        require_one_of("record_format", manifest.record_format, *RECORD_FORMATS)
        self.format = RECORD_FORMATS[manifest.record_format]
        self._bounds = np.cumsum([0, *(shard.examples for shard in shards)])
        self.template = Template.of(self.features) if storage.record_size else None
        self.mean_bytes = sum(shard.size for shard in shards) // int(self._bounds[-1])
        self._files = MappedFiles.of(folder, shards) if self.template else None
        self.is_mapped = self._files is not None
        self._is_checked = np.zeros(self._bounds[-1] * self.is_mapped, bool)

    def by_shard(self, positions: Ints) -> Iterator[tuple[Shard, Ints, Ints]]:
        """Each shard, its records' numbers, and their places among `positions`."""
        shards = self._bounds.searchsorted(positions, "right") - 1
        order = np.argsort(shards, kind="stable")
        numbers, starts = np.unique(shards[order], return_index=True)
        for number, places in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
            yield self._shards[number], positions[places] - self._bounds[number], places

    def _read_by_shard(
        self, read: Callable[[Folder, Shard, Ints], Any], positions: Ints
    ) -> Iterable[tuple[Shard, Ints, Any]]:
        """Asks a store for several shards at once, so that a batch waits for it only once."""

        def one(part: tuple[Shard, Ints, Ints]) -> tuple[Shard, Ints, Any]:
            shard, numbers, places = part
            return shard, places, read(self._folder, shard, numbers)

        if self._folder.is_local or len(positions) == 1:
            return map(one, self.by_shard(positions))
        with concurrent.futures.ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
            return list(pool.map(one, self.by_shard(positions)))

    def parts(self, positions: Ints) -> Parts:
        """They must have one shape. A mapped record is checked once, and then copied by key."""
        files, template = self._files, self.template
        if not (files and template):
            return lambda at: self.stacked(positions[at])
        shards, starts = self._places(positions, template.size)
        inside = [template.payloads[key].start for key in self.features]
        kinds: Any = [(x.numpy_dtype, x.shape) for x in self.features.values()]
        copies = gathering(files.memory, np.c_[inside] + (files.starts[shards] + starts), kinds)

        def read(at: slice) -> Arrays:
            files.require(shards[at])
            if self._is_checked[positions[at]].all():
                return dict(zip(self.features, copies(at), strict=True))
            found = self.stacked(positions[at])
            self._is_checked[positions[at]] = True
            return found

        return read

    def _places(self, positions: Ints, size: int) -> tuple[Ints, Ints]:
        shards = self._bounds.searchsorted(positions, "right") - 1
        return shards, (positions - self._bounds[shards]) * size

    def stacked(self, positions: Ints) -> Arrays:
        """The keys that have one shape. `with_keys` may have left out the others."""
        folder, template = self._folder, self.template
        if template is None:
            each = self.each(positions)
            if len(each) == 1:  # which may take most of the memory
                return {key: np.asarray(values)[None] for key, values in each[0].items()}
            keys = (key for key in self.features if len({x[key].shape for x in each}) == 1)
            return {key: np.stack([x[key] for x in each]) for key in keys}
        if (
            template.size >= LARGE_BYTES
            and isinstance(folder, LocalFolder)
            and tfrecord.can_read_in_place(template)
        ):
            batch = records.empty_batch(len(positions), self.features)
            raw = {key: records.raw_rows(array) for key, array in batch.items()}
            for shard, numbers, places in self.by_shard(positions):
                targets = [{key: rows[place] for key, rows in raw.items()} for place in places]
                tfrecord.read_in_place(folder, shard, numbers, template, targets)
            return batch
        return records.decode_rows(self._rows(positions, template.size), self.features, template)

    def _rows(self, positions: Ints, size: int) -> Bytes:
        """Framed records of one size, a row each. Their footers are no longer masked."""
        shards, starts = self._places(positions, size)
        if files := self._files:
            files.require(shards)
            rows = gather(files.memory, files.starts[shards] + starts, size)
        else:
            sizes = np.full(len(starts), size)
            rows = np.stack(self._folder.read_from(self._shards, shards, starts, sizes))
        if (wrong := records.first_damaged(rows)) is not None:
            raise self._folder.damage(self._shards[shards[wrong]], tfrecord.MISMATCH)
        return rows

    def each(self, positions: Ints) -> list[Arrays]:
        if self.template is not None:
            return records.unstacked(self.stacked(positions))
        found: dict[int, Arrays] = {}
        for shard, places, groups in self._read_by_shard(self.format.read_payloads, positions):
            for place, payloads in zip(places.tolist(), groups, strict=True):
                found[place] = self._decoded(payloads, shard)
        return [found[place] for place in range(len(positions))]

    def _decoded(self, payloads: list[Any], shard: Shard) -> Arrays:
        if len(payloads) == 1 and not (self._in_pieces and pieces.is_piece(payloads[0])):
            return records.decode(payloads[0], self.features, self._manifest.compression)
        try:
            merged = pieces.merge(payloads)
        except DamagedDatasetError as error:
            if shard.index:
                self._folder.read(shard.index)  # which names the index, if the damage is there
            raise self._folder.damage(shard, str(error)) from None
        return {key: merged[key][()] for key in self.features}
