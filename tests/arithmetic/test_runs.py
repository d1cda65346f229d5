import numpy as np
import pytest

from shardmill.arithmetic.runs import Runs, as_slice


def random_runs(random) -> tuple[Runs, list[int]]:
    """Up to five runs, some of them empty, and their members."""
    step, position = int(random.integers(1, 4)), 0
    first, counts, members = [], random.integers(0, 5, random.integers(0, 6)), []
    for count in counts:
        first.append(position + int(random.integers(0, 4)))
        members += [first[-1] + step * k for k in range(count)]
        position = members[-1] + 1 if members else 0
    return Runs(first, counts, step), members


def test_runs_count_and_cut_like_the_list_of_their_members():
    random = np.random.default_rng(0)
    for _ in range(300):
        runs, members = random_runs(random)
        assert (len(runs), runs.values().tolist()) == (len(members), members)
        below = [sum(member < value for member in members) for value in range(-2, 80)]
        assert runs.count_below(range(-2, 80)).tolist() == below
        start, stop = np.sort(random.integers(-2, 40, 6)).reshape(3, 2).T
        inside = [each for each in members if ((start <= each) & (each < stop)).any()]
        assert runs.within(start, stop).values().tolist() == inside


def test_where_finds_the_true_flags():
    for flags in np.random.default_rng(0).random((100, 8)) < 0.5:
        assert Runs.where(flags).values().tolist() == [i for i in range(8) if flags[i]]


def test_outside_takes_intervals_that_overlap_in_any_order():
    random = np.random.default_rng(0)
    for _ in range(200):
        start, stop = np.sort(random.integers(0, 21, (2, random.integers(0, 4))), axis=0)
        outside = [each for each in range(20) if not ((start <= each) & (each < stop)).any()]
        assert Runs.outside(start, stop, 20).values().tolist() == outside


def test_joined_runs_ascend():
    joined = Runs.joined([Runs(10, 2, 3), Runs([], [], 3), Runs([0, 20], [3, 1], 3)])
    assert joined.values().tolist() == [0, 3, 6, 10, 13, 20]
    assert joined.stop.tolist() == [7, 14, 21]


@pytest.mark.parametrize("indices", [[], [3, 5], [4, 3], [3, 5, 4, 6]])
def test_only_consecutive_indices_become_a_slice(indices):
    assert as_slice(np.array([3, 4, 5])) == slice(3, 6)
    assert as_slice(np.array(indices)).tolist() == indices
