import itertools
import random

import numpy as np
import pytest

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.patches import Cut, Patches, within
from shardmill.arithmetic.permutation import permute, unpermute
from shardmill.arithmetic.runs import Runs
from support.patches import cells_along, cut

EDGES = ["drop", "pad", "align", "wrap"]


def every_cut(edge):
    for total, size, shift in itertools.product(range(1, 12), range(1, 13), range(1, 13)):
        if size <= total or edge == "pad":
            yield Cut.of("x", total, size, shift, edge), cells_along(total, size, shift, edge)


def test_the_plain_loop_on_cases_checked_by_eye():
    assert cells_along(5, 2, 2, "drop") == [[0, 1], [2, 3]]
    assert cells_along(5, 2, 2, "pad") == [[0, 1], [2, 3], [4, -1]]
    assert cells_along(5, 2, 2, "align") == [[0, 1], [2, 3], [3, 4]]
    assert cells_along(5, 2, 2, "wrap") == [[0, 1], [2, 3], [4, 0]]


@pytest.mark.parametrize("edge", EDGES)
def test_every_small_cut_gives_the_cells_of_a_plain_loop(edge):
    for one, expected in every_cut(edge):
        patches, values = Patches((one,)), np.arange(1, one.total + 1)
        found = [(patches.cut(values, ["x"], n) - 1).tolist() for n in range(patches.count)]
        assert found == expected, one


@pytest.mark.parametrize("edge", EDGES)
def test_each_patch_can_be_put_together_from_tiles_that_waste_little(edge):
    for one, expected in every_cut(edge):
        patches, values = Patches((one,)), np.arange(1, one.total + 1)
        tiles = patches.panes()
        assert tiles.count * tiles.sizes["x"] <= 1.05 * one.total, one
        for number, cells in enumerate(expected if tiles != patches else []):
            whole = np.zeros(one.size, int)
            for tile, taken, placed in patches.shares(number, tiles):
                whole[within(placed, "x")] = tiles.cut(values, ["x"], tile)[within(taken, "x")]
            assert whole.tolist() == cut(values, "x", {"x": cells}).tolist(), one


@pytest.mark.parametrize("seed", range(20))
def test_examples_rank_by_series_then_time_then_patch(seed):
    rng, series, patches = random.Random(seed), np.array([1, 2, 5]), np.array([0, 2, 3])
    flags = np.array([[rng.random() < 0.7 for _ in range(12)] for _ in range(2)])
    pattern = np.array([0, 1, 0])
    whole = ExampleIndex.of(12, series, pattern, list(map(Runs.where, flags))).in_patches(patches)
    every = [
        (number, row, patch)
        for number, own in zip(series, flags[pattern], strict=True)
        for row in np.flatnonzero(own)
        for patch in patches
    ]
    starts = [rng.randint(-2, 11) for _ in range(6)]
    holes = [(rng.randrange(7), x, x + rng.randint(1, 4), rng.randrange(5)) for x in starts]
    holes = [(s, max(a, 0), min(max(b, 0), 12), p) for s, a, b, p in holes]
    kept = [
        (number, row, patch)
        for number, row, patch in every
        if not any((s, p) == (number, patch) and a <= row < b for s, a, b, p in holes)
    ]

    index = ExampleIndex.from_arrays(whole.without(*np.array(holes).T).to_arrays())

    ranks = np.arange(len(index))
    assert list(zip(*index.locate(ranks), index.patch_of(ranks), strict=True)) == kept
    assert index.counts().tolist() == [sum(x[0] == number for x in kept) for number in series]
    inside = [n for n, (s, row, p) in enumerate(kept) if s > 1 and 3 <= row < 9 and p != 2]
    assert index.ranks(np.array([2, 5]), 3, 9, np.array([0, 3])).values().tolist() == inside
    by_patch = np.array(sorted(every, key=lambda x: (x[0], x[2], x[1])))
    assert whole.patch_by_patch(*by_patch.T).tolist() == list(range(len(every)))
    assert whole.patch_by_patch(np.array([3]), np.array([4]), np.array([0])).tolist() == [-1]


@pytest.mark.parametrize("count", [1, 2, 4096, 4097, 70_001, 10**12 + 3])
def test_unpermute_leads_back_to_the_ranks(count):
    ranks = np.unique(np.linspace(0, count - 1, 5000).astype(np.int64))
    assert unpermute(permute(ranks, count, "a", 7), count, "a", 7).tolist() == ranks.tolist()
