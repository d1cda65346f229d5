"""How often a build decodes its source's chunks, and that saving on that changes no value."""

import functools
from collections import Counter

import numpy as np
import pytest
import xarray as xr
import zarr

from support.sources import counting_source, dates
from support.stored import in_time_order, shard_bytes, windows


@pytest.fixture
def decodes(monkeypatch) -> Counter:
    """By chunk, of all variables but the coordinates."""
    counts = Counter()

    def counting(store, get, key, *args, **kwargs):
        if key.startswith(("t2m/c/", "q/c/")):
            counts[key] += 1
        return get(store, key, *args, **kwargs)

    for name in ("get", "get_sync"):
        own = functools.partialmethod(counting, getattr(zarr.storage.LocalStore, name))
        monkeypatch.setattr(zarr.storage.LocalStore, name, own)
    return counts


def field() -> xr.Dataset:
    """Every value is different, and `q` has time last."""
    values = np.arange(120 * 6 * 8, dtype="float32").reshape(120, 6, 8)
    data = {"t2m": (("time", "y", "x"), values), "q": (("x", "time"), -values[:, 0].T)}
    return xr.Dataset(data, {"time": dates(6 * np.arange(120))})


def test_blocks_that_overlap_decode_each_chunk_once(workspace, decodes):
    source = workspace.save(counting_source(100), chunks={"time": 10})
    found = workspace.windows(source, execution={"block_size": 4 * 15})
    assert found == [[n, n + 1, n + 2] for n in range(98)]
    assert (len(decodes), set(decodes.values())) == (10, {1})


def test_a_block_of_many_chunks_decodes_one_again_and_does_not_wait_for_the_next(
    workspace, decodes
):
    source = workspace.save(counting_source(180), chunks={"time": 5})
    found = workspace.windows(source, execution={"block_size": 4 * 62})
    assert found == [[n, n + 1, n + 2] for n in range(178)]
    assert sorted(decodes.values()) == [1] * 34 + [2] * 2


def test_a_window_may_reach_past_the_next_blocks_own_rows(workspace):
    source = workspace.save(counting_source(30), chunks={"time": 2})
    split = workspace.train(source, window={"size": 9}, execution={"block_size": 4 * 11})
    assert windows(split) == [list(range(n, n + 9)) for n in range(22)]


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"preprocess": "normalize", "missing": "drop"},
        {"source": {"select": {"time": {"from": "2020-01-03"}}}},
        {"patches": {"size": {"x": 5}, "wrap": "x"}},
        {"source": {"series_dims": "y"}, "output": {"layout": "frames"}},
    ],
)
def test_chunks_that_are_long_in_time_are_decoded_at_most_twice(workspace, decodes, sections):
    by_point = workspace.save(field(), chunks={"y": 2, "x": 2})
    found = workspace.train(by_point, execution={"block_size": 1200}, **sections)
    assert len(decodes) == 16
    assert max(decodes.values()) <= 2
    assert shard_bytes(found) == workspace.shards(field(), **sections)


def test_a_copy_in_time_order_gives_the_sources_values_and_is_removed(workspace):
    source = field()
    workspace.build(workspace.save(source, chunks={"y": 2, "x": 3}), execution={"block_size": 3000})
    examples = in_time_order(workspace.open()["train"])
    assert len(examples) == 118
    for start, example in enumerate(examples):
        np.testing.assert_array_equal(example["t2m"], source.t2m[start : start + 3])
        np.testing.assert_array_equal(example["q"], source.q[:, start : start + 3].T)
    assert list((workspace.output / "scratch").iterdir()) == []
