"""Windows of steps from frames that are stored by variable.

A key's steps come from one of three places. They are *held* in one array where they are small or
costly to read, while there is room. Else they are *mapped*, where the files allow it. In both, a
run is checked once. Else each read *fetches* and checks the runs that it needs.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.gathering import gather, gathering
from shardmill.basics.processes import Once
from shardmill.reading.run_index import RunIndex
from shardmill.store import checksums
from shardmill.store.checksums import Bytes
from shardmill.store.folders import Folder
from shardmill.store.formats import columns
from shardmill.store.manifest import Manifest, Shard
from shardmill.store.mapping import MappedFiles

_HELD_BYTES = 256 * 2**20
_PAGE = 4096
_SMALL_STEP = 512  # bytes; a larger one is copied as fast alone as in a window


class StoredColumns:
    """Checks all that it hands out. Any thread of one process may use it."""

    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        frames, shards = manifest.splits[split].frames, manifest.splits[split].shards
        assert frames is not None
        self._folder, self._shards, self._compression = folder, shards, manifest.compression
        self.features = columns.stored_keys(frames.features)
        self._numbers = {key: number for number, key in enumerate(self.features)}
        self._sizes = np.array([feature.nbytes for feature in self.features.values()])
        self._index = index = RunIndex(folder, shards, len(self.features), frames.run_steps)
        self._ready = Once(len(self.features) * index.count)  # by key, and then run
        can_map = index.is_kept and not manifest.compression
        self._files = MappedFiles.of(folder, shards) if can_map else None
        self._held: dict[int, int] = {}  # where each starts in `_memory`
        varies = np.array([feature.varies for feature in self.features.values()])
        self._has_bytes = varies | (self._sizes > 0)
        used, order = 0, np.argsort(self._sizes, kind="stable")
        for key in order[~varies[order]].tolist():
            size = int(self._sizes[key]) * index.steps
            if used + size <= _HELD_BYTES and (not self._files or self._sizes[key] < _SMALL_STEP):
                self._held[key], used = used, used + size + -size % _PAGE
        self._memory = np.empty(used, np.uint8)
        self._is_fetched = varies | (not self._files)
        self._is_fetched[list(self._held)] = False

    def bytes_read(self, key: str, steps: int) -> int:
        """About how many a window takes while it is read."""
        number = self._numbers[key]
        size = self.features[key].nbytes or sum(x.size for x in self._shards) // self._index.steps
        return size * (steps + bool(self._is_fetched[number]) * (steps + self._index.run_steps))

    def is_in_memory(self, key: str) -> bool:
        return not self._is_fetched[self._numbers[key]]

    def windows(
        self, keys: Sequence[str], firsts: Ints, length: int
    ) -> Callable[[slice], list[np.ndarray]]:
        """For each key, `[count, length, ...]`: the steps from each of a slice of `firsts` on."""
        numbers = np.array([self._numbers[key] for key in keys])
        features = [self.features[key] for key in keys]
        is_held, is_fetched = np.isin(numbers, list(self._held)), self._is_fetched[numbers]
        held, mapped, fetched = (
            np.flatnonzero(x).tolist() for x in (is_held, ~is_held & ~is_fetched, is_fetched)
        )
        kinds: Any = [(x.numpy_dtype, (length, *x.shape[1:])) for x in features]
        bases = [self._held[number] for number in numbers[held].tolist()]
        starts = np.c_[bases] + np.c_[self._sizes[numbers[held]]] * firsts
        copies = gathering(self._memory, starts, [kinds[x] for x in held])
        done = self._ready.done.reshape(len(self.features), -1)
        unread = [x for x in numbers[~is_fetched].tolist() if not done[x].all()]
        ways: Any = [x for x in ((mapped, self._from_files), (fetched, self._fetched)) if x[0]]

        def read(at: slice) -> list[np.ndarray]:
            own = firsts[at]
            if waiting := [x for x in unread if not done[x].all()]:
                jobs = np.c_[waiting] * self._index.count + self._index.covering(own, length)
                self._ready.ensure(jobs.ravel(), self._prepare)
            found = dict(zip(held, copies(at), strict=True))
            for some, way in ways:
                for x, values in zip(some, way(numbers[some].tolist(), own, length), strict=True):
                    shape = values.shape[1:] if features[x].varies else features[x].shape[1:]
                    found[x] = values.view(kinds[x][0]).reshape(len(own), length, *shape)
            return [found[x] for x in range(len(keys))]

        return read

    def _read(self, keys: Ints, runs: Ints) -> Iterator[Bytes]:
        """Checked, and no longer compressed."""
        entries, shards = self._index.entries(runs, keys), self._index.shards_of(runs)
        for shard in shards[(entries["size"] == 0) & self._has_bytes[keys]]:
            raise self._index.damage(shard)  # an entry of zeros would pass its checksum
        found = self._folder.read_from(self._shards, shards, entries["start"], entries["size"])
        self._check(found, entries, shards)
        return map(functools.partial(columns.unpacked, compression=self._compression), found)

    def _check(self, runs: Sequence[Bytes], entries: np.ndarray, shards: Ints) -> None:
        for shard in shards[np.fromiter(map(checksums.crc, runs), np.int64) != entries["crc"]]:
            raise self._index.damage(shard)

    def _prepare(self, jobs: Ints) -> None:
        """Reads the runs of held keys, and checks those of mapped ones."""
        keys, runs = np.divmod(jobs, self._index.count)
        if (held := np.isin(keys, list(self._held))).any():
            starts = self._index.first_steps(runs[held]) * self._sizes[keys[held]]
            contents = self._read(keys[held], runs[held])
            for key, start, run in zip(keys[held].tolist(), starts.tolist(), contents, strict=True):
                self._memory[self._held[key] + start :][: len(run)] = run
        if (files := self._files) and not held.all():
            keys, runs = keys[~held], runs[~held]
            entries, shards = self._index.entries(runs, keys), self._index.shards_of(runs)
            files.require(shards)
            starts = files.starts[shards] + entries["start"]
            places = map(slice, starts.tolist(), (starts + entries["size"]).tolist())
            self._check([files.memory[place] for place in places], entries, shards)

    def _from_files(self, keys: list[int], firsts: Ints, length: int) -> list[Bytes]:
        files, sizes = self._files, self._sizes[keys]
        assert files is not None

        def addresses(positions: Ints) -> Ints:
            runs, places = self._index.locate(positions)
            files.require(shards := self._index.shards_of(runs))
            starts = self._index.entries(runs, np.c_[keys])["start"]
            return files.starts[shards] + starts + places * sizes[:, None]

        def gathered(starts: Ints, steps: int) -> list[Bytes]:
            each = zip(starts, (sizes * steps).tolist(), strict=True)
            return [gather(files.memory, own, size) for own, size in each]

        def step_by_step(firsts: Ints) -> list[Bytes]:
            return gathered(addresses((firsts[:, None] + np.arange(length)).ravel()), 1)

        if length == 1 or sizes.min() >= _SMALL_STEP:
            return step_by_step(firsts)
        starts = addresses(firsts)
        spans = addresses(firsts + length - 1) - starts
        if (is_cut := (spans != (length - 1) * sizes[:, None]).any(axis=0)).all():
            return step_by_step(firsts)
        starts[:, is_cut] = starts[:, [is_cut.argmin()]]  # any window that is in one piece
        found = gathered(starts, length)
        for rows, steps in zip(
            found, step_by_step(firsts[is_cut]) if is_cut.any() else (), strict=False
        ):
            rows[is_cut] = steps.reshape(-1, rows.shape[1])
        return found

    def _fetched(self, keys: list[int], firsts: Ints, length: int) -> Iterator[np.ndarray]:
        runs, (first_runs, places) = (
            self._index.covering(firsts, length),
            self._index.locate(firsts),
        )
        contents = self._read(np.repeat(keys, len(runs)), np.tile(runs, len(keys)))
        first_runs, features = runs.searchsorted(first_runs), list(self.features.values())
        for key in keys:
            own, size = [next(contents) for _ in runs], int(self._sizes[key])
            if features[key].varies:  # and so a run is a step
                steps = (first_runs[:, None] + np.arange(length)).ravel().tolist()
                yield np.concatenate([columns.shaped(own[step], features[key]) for step in steps])
            else:
                starts = np.cumsum([0, *map(len, own)])[first_runs] + places * size
                yield gather(np.concatenate(own), starts, length * size)

    def place_of(self, key: str, position: int) -> tuple[Shard, int, int, int]:
        """A step's shard, its run's start and size, and its place among that run's steps."""
        runs, places = self._index.locate(np.array([position]))
        [(start, size, _)] = self._index.entries(runs, np.array([self._numbers[key]])).tolist()
        return self._shards[self._index.shards_of(runs)[0]], start, size, int(places[0])
