"""Checks the positions and weights that users give, and turns weights into draws."""

import hashlib
from typing import Any

import numpy as np

from shardmill.arithmetic.draws import ByShare, ByWeight, Floats
from shardmill.arithmetic.runs import Ints, Runs
from shardmill.basics.errors import ShardmillError
from shardmill.reading.views import View


def digest(values: np.ndarray | bytes) -> str:
    """Stands for them in a loader's state."""
    return hashlib.sha256(values).hexdigest()[:16]  # type: ignore[arg-type]


def _vector(given: Any, kinds: str, where: str, wanted: str) -> np.ndarray:
    try:
        values = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ShardmillError(f"{where}: give {wanted}, in one dimension ({error}).") from None
    if values.ndim != 1 or (values.size and values.dtype.kind not in kinds):
        found = f"{values.dtype} of shape {values.shape}" if values.ndim else f"{given!r:.80}"
        raise ShardmillError(f"{where}: give {wanted}, in one dimension, not {found}.")
    if np.ma.is_masked(given):
        raise ShardmillError(f"{where}: some values are masked. Fill them, with `.filled(...)`.")
    return values


def _require_one_each(given: Any, count: int, where: str, of: str) -> None:
    if len(given) != count:
        raise ShardmillError(
            f"{where}: there are {len(given):,} values for {count:,} {of}. Give one for each."
        )
    labels = np.asarray(given.index if hasattr(given, "iloc") else ())
    is_mixed = labels.dtype.kind in "iu" and (labels[1:] < labels[:-1]).any()
    if is_mixed and np.array_equal(np.sort(labels), np.arange(count)):
        raise ShardmillError(
            f"{where}: the rows of this Series have been reordered. Give its `.sort_index()` to go "
            "by its labels, or its `.to_numpy()` to go by its order."
        )


def checked_positions(given: Any, count: int) -> Ints:
    values = _vector(given, "biu", "take", "whole numbers or a mask of bools")
    if values.dtype == bool:
        _require_one_each(given, count, "take: the mask", "examples")
        values = np.flatnonzero(values)
    if not len(values):
        raise ShardmillError("take: this leaves no example. Take at least one.")
    for position in (int(values.min()), int(values.max())):
        if not -count <= position < count:
            raise ShardmillError(
                f"take: the split has {count:,} examples, and no position {position}. "
                "Give rows of `split.index`, and not values of `_id`."
            )
    return values.astype(np.int64) % count


def checked_weights(given: Any, count: int, where: str, of: str) -> Floats:
    """Scaled so that the largest is 1, and no sum overflows."""
    values = _vector(given, "biuf", where, "numbers").astype(np.float64)
    _require_one_each(given, count, where, of)
    if len(wrong := np.flatnonzero(~np.isfinite(values) | (values < 0))):
        raise ShardmillError(
            f"{where}: the one at {wrong[0]} is {values[wrong[0]]}. "
            "Give finite numbers of at least 0."
        )
    if not values.any():
        raise ShardmillError(f"{where}: all are 0, so nothing can be drawn. Make one positive.")
    return np.asarray(values / values.max())


def draws_of(
    view: View, weights: Floats | None, seed: int, shuffle: bool
) -> ByWeight | ByShare | None:
    """None where an epoch has each example once. A mix's shares hold under any `weights`."""
    if (shares := view.shares) is None:
        return None if weights is None else ByWeight(weights, seed)
    datasets = view.datasets
    if weights is None:
        members = [Runs.where(datasets == number) for number in range(len(shares))]
        return ByShare(members, shares, seed if shuffle else None)
    totals = np.bincount(datasets, weights)
    weights = weights / np.where(totals, totals, 1)[datasets] * shares[datasets]
    if not weights.any():
        raise ShardmillError(
            "weights: all are 0 but in members that the mix gives the weight 0, so nothing can be "
            "drawn. Make another one positive."
        )
    return ByWeight(weights, seed)
