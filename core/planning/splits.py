"""Which examples each split has, and what they hold."""

import dataclasses
import functools
import math
from collections import Counter

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.runs import Ints, Runs
from shardmill.arithmetic.selectors import ShardSelector, ShuffleSelector
from shardmill.config import model
from shardmill.errors import ShardmillError
from shardmill.planning.ranges import Ranges, resolve_ranges
from shardmill.planning.windows import Window, resolve_windows
from shardmill.sources.collection import Collection
from shardmill.sources.timeline import Timeline
from shardmill.store.records import MAX_RECORD_BYTES, Template
from shardmill.store.schema import Feature, Schema, in_records

_SHARD_BYTES = 256_000_000
_MAX_SHARDS = 100_000


@dataclasses.dataclass(frozen=True)
class SplitPlan:
    name: str
    ranges: Ranges
    windows: dict[int, Window]  # by member
    examples: ExampleIndex
    left_out: Counter[str]
    source_schema: Schema  # before the ops
    schema: Schema
    seed: int | None
    output: model.Output
    largest_sizes: dict[str, int] = dataclasses.field(default_factory=dict)  # of keys that vary
    fullness: float = 1.0  # the mean record's size over the largest's

    def __len__(self) -> int:
        return len(self.examples)

    @functools.cached_property
    def record_size(self) -> int:
        """Before compression, and of the largest record where they differ."""
        sizes = {key: feature.nbytes for key, feature in in_records(self.schema).items()}
        return Template(sizes | self.largest_sizes).size + self._shape_bytes

    @property
    def _shape_bytes(self) -> int:
        varying = {key: len(x.shape) for key, x in in_records(self.schema).items() if x.varies}
        return sum(len(key.encode()) + 8 * rank + 24 for key, rank in varying.items())

    @property
    def has_one_size(self) -> bool:
        """Whether a record's place in its shard follows from its position."""
        is_plain = self.output.format == "tfrecord" and not self.output.compression
        return is_plain and not self._shape_bytes

    @property
    def nbytes(self) -> int:
        """Before compression. An estimate where shapes vary."""
        arrays = sum(self.largest_sizes.values())
        return len(self) * (self.record_size - round(arrays * (1 - self.fullness)))

    @property
    def short_members(self) -> list[int]:
        """Those that give no example, as none of their ranges is as long as the window."""
        return [
            member
            for member, own in self.ranges.items()
            if all(each.stop - each.start < self.windows[member].span for each in own)
            and not self.windows[member].is_whole
        ]

    @property
    def shards(self) -> int:
        by_size = -(-self.nbytes // (self.output.shard_size or _SHARD_BYTES))
        return min(self.output.shards or by_size, len(self))

    @functools.cached_property
    def bounds(self) -> Ints:
        """Shard `i` holds the positions from `bounds[i]` up to `bounds[i + 1]`."""
        return ShardSelector.bounds(len(self), self.shards)

    def positions(self, ranks: Ints) -> Ints:
        if self.seed is None:
            return ranks
        return ShuffleSelector(self.seed).positions(ranks, len(self))

    def without(self, reason: str, series: Ints, start: Ints, stop: Ints) -> "SplitPlan":
        examples = self.examples.without(series, start, stop)
        left_out = self.left_out + Counter({reason: len(self) - len(examples)})
        return dataclasses.replace(self, examples=examples, left_out=left_out).checked()

    def checked(self) -> "SplitPlan":
        if not len(self):
            reasons = ", ".join(f"{reason} {count:,}" for reason, count in self.left_out.items())
            longest = max(each.stop - each.start for own in self.ranges.values() for each in own)
            span = max(window.span for window in self.windows.values())
            raise ShardmillError(
                f"splits.{self.name}: has no example. Its window spans {span:,} steps "
                f"and its longest range has {longest:,}; starts left out: {reasons or 'none'}. "
                "Use a shorter window, a smaller offset or more data."
            )
        if self.record_size > MAX_RECORD_BYTES:
            raise ShardmillError(
                f"window: one example takes {self.record_size:,} bytes, and a record holds at "
                "most 2 GiB. Use a shorter window, fewer variables or source.select."
            )
        if self.shards > _MAX_SHARDS:
            raise ShardmillError(
                f"output.shards: `{self.name}` would have {self.shards:,} shards; the limit is "
                f"{_MAX_SHARDS:,}. Ask for fewer, or raise output.shard_size."
            )
        return self


def plan_splits(config: model.Config, collection: Collection) -> dict[str, SplitPlan]:
    ranges = resolve_ranges(config, collection)
    return {name: _plan_split(name, own, config, collection) for name, own in ranges.items()}


def list_examples(
    ranges: Ranges, windows: dict[int, Window], timelines: list[Timeline]
) -> tuple[ExampleIndex, Counter[str]]:
    """The examples, and the starts that are left out by reason."""
    left_out: Counter[str] = Counter()
    series, numbers, patterns = [], [], list[Runs]()
    for member, own in ranges.items():
        starts = []
        for each in own:
            runs, reasons = windows[member].starts(timelines[member], each.start, each.stop)
            starts.append(runs)
            left_out += Counter({key: n * int(each.series.sum()) for key, n in reasons.items()})
        # Series that lie in the same ranges share a pattern of starts.
        pattern = np.zeros(len(own[0].series), np.int64)
        for each in own:
            if not each.series.all():
                pattern = np.unique(pattern * 2 + each.series, return_inverse=True)[1]
        used = np.flatnonzero(functools.reduce(np.logical_or, (each.series for each in own)))
        _, samples, pattern = np.unique(pattern[used], return_index=True, return_inverse=True)
        series.append(own[0].first_series + used)
        numbers.append(len(patterns) + pattern)
        patterns += (
            Runs.joined(runs for runs, each in zip(starts, own, strict=True) if each.series[sample])
            for sample in used[samples]
        )
    rows = max(map(len, timelines))
    return ExampleIndex.of(
        rows, np.concatenate(series), np.concatenate(numbers), patterns
    ), left_out


def _plan_split(
    name: str, ranges: Ranges, config: model.Config, collection: Collection
) -> SplitPlan:
    where = f"splits.{name}.window" if config.splits[name].window else "window"
    timelines, variables = collection.timelines, list(collection.first.variables)
    windows = resolve_windows(config.window_of(name), timelines, ranges, variables, where)
    examples, left_out = list_examples(ranges, windows, timelines)
    shuffle = config.shuffle_of(name)
    seed = shuffle.seed if shuffle else None
    schema = source_schema(windows, collection)
    split = SplitPlan(
        name, ranges, windows, examples, left_out, schema, schema, seed, config.output
    )
    return _with_sizes(split, collection).checked()


def _with_sizes(split: SplitPlan, collection: Collection) -> SplitPlan:
    """Where shapes vary: the largest size of each key, and how full the mean record is."""
    features = {key: x for key, x in split.source_schema.items() if x.offsets}
    if not any(feature.varies for feature in features.values()):
        return split
    sizes = np.array(
        [
            [
                min(len(x.offsets or ()), window.size)
                * math.prod(collection.members[member].step_sizes(str(x.variable)).values())
                * x.numpy_dtype.itemsize
                for x in features.values()
            ]
            for member, window in split.windows.items()
        ]
    )
    largest = dict(zip(features, sizes.max(axis=0).tolist(), strict=True))
    weights = np.maximum(split.examples.counts(), 1e-9)
    fullness = np.average(sizes.sum(axis=1), weights=weights) / max(1, sum(largest.values()))
    return dataclasses.replace(split, largest_sizes=largest, fullness=float(fullness))


def source_schema(windows: dict[int, Window], collection: Collection) -> Schema:
    def feature(name: str, leading: dict[str, int | None], **more: object) -> Feature:
        sizes = leading | collection.step_shape(name)
        stored = collection.first.dataset.variables[name].dtype
        dtype = "str" if stored.kind in "OSUT" else stored.name
        shape, dims = tuple(sizes.values()), tuple(sizes)
        return Feature(dtype=dtype, shape=shape, dims=dims, variable=name, **more)

    longest = max(windows.values(), key=lambda window: window.size)
    varies = any(window.size != longest.size for window in windows.values())
    schema = {
        part.prefix + name: feature(
            name,
            {part.prefix + collection.dim: None if varies else len(part.offsets)},
            offsets=part.offsets.tolist(),
        )
        for part in longest.parts
        for name in part.variables
    }
    schema |= {name: feature(name, {}, per_series=True) for name in collection.per_series}
    scalars = ("_id", "_time", "_series") if collection.series_dim else ("_id", "_time")
    return schema | dict.fromkeys(scalars, Feature(dtype="int64"))
