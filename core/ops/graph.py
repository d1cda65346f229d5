"""The graph that ops are bound into. Each node is one array of one example.

The graph says what depends on what, so it decides where each part runs: once for the dataset,
once per series, once per step before windowing, or once per example.
"""

import dataclasses
import enum
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardmill.ops.arrays import Namespace
from shardmill.store.schema import Content, Offsets


class Level(enum.IntEnum):
    STATIC = 0
    SERIES = 1
    STEP = 2  # a window, each of whose steps is a function of that step of one variable
    EXAMPLE = 3


class Scaling(NamedTuple):
    """The source's value is `value * scale + offset`. Both have the value's rank."""

    scale: "Node"
    offset: "Node"


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    level: Level
    dtype: np.dtype
    smallest: tuple[int, ...]  # shape
    largest: tuple[int, ...]
    dims: tuple[str, ...]
    function: Callable[..., Any] | None = None  # of a namespace and the inputs' values
    inputs: tuple["Node", ...] = ()
    name: str | None = None  # of a node without a function: whoever runs the graph gives its value
    compiles: bool = True
    is_users: bool = False  # its function is not shardmill's own
    op: int = -1  # the position of the op that made it
    variable: str | None = None  # the source's, whose statistics apply
    offsets: Offsets | None = None
    scaling: Scaling | None = None  # None: the source's units, unless `nonlinear`
    nonlinear: bool = False
    # After `log1p`. With a scaling, where `expm1` must follow it: for all values, or by channel.
    # Without one, the values are just `log1p` of the source's.
    logs: tuple[bool, ...] = ()
    channels: tuple[str, ...] | None = None
    contents: tuple[Content, ...] = ()  # of those, as long as it has them
    between: Offsets | None = None  # as a feature's
    is_label: bool = False  # a coordinate, or one of the example's own keys, such as `_id`
    broadcasts: bool = False  # its function goes value by value, so it can take all lanes at once
    stepwise: bool = False  # each entry of its first axis depends on that step of the source alone

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(
            a if a == b else None for a, b in zip(self.smallest, self.largest, strict=True)
        )

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "U"

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f" or self.dtype.name == "bfloat16"

    def made_up(self, largest: bool, one_step: bool = False) -> np.ndarray:
        shape = self.largest if largest else self.smallest
        if one_step and self.level == Level.STEP:
            shape = (1, *shape[1:])
        return np.broadcast_to(np.ones((), self.dtype), shape)

    def compute(self, xp: Namespace, known: Mapping["Node", Any]) -> Any:
        """From the values of its inputs."""
        assert self.function is not None, f"`{self.name}` was not given."
        return self.function(xp, *(known[each] for each in self.inputs))


def ancestry(outputs: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The nodes that `outputs` need, inputs first. It looks no further back than `stop`."""
    ordered: dict[Node, None] = {}
    pending = [(node, False) for node in reversed(list(outputs))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready or stop(node):
            ordered[node] = None
        elif node not in ordered:
            pending += [(node, True), *((each, False) for each in reversed(node.inputs))]
    return list(ordered)


def to_compute(outputs: Iterable[Node], given: Collection[Node]) -> list[Node]:
    """The nodes that lead from `given` to `outputs`, inputs first."""
    return [node for node in ancestry(outputs, given.__contains__) if node not in given]
