"""Runs ops that are written for one example on a whole batch, in NumPy or on a device."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shardmill.ops.arrays import NUMPY, Namespace

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod")
_CACHED_BYTES = 2**19
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class Batched:
    """Acts as one example's array. `values` has those of all examples, on a first axis."""

    __array_ufunc__ = None  # so that NumPy's arrays leave their operators to this

    def __init__(self, values: Any, xp: "OnBatches", is_spare: bool = False) -> None:
        self.values, self.xp, self.shape = values, xp, tuple(values.shape[1:])
        self.is_spare = is_spare  # no other op needs it

    def __getitem__(self, index: Any) -> "Batched":
        return Batched(self.values[:, *np.index_exp[index]], self.xp)


def _operator(name: str, is_reflected: bool = False) -> Callable[[Batched, Any], Any]:
    function = getattr(operator, name)
    return lambda x, y: x.xp.by_entry(function, *((y, x) if is_reflected else (x, y)))


for _name in (*_OPERATORS, *_COMPARISONS, "imul", "isub"):
    setattr(Batched, f"__{_name}__", _operator(_name))
for _name in _OPERATORS:
    setattr(Batched, f"__r{_name}__", _operator(_name, is_reflected=True))


def _rescaled(x: Any, *figures: Any) -> Any:
    """In place, and in NumPy by pieces that stay in the CPU's cache for all three passes."""
    is_cut = isinstance(x, np.ndarray) and x.size
    step = max(1, _CACHED_BYTES * len(x) // x.nbytes if is_cut else len(x))
    for at in (slice(start, start + step) for start in range(0, len(x), step)):
        near, factor, rest = (y[at] if y.ndim == x.ndim else y for y in figures)
        piece = x[at]
        piece -= near
        piece *= factor
        piece -= rest
    return x


def _after_batch(axis: Any) -> Any:
    return tuple(map(_after_batch, axis)) if isinstance(axis, Sequence) else axis + (axis >= 0)


class OnBatches(Namespace):
    """What all examples share stays a NumPy array, until it meets a `Batched` one.

    A function that is not defined here must treat each entry alone, or take only an axis.
    """

    _ALONG_AN_AXIS = frozenset(("any", "argsort", "cumsum", "sort", "sum"))

    def __init__(self, inner: Namespace, count: int) -> None:
        self._inner, self._count = inner, count

    def __getattr__(self, name: str) -> Any:
        def call(x: Any, *more: Any, **keywords: Any) -> Any:
            if not any(isinstance(each, Batched) for each in (x, *more)):
                return getattr(NUMPY, name)(x, *more, **keywords)
            if name not in self._ALONG_AN_AXIS:
                return self.by_entry(getattr(self._inner, name), x, *more, **keywords)
            return self._on(x, name, _after_batch(keywords.get("axis", more[0] if more else -1)))

        return call

    def _on(self, x: Batched, name: str, *arguments: Any) -> Batched:
        return Batched(getattr(self._inner, name)(x.values, *arguments), self)

    def by_entry(self, function: Callable[..., Any], *arrays: Any) -> Batched:
        rank = max(len(getattr(x, "shape", ())) for x in arrays)

        def aligned(x: Any) -> Any:
            if isinstance(x, Batched):
                return x.values[:, *[None] * (rank - len(x.shape))]
            return self._inner.constant(x) if isinstance(x, np.ndarray | np.generic) else x

        return Batched(function(*map(aligned, arrays)), self)

    def values_of(self, x: Any) -> Any:
        """With the batch's axis."""
        if isinstance(x, Batched):
            return x.values
        return self._inner.broadcast_to(self._inner.constant(x), (self._count, *np.shape(x)))

    def astype(self, x: Any, dtype: Any) -> Any:
        if not isinstance(x, Batched):
            return NUMPY.astype(x, dtype)
        values = self._inner.astype(x.values, dtype)
        return Batched(values, self, x.is_spare or values is not x.values)

    def rescale(self, x: Any, near: Any, factor: Any, rest: Any) -> Any:
        if isinstance(x, Batched) and x.is_spare:
            return self.by_entry(_rescaled, x, near, factor, rest)
        return super().rescale(x, near, factor, rest)

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        if not isinstance(x, Batched):
            return np.reshape(x, shape)
        return self._on(x, "reshape", (self._count, *shape))

    def broadcast_to(self, x: Any, shape: Sequence[int]) -> Any:
        if not isinstance(x, Batched):
            return np.broadcast_to(x, shape)
        return self.by_entry(
            self._inner.broadcast_to,
            x[(None,) * (len(shape) - len(x.shape))],
            (self._count, *shape),
        )

    def transpose(self, x: Any, axes: Sequence[int]) -> Any:
        if not isinstance(x, Batched):
            return np.transpose(x, axes)
        return self._on(x, "transpose", (0, *_after_batch(axes)))

    def concatenate(self, arrays: Sequence[Any], axis: int = 0) -> Any:
        values = list(map(self.values_of, arrays))
        return Batched(self._inner.concatenate(values, _after_batch(axis)), self)

    def take(self, x: Any, indices: Any, axis: int = 0) -> Any:
        assert axis == 0
        indices = self.values_of(indices)
        examples = np.arange(self._count).reshape(-1, *[1] * (indices.ndim - 1))
        return Batched(self.values_of(x)[self._inner.constant(examples), indices], self)

    def pad_with(self, x: Any, widths: Sequence[tuple[Any, Any]], value: Any) -> Any:
        widths = [(0, 0), *((int(before), int(after)) for before, after in widths)]
        return Batched(self._inner.pad_with(self.values_of(x), widths, value), self)

    def lookup(self, texts: Any, table: Mapping[str, int]) -> Any:
        return Batched(self._inner.lookup(self.values_of(texts), table), self)

    def refuse(self, flags: Any, message: str) -> None:
        self._inner.refuse(self.values_of(flags), message)
