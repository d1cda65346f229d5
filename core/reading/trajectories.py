"""Whole trajectories, put together from a split's examples."""

import bisect

import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.reading.shards import SplitReader
from shardmill.store.records import Arrays


class Trajectories:
    """Each is an example whose windowed keys have all the steps. The window has no parts."""

    def __init__(self, reader: SplitReader) -> None:
        self._reader = reader
        features = reader.entry.features
        self._offsets = {key: np.array(x.offsets) for key, x in features.items() if x.offsets}
        bounds = np.cumsum([0, *(each.examples for each in reader.entry.segments)]).tolist()
        self._ends = bounds[1:]
        # For each trajectory, as far as they are known: its first rank in each segment.
        self._firsts = {0: bounds[:-1]}

    def __len__(self) -> int:
        return self._reader.entry.series

    def _at(self, ranks: list[int]) -> list[Arrays]:
        return self._reader.examples(self._reader.in_time_order(np.array(ranks)))

    def _series(self, rank: int) -> int:
        return int(self._at([rank])[0].get("_series", 0))

    def _after(self, firsts: list[int]) -> list[int]:
        """Where the next trajectory begins. One that has grown lies in several segments."""
        rests = list(zip(firsts, self._ends, strict=True))
        own = min(self._series(first) for first, end in rests if first < end)
        every = range(len(self._reader))
        return [bisect.bisect(every, own, first, end, key=self._series) for first, end in rests]

    def _ranks(self, number: int) -> list[int]:
        if len(self._ends) == 1 and len(self) == len(self._reader):
            return [number]
        for known in range(len(self._firsts) - 1, number + 1):
            self._firsts[known + 1] = self._after(self._firsts[known])
        spans = map(range, self._firsts[number], self._firsts[number + 1])
        return [rank for span in spans for rank in span]

    def _start(self, example: Arrays) -> int:
        ids = self._reader.version.manifest.ids
        return int(example["_id"]) >> ids.patch_bits & (1 << ids.start_bits) - 1

    def __getitem__(self, number: int) -> Arrays:
        ranks = self._ranks(number)
        first, last = self._at([ranks[0], ranks[-1]])
        span = self._start(last) - self._start(first)
        offsets = next(iter(self._offsets.values()))
        if span == len(ranks) - 1 and offsets[-1] == len(offsets) - 1:
            ranks = ranks[:: len(offsets)]  # the windows between these add nothing
        examples = [first, *self._at(ranks[1:]), last] if span else [first]
        starts = [self._start(example) for example in examples]
        whole = dict(first)
        for key, offsets in self._offsets.items():
            windows = [example[key] for example in examples]
            steps = [x + offsets[: len(each)] for x, each in zip(starts, windows, strict=True)]
            found, places = np.unique(np.concatenate(steps), return_index=True)
            self._require_whole(int(first.get("_series", 0)), found)
            whole[key] = np.concatenate(windows)[places]
        return whole

    def _require_whole(self, series: int, steps: np.ndarray) -> None:
        version, name = self._reader.version, self._reader.name
        split = version.manifest.config.get("splits", {}).get(name, {})
        window = version.manifest.config["window"] | (split.get("window") or {})
        if window.get("size") == "all":
            return
        expected = int(steps[-1] - steps[0] + 1)
        if all(split.get(key) is None for key in ("from", "to", "ranges")):
            expected = max(expected, len(version.static.times(series)))
        if missing := expected - len(steps):
            raise ShardmillError(
                f"{version.folder.location}: no example of split {name!r} holds {missing} of the "
                f"steps of trajectory {series}, so it cannot be put together. "
                "Build the split with `window: {size: all}`."
            )
