"""Windows straight from a source, against a plain loop."""

import itertools
import math

import cftime
import numpy as np
import pytest
import tensorflow as tf
import xarray as xr

from shardmill import (
    CustomSelector,
    ShardSelector,
    ShuffleSelector,
    Splitter,
    Windower,
    WindowerAtOffsets,
    read_shuffled_shard,
    read_timeseries,
)
from shardmill.reading.adapters import streaming
from support.errors import refused
from support.sources import START_SECONDS, counting_on, counting_source, dates

STEP_BYTES = 4
GAPPY = [0, 1, 2, 3, 4, 5, 6, 9, 10, 12, 13, 14, 15, 16, 17, 18, 19]


def windows(dataset, key="t2m") -> list:
    return [example[key].tolist() for example in dataset.as_numpy_iterator()]


def starts(dataset) -> list:
    return [window[0] for window in windows(dataset)]


def plain_loop(hours, size, shift, stride, offset) -> list:
    spans = (range(x, x + (size - 1) * stride + 1) for x in range(offset, max(hours) + 1, shift))
    return [list(span[::stride]) for span in spans if set(span) <= set(hours)]


@pytest.mark.parametrize(
    ("hours", "window", "budget"),
    [
        (range(20), (3, 1, 1, 0), 9 * STEP_BYTES),
        (range(20), (2, 5, 1, 1), math.inf),
        (range(20), (3, 2, 2, 0), 1),
        (GAPPY, (3, 1, 1, 0), math.inf),
        (GAPPY, (2, 5, 1, 1), 1),
        (GAPPY, (3, 2, 2, 0), 9 * STEP_BYTES),
        (GAPPY, (2, 3, 3, 10), 1),
    ],
)
def test_windows_are_those_of_a_plain_loop_for_any_block_size(hours, window, budget):
    source = counting_source(hours=hours)
    found = read_timeseries(source, Windower(*window), block_size_in_bytes=budget)
    assert windows(found) == plain_loop(hours, *window)


def test_windows_around_gaps_are_those_of_a_build(workspace):
    source = counting_source(hours=GAPPY)
    built = workspace.windows(source, window={"size": 2, "shift": 3, "stride": 2, "offset": 1})
    lazy = xr.open_zarr(workspace.save(source), chunks=None)
    assert windows(read_timeseries(lazy, Windower(2, 3, 2, 1))) == built


def test_a_large_block_is_cut_a_few_windows_at_a_time(monkeypatch):
    class Tagging(Windower):
        def sample_block(self, tensors):
            cut = super().sample_block(tensors)
            count = tf.shape(cut["t2m"])[0]
            return cut | {"cut_with": tf.fill([count], count)}

    monkeypatch.setattr(streaming, "_CUT_BYTES", 4 * 3 * STEP_BYTES)
    dataset = read_timeseries(counting_source(21), Tagging(3, 2))
    assert windows(dataset) == plain_loop(range(21), 3, 2, 1, 0)
    assert windows(dataset, "cut_with") == [4] * 8 + [2] * 2


def test_a_splitter_gives_each_step():
    assert windows(read_timeseries(counting_source(3), Splitter())) == [[0], [1], [2]]


def test_offsets_keep_their_order_but_for_windows_with_a_gap():
    source = counting_source(hours=GAPPY)
    dataset = read_timeseries(source, WindowerAtOffsets(2, [9, 6, 0, 0]))
    assert windows(dataset) == [[12, 13], [0, 1], [0, 1]]
    with refused("offset 16"):
        read_timeseries(source, WindowerAtOffsets(2, [16]))


@pytest.mark.parametrize("read", [read_timeseries, read_shuffled_shard])
def test_a_source_shorter_than_a_window_gives_nothing(read):
    assert windows(read(counting_source(3), Windower(4, 1))) == []


def test_the_selector_orders_the_blocks_on_each_pass():
    def read(selector):
        source = counting_source(12)
        return read_timeseries(source, Splitter(), selector, block_size_in_bytes=2 * STEP_BYTES)

    assert starts(read(ShardSelector(1, 3))) == [2, 3, 8, 9]
    assert starts(read(CustomSelector(lambda blocks: blocks[:-3:-1]))) == [10, 11, 8, 9]
    shuffled = read(ShuffleSelector())
    assert starts(shuffled) != starts(shuffled)


def test_time_may_have_any_place_and_any_name():
    source = xr.Dataset({"t2m": (("x", "lead"), [[0, 1, 2], [10, 11, 12]])})
    dataset = read_timeseries(source, Windower(2, 1), sample_dim="lead")
    assert dataset.element_spec == {"t2m": tf.TensorSpec([2, 2], tf.int64)}
    assert windows(dataset) == [[[0, 10], [1, 11]], [[1, 11], [2, 12]]]


def test_big_endian_data_keeps_its_values():
    source = xr.Dataset({"t2m": ("time", np.array([1.5, 2.5], ">f4"))})
    assert windows(read_timeseries(source, Windower(2, 1))) == [[1.5, 2.5]]


def test_scalars_are_left_out_and_text_and_dates_come_through():
    source = counting_source(2).assign(
        scalar=1.0,
        static=("x", [1, 2]),
        flag=("time", [True, False]),
        text=("time", ["Oslo", "Tromsø"]),
        raw=("time", [b"a", b"bc"]),
        holes=("time", np.array([np.nan, "b"], object)),
        date=("time", dates([0, np.nan]).astype("M8[s]")),
        lead=("time", np.array([1, 2], "m8[s]")),
        model_date=("time", [cftime.Datetime360Day(1970, 1, day) for day in (1, 2)]),
    )
    (example,) = read_timeseries(source, Windower(2, 1)).as_numpy_iterator()
    assert {key: values.tolist() for key, values in example.items()} == {
        "t2m": [0, 1],
        "flag": [True, False],
        "text": [b"Oslo", "Tromsø".encode()],
        "raw": [b"a", b"bc"],
        "holes": [b"", b"b"],
        "date": [START_SECONDS * 10**9, -(2**63)],
        "lead": [10**9, 2 * 10**9],
        "model_date": [0, 86_400 * 10**6],
    }


