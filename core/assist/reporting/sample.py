"""The examples that a report looks at: the same ones each time, and within a budget of bytes."""

import dataclasses

import numpy as np

from shardmill.arithmetic.permutation import permute
from shardmill.assist.reporting.excerpts import ColumnExcerpts, RecordExcerpts, excerpts_of
from shardmill.assist.reporting.places import Places
from shardmill.reading.frames import FramesReader
from shardmill.reading.shards import SplitReader
from shardmill.store.lanes import lane_of, of_lanes
from shardmill.store.records import Arrays
from shardmill.store.schema import Schema

BUDGET = 128_000_000  # decoded bytes, for all splits together
PICTURED_KEYS = 12
_MOST_EXAMPLES, _MOST_REMOTE_EXAMPLES, _MOST_EXCERPTS = 1024, 96, 8
_MOST_RECORDS = 16_384  # in the `frames` layout an example takes one for each step
_EXCERPT_FRAMES = 4


@dataclasses.dataclass(frozen=True)
class Sample:
    positions: list[int]
    examples: list[Arrays]
    is_cut: bool = False  # some arrays hold only their first values, or are absent


def draw_sample(reader: SplitReader, places: Places, budget: int) -> Sample:
    size = max(1, reader.example_bytes)
    most = _MOST_EXAMPLES if reader.version.folder.is_local else _MOST_REMOTE_EXAMPLES
    if reader.entry.frames:
        steps = max(len(each.offsets or (0,)) for each in reader.entry.features.values())
        most = max(1, most * min(_MOST_RECORDS // _MOST_EXAMPLES, steps) // steps)
    count = min(len(reader), most, max(1, budget // size))
    ranks = permute(np.arange(count), len(reader), "report")
    positions = reader.in_time_order(ranks)
    if size > budget or (reader.entry.frames or reader.entry).in_pieces:
        count = min(count, _MOST_EXCERPTS)
        return _excerpts(reader, places, ranks[:count], positions[:count], budget // count)
    # Compressed records that vary in shape do not tell their decoded size beforehand.
    examples: list[Arrays] = []
    while len(examples) < count and budget > 0:
        batch = reader.examples(positions[len(examples) : 4 * len(examples) + 1])
        budget -= sum(values.nbytes for example in batch for values in example.values())
        examples += batch
    return Sample(positions[: len(examples)].tolist(), examples)


def _allowances(schema: Schema, budget: int) -> dict[str, int]:
    """Most goes to the keys that get pictures."""
    keys = [key for key, feature in schema.items() if feature.shape and not feature.is_static]
    weights = [8 if number < PICTURED_KEYS else 1 for number in range(len(keys))]
    return {key: budget * weight // sum(weights) for key, weight in zip(keys, weights, strict=True)}


def _excerpts(
    reader: SplitReader, places: Places, ranks: np.ndarray, positions: np.ndarray, budget: int
) -> Sample:
    excerpts, schema = excerpts_of(reader), reader.entry.features
    patches, examples, any_is_cut = reader.version.manifest.patches, [], False
    for rank, position in zip(ranks.tolist(), positions.tolist(), strict=True):
        if not reader.entry.frames:
            example, is_cut = excerpts.leading(position, _allowances(schema, budget))
        elif reader.example_bytes <= budget:
            example, is_cut = reader.examples(np.array([position]))[0], False
        else:
            place = places.look_up(np.array([rank]))
            example, is_cut = _from_frames(reader, excerpts, *place, budget), True
            example = _from_joined(reader, position, budget) | example
        lane = lane_of(example, patches)
        examples.append(example | {k: of_lanes(x, lane) for k, x in reader.static_features.items()})
        any_is_cut |= is_cut
    return Sample(positions.tolist(), examples, any_is_cut)


def _from_joined(reader: SplitReader, position: int, budget: int) -> Arrays:
    """The keys of joined sources are read whole or not at all."""
    if not (isinstance(reader, FramesReader) and reader.joined and reader.entry.frames):
        return {}
    own, features = reader.entry.frames.features, reader.entry.features
    keys = [key for key, x in features.items() if x.frame and x.frame not in own]
    keys = [key for key in keys if features[key].nbytes * len(keys) <= budget]
    return reader.with_keys(keys).examples(np.array([position]))[0] if keys else {}


def _from_frames(
    reader: SplitReader,
    excerpts: ColumnExcerpts | RecordExcerpts,
    series: np.ndarray,
    starts: np.ndarray,
    patch: np.ndarray,
    budget: int,
) -> Arrays:
    """An example's first steps: as many as fit, or else the first values of one."""
    stored, frames, own = reader.version, reader.entry.frames, int(series[0])
    assert frames is not None
    steps = stored.static.named("steps")
    steps = steps if isinstance(steps, np.ndarray) else steps[own]
    row = int(steps.searchsorted(starts[0]))
    example = {"_time": stored.static.times(own)[row], "_series": series[0], "_patch": patch[0]}
    windowed = {key: x for key, x in reader.entry.features.items() if x.frame in frames.features}
    # Ops that a reader runs need the whole example, and a step may lie in several frames.
    if not (
        isinstance(reader, FramesReader) and windowed and frames.panes == stored.manifest.patches
    ):
        return example
    offsets = sorted({offset for each in windowed.values() for offset in each.offsets or ()})
    frame_bytes = max(1, reader.example_bytes // len(offsets))
    offsets = offsets[: min(_EXCERPT_FRAMES, len(steps) - row, max(1, budget // frame_bytes))]
    read, allowances = {}, _allowances(frames.features, budget // len(offsets))
    for offset in offsets:
        [position], [room] = reader.places.of(series, np.array([row + offset]), patch)
        if room > 0:
            read[offset] = excerpts.leading(int(position), allowances)[0]
    for key, feature in windowed.items():
        found = []
        for offset in feature.offsets or ():
            if feature.frame not in read.get(offset, ()):
                break
            found.append(read[offset][str(feature.frame)])
        if found:
            example[key] = np.concatenate(found)
    return example
