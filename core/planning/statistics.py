"""Statistics of a source's variables over one split."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Self

import numpy as np

from shardmill.arithmetic.moments import Moments
from shardmill.coordinates import is_vertical
from shardmill.planning.splits import SplitPlan
from shardmill.sources.axis import Flags
from shardmill.sources.source import Source


@dataclasses.dataclass(frozen=True)
class Grouping:
    """Which of a step's dimensions a variable's statistics keep."""

    sizes: dict[str, int]
    kept: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in self.kept)

    def arrange(self, steps: np.ndarray) -> np.ndarray:
        """From `[steps, ...]` to `[steps, groups, cells]`."""
        axes = [1 + list(self.sizes).index(dim) for dim in self.kept]
        groups = math.prod(self.shape)
        cells = math.prod(self.sizes.values()) // groups
        return np.moveaxis(steps, axes, range(1, len(axes) + 1)).reshape(len(steps), groups, cells)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From one value per group to an array that broadcasts against a step."""
        return values.reshape([size if dim in self.kept else 1 for dim, size in self.sizes.items()])


@dataclasses.dataclass(frozen=True)
class Recipe:
    split: str
    groupings: dict[str, Grouping]

    @classmethod
    def of(cls, splits: Iterable[str], source: Source) -> Self:
        names, variables = list(splits), source.dataset.variables
        vertical = [
            dim
            for dim in source.dataset.dims
            if is_vertical(dim, variables[dim].attrs if dim in variables else {})
        ]
        groupings = {}
        for name in map(str, variables):
            sizes = source.step_sizes(name)
            groupings[name] = Grouping(sizes, tuple(dim for dim in sizes if dim in vertical))
        return cls("train" if "train" in names else names[0], groupings)

    def moments(self, name: str, values: np.ndarray, counted: Flags) -> Moments:
        """Of the counted steps of `[series, rows, ...]`."""
        steps = values.reshape(-1, *values.shape[2:]) if counted.all() else values[counted]
        return Moments.of(self.groupings[name].arrange(steps))

    def of_static(
        self, name: str, values: np.ndarray, split: SplitPlan, per_series: bool
    ) -> Moments:
        values = values[split.examples.series] if per_series else values[None]
        return Moments.of(self.groupings[name].arrange(values))
