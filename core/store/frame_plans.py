"""What a reader of the `frames` layout needs to know of one segment."""

import dataclasses
from typing import Self

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.runs import Ints
from shardmill.store import archives

_INDEXES = ("examples", "frames")


@dataclasses.dataclass(frozen=True)
class FramePlan:
    examples: ExampleIndex
    frames: ExampleIndex  # its patches are the panes
    sizes: Ints  # for each of the examples' series: its window's steps if those vary, or else 0

    def sizes_of(self, series: Ints) -> Ints:
        return self.sizes[self.examples.series.searchsorted(series)]

    def to_bytes(self) -> bytes:
        arrays = {
            f"{index}.{name}": values
            for index in _INDEXES
            for name, values in getattr(self, index).to_arrays().items()
        }
        arrays["sizes"] = self.sizes
        return archives.pack({}, {name: np.asarray(x, "<i8") for name, x in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        _, arrays = archives.unpack(content)
        examples, frames = (
            ExampleIndex.from_arrays({k.removeprefix(f"{index}."): x for k, x in arrays.items()})
            for index in _INDEXES
        )
        return cls(examples, frames, arrays["sizes"])
