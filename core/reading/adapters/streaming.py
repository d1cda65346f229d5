"""Windows straight from a lazy `xarray.Dataset`, without building anything."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf
import xarray

from shardmill.arithmetic.permutation import keys
from shardmill.arithmetic.selectors import (
    CompleteSelector,
    Selector,
    ShardSelector,
    ShuffleSelector,
)
from shardmill.basics.checks import require_at_least, require_index
from shardmill.basics.errors import ShardmillError
from shardmill.reading.adapters.tf_data import without_auto_sharding
from shardmill.sources.axis import as_numbers
from shardmill.sources.member import Member
from shardmill.sources.opening.members import member_as_it_is
from shardmill.sources.reads import read_box
from shardmill.sources.timeline import Timeline
from shardmill.windowing.samplers import Sampler, Windower, WindowerAtOffsets, WindowSampler

_AUTOTUNE = tf.data.AUTOTUNE
_ALL = 2**62
_CUT_BYTES = 32 * 2**20  # of windows made at once
_Piece = tuple[int, int, int, int]  # a block's first and end row, and those of its examples to keep


def read_timeseries(
    source: xarray.Dataset,
    sampler: Sampler,
    block_selector: Selector = CompleteSelector(),  # noqa: B008
    *,
    sample_dim: str = "time",
    block_size_in_bytes: float = 1e8,
    parallel_block_reads: int = _AUTOTUNE,
    parallel_samples: int = _AUTOTUNE,
) -> Any:
    """A `tf.data.Dataset` of dicts of `[example_size, ...]`, in the order of the selected blocks.

    Variables without `sample_dim` are left out, and no window bridges a gap in time. Text comes as
    strings, and dates as int64 nanoseconds since 1970 (microseconds, where they are cftime's).

        read_timeseries(xarray.open_zarr("era5.zarr", chunks=None), Windower(4, 1))
    """
    opened = member_as_it_is(source, sample_dim)
    blocks = _blocks(sampler, _block_steps(opened, sampler, block_size_in_bytes), opened.timeline)

    def pieces() -> Iterable[_Piece]:
        return ((each.start, each.stop, 0, _ALL) for each in block_selector.select(list(blocks)))

    return _examples(opened, sampler, pieces, parallel_block_reads, parallel_samples)


def read_shuffled_shard(
    source: xarray.Dataset,
    sampler: Sampler,
    *,
    sample_dim: str = "time",
    block_size_in_bytes: float = 1e8,
    buffer_size_in_bytes: float = 1e10,
    min_buffer_blocks: float = 10,
    parallel_block_reads: int = _AUTOTUNE,
    parallel_samples: int = _AUTOTUNE,
    shard_index: int | None = None,
    shard_count: int | None = None,
    seed: int = 0,
    reshuffle_each_iteration: bool = True,
) -> Any:
    """As `read_timeseries`, for one host's share: its blocks shuffled, and then its examples.

    Shares are cut by example, so they differ by at most one, whatever each host's block size.
    """
    if (shard_index is None) != (shard_count is None):
        raise ShardmillError("Give both shard_index and shard_count, or neither.")
    index, count = (
        (0, 1) if shard_index is None or shard_count is None else (shard_index, shard_count)
    )
    require_index("shard_count", count, "shard_index", index)
    require_at_least(0, seed=seed)
    if not buffer_size_in_bytes >= 0:
        raise ShardmillError(
            f"buffer_size_in_bytes must be at least 0, not {buffer_size_in_bytes}."
        )
    if not min_buffer_blocks > 0:
        raise ShardmillError(f"min_buffer_blocks must be above 0, not {min_buffer_blocks}.")
    opened = member_as_it_is(source, sample_dim)
    steps = _block_steps(opened, sampler, block_size_in_bytes)
    buffered = int(min(buffer_size_in_bytes, _ALL) // _example_bytes(opened, sampler))
    if buffer_size_in_bytes:
        lengths = range(min(_span(sampler), steps), steps + 1)
        fitting = bisect.bisect(
            lengths, buffered / min_buffer_blocks, key=sampler.examples_per_block
        )
        steps = lengths[max(fitting - 1, 0)]
    blocks = _blocks(sampler, steps, opened.timeline)
    ends = np.cumsum([0, *(sampler.examples_per_block(x.stop - x.start) for x in blocks)]).tolist()
    first, stop = ShardSelector.bounds(ends[-1], count)[index : index + 2].tolist()
    own = [
        (block.start, block.stop, max(first - before, 0), stop - before)
        for block, before, after in zip(blocks, ends, ends[1:], strict=False)
        if max(before, first) < min(after, stop)
    ]
    host_seed = int(keys("host", seed, index, count)[0] >> np.uint64(33))
    selector = ShuffleSelector(host_seed, reshuffle_each_iteration)
    dataset = _examples(
        opened, sampler, lambda: selector.select(own), parallel_block_reads, parallel_samples
    )
    if (buffered := min(buffered, stop - first)) > 1:
        dataset = dataset.shuffle(buffered, host_seed, reshuffle_each_iteration)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(stop - first))
    return dataset if shard_count is None else without_auto_sharding(dataset)


def _span(sampler: Sampler) -> int:
    return sampler._span if isinstance(sampler, WindowSampler) else sampler.example_size


def _example_bytes(source: Member, sampler: Sampler) -> int:
    return max(1, source.step_bytes * sampler.example_size)


def _block_steps(source: Member, sampler: Sampler, budget: float) -> int:
    if not isinstance(sampler, Sampler):
        raise ShardmillError(f"sampler: expected one such as Windower(4, 1), not {sampler!r}.")
    if not budget > 0:
        raise ShardmillError(f"block_size_in_bytes must be above 0, not {budget}.")
    steps = round(min(budget, _ALL) / max(1, source.step_bytes))
    return min(max(steps, _span(sampler)), len(source.timeline))


def _blocks(sampler: Sampler, size: int, timeline: Timeline) -> list[slice]:
    """The sampler's blocks, none of which has a gap in it."""
    cuts, steps = timeline.stretches, timeline.steps
    if isinstance(sampler, WindowerAtOffsets):
        blocks = sampler.list_block_slices(size, len(timeline))
        return [x for x in blocks if x.stop <= cuts[cuts.searchsorted(x.start, "right")]]
    blocks = []
    for start, stop in itertools.pairwise(cuts.tolist()):
        own = sampler
        if isinstance(sampler, Windower) and start:  # a gap does not move the starts in time
            ahead = sampler.first_window_offset - int(steps[start])
            offset = ahead if ahead >= 0 else ahead % sampler.stride_between_windows
            own = Windower(**dataclasses.asdict(sampler) | {"first_window_offset": offset})
        slices = own.list_block_slices(min(size, stop - start), stop - start)
        blocks += [slice(start + each.start, start + each.stop) for each in slices]
    return blocks


def _text(value: Any) -> bytes:
    if value is None or (isinstance(value, float) and math.isnan(value)):  # xarray's missing text
        return b""
    return value if isinstance(value, bytes) else str(value).encode()


def _plain(name: str, values: np.ndarray) -> np.ndarray:
    """As a type that TensorFlow has."""
    if values.dtype.kind in "Mm":
        kind = values.dtype.kind
        seconds = values[~np.isnat(values)].astype(f"{kind}8[s]").view(np.int64)
        if (np.abs(seconds) >= 2**63 // 10**9).any():  # NumPy would wrap around
            raise ShardmillError(
                f"`{name}` has a value that int64 nanoseconds cannot hold: they reach 292 years, "
                "or the dates from 1678 to 2261. Turn it into numbers, or drop it."
            )
        return values.astype(f"{kind}8[ns]").view(np.int64)
    if values.dtype.kind in "OSUT":
        flat = as_numbers(xarray.Variable("values", values.ravel())).values
        if flat.dtype.kind not in "iuf":
            flat = np.array(list(map(_text, flat)), object)
        return flat.reshape(values.shape)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))