def test_a_date_beyond_nanoseconds_is_an_error():
    source = xr.Dataset({"issued": ("time", np.array(["2300-01-01"], "M8[s]"))})
    with pytest.raises(tf.errors.OpError, match="`issued` has a value"):
        list(read_timeseries(source, Splitter()))


def test_a_variable_without_cells_gives_empty_windows():
    source = xr.Dataset({"t2m": (("time", "x"), np.zeros((2, 0)))})
    assert windows(read_shuffled_shard(source, Splitter())) == [[[]], [[]]]


def shares(source, sampler, *arguments_by_host) -> list:
    count = len(arguments_by_host)
    return [
        read_shuffled_shard(source, sampler, shard_index=index, shard_count=count, **arguments)
        for index, arguments in enumerate(arguments_by_host)
    ]


def test_shares_differ_by_at_most_one_example():
    hosts = shares(counting_source(100), Windower(3, 1), {}, {}, {}, {})
    assert list(map(len, hosts)) == [25, 25, 24, 24]
    assert sorted(itertools.chain(*map(starts, hosts))) == list(range(98))


def test_a_host_may_have_no_example():
    assert list(map(starts, shares(counting_source(1), Splitter(), {}, {}))) == [[0], []]


@pytest.mark.parametrize("sampler", [Windower(2, 1, 2), WindowerAtOffsets(2, [9, 0, 3, 6, 12])])
def test_hosts_with_other_block_sizes_neither_lose_nor_repeat_a_window(sampler):
    source = counting_source(hours=GAPPY)
    hosts = shares(
        source,
        sampler,
        {"buffer_size_in_bytes": 40, "min_buffer_blocks": 2},
        {"buffer_size_in_bytes": 0},
        {"block_size_in_bytes": 1, "buffer_size_in_bytes": math.inf},
    )
    expected = windows(read_timeseries(source, sampler))
    assert sorted(itertools.chain(*map(windows, hosts))) == sorted(expected)


@pytest.mark.parametrize("arguments", [{}, {"buffer_size_in_bytes": 0, "block_size_in_bytes": 1}])
def test_each_host_has_an_order_of_its_own(arguments):
    first, second = map(starts, shares(counting_source(40), Splitter(), arguments, arguments))
    assert np.argsort(first).tolist() != np.argsort(second).tolist()


def test_the_order_follows_from_the_seed_and_the_pass():
    def two_passes(**arguments):
        source = counting_source(30)
        dataset = read_shuffled_shard(source, Splitter(), block_size_in_bytes=20, **arguments)
        return starts(dataset), starts(dataset)

    first, second = two_passes()
    assert first != second
    assert two_passes() == (first, second)
    assert two_passes(seed=1)[0] != first
    first, second = two_passes(reshuffle_each_iteration=False)
    assert first == second != sorted(first)


def test_a_small_buffer_makes_the_blocks_smaller():
    class Recording(Windower):
        def list_block_slices(self, block_size, total_size):
            sizes.append(block_size)
            return super().list_block_slices(block_size, total_size)

    sizes, source = [], counting_source(200)
    read_shuffled_shard(source, Recording(2, 1), buffer_size_in_bytes=50 * 2 * STEP_BYTES)
    assert sizes == [6]  # 5 windows, a tenth of the buffer


def test_the_buffer_is_no_larger_than_the_data(monkeypatch):
    sizes = []
    monkeypatch.setattr(tf.data.Dataset, "shuffle", lambda x, size, *_: sizes.append(size) or x)
    read_shuffled_shard(counting_source(5), Splitter())
    assert sizes == [5]


def test_a_share_is_not_sharded_again():
    share, _ = shares(counting_source(4), Splitter(), {}, {})
    policy = share.options().experimental_distribute.auto_shard_policy
    assert policy == tf.data.experimental.AutoShardPolicy.OFF


@pytest.mark.parametrize(
    "arguments",
    [
        {"shard_index": 0},
        {"shard_count": 2},
        {"shard_index": 2, "shard_count": 2},
        {"shard_index": -1, "shard_count": 2},
        {"seed": -1},
        {"block_size_in_bytes": 0},
        {"block_size_in_bytes": math.nan},
        {"buffer_size_in_bytes": -1},
        {"min_buffer_blocks": 0},
        {"sample_dim": "tiem"},
        {"sampler": 4},
        {"source": "era5.zarr"},
    ],
    ids=str,
)
def test_a_bad_argument_is_refused_by_name(arguments):
    with refused(next(iter(arguments))):
        read_shuffled_shard(**{"source": counting_source(4), "sampler": Splitter(), **arguments})


def test_a_negative_offset_is_refused():
    with refused("first_window_offset"):
        read_timeseries(counting_source(4), Windower(2, 1, first_window_offset=-1))
    with refused("window_offsets"):
        read_timeseries(counting_source(4), WindowerAtOffsets(2, [-1]))


def test_time_that_runs_backwards_is_refused():
    with refused("backwards"):
        read_timeseries(counting_on([0, 2, 1]), Splitter())
