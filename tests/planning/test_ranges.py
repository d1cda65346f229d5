"""Ranges that each name their own series, against a table of flags."""

import numpy as np
import pytest

from shardmill.planning.ranges import Coverage, Range, merged, patterns_of


@pytest.mark.parametrize("seed", range(5))
def test_ranges_cover_merge_and_share_patterns(seed):
    random = np.random.default_rng(seed)
    named, ends = random.random((6, 12)) < 0.3, np.sort(random.integers(20, size=(6, 2)))
    ranges = [Range.of(start, stop + 1, x) for (start, stop), x in zip(ends, named, strict=True)]
    table = np.zeros((12, 20), int)
    for (start, stop), flags in zip(ends, named, strict=True):
        table[flags, start : stop + 1] = 1
    series = np.array([2, 3, 7, 11])
    assert (Coverage(ranges).flags(series, slice(4, 15)) == table[series, 4:15]).all()

    for each in merged(ranges):
        table[each.numbers, each.start : each.stop] -= 1
    assert not table.any()

    used, pattern, parts = patterns_of(ranges)
    assert used.tolist() == np.flatnonzero(named.any(axis=0)).tolist()
    rows, numbers = np.unique(named.T[used], axis=0, return_inverse=True)
    assert pattern.tolist() == numbers.tolist()
    assert parts == [tuple(np.flatnonzero(row)) for row in rows]
