"""What the `frames` layout keeps of a plan, so that a reader can plan other windows."""

import dataclasses
from collections import Counter
from fractions import Fraction
from typing import Any, Self

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.links import Link, packed, unpacked
from shardmill.basics.calendars import Clock
from shardmill.basics.errors import ShardmillError
from shardmill.config import model
from shardmill.planning import dropping
from shardmill.planning.missing import Holes
from shardmill.planning.ranges import Range, Ranges
from shardmill.planning.splits import list_examples, no_example
from shardmill.planning.windows import Names, Window, resolve_windows
from shardmill.sources.axis import Axis
from shardmill.sources.timeline import Timeline
from shardmill.store import archives
from shardmill.store.ragged import Ragged
from shardmill.store.schema import Feature, Schema

_PLAIN = ("statics", "patches", "drop")
_ROWS = ("source_rows", "steps", "stretches")


@dataclasses.dataclass(frozen=True)
class Outline:
    timelines: list[Timeline]
    ranges: dict[str, Ranges]  # by split
    names: Names
    features: Schema  # of one step of the joined sources' variables, and of static ones in a part
    links: dict[str, Link]
    statics: list[str]  # that come with each example
    patches: int
    drop: list[str]  # the config's `missing.drop`
    holes: dict[str, Holes]  # by variable, if examples are dropped
    absent: dict[str, np.ndarray]  # by source

    def examples(
        self, split: str, config: model.Window
    ) -> tuple[dict[int, Window], ExampleIndex, Counter[str]]:
        """As a build with this window plans them, with the starts left out."""
        if config.size is None and config.parts is None:
            raise ShardmillError("window.size: is required, unless the window has `parts`.")
        ranges = self.ranges[split]
        windows = resolve_windows(config, self.timelines, ranges, self.names, "window")
        examples, left_out = list_examples(
            ranges, windows, self.timelines, self.patches, self.links, self.absent
        )
        if self.drop and len(examples):
            keys = dropping.keys_of(windows, self.statics)
            keys = {key: keys[key] for key in dropping.keys_to_drop(self.drop, [keys])}
            examples, more = dropping.drop(examples, windows, keys, self.holes, self.links)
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
            "ranges": [[x, index, r.start, r.stop, r.among.start] for x, index, r in ranges],
            "holes": list(self.holes),
            "variables": [name for name, source in self.names.timed.items() if not source],
            "names": dataclasses.asdict(self.names),
            "features": {key: each.model_dump(mode="json") for key, each in self.features.items()},
            "links": {name: packed(link, arrays) for name, link in self.links.items()},
            "joined": [[each.unmatched, each.joined] for _, _, each in ranges],
        }
        arrays |= {f"absent/{name}": runs for name, runs in self.absent.items()}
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
            joined = layout["joined"][number] if "joined" in layout else ()
            own.append(Range.of(start, stop, lists["series"][number], first, *joined))
        holes = {
            name: Holes(lists["runs"][number], lists["masked"][number])
            for number, name in enumerate(layout["holes"], 1)
        }
        return cls(
            timelines,
            ranges,
            Names(**layout.get("names", {"timed": dict.fromkeys(layout["variables"], "")})),
            {key: Feature(**each) for key, each in layout.get("features", {}).items()},
            {name: unpacked(each, arrays) for name, each in layout.get("links", {}).items()},
            holes=holes,
            absent={x[7:]: runs for x, runs in arrays.items() if x.startswith("absent/")},
            **{name: layout[name] for name in _PLAIN},
        )
