"""A seeded permutation that needs no table, so any worker can place any example."""

import functools
import hashlib
import math

import numpy as np
import numpy.typing as npt

from shardmill.arithmetic.runs import Ints

# A Feistel network mixes a small range poorly, and sorting one by hash costs nothing.
_SORTED_UP_TO = 4096
_Words = npt.NDArray[np.uint64]


def mix(words: _Words) -> _Words:
    """The finaliser of SplitMix64: a bijection in which every input bit moves every output bit."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def keys(*seed: int | str) -> _Words:
    """Eight words from a seed. Seeds are hashed whole, so (1, 0) and (0, 1) are unrelated."""
    digest = hashlib.blake2b("/".join(map(str, seed)).encode()).digest()
    return np.frombuffer(digest, "<u8")


def permute(ranks: npt.ArrayLike, count: int, *seed: int | str) -> Ints:
    """Where each of `ranks` goes in the permutation of `range(count)` that `seed` names.

    The values are part of the stored format: docs/format.md describes them.
    """
    return _permuted(ranks, count, seed, inverse=False)


def unpermute(positions: npt.ArrayLike, count: int, *seed: int | str) -> Ints:
    """The ranks that `permute` takes to these positions."""
    return _permuted(positions, count, seed, inverse=True)


def _permuted(ranks: npt.ArrayLike, count: int, seed: tuple[int | str, ...], inverse: bool) -> Ints:
    ranks = np.asarray(ranks, np.int64)
    if ranks.size and not (ranks.min() >= 0 and ranks.max() < count):
        raise ValueError(f"Ranks must be at least 0 and below {count}.")
    round_keys = keys(*seed)
    if count <= _SORTED_UP_TO:
        return _table(count, int(round_keys[0]), inverse)[ranks]
    network = _backwards if inverse else _feistel
    side = np.uint64(math.isqrt(count - 1) + 1)
    positions = network(ranks.ravel().astype(np.uint64), side, round_keys)
    # The network permutes a square that is a little larger than the range: walk back into it.
    while (outside := np.flatnonzero(positions >= count)).size:
        positions[outside] = network(positions[outside], side, round_keys)
    return positions.astype(np.int64).reshape(ranks.shape)


@functools.lru_cache(maxsize=16)
def _table(count: int, key: int, inverse: bool) -> Ints:
    order = np.argsort(mix(np.arange(count, dtype=np.uint64) ^ np.uint64(key)))
    return np.argsort(order) if inverse else order


def _feistel(values: _Words, side: np.uint64, round_keys: _Words) -> _Words:
    left, right = np.divmod(values, side)
    half = np.uint64(32)
    for key in round_keys:
        total = left + (((mix(right ^ key) >> half) * side) >> half)
        # Unsigned subtraction wraps around, so the minimum is the sum modulo `side`.
        left, right = right, np.minimum(total, total - side)
    return left * side + right


def _backwards(values: _Words, side: np.uint64, round_keys: _Words) -> _Words:
    left, right = np.divmod(values, side)
    half = np.uint64(32)
    for key in round_keys[::-1]:
        difference = right - (((mix(left ^ key) >> half) * side) >> half)
        left, right = np.minimum(difference, difference + side), left
    return left * side + right
