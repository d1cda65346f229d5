"""One array for each series, where their shapes differ."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from shardmill.arithmetic.runs import Ints


@dataclasses.dataclass(frozen=True, eq=False)
class Ragged:
    """Arrays of one rank, flattened and laid end to end."""

    values: np.ndarray
    shapes: Ints  # a row for each array

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> Self:
        shapes = np.array([np.shape(each) for each in arrays], np.int64).reshape(len(arrays), -1)
        return cls(np.concatenate([np.ravel(each) for each in arrays]), shapes)

    @functools.cached_property
    def starts(self) -> Ints:
        """Of each array in `values`, and then the end."""
        return np.concatenate([[0], np.cumsum(self.shapes.prod(axis=1))])

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        """As if the arrays were stacked."""
        return 1 + self.shapes.shape[1]

    @property
    def shape(self) -> tuple[int | None, ...]:
        """As if the arrays were stacked, with None where they differ."""
        return len(self), *(None if np.ptp(sizes) else int(sizes[0]) for sizes in self.shapes.T)

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, index: Any) -> np.ndarray:
        shape = self.shapes[index]
        return self.values[self.starts[index] : self.starts[index + 1]].reshape(shape)

    def astype(self, dtype: Any, copy: bool = True) -> "Ragged":
        return Ragged(self.values.astype(dtype, copy=copy), self.shapes)


Stack = np.ndarray | Ragged


def stacked(arrays: Sequence[np.ndarray]) -> Stack:
    """A plain array where the shapes agree."""
    return np.stack(arrays) if len(set(map(np.shape, arrays))) == 1 else Ragged.of(arrays)
