import itertools
from collections import Counter

import numpy as np
import pytest

from shardmill import ShuffleSelector
from shardmill.arithmetic.permutation import permute


@pytest.mark.parametrize("count", [0, 1, 2, 7, 4096, 4097, 4225, 4226, 100_003])
def test_each_position_is_taken_once(count):
    assert sorted(permute(range(count), count, 3).tolist()) == list(range(count))


@pytest.mark.parametrize(
    ("count", "positions"),
    [
        (10, [1, 3, 4, 2, 0, 9, 5, 6, 7, 8]),
        (10**4, [3769, 2270, 5486, 637, 9942, 8948]),
        (10**12, [193995627707, 521468495705, 955675745306, 9658602352]),
    ],
)
def test_the_stored_order_never_changes(count, positions):
    assert ShuffleSelector(0).positions(range(len(positions)), count).tolist() == positions


@pytest.mark.parametrize("count", [100, 10_000])
def test_a_position_does_not_depend_on_the_ranks_asked_with_it(count):
    ranks = np.array([[97, 3], [3, 40]])
    assert (permute(ranks, count, 0) == permute(range(count), count, 0)[ranks]).all()


@pytest.mark.parametrize("rank", [-1, 10])
def test_a_rank_out_of_range_is_refused(rank):
    with pytest.raises(ValueError, match="below 10"):
        permute([rank], 10, 0)


@pytest.mark.parametrize("seed", range(5))
def test_positions_say_nothing_about_time(seed):
    count = 20_000
    positions = permute(range(count), count, seed)
    assert abs(np.corrcoef(positions, range(count))[0, 1]) < 0.03
    for order in (positions, np.argsort(positions)):
        assert np.abs(np.diff(order)).mean() / count == pytest.approx(1 / 3, abs=0.01)


def test_seeds_whose_parts_are_swapped_are_unrelated():
    assert (permute(range(5000), 5000, 0, 1) == permute(range(5000), 5000, 1, 0)).sum() < 10


def chi_square(observed, outcomes) -> float:
    counts, expected = Counter(observed), len(observed) / len(outcomes)
    return sum((counts[outcome] - expected) ** 2 / expected for outcome in outcomes)


def test_all_orders_of_a_small_count_are_equally_likely():
    orders = [tuple(permute(range(4), 4, seed).tolist()) for seed in range(2400)]
    assert chi_square(orders, list(itertools.permutations(range(4)))) < 49.7  # p = 0.001


def test_two_neighbours_of_a_large_count_land_independently():
    fifths = [tuple((permute([0, 1], 5000, seed) // 1000).tolist()) for seed in range(2000)]
    assert chi_square(fifths, list(itertools.product(range(5), repeat=2))) < 51.2  # p = 0.001
