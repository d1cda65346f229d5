"""Means and deviations in float64, by a stable merge of moments."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from shardmill.arithmetic.runs import Ints

# A piece and its float64 copy stay in the processor's cache.
PIECE_VALUES = 2**18
# How `einsum` groups the sum of a longer row depends on how many rows it is given.
_EINSUM_BUFFER = 8192


@dataclasses.dataclass(frozen=True)
class Moments:
    """Each field is `[lanes, groups]`. NaN is left out, and counted in `missing`."""

    count: np.ndarray
    missing: np.ndarray
    weight: np.ndarray
    mean: np.ndarray  # 0 where there is no value
    squares: np.ndarray  # the weighted sum of squared distances from the mean
    min: np.ndarray
    max: np.ndarray

    @classmethod
    def empty(cls, *shape: int) -> Self:
        counts, sums = np.zeros((2, *shape), np.int64), np.zeros((3, *shape))
        return cls(*counts, *sums, *np.full((2, *shape), np.nan))

    @classmethod
    def of(
        cls, values: np.ndarray, weights: np.ndarray | None = None, minus: np.ndarray | None = None
    ) -> "Moments":
        """Of `values`, or `values - minus`, shaped `[lanes, steps, groups, cells]`.

        `weights` are `[lanes or 1, groups, cells]`. Differences get no `min` and `max`. A lane's
        figures do not depend on the other lanes, not even in their last bits.
        """
        lanes, steps, groups, cells = values.shape
        length = max(1, PIECE_VALUES // (groups * cells))
        pieces = (slice(start, start + length) for start in range(0, steps, length))
        parts = (
            cls._of_piece(values[:, at], weights, None if minus is None else minus[:, at])
            for at in pieces
        )
        return functools.reduce(cls.__add__, parts, cls.empty(lanes, groups))

    @classmethod
    def _of_piece(
        cls, values: np.ndarray, weights: np.ndarray | None, minus: np.ndarray | None
    ) -> Self:
        lanes, steps, groups, cells = values.shape
        wide = np.empty((lanes, groups, steps, cells))
        np.copyto(wide, values.swapaxes(1, 2))
        flat = wide.reshape(lanes, groups, -1)
        with np.errstate(invalid="ignore", over="ignore"):
            if minus is None:  # in their own type, which is narrower
                low, high = (f.reduce(values, (1, 3)).astype(float) for f in (np.fmin, np.fmax))
            else:
                wide -= minus.swapaxes(1, 2)
                low = high = np.full((lanes, groups), np.nan)
            # Distances from a member: a constant field has exactly no deviation, and the sum of
            # squares loses no more digits than the piece's size has.
            if weights is not None and not weights.all():
                # A cell without weight may hold anything, such as a fill value of 1e36.
                idle = (weights == 0)[:, :, None] & ~np.isnan(wide)
                lowest = np.fmin.reduce(np.where(idle, np.nan, wide), axis=(2, 3), keepdims=True)
                np.copyto(wide, np.nan_to_num(lowest), where=idle)
            member = flat[..., 0].copy()
            if (odd := ~np.isfinite(member).all(axis=1)).any():
                lowest = np.fmin.reduce(flat[_rows(odd)], axis=2)
                member[odd] = np.nan_to_num(lowest, posinf=0, neginf=0)
            flat -= member[..., None]
            total, count = _sums(flat), np.full((lanes, groups), flat.shape[2])
            has_nan = np.isnan(total).any(axis=1)
            weight, centre, squares = np.empty((3, lanes, groups))
            for own, is_holed in ((~has_nan, False), (has_nan, True)):
                if not own.any():
                    continue
                part, share = flat[at := _rows(own)], None
                if weights is not None:
                    share = np.tile(np.broadcast_to(weights, (lanes, groups, cells))[at], steps)
                if is_holed:
                    present = ~np.isnan(part)
                    part[~present] = 0
                    share = present * (1.0 if share is None else share)
                    count[at] = present.sum(axis=2)
                weight[at], centre[at], squares[at] = _spread(part, share, total[at])
        return cls(count, flat.shape[2] - count, weight, centre + member, squares, low, high)

    def __getitem__(self, at: Any) -> "Moments":
        return Moments(*(values[at] for values in vars(self).values()))

    def __setitem__(self, at: Any, other: "Moments") -> None:
        for name, values in vars(other).items():
            getattr(self, name)[at] = values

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


def _rows(flags: Any) -> Any:
    """An index that makes no copy where all are true."""
    return slice(None) if flags.all() else flags


def _sums(*factors: np.ndarray) -> np.ndarray:
    """Of their product, along the last axis."""
    subscripts, (lanes, groups, length) = ",".join(["ij"] * len(factors)) + "->i", factors[0].shape
    if length > _EINSUM_BUFFER:
        return np.stack([np.einsum(subscripts, *lane) for lane in zip(*factors, strict=True)])
    rows = (each.reshape(-1, length) for each in factors)
    return np.asarray(np.einsum(subscripts, *rows).reshape(lanes, groups))


def _spread(flat: np.ndarray, share: np.ndarray | None, total: np.ndarray) -> tuple[Any, ...]:
    """The weight, the mean and the squares along the last axis. It may change `flat`."""
    if share is None:
        centre = total / flat.shape[2]
        return flat.shape[2], centre, np.maximum(_sums(flat, flat) - total * centre, 0)
    weight = share.sum(axis=2)
    centre = _sums(flat, share) / np.where(weight > 0, weight, 1)
    flat -= centre[..., None]  # the member may have little weight, and so lie at any distance
    return weight, centre, _sums(flat, flat * share)


@dataclasses.dataclass(frozen=True)
class Numbered:
    """Moments with a number for each lane. Lanes that have one number are to be pooled."""

    numbers: Ints
    moments: Moments

    @classmethod
    def joined(cls, parts: Sequence["Numbered"]) -> "Numbered":
        if len(parts) == 1:
            return parts[0]
        fields = zip(*(vars(part.moments).values() for part in parts), strict=True)
        numbers = np.concatenate([part.numbers for part in parts])
        return cls(numbers, Moments(*map(np.concatenate, fields)))

    def pooled(self) -> "Numbered":
        """With each number once, ascending. The order of its lanes decides the last bits."""
        if len(self.numbers) == 1:
            return self
        order = np.argsort(self.numbers, kind="stable")
        numbers, firsts, counts = np.unique(self.numbers[order], True, return_counts=True)
        sums, left = self.moments[order[firsts]], np.arange(len(numbers))
        for turn in range(1, counts.max()):
            left = left[counts[left] > turn]
            sums[left] += self.moments[order[firsts[left] + turn]]
        return Numbered(numbers, sums)

    def of(self, numbers: Ints) -> Moments:
        """Once it is pooled: a lane for each of these, which is empty where it has none."""
        places = self.numbers.searchsorted(numbers).clip(max=len(self.numbers) - 1)
        result = self.moments[places]
        result[self.numbers[places] != numbers] = Moments.empty(1)
        return result
