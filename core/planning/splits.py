"""Which examples each split has, and what they hold."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.patches import Patches
from shardmill.arithmetic.runs import Ints, Runs
from shardmill.arithmetic.selectors import ShardSelector, ShuffleSelector
from shardmill.basics.errors import ShardmillError
from shardmill.basics.values import Value
from shardmill.config import model
from shardmill.planning.keys import source_schema
from shardmill.planning.matching import (
    Links,
    answered,
    in_matched_patches,
    why_unmatched,
    with_holes,
)
from shardmill.planning.ranges import Coverage, Ranges, patterns_of, resolve_ranges
from shardmill.planning.windows import Names, Window, resolve_windows
from shardmill.sources.catalog import Catalog
from shardmill.sources.timeline import Timeline
from shardmill.store.formats import RECORD_FORMATS
from shardmill.store.formats.base import RecordFormat
from shardmill.store.formats.columns import Columns, stored_keys
from shardmill.store.manifest import Ids
from shardmill.store.pieces import Pieces
from shardmill.store.records import Template
from shardmill.store.schema import Schema, in_records

_SHARD_BYTES = 256_000_000
# Smaller records cost more in system calls, written one by one, than in being staged.
SMALL_RECORD_BYTES = 32_000


@dataclasses.dataclass(frozen=True, eq=False)
class SplitPlan(Value):
    name: str
    ranges: Ranges
    windows: dict[int, Window]  # by member
    patches: Patches
    ids: Ids
    examples: ExampleIndex
    left_out: Counter[str]
    source_schema: Schema  # before the ops
    schema: Schema
    seed: int | None
    output: model.Output
    largest_sizes: dict[str, int] = dataclasses.field(default_factory=dict)  # of keys that vary
    fullness: float = 1.0  # the mean record's size over the largest's
    holds_frames: bool = False  # its examples are the frames of a split, and its patches panes
    run_steps: int = 0  # of frames that are stored by variable, and only travel as records
    segment: int = 0  # the one that its examples are, once they are divided
    per_shard: int | None = None  # examples, in a segment after the first
    source: str = ""  # the joined one whose frames it holds

    @property
    def key(self) -> str:
        """Names it among all that a build writes."""
        return f"{self.name}~{self.segment}" if self.segment else self.name

    def __len__(self) -> int:
        return len(self.examples)

    @functools.cached_property
    def _reached(self) -> dict[int, Coverage]:
        return {}

    def reached(self, index: int, timeline: Timeline) -> Coverage:
        """The steps of a member that its examples may hold."""
        if index not in self._reached:
            window = self.windows[index]
            self._reached[index] = Coverage(window.warmed_up(timeline, self.ranges[index]))
        return self._reached[index]

    @property
    def _sizes(self) -> dict[str, int]:
        sizes = {key: feature.nbytes for key, feature in in_records(self.schema).items()}
        return sizes | self.largest_sizes

    @functools.cached_property
    def record_size(self) -> int:
        """As one record, before compression, and of the largest example where they differ."""
        return Template(self._sizes).size + self._shape_bytes

    def fits(self, sizes: dict[str, int]) -> bool:
        """Whether an example whose keys have these bytes is sure to fit one record."""
        size = Template(sizes).size + self._shape_bytes
        if self.output.compression:  # which may make noise a little larger
            size += size // 128 + 64 * len(sizes)
        return size <= self.output.max_record_size

    @functools.cached_property
    def in_pieces(self) -> bool:
        """Whether an example may span several records."""
        return not self.fits(self._sizes)

    @functools.cached_property
    def pieces(self) -> Pieces:
        """How every example is split, where all have one shape. Its chunks hold no values."""
        hollow = {
            key: np.broadcast_to(np.zeros((), x.numpy_dtype), [size or 0 for size in x.shape])
            for key, x in in_records(self.schema).items()
        }
        return Pieces.of(hollow, self.output.max_record_size, self.output.compression)

    @property
    def _shape_bytes(self) -> int:
        varying = {key: len(x.shape) for key, x in in_records(self.schema).items() if x.varies}
        return sum(len(key.encode()) + 8 * rank + 24 for key, rank in varying.items())

    @property
    def shard_format(self) -> RecordFormat | Columns:
        if not self.run_steps:
            return RECORD_FORMATS[self.output.format]
        size, compression = max(1, self._stored_size), self.output.compression
        return Columns(self.schema, self.run_steps, size, self.in_pieces, compression)

    @property
    def has_one_size(self) -> bool:
        """Whether a record's place in its shard follows from its position."""
        is_plain = self.shard_format.is_framed and not self.output.compression
        return is_plain and not self._shape_bytes and not self.in_pieces

    @property
    def _stored_size(self) -> int:
        if self.run_steps:
            return sum(self._sizes[key] for key in stored_keys(self.schema))
        return self.record_size

    @property
    def nbytes(self) -> int:
        """Before compression. An estimate where shapes vary."""
        arrays = sum(self.largest_sizes.values())
        return len(self) * (self._stored_size - round(arrays * (1 - self.fullness)))

    @property
    def shards(self) -> int:
        if self.per_shard:
            return -(-len(self) // self.per_shard)
        by_size = -(-max(1, self.nbytes) // (self.output.shard_size or _SHARD_BYTES))
        return min(self.output.shards or by_size, len(self))

    @functools.cached_property
    def bounds(self) -> Ints:
        """Shard `i` holds the positions from `bounds[i]` up to `bounds[i + 1]`."""
        return ShardSelector.bounds(len(self), self.shards)

    def positions(self, ranks: Ints) -> Ints:
        if self.holds_frames and self.patches:  # a pane's steps follow each other
            examples = self.examples
            return examples.patch_by_patch(*examples.locate(ranks), examples.patch_of(ranks))
        if self.seed is None:
            return ranks
        return ShuffleSelector(self.seed).positions(ranks, len(self))

    def with_fewer(self, examples: ExampleIndex, reasons: Counter[str]) -> "SplitPlan":
        left_out = self.left_out + reasons
        return dataclasses.replace(self, examples=examples, left_out=left_out).checked()

    def checked(self) -> "SplitPlan":
        if not len(self):
            raise no_example(self.name, self.ranges, self.windows, self.left_out)
        return self


def no_example(
    name: str, ranges: Ranges, windows: dict[int, Window], left_out: Counter[str]
) -> ShardmillError:
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in left_out.items())
    longest = max(each.stop - each.start for own in ranges.values() for each in own)
    span = max(window.span for window in windows.values())
    joined = " and ".join(f"join.{x}" for x in next(iter(windows.values())).joined)
    hint = f"The steps of {joined} must lie in the range too, unless their part has `warm_up`. "
    return ShardmillError(
        f"splits.{name}: has no example. Its window spans {span:,} steps and its longest range "
        f"has {longest:,}; starts left out: {reasons or 'none'}. "
        f"{hint * bool(joined and left_out['edge'])}"
        "Use a shorter window, a smaller offset or more data."
    )


def short_members(ranges: Ranges, windows: dict[int, Window]) -> list[int]:
    """Those that give no example, as none of their ranges is as long as the window."""
    return [
        index
        for index, window in windows.items()
        if all(x.stop - max(x.start - window.warm_up, 0) < window.span for x in ranges[index])
        and not window.is_whole
    ]


def names_of(catalog: Catalog) -> Names:
    alignments = {name: x.alignment for name, x in catalog.links.items() if x.alignment}
    steps = {name: each.own_step / each.step for name, each in alignments.items()}
    timelines = {name: catalog.sources[name].first.timeline for name in steps}
    uneven = {name: each.months for name, each in timelines.items() if not each.is_even}
    return Names(catalog.owners, catalog.first.static_along(None), steps, uneven)


def plan_splits(config: model.Config, catalog: Catalog, patches: Patches) -> dict[str, SplitPlan]:
    splits, timelines, names = {}, catalog.timelines, names_of(catalog)
    for name, ranges in resolve_ranges(config, catalog).items():
        where = f"splits.{name}.window" if config.splits[name].window else "window"
        windows = resolve_windows(config.window_of(name), timelines, ranges, names, where)
        seed = shuffle.seed if (shuffle := config.shuffle_of(name)) else None
        splits[name] = plan_split(name, ranges, windows, patches, seed, config.output, catalog)
    return splits


def list_examples(
    ranges: Ranges,
    windows: dict[int, Window],
    timelines: list[Timeline],
    patches: int,
    links: Links,
    absent: Mapping[str, Ints],
) -> tuple[ExampleIndex, Counter[str]]:
    """The examples, and the starts that are left out by reason."""
    left_out: Counter[str] = Counter()
    series, numbers, patterns = [], [], list[Runs]()
    known: dict[tuple[int, ...], tuple[Runs, dict[str, int]]] = {}
    for index, own in ranges.items():
        window, timeline, starts = windows[index], timelines[index], []
        for each in own:
            if (key := (id(window), id(timeline), each.start, each.stop)) not in known:
                known[key] = window.starts(timeline, each.start, each.stop)
            runs, more = answered(known[key][0], window, each, links)
            starts.append(runs)
            named, reasons = len(each.numbers) + each.unmatched, Counter(known[key][1]) + more
            left_out += Counter({reason: n * named for reason, n in reasons.items()})
            left_out += Counter(unmatched=len(runs) * each.unmatched)
        used, pattern, parts = patterns_of(own)
        series.append(used)
        numbers.append(len(patterns) + pattern)
        patterns += (Runs.joined(starts[number] for number in each) for each in parts)
    rows = max(map(len, timelines))
    patterns = patterns or [Runs([], [])]
    examples = ExampleIndex.of(rows, np.concatenate(series), np.concatenate(numbers), patterns)
    left_out = Counter({reason: count * patches for reason, count in left_out.items()})
    matched = in_matched_patches(examples, patches, links)
    left_out += Counter(unmatched=len(examples) * patches - len(matched))
    for source, lacks in absent.items() if len(matched) else ():
        examples, matched = matched, _without_absent(matched, windows, source, lacks, links)
        left_out += Counter({"unmatched" if source else "gap": len(examples) - len(matched)})
    return matched, left_out


def _without_absent(
    examples: ExampleIndex, windows: dict[int, Window], source: str, absent: Ints, links: Links
) -> ExampleIndex:
    """No example spans a step that its series lacks, or takes one from a joined source."""
    window = max(windows.values(), key=lambda each: each.span)
    if not source:
        series, start, stop = absent.T
        return examples.without(series, start - window.after, stop + window.before)
    link, parts = links[source], window.joined.get(source, [])
    boxes = np.arange(len(link.boxes.starts))
    holes = np.c_[absent.repeat(len(boxes), axis=0), np.tile(boxes, len(absent))]
    for part in parts if len(examples) else ():
        examples = examples.without(*with_holes(examples, link, parts, part, holes).T)
    return examples


def plan_split(
    name: str,
    ranges: Ranges,
    windows: dict[int, Window],
    patches: Patches,
    seed: int | None,
    output: model.Output,
    catalog: Catalog,
    with_absent: bool = False,
) -> SplitPlan:
    timelines, links = catalog.timelines, catalog.links
    absent = {} if with_absent else catalog.absent
    examples, left_out = list_examples(ranges, windows, timelines, patches.count, links, absent)
    if left_out["unmatched"] and not len(examples):
        cause = why_unmatched(ranges[0], windows[0], catalog)
        raise ShardmillError(f"{cause}. So `{name}` has no example.")
    schema = source_schema(windows, catalog, patches)
    ids = _ids(catalog, patches)
    split = SplitPlan(
        name, ranges, windows, patches, ids, examples, left_out, schema, schema, seed, output
    )
    return _with_sizes(split, catalog).checked()


def _with_sizes(split: SplitPlan, catalog: Catalog) -> SplitPlan:
    """Where shapes vary: the largest size of each key, and how full the mean record is."""
    features = {key: x for key, x in split.source_schema.items() if x.offsets}
    if not any(feature.varies for feature in features.values()):
        return split
    members = catalog.members
    sizes = np.array(
        [
            [
                min(len(x.offsets or ()), window.size)
                * math.prod(
                    split.patches.shaped(members[index].step_sizes(str(x.variable))).values()
                )
                * x.numpy_dtype.itemsize
                for x in features.values()
            ]
            for index, window in split.windows.items()
        ]
    )
    largest = dict(zip(features, sizes.max(axis=0).tolist(), strict=True))
    weights = np.maximum(split.examples.counts(), 1e-9)
    fullness = np.average(sizes.sum(axis=1), weights=weights) / max(1, sum(largest.values()))
    return dataclasses.replace(split, largest_sizes=largest, fullness=float(fullness))


def _ids(catalog: Catalog, patches: Patches) -> Ids:
    """Leaves the start room to grow, so that a longer source keeps its examples' ids."""
    last = max(int(timeline.steps[-1]) for timeline in catalog.timelines)
    patch_bits = (patches.count - 1).bit_length()
    start_bits = max(min(32, 40 - patch_bits), last.bit_length() + 1)
    if start_bits + patch_bits + catalog.series_count.bit_length() > 63:
        raise ShardmillError("source: has too many steps, series and patches for a 63-bit `_id`.")
    timeline = catalog.first.timeline
    origin = int(timeline.times[0]) if timeline.origin is None else timeline.origin
    return Ids(origin=origin, start_bits=start_bits, patch_bits=patch_bits)
