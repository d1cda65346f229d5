"""Static values by lane. A lane is one patch of one series: `series * patches + patch`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardmill.arithmetic.patches import Outside, Patches
from shardmill.store.ragged import Stack, stacked

PATCH = "_patch"  # the dimension of static data that differs by patch, and is cut from no field


@dataclasses.dataclass(frozen=True, eq=False)
class Lanes:
    """Acts as an array with an entry for each lane, but cuts each patch only when it is read."""

    values: Stack  # with a first axis of series, which has length 1 if all share them
    dims: tuple[str, ...]  # after that axis; those that patches cut have the source's size
    patches: Patches
    outside: Outside = "constant"

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return 1 + len(self.dims)

    @property
    def shape(self) -> tuple[int | None, ...]:
        sizes = zip(self.dims, self.values.shape[1:], strict=True)
        return len(self), *(self.patches.sizes.get(dim, size) for dim, size in sizes)

    def __len__(self) -> int:
        return len(self.values) * self.patches.count

    def __getitem__(self, lanes: Any) -> np.ndarray:
        if np.ndim(lanes):
            distinct, inverse = np.unique(lanes, return_inverse=True)
            return np.stack([self[lane] for lane in distinct.tolist()])[inverse]
        series, patch = divmod(int(lanes), self.patches.count)
        return self.patches.cut(self.values[series], self.dims, patch, outside=self.outside)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self[np.arange(len(self))]


ByLane = Stack | Lanes


def lane_of(example: Mapping[str, Any], patches: Patches) -> Any:
    """Of one example, or of each in a batch."""
    return example.get("_series", 0) * patches.count + example.get("_patch", 0)


def of_lanes(values: ByLane, lanes: Any) -> np.ndarray:
    """What is the same in every series has the lanes of the first alone."""
    return np.asarray(values[lanes % len(values)])


def listed(values: ByLane) -> Stack:
    return stacked([values[n] for n in range(len(values))]) if isinstance(values, Lanes) else values
