"""Histograms of pieces add up to a plain count of the whole."""

import functools
import operator
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from shardmill.arithmetic.histograms import Histogram

RANDOM = np.random.default_rng(0)
CASES = {
    "pressure": RANDOM.normal(101325, 5, 301).astype("float32"),
    "rain": np.r_[np.zeros(200), RANDOM.lognormal(-12, 2, 99)].astype("float32"),
    "fill": np.r_[RANDOM.normal(0, 1, 50), 9.97e36].astype("float32"),
    "holes": np.r_[[np.nan] * 9, [np.inf] * 9, -np.inf, np.nan, RANDOM.normal(0, 1, 9)],
    "huge": np.array([-1.7e308, 0, 1, 1, 1.7e308]),
    "half": RANDOM.normal(0, 100, 99).astype("float16"),
    "image": RANDOM.integers(0, 256, 999).astype("uint8"),
    "flags": np.arange(9) > 6,
}


def of(values):
    low, high = (float(f.reduce(values)) for f in (np.fmin, np.fmax))
    return Histogram.of(values, low, high, np.isnan(values).sum())


@pytest.mark.parametrize("values", CASES.values(), ids=CASES)
def test_pieces_in_any_order_give_the_counts_of_the_whole(values):
    pieces = list(filter(None, map(of, np.array_split(values, 5))))
    whole = of(values)
    assert whole == functools.reduce(operator.add, pieces)
    assert whole == functools.reduce(operator.add, pieces[::-1])
    width = Fraction(2) ** whole.exponent
    expected = Counter(Fraction(x) // width for x in values[np.isfinite(values)].tolist())
    assert {whole.first + n: x for n, x in enumerate(whole.counts) if x} == expected
    assert 64 < len(whole.counts) <= 128 or values.dtype == bool
