"""Exact counts of values in equal bins, which need no range beforehand and merge in any order."""

import dataclasses
import math
from typing import Self

import numpy as np

_MOST_BINS = 128
_PIECE_VALUES = 2**18  # which stay in the processor's cache


@dataclasses.dataclass(frozen=True)
class Histogram:
    """Bin `n` holds the finite values with `floor(x / 2**exponent) == first + n`.

    The width is a power of two, so a wider bin is always a run of whole narrower ones.
    """

    exponent: int
    first: int
    counts: list[int]

    @classmethod
    def of(cls, values: np.ndarray, low: float, high: float, nans: int) -> Self | None:
        """Given their extremes, and how many are NaN. None if no value is finite."""
        if math.isinf(low) or math.isinf(high):
            values = values[np.isfinite(values)]
            return (
                cls.of(values, float(values.min()), float(values.max()), 0) if values.size else None
            )
        if math.isnan(low):
            return None
        dtype, largest = np.result_type(values, np.float32), max(abs(low), abs(high))
        exponent = int(np.finfo(dtype).minexp) if values.dtype.kind == "f" else 0
        if largest:  # so that the bins' numbers fit 64 bits
            exponent = max(exponent, math.frexp(largest)[1] - 52)
        if half := high / 2 - low / 2:  # a start just below the answer
            exponent = max(exponent, math.frexp(half)[1] - _MOST_BINS.bit_length())

        def numbers(x: np.ndarray) -> np.ndarray:
            scaled = np.multiply(x, 2.0**-exponent, dtype=dtype)
            return np.floor(scaled, out=scaled)

        while np.ptp(ends := numbers(np.array([low, high]))) >= _MOST_BINS:
            exponent += 1
        flat, counts = values.reshape(-1), np.zeros(int(np.ptp(ends)) + 1, np.int64)
        for start in range(0, len(flat), _PIECE_VALUES):
            bins = numbers(flat[start : start + _PIECE_VALUES])
            bins -= ends[0]
            if nans:
                np.fmax(bins, 0, out=bins)
            counts += _count(bins.astype(np.uint8), len(counts))
        counts[0] -= nans
        return cls(exponent, int(ends[0]), counts.tolist())

    def _numbers(self, exponent: int) -> np.ndarray:
        """Of the wider bins that its own lie in."""
        return (self.first + np.arange(len(self.counts))) >> (exponent - self.exponent)

    def __add__(self, other: Self) -> Self:
        exponent = max(self.exponent, other.exponent)
        numbers = np.r_[self._numbers(exponent), other._numbers(exponent)]
        while np.ptp(numbers) >= _MOST_BINS:
            exponent, numbers = exponent + 1, numbers >> 1
        counts = np.zeros(np.ptp(numbers) + 1, np.int64)
        np.add.at(counts, numbers - numbers.min(), self.counts + other.counts)
        return type(self)(exponent, int(numbers.min()), counts.tolist())

    @property
    def edges(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return (self.first + np.arange(len(self.counts) + 1)) * 2.0**self.exponent


def _count(bins: np.ndarray, length: int) -> np.ndarray:
    """Counting is the slow part, so it counts pairs of bytes."""
    even = len(bins) // 2 * 2
    pairs = np.bincount(bins[:even].view(np.uint16), minlength=256 * length).reshape(length, 256)
    counts = pairs[:, :length].sum(axis=0) + pairs[:, :length].sum(axis=1)
    counts[bins[even:]] += 1
    return np.asarray(counts)
