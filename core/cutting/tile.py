"""What a cutter gives."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Ints


@dataclasses.dataclass(frozen=True)
class Tile:
    """Examples of one shape, on the first axis of `arrays`. Or else one piece of one example."""

    ranks: Ints
    arrays: Mapping[str, np.ndarray]
    piece: int | None = None

    @property
    def nbytes(self) -> int:
        if isinstance(self.arrays, OnDemand):
            return self.arrays.nbytes
        return sum(array.nbytes for array in self.arrays.values())

    def by_example(self, key: str) -> Iterable[np.ndarray]:
        """A key's arrays, which need not be copied into one."""
        return self.arrays.makers[key]() if isinstance(self.arrays, OnDemand) else self.arrays[key]


@dataclasses.dataclass(frozen=True, eq=False)
class OnDemand(Mapping[str, np.ndarray]):
    """Arrays that are made each time that they are asked for, or when they are pickled."""

    makers: dict[str, Callable[[], Iterable[np.ndarray]]]
    nbytes: int

    def __getitem__(self, key: str) -> np.ndarray:
        return np.asarray(self.makers[key]())

    def __iter__(self) -> Iterator[str]:
        return iter(self.makers)

    def __len__(self) -> int:
        return len(self.makers)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
