import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.runs import Runs

ROWS, SERIES = 12, 6


def random_index(random) -> tuple[ExampleIndex, list[tuple[int, int]]]:
    """An index of some of the series, and the series and row of each of its examples."""
    flags = random.random((3, ROWS)) < np.array([[0.7], [0.3], [0]])
    series = np.sort(random.choice(SERIES, 4, replace=False))
    pattern = random.integers(0, 3, 4)
    examples = [
        (int(each), row)
        for each, own in zip(series, pattern, strict=True)
        for row in range(ROWS)
        if flags[own, row]
    ]
    return ExampleIndex.of(ROWS, series, pattern, list(map(Runs.where, flags))), examples


def assert_numbers(index, examples, random):
    assert len(index) == len(examples)
    assert list(zip(*index.locate(np.arange(len(index))), strict=True)) == examples
    asked = np.flatnonzero(random.random(SERIES) < 0.6)
    start, stop = sorted(random.integers(-2, ROWS + 3, 2))
    ranks = [i for i, (each, row) in enumerate(examples) if each in asked and start <= row < stop]
    assert index.ranks(asked, start, stop).values().tolist() == ranks


def test_ranks_run_series_by_series_in_time_order():
    random = np.random.default_rng(0)
    for _ in range(200):
        assert_numbers(*random_index(random), random)


def test_ranks_close_up_each_time_that_examples_are_taken_out():
    random = np.random.default_rng(1)
    for _ in range(200):
        index, examples = random_index(random)
        for _ in range(2):
            series, start = random.integers(0, SERIES, 3), random.integers(-3, ROWS, 3)
            stop = start + random.integers(0, 6, 3)
            index = index.without(series, start, stop)
            examples = [
                (each, row)
                for each, row in examples
                if not ((series == each) & (start <= row) & (row < stop)).any()
            ]
            assert_numbers(index, examples, random)


def test_ranks_may_pass_32_bits():
    index = ExampleIndex.of(10**7, np.arange(1000), np.zeros(1000, int), [Runs(1, 5 * 10**6, 2)])
    assert len(index) == 5 * 10**9
    assert np.ravel(index.locate(np.array([len(index) - 1]))).tolist() == [999, 10**7 - 1]
