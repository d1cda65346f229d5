"""Means and deviations of hard inputs, against exact arithmetic."""

import statistics

import numpy as np
import pytest

from shardmill.arithmetic.moments import Moments

NOISE = np.random.default_rng(0).normal(size=1000)


@pytest.mark.parametrize(
    "values",
    [
        1e12 + NOISE / 1000,
        np.r_[1e9, NOISE[1:]],
        np.r_[np.nan, 1e9 + NOISE[1:]],
        2**52 + (1000 * NOISE).astype(np.int64),
        NOISE > 0,
    ],
    ids=["huge-mean", "outlier-first", "nan-first", "int64", "bool"],
)
def test_moments_are_near_the_exact_ones(values):
    present = values[~np.isnan(values)].astype(float).tolist()
    found = np.ravel(Moments.of(values.reshape(1, -1, 1, 10)).mean_and_std())
    assert found == pytest.approx([statistics.mean(present), statistics.pstdev(present)], rel=1e-9)


@pytest.mark.parametrize("fill", [9.97e36, -9.99e33, np.inf])
@pytest.mark.parametrize("second", [np.nan, 2.0])
def test_a_cell_without_weight_changes_nothing(fill, second):
    values = np.array([[[fill, second, 1, 3]], [[fill, second, 1, 3]]])
    mean, std = Moments.of(values[None], np.array([[[0.0, 1, 1, 1]]]))[0].mean_and_std()
    assert (mean[0], std[0]) == pytest.approx((2, np.nanstd([second, 1, 3])))


@pytest.mark.parametrize("steps", [50, 9000])
def test_a_lanes_bits_do_not_depend_on_the_other_lanes(steps):
    values = np.random.default_rng(0).normal(size=(3, steps, 1, 1))
    values[1, 0] = np.nan
    together = Moments.of(values)
    for lane in range(3):
        alone = Moments.of(values[lane : lane + 1])
        np.testing.assert_equal(vars(together[lane]), vars(alone[0]))