def _examples(
    source: Member, sampler: Sampler, pieces: Callable[[], Iterable[_Piece]], reads: int, cuts: int
) -> Any:
    def read(start: int, stop: int) -> list[np.ndarray]:
        box = {source.dim: slice(int(start), int(stop))}
        chunk = read_box(source, box)
        return [_plain(name, source.stacked(chunk, name, box)) for name in source.variables]

    def dtype(name: str, variable: xarray.Variable) -> Any:
        is_object = variable.dtype.kind == "O"  # which may be text or dates
        sample = (
            variable[(slice(1),) * variable.ndim].values
            if is_object
            else np.zeros(1, variable.dtype)
        )
        return tf.as_dtype(_plain(name, sample).dtype)

    types = list(itertools.starmap(dtype, source.variables.items()))

    def load(start: Any, stop: Any, first: Any, last: Any) -> tuple[Any, ...]:
        arrays = tf.nest.flatten(tf.numpy_function(read, [start, stop], types))
        block = {
            name: tf.ensure_shape(array, [None, *source.step_sizes(name).values()])
            for name, array in zip(source.variables, arrays, strict=True)
        }
        return block, first, last

    def cut(block: Any, first: Any, last: Any) -> Any:
        return tf.nest.map_structure(lambda x: x[first:last], sampler.sample_block(block))

    plain = tf.autograph.experimental.do_not_convert
    numbers = (tf.TensorSpec([], tf.int64),) * 4
    blocks = tf.data.Dataset.from_generator(pieces, output_signature=numbers)
    blocks = blocks.map(plain(load), reads, deterministic=True)
    if isinstance(sampler, Windower):
        most = max(1, _CUT_BYTES // _example_bytes(source, sampler))
        blocks = blocks.flat_map(plain(lambda *block: _in_parts(sampler, most, *block)))
    return blocks.map(plain(cut), cuts, deterministic=True).unbatch()


def _in_parts(sampler: Windower, most: int, block: Any, first: Any, last: Any) -> Any:
    """Blocks of at most `most` windows, since overlapping windows are many times their block."""
    shift, span = sampler.stride_between_windows, sampler._span
    steps = tf.shape(tf.nest.flatten(block)[0], tf.int64)[0]
    last = tf.minimum(last, (steps - span) // shift + 1)

    def part(start: Any) -> tuple[Any, ...]:
        count = tf.minimum(last - start, most)
        rows = slice(start * shift, (start + count - 1) * shift + span)
        return tf.nest.map_structure(lambda x: x[rows], block), tf.zeros_like(count), count

    starts = tf.data.Dataset.range(first, last, most)
    return starts.map(tf.autograph.experimental.do_not_convert(part))
