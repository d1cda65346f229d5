"""Selectors choose and order blocks. Two of them also place examples in shards."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from shardmill.arithmetic.permutation import permute, unpermute
from shardmill.arithmetic.runs import Ints
from shardmill.basics.checks import require_at_least, require_index

T = TypeVar("T")


class Selector(abc.ABC):
    """Chooses which blocks a pass reads, and in which order."""

    @abc.abstractmethod
    def select(self, blocks: Sequence[T]) -> list[T]:
        """Called once per pass."""


@dataclasses.dataclass(frozen=True)
class CompleteSelector(Selector):
    """Keeps every block, in order."""

    def select(self, blocks: Sequence[T]) -> list[T]:
        return list(blocks)


@dataclasses.dataclass(frozen=True)
class ShardSelector(Selector):
    """Keeps every `shard_count`-th block, from `shard_index`.

    >>> ShardSelector(1, 3).select(range(8))
    [1, 4, 7]
    """

    shard_index: int
    shard_count: int

    def __post_init__(self) -> None:
        require_index("shard_count", self.shard_count, "shard_index", self.shard_index)

    def select(self, blocks: Sequence[T]) -> list[T]:
        return list(blocks[self.shard_index :: self.shard_count])

    @staticmethod
    def bounds(count: int, shard_count: int) -> Ints:
        """Cuts `count` positions into contiguous shards that differ by at most one, larger first.

        Shard `i` holds the positions from `bounds[i]` up to `bounds[i + 1]`.
        """
        shards = np.arange(shard_count + 1)
        return shards * (count // shard_count) + np.minimum(shards, count % shard_count)

    @staticmethod
    def shards(positions: npt.ArrayLike, count: int, shard_count: int) -> Ints:
        """The shard that holds each of `positions`, as `bounds` cuts them."""
        bounds = ShardSelector.bounds(count, shard_count)
        return np.searchsorted(bounds, np.asarray(positions), side="right") - 1


@dataclasses.dataclass
class ShuffleSelector(Selector):
    """Permutes the blocks, anew on each call unless `reshuffle_each_iteration` is false."""

    seed: int = 0
    reshuffle_each_iteration: bool = True
    _passes: int = dataclasses.field(default=0, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_at_least(0, seed=self.seed)

    def select(self, blocks: Sequence[T]) -> list[T]:
        order = permute(np.arange(len(blocks)), len(blocks), "blocks", self.seed, self._passes)
        self._passes += self.reshuffle_each_iteration
        return [blocks[index] for index in order.tolist()]

    def positions(self, ranks: npt.ArrayLike, count: int) -> Ints:
        """The stored position of each of `ranks` among `count` examples. Stateless."""
        return permute(ranks, count, "examples", self.seed)

    def ranks(self, positions: npt.ArrayLike, count: int) -> Ints:
        """The inverse of `positions`."""
        return unpermute(positions, count, "examples", self.seed)


@dataclasses.dataclass(frozen=True)
class ComposedSelector(Selector):
    """Applies `components` in order."""

    components: Sequence[Selector]

    def select(self, blocks: Sequence[T]) -> list[T]:
        for component in self.components:
            blocks = component.select(blocks)
        return list(blocks)


class CustomSelector(Selector):
    """Wraps a function from a list of blocks to the blocks to read."""

    def __init__(self, select: Callable[[list[Any]], Sequence[Any]]) -> None:
        self._select = select

    def select(self, blocks: Sequence[T]) -> list[T]:
        return list(self._select(list(blocks)))
