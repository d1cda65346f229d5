"""The array namespace that ops are written against, in NumPy. TensorFlow has a twin of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.store.lanes import ByLane, of_lanes


class Namespace:
    """NumPy's functions by their own names, and a few for which the frameworks share no name."""

    _library: Any = np

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)

    def astype(self, x: Any, dtype: Any) -> Any:
        return np.asarray(x).astype(dtype, copy=False)

    def constant(self, value: Any, dtype: Any = None) -> Any:
        return np.asarray(value, dtype)

    def entry(self, values: ByLane, lane: Any) -> Any:
        return np.array(of_lanes(values, lane))

    def position(self, ascending: Any, value: Any) -> Any:
        return ascending.searchsorted(value)

    def length(self, x: Any, axis: int = 0) -> Any:
        """A number, or in TensorFlow a tensor where examples differ in it."""
        return x.shape[axis]

    def pad_with(self, x: Any, widths: Sequence[tuple[Any, Any]], value: Any) -> Any:
        if x.dtype.kind == "U":
            x = x.astype(np.result_type(x, np.array(value)))
        return np.pad(x, widths, constant_values=value) if x.ndim else x

    def lookup(self, texts: Any, table: Mapping[str, int]) -> Any:
        distinct, inverse = np.unique(texts, return_inverse=True)
        values = np.array([table.get(text.strip(), -1) for text in distinct.tolist()], np.int64)
        return values[inverse].reshape(np.shape(texts))

    def in_numpy(self, function: Callable[..., list[Any]], arrays: Any, like: Any) -> list[Any]:
        """Calls a function that needs NumPy arrays. Its results are like the nodes `like`."""
        return function(*arrays)

    def draw_count(self, bits: Any, low: Any, high: Any) -> Any:
        """A number from `low` to `high`, both included."""
        return low + bits % (high - low + 1)

    def refuse(self, flags: Any, message: str) -> None:
        """Fails with the message if any flag is set."""
        if self.any(flags):
            raise ShardmillError(message)

    def rescale(self, x: Any, near: Any, factor: Any, rest: Any) -> Any:
        """It may use the memory of `x`, where nothing else needs that."""
        x = x - near
        x *= factor
        x -= rest
        return x

    def hash(self, *values: Any) -> Any:
        """Non-negative int64 hashes of int64 values that broadcast, equal in every framework."""
        state = self.constant([0], np.int64)
        for value in values:
            state = self.bitwise_xor(state, self.astype(value, np.int64))
            state = state + self.constant(-7046029254386353131, np.int64)
            for shift, factor in ((30, -4658895280553007687), (27, -7723592293110705685), (31, 1)):
                state = self.bitwise_xor(state, self._shifted(state, shift))
                state = state * self.constant(factor, np.int64)
        return self._shifted(state, 2)

    def _shifted(self, words: Any, bits: int) -> Any:
        shifted = self.right_shift(words, self.constant(bits, np.int64))
        return self.bitwise_and(shifted, self.constant(2 ** (64 - bits) - 1, np.int64))


class Device(Namespace):
    """Where batches are computed and handed out. This one is NumPy's."""

    def has(self, dtype: np.dtype, to_compute: bool = True) -> bool:
        return True

    def keep(self, arrays: Sequence[np.ndarray]) -> None:
        """Makes `constant` cheap for these."""

    def owner_of(self, x: Any) -> int | None:
        """What stands for the array's memory; None if it is no plain array that one may change."""
        is_own = x.flags.c_contiguous and x.flags.writeable
        return id(x if x.base is None else x.base) if is_own else None

    def own_copy(self, x: Any) -> Any:
        return x.copy()


NUMPY, HOST = Namespace(), Device()


class Probe(Namespace):
    """Runs ops on made-up values to learn their shapes: the smallest, or the largest."""

    def __init__(self, largest: bool) -> None:
        self._largest = largest

    def draw_count(self, bits: Any, low: Any, high: Any) -> Any:
        return high if self._largest else low

    def take(self, x: Any, indices: Any, axis: int = 0) -> Any:
        """Made-up indices may lie anywhere."""
        return np.take(x, indices, axis, mode="clip")

    def refuse(self, flags: Any, message: str) -> None:
        pass
