"""Which examples each split has, and what they hold."""

import dataclasses
import functools
import itertools
from collections import Counter

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.runs import Ints, Runs
from shardmill.arithmetic.selectors import ShardSelector, ShuffleSelector
from shardmill.config import model
from shardmill.errors import ShardmillError, suggest
from shardmill.planning.windows import Window
from shardmill.sources.axis import Axis, Flags
from shardmill.sources.source import Source
from shardmill.store.records import MAX_RECORD_BYTES, Template
from shardmill.store.schema import Feature, Schema, in_records

_SHARD_BYTES = 256_000_000
_MAX_SHARDS = 100_000


@dataclasses.dataclass(frozen=True)
class Range:
    """Rows `[start, stop)` of some series."""

    start: int
    stop: int
    series: Flags


def covers(ranges: list[Range], series: Ints, rows: slice) -> Flags:
    """For each of these series and rows, whether it lies in one of the ranges."""
    flags = np.zeros((len(series), rows.stop - rows.start), bool)
    for each in ranges:
        start, stop = (max(row - rows.start, 0) for row in (each.start, each.stop))
        flags[each.series[series], start:stop] = True
    return flags


@dataclasses.dataclass(frozen=True)
class SplitPlan:
    name: str
    ranges: list[Range]
    window: Window
    examples: ExampleIndex
    left_out: Counter[str]
    source_schema: Schema  # before the ops
    schema: Schema
    seed: int | None
    output: model.Output
    largest_sizes: dict[str, int] = dataclasses.field(default_factory=dict)  # of keys that vary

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
    def shards(self) -> int:
        by_size = -(-len(self) * self.record_size // (self.output.shard_size or _SHARD_BYTES))
        return min(self.output.shards or by_size, len(self))

    @functools.cached_property
    def bounds(self) -> Ints:
        """Shard `i` holds the positions from `bounds[i]` up to `bounds[i + 1]`."""
        return ShardSelector.bounds(len(self), self.shards)

    def positions(self, ranks: Ints) -> Ints:
        if self.seed is None:
            return ranks
        return ShuffleSelector(self.seed).positions(ranks, len(self))

    def covers(self, series: Ints, rows: slice) -> Flags:
        return covers(self.ranges, series, rows)

    def without(self, reason: str, series: Ints, start: Ints, stop: Ints) -> "SplitPlan":
        examples = self.examples.without(series, start, stop)
        left_out = self.left_out + Counter({reason: len(self) - len(examples)})
        return dataclasses.replace(self, examples=examples, left_out=left_out).checked()

    def checked(self) -> "SplitPlan":
        if not len(self):
            reasons = ", ".join(f"{reason} {count:,}" for reason, count in self.left_out.items())
            longest = max(each.stop - each.start for each in self.ranges)
            raise ShardmillError(
                f"splits.{self.name}: has no example. Its window spans {self.window.span:,} steps "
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


def plan_splits(config: model.Config, source: Source) -> dict[str, SplitPlan]:
    ranges = {
        name: [_resolve(each, source, f"splits.{name}") for each in split.all_ranges()]
        for name, split in config.splits.items()
    }
    _require_disjoint(ranges, source)
    return {name: _plan_split(name, ranges[name], config, source) for name in ranges}


def _resolve(config: model.Range, source: Source, where: str) -> Range:
    axis = source.timeline.axis
    rows = np.flatnonzero(axis.between(config, where))
    if not len(rows):
        span = f"from {config.start or 'the start'} to {config.stop or 'the end'}"
        raise ShardmillError(
            f"{where}: the range {span} holds no step, and so no example; "
            f"the source is {axis.extent()}."
        )
    series = np.ones(source.series_shape, bool)
    for dim, selection in config.series.items():
        if dim not in source.series_dims:
            raise ShardmillError(
                f"{where}.series: {dim!r} is not in source.series_dims. "
                f"{suggest(dim, source.series_dims)}"
            )
        labels = Axis.of(source.dataset, dim)
        others = np.setdiff1d(
            np.arange(len(labels)), labels.find(selection, f"{where}.series.{dim}")
        )
        np.moveaxis(series, source.series_dims.index(dim), 0)[others] = False
    return Range(int(rows[0]), int(rows[-1]) + 1, series.ravel())


def _require_disjoint(ranges: dict[str, list[Range]], source: Source) -> None:
    ordered = sorted(
        ((name, each) for name, own in ranges.items() for each in own), key=lambda it: it[1].start
    )
    for index, (name, first) in enumerate(ordered):
        for other, second in itertools.islice(ordered, index + 1, None):
            if second.start >= first.stop:
                break
            if (shared := first.series & second.series).any():
                series = source.describe_series(int(shared.argmax()))
                who = f"`{name}` and `{other}`" if name != other else f"two ranges of `{name}`"
                raise ShardmillError(
                    f"splits: {who} share the step {source.timeline.axis.format(second.start)}"
                    f"{series and ' of '}{series}. `from` and `to` are inclusive; make them "
                    "differ in time or in series."
                )


def _plan_split(name: str, ranges: list[Range], config: model.Config, source: Source) -> SplitPlan:
    where = f"splits.{name}.window" if config.splits[name].window else "window"
    window = Window.resolve(config.window_of(name), source, where)
    starts = []
    left_out: Counter[str] = Counter()
    for each in ranges:
        runs, reasons = window.starts(source.timeline, each.start, each.stop)
        starts.append(runs)
        left_out += Counter({key: count * int(each.series.sum()) for key, count in reasons.items()})
    # Series that lie in the same ranges share a pattern of starts.
    pattern = np.zeros(source.series_count, np.int64)
    for each in ranges:
        if not each.series.all():
            pattern = np.unique(pattern * 2 + each.series, return_inverse=True)[1]
    series = np.flatnonzero(functools.reduce(np.logical_or, (each.series for each in ranges)))
    _, samples, pattern = np.unique(pattern[series], return_index=True, return_inverse=True)
    patterns = [
        Runs.joined(runs for runs, each in zip(starts, ranges, strict=True) if each.series[sample])
        for sample in series[samples]
    ]
    examples = ExampleIndex.of(len(source.timeline), series, pattern, patterns)
    shuffle = config.shuffle_of(name)
    seed = shuffle.seed if shuffle else None
    schema = _schema(window, source)
    return SplitPlan(
        name, ranges, window, examples, left_out, schema, schema, seed, config.output
    ).checked()


def _schema(window: Window, source: Source) -> Schema:
    def feature(name: str, leading: dict[str, int], **more: object) -> Feature:
        sizes = leading | source.step_sizes(name)
        stored = source.dataset.variables[name].dtype
        dtype = "str" if stored.kind in "OSUT" else stored.name
        shape, dims = tuple(sizes.values()), tuple(sizes)
        return Feature(dtype=dtype, shape=shape, dims=dims, variable=name, **more)

    schema = {
        part.prefix + name: feature(
            name, {part.prefix + source.dim: len(part.offsets)}, offsets=part.offsets.tolist()
        )
        for part in window.parts
        for name in part.variables
    }
    schema |= {name: feature(name, {}, per_series=True) for name in source.per_series()}
    scalars = ("_id", "_time", "_series") if source.series_dims else ("_id", "_time")
    return schema | dict.fromkeys(scalars, Feature(dtype="int64"))
