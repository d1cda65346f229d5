"""The stored order: how good it is, what it depends on, and how it is cut into shards."""

import numpy as np
import pytest

from support.errors import warnings_with
from support.sources import counting_source, with_nan
from support.stored import shard_bytes, shard_lengths, stored_order, windows
from support.workspace import Workspace

COUNT = 10_000


@pytest.fixture(scope="module", params=[0, 1])
def order(request, tmp_path_factory):
    """The starts of 10,000 examples as stored, from 20 blocks in 10 shards."""
    workspace = Workspace(tmp_path_factory.mktemp("w"))
    split = workspace.train(
        workspace.save(counting_source(COUNT + 2), chunks={"time": 500}),
        shuffle={"seed": request.param},
        output={"shards": 10},
        execution={"block_size": 2000},
    )
    return np.array(stored_order(split))


def test_the_order_is_a_permutation(order):
    assert sorted(order) == list(range(COUNT))


def test_stored_position_says_nothing_about_time(order):
    assert abs(np.corrcoef(np.arange(COUNT), order)[0, 1]) < 0.04


@pytest.mark.parametrize("distance", [1, 2, 32, 1000])
def test_neighbours_are_a_third_of_the_range_apart(order, distance):
    apart = np.abs(order[distance:] - order[:-distance]).mean()
    assert apart / COUNT == pytest.approx(1 / 3, abs=0.012)


def test_every_shard_draws_on_every_period(order):
    for shard in order.reshape(10, -1):
        per_tenth, _ = np.histogram(shard, bins=10, range=(0, COUNT))
        assert 60 < per_tenth.min() <= per_tenth.max() < 140


def test_series_are_mixed_with_each_other(workspace):
    split = workspace.train(counting_source(502, members=4), source={"series_dims": ["member"]})
    series = np.array([example["_series"] for example in split])
    assert (series[1:] == series[:-1]).mean() == pytest.approx(1 / 4, abs=0.04)


@pytest.mark.parametrize("cells", [2, 3000], ids=["small records", "large records"])
def test_nothing_under_execution_changes_a_byte(workspace, cells):
    source = with_nan(counting_source(60, cells=cells), time=20)
    path = workspace.save(source, chunks={"time": 7})
    sections = {"output": {"shards": 4}, "missing": {"fill": "mean"}}
    expected = workspace.shards(path, **sections)
    for transport, steps, threads in [("inline", 3, 4), ("staged", 10, 1), ("auto", 17, 3)]:
        execution = {"transport": transport, "block_size": 4 * cells * steps, "threads": threads}
        assert workspace.shards(path, execution=execution, **sections) == expected, execution


def test_the_way_the_source_is_stored_changes_no_byte(workspace):
    source = counting_source(30, cells=4)
    chunked = workspace.save(source, chunks={"time": 4, "cell": 3})
    assert workspace.shards(chunked) == workspace.shards(workspace.save(source, "source.nc"))


def test_the_default_seed_is_zero(workspace):
    path = workspace.save(counting_source(30))
    assert workspace.shards(path) == workspace.shards(path, shuffle={"seed": 0})


def test_another_seed_gives_other_bytes_and_the_same_ids(workspace):
    first, second = (workspace.train(counting_source(30), shuffle={"seed": n}) for n in (1, 2))
    assert shard_bytes(first) != shard_bytes(second)
    assert windows(first, "_id") == windows(second, "_id")


def test_an_id_follows_the_start_and_is_no_rank(workspace):
    every = workspace.train(counting_source(9))
    every_third = workspace.train(counting_source(9), window={"size": 3, "shift": 3})
    assert windows(every_third, "_id") == windows(every, "_id")[::3]


def test_the_order_is_the_same_for_any_shard_count(workspace):
    one, seven = (workspace.shards(counting_source(50), output={"shards": n}) for n in (1, 7))
    assert [b"".join(seven)] == one


def test_without_shuffle_the_shards_are_in_time_order(workspace):
    split = workspace.train(counting_source(40), shuffle=False, output={"shards": 12})
    assert stored_order(split) == list(range(38))


def test_shards_differ_by_at_most_one_example(workspace):
    split = workspace.train(counting_source(12), output={"shards": 4})
    assert sorted(shard_lengths(split)) == [2, 2, 3, 3]


def test_more_shards_than_examples_gives_a_notice_and_no_empty_file(workspace):
    result = workspace.build(counting_source(5), output={"shards": 8})
    assert shard_lengths(workspace.open()["train"]) == [1, 1, 1]
    assert len(list(workspace.output.rglob("*.tfrecord"))) == 3
    assert warnings_with(result, "shards", "3")


def test_shard_size_sets_the_number_of_shards(workspace):
    # 100 records of a little over 12 kB.
    split = workspace.train(counting_source(102, cells=1000), output={"shard_size": "250kB"})
    assert shard_lengths(split) == [20] * 5
