"""What the `frames` layout keeps of a plan, so that a reader can plan other windows."""

import dataclasses
from collections import Counter
from fractions import Fraction
from typing import Any, Self

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.basics.calendars import Clock
from shardmill.basics.errors import ShardmillError
from shardmill.config import model
from shardmill.planning import missing
from shardmill.planning.missing import Holes
from shardmill.planning.ranges import Range, Ranges
from shardmill.planning.splits import list_examples, no_example
from shardmill.planning.windows import Window, resolve_windows
from shardmill.sources.axis import Axis
from shardmill.sources.timeline import Timeline
from shardmill.store import archives
from shardmill.store.ragged import Ragged

_PLAIN = ("variables", "statics", "patches", "drop")
_ROWS = ("source_rows", "steps", "stretches")


@dataclasses.dataclass(frozen=True)
class Outline:
    timelines: list[Timeline]
    ranges: dict[str, Ranges]  # by split
    variables: list[str]  # that have a time axis
    statics: list[str]  # that come with each example
    patches: int
    drop: list[str]  # the config's `missing.drop`
    holes: dict[str, Holes]  # by variable, if examples are dropped

    def examples(
        self, split: str, config: model.Window
    ) -> tuple[dict[int, Window], ExampleIndex, Counter[str]]:
        """As a build with this window plans them, with the starts left out."""
        if config.size is None and config.parts is None:
            raise ShardmillError("window.size: is required, unless the window has `parts`.")
        ranges = self.ranges[split]
        windows = resolve_windows(config, self.timelines, ranges, self.variables, "window")
        examples, left_out = list_examples(ranges, windows, self.timelines, self.patches)
        if self.drop and len(examples):
            keys = missing.keys_of(windows, self.statics)
            dropped = missing.keys_to_drop(self.drop, [keys])
            examples, more = missing.drop(examples, {k: keys[k] for k in dropped}, self.holes)
            left_out += more
        if not len(examples):
            raise no_example(split, ranges, windows, left_out)
        return windows, examples, left_out

    def to_bytes(self) -> bytes:
        axis, arrays = self.timelines[0].axis, dict[str, np.ndarray]()
        lists = {name: [getattr(each, name) for each in self.timelines] for name in _ROWS}
        lists["values"] = [each.axis.values for each in self.timelines]
        ranges = [(x, m, r) for x, own in self.ranges.items() for m in own for r in own[m]]
        lists["series"] = [each.series for _, _, each in ranges]
        lists["runs"] = [np.zeros((0, 4), int), *(each.runs for each in self.holes.values())]
        lists["masked"] = [np.zeros(0, int), *(each.masked for each in self.holes.values())]
        for name, values in lists.items():
            ragged = Ragged.of(values)
            arrays |= {name: ragged.values, f"{name}.shapes": ragged.shapes}
        layout = {
            "axis": {"dim": axis.dim, "kind": axis.kind, "units": axis.units},
            "clock": axis.clock and dataclasses.asdict(axis.clock),
            "step": [str(each.step) for each in self.timelines],
            "ranges": [[x, index, r.start, r.stop, r.first_series] for x, index, r in ranges],
            "holes": list(self.holes),
        }
        plain = {name: getattr(self, name) for name in _PLAIN}
        return archives.pack(layout | plain, arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        layout, arrays = archives.unpack(content)
        names = (name.removesuffix(".shapes") for name in arrays if name.endswith(".shapes"))
        lists: dict[str, Any] = {x: Ragged(arrays[x], arrays[f"{x}.shapes"]) for x in names}
        clock = layout["clock"] and Clock(**layout["clock"])
        timelines = [
            Timeline(
                axis=Axis(values=lists["values"][index], clock=clock, **layout["axis"]),
                step=Fraction(step),
                left_out=Counter(),
                **{name: lists[name][index] for name in _ROWS},
            )
            for index, step in enumerate(layout["step"])
        ]
        ranges: dict[str, Ranges] = {}
        for number, (split, index, start, stop, first) in enumerate(layout["ranges"]):
            own = ranges.setdefault(split, {}).setdefault(index, [])
            own.append(Range(start, stop, lists["series"][number], first))
        holes = {
            name: Holes(lists["runs"][number], lists["masked"][number])
            for number, name in enumerate(layout["holes"], 1)
        }
        return cls(timelines, ranges, holes=holes, **{name: layout[name] for name in _PLAIN})
