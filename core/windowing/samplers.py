"""Samplers say where windows start, and cut the time axis into blocks that hold them whole.

Only `sample_block` needs TensorFlow, so planning with a sampler does not import it.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardmill.arithmetic.runs import Runs
from shardmill.basics.checks import require_at_least
from shardmill.basics.errors import ShardmillError


class Sampler(abc.ABC):
    """Cuts a time axis into blocks, and a block into examples."""

    @property
    @abc.abstractmethod
    def example_size(self) -> int:
        """The steps in one example."""

    @abc.abstractmethod
    def list_block_slices(self, block_size: int, total_size: int) -> list[slice]:
        """Blocks of at most `block_size` steps. Each example is cut from exactly one."""

    @abc.abstractmethod
    def examples_per_block(self, block_size: int) -> int:
        """How many examples a block of this many steps gives."""

    @abc.abstractmethod
    def sample_block(self, tensors: Any) -> Any:
        """From a nest of `[steps, ...]` to one of `[examples, example_size, ...]`."""


class WindowSampler(Sampler):
    """What shardmill's own samplers share, and what the planner asks of them."""

    window_size: int
    output_window_stride: int

    @property
    def example_size(self) -> int:
        return self.window_size

    @property
    def _span(self) -> int:
        return (self.window_size - 1) * self.output_window_stride + 1

    @abc.abstractmethod
    def _starts(self, total_size: int) -> Runs:
        """The first step of each window on an unbroken axis, ascending."""


@dataclasses.dataclass(frozen=True)
class Windower(WindowSampler):
    """Evenly spaced windows: the config's `size`, `shift`, `stride` and `offset`.

    >>> Windower(4, 2).list_block_slices(block_size=6, total_size=10)
    [slice(0, 6, None), slice(4, 10, None)]
    """

    window_size: int
    stride_between_windows: int
    output_window_stride: int = 1
    first_window_offset: int = 0

    def __post_init__(self) -> None:
        require_at_least(0, first_window_offset=self.first_window_offset)
        require_at_least(
            1,
            window_size=self.window_size,
            stride_between_windows=self.stride_between_windows,
            output_window_stride=self.output_window_stride,
        )

    def _starts(self, total_size: int) -> Runs:
        count = self.examples_per_block(total_size - self.first_window_offset)
        return Runs(self.first_window_offset, count, self.stride_between_windows)

    def examples_per_block(self, block_size: int) -> int:
        return max(0, (block_size - self._span) // self.stride_between_windows + 1)

    def list_block_slices(self, block_size: int, total_size: int) -> list[slice]:
        starts, per_block = self._starts(total_size), self.examples_per_block(block_size)
        if not len(starts):
            return []
        if not per_block:
            raise ShardmillError(f"A block of {block_size} steps holds no window of {self._span}.")
        first = np.arange(0, len(starts), per_block)
        last = np.minimum(first + per_block, len(starts)) - 1
        return list(map(slice, starts.at(first).tolist(), (starts.at(last) + self._span).tolist()))

    def sample_block(self, tensors: Any) -> Any:
        from shardmill.windowing.kernel import rolling_window_tensors

        return rolling_window_tensors(
            tensors, self.window_size, self.stride_between_windows, self.output_window_stride
        )


class Splitter(Windower):
    """Each step as an example, with a window axis of length 1."""

    def __init__(self) -> None:
        super().__init__(window_size=1, stride_between_windows=1)


@dataclasses.dataclass(frozen=True)
class WindowerAtOffsets(WindowSampler):
    """One window at each of `window_offsets`, in the order given, each in a block of its own."""

    window_size: int
    window_offsets: Sequence[int]
    output_window_stride: int = 1

    def __post_init__(self) -> None:
        require_at_least(
            1, window_size=self.window_size, output_window_stride=self.output_window_stride
        )
        for offset in self.window_offsets:
            require_at_least(0, window_offsets=offset)

    def _starts(self, total_size: int) -> Runs:
        offsets = np.unique(np.array(self.window_offsets, np.int64))
        return Runs(offsets, offsets + self._span <= total_size)

    def examples_per_block(self, block_size: int) -> int:
        return 1

    def list_block_slices(self, block_size: int, total_size: int) -> list[slice]:
        for offset in self.window_offsets:
            if offset + self._span > total_size:
                raise ShardmillError(
                    f"The window at offset {offset} spans {self._span} steps, and so passes the "
                    f"end of the {total_size} that there are."
                )
        return [slice(int(offset), int(offset) + self._span) for offset in self.window_offsets]

    def sample_block(self, tensors: Any) -> Any:
        # A shift longer than any block leaves the one window at the block's start.
        return Windower(self.window_size, 2**30, self.output_window_stride).sample_block(tensors)
