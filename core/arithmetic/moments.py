"""Means and deviations in float64, by a stable merge of moments."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Self

import numpy as np

# A piece and its float64 copy stay in the processor's cache.
_PIECE_VALUES = 2**18


@dataclasses.dataclass(frozen=True)
class Moments:
    """Each field has one entry per group. NaN is left out, and counted in `missing`."""

    count: np.ndarray
    missing: np.ndarray
    weight: np.ndarray
    mean: np.ndarray  # 0 where there is no value
    squares: np.ndarray  # the weighted sum of squared distances from the mean
    min: np.ndarray
    max: np.ndarray

    @classmethod
    def empty(cls, groups: int) -> Self:
        none, zero = np.zeros(groups, np.int64), np.zeros(groups)
        return cls(none, none, zero, zero, zero, np.full(groups, np.nan), np.full(groups, np.nan))

    @classmethod
    def of(
        cls, values: np.ndarray, weights: np.ndarray | None = None, minus: np.ndarray | None = None
    ) -> "Moments":
        """Of `values`, or `values - minus`, shaped `[steps, groups, cells]`.

        `weights` are `[groups, cells]`. Differences get no `min` and `max`.
        """
        steps, groups, cells = values.shape
        length = max(1, _PIECE_VALUES // (groups * cells))
        pieces = (slice(start, start + length) for start in range(0, steps, length))
        return cls.merged(
            (
                cls._of_piece(values[at], weights, None if minus is None else minus[at])
                for at in pieces
            ),
            groups,
        )

    @classmethod
    def _of_piece(
        cls, values: np.ndarray, weights: np.ndarray | None, minus: np.ndarray | None
    ) -> Self:
        steps, groups, cells = values.shape
        wide = np.empty((groups, steps, cells))
        np.copyto(wide, values.swapaxes(0, 1))
        flat = wide.reshape(groups, -1)
        with np.errstate(invalid="ignore", over="ignore"):
            if minus is None:  # in their own type, which is narrower
                low, high = (f.reduce(values, (0, 2)).astype(float) for f in (np.fmin, np.fmax))
            else:
                wide -= minus.swapaxes(0, 1)
                low = high = np.full(groups, np.nan)
            # Distances from a member: a constant field has exactly no deviation, and the sum of
            # squares loses no more digits than the piece's size has.
            if weights is not None and not weights.all():
                # A cell without weight may hold anything, such as a fill value of 1e36.
                idle = (weights == 0)[:, None] & ~np.isnan(wide)
                lowest = np.fmin.reduce(np.where(idle, np.nan, wide), axis=(1, 2), keepdims=True)
                np.copyto(wide, np.nan_to_num(lowest), where=idle)
            member = flat[:, 0].copy()
            if not np.isfinite(member).all():
                member = np.nan_to_num(np.fmin.reduce(flat, axis=1), posinf=0, neginf=0)
            flat -= member[:, None]
            share = None if weights is None else np.tile(weights, steps)
            count = np.full(groups, flat.shape[1])
            if np.isnan(total := np.einsum("ij->i", flat)).any():
                present = ~np.isnan(flat)
                flat[~present] = 0
                share = present * (1.0 if share is None else share)
                count = present.sum(axis=1)
            weight = count.astype(np.float64) if share is None else share.sum(axis=1)
            if share is not None:
                total = np.einsum("ij,ij->i", flat, share)
            centre = total / np.where(weight > 0, weight, 1)
            if share is None:
                squares = np.maximum(np.einsum("ij,ij->i", flat, flat) - total * centre, 0)
            else:  # the member may have little weight, and so lie at any distance
                flat -= centre[:, None]
                squares = np.einsum("ij,ij->i", flat, flat * share)
        return cls(count, flat.shape[1] - count, weight, centre + member, squares, low, high)

    @classmethod
    def merged(cls, parts: Iterable["Moments"], groups: int) -> "Moments":
        """The order of the parts decides the last bits."""
        return functools.reduce(cls.__add__, parts, cls.empty(groups))

    def placed(self, places: np.ndarray, groups: int) -> "Moments":
        """As these groups among more."""
        whole = Moments(*(values.copy() for values in vars(Moments.empty(groups)).values()))
        for name, values in vars(self).items():
            getattr(whole, name)[places] = values
        return whole

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = other.weight / np.where(weight > 0, weight, 1)
        with np.errstate(invalid="ignore", over="ignore"):
            distance = other.mean - self.mean
            mean = self.mean + distance * share
            squares = self.squares + other.squares + distance * share * self.weight * distance
        low, high = np.fmin(self.min, other.min), np.fmax(self.max, other.max)
        count, missing = self.count + other.count, self.missing + other.missing
        return Moments(count, missing, weight, mean, squares, low, high)

    def mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        """Both are NaN where there is no value. The deviation has ddof 0."""
        weight = np.where(self.weight > 0, self.weight, np.nan)
        return np.where(self.weight > 0, self.mean, np.nan), np.sqrt(self.squares / weight)
