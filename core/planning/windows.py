"""A config's window, resolved into steps of one source."""

import dataclasses
from typing import Self

import numpy as np

from shardmill.arithmetic.runs import Ints, Runs
from shardmill.config import model
from shardmill.errors import ShardmillError, suggest
from shardmill.sources.source import Source
from shardmill.sources.timeline import Timeline
from shardmill.windowing.samplers import Splitter, Windower, WindowerAtOffsets, WindowSampler


@dataclasses.dataclass(frozen=True)
class Part:
    """Variables that are cut at the same offsets from an example's reference step."""

    prefix: str  # of its keys: `inputs/`, or nothing for a plain window
    variables: list[str]
    offsets: Ints


@dataclasses.dataclass(frozen=True)
class Window:
    parts: list[Part]
    shift: int
    offset: int
    at: Ints | None  # rows

    @classmethod
    def resolve(cls, config: model.Window, source: Source, where: str) -> Self:
        timeline = source.timeline

        def steps(key: str, default: int) -> int:
            return timeline.to_steps(getattr(config, key) or default, f"{where}.{key}")

        if config.parts:
            parts = [
                _part(name, part, source, f"{where}.parts.{name}")
                for name, part in config.parts.items()
            ]
        else:
            size, stride = steps("size", 1), steps("stride", 1)
            _require_fit((size - 1) * stride + 1, timeline, f"{where}.size")
            parts = [Part("", list(source.variables), np.arange(size) * stride)]
        rows = [timeline.row_at(label, f"{where}.at") for label in config.at or ()]
        at = np.array(rows) if rows else None
        window = cls(parts, steps("shift", 1), steps("offset", 0), at)
        _require_fit(window.span, timeline, f"{where}.parts")
        seen = set()
        for label, row in zip(config.at or (), rows, strict=True):
            if not window.before <= timeline.steps[row] <= timeline.steps[-1] - window.after:
                raise ShardmillError(
                    f"{where}.at: the window at {label} passes an end of the source, which is "
                    f"{timeline.axis.extent()}. Leave it out."
                )
            if row in seen:
                raise ShardmillError(f"{where}.at: {label} is given twice. Keep one.")
            seen.add(row)
        return window

    @property
    def before(self) -> int:
        """How far an example reaches back from its reference step."""
        return max(0, -min(int(part.offsets.min()) for part in self.parts))

    @property
    def after(self) -> int:
        return max(0, *(int(part.offsets.max()) for part in self.parts))

    @property
    def span(self) -> int:
        return self.before + 1 + self.after

    def _sampler(self, references: Ints | None) -> WindowSampler:
        """Its windows are whole spans, placed by their first step."""
        if references is not None:
            starts = references[references >= self.before] - self.before
            return WindowerAtOffsets(self.span, starts.tolist())
        first = self.offset - self.before
        first = first if first >= 0 else first % self.shift
        if (self.span, self.shift, first) == (1, 1, 0):
            return Splitter()
        return Windower(self.span, self.shift, first_window_offset=first)

    def starts(self, timeline: Timeline, start: int, stop: int) -> tuple[Runs, dict[str, int]]:
        """The reference rows of the examples within rows `[start, stop)`, and those left out."""
        steps = timeline.steps[start:stop] - timeline.steps[start]
        total = int(steps[-1]) + 1
        at = (
            None
            if self.at is None
            else steps[self.at[(self.at >= start) & (self.at < stop)] - start]
        )
        asked = len(range(self.offset, total, self.shift)) if at is None else len(at)
        inside = self._sampler(at)._starts(total)
        cuts = np.unique(timeline.stretches.clip(start, stop)) - start
        whole = inside.within(steps[cuts[:-1]], steps[cuts[1:] - 1] - self.span + 2)
        rows = steps.searchsorted(whole.first) + start + self.before
        left_out = {"edge": asked - len(inside), "gap": len(inside) - len(whole)}
        return Runs(rows, whole.count, whole.step), left_out


def _require_fit(span: int, timeline: Timeline, where: str) -> None:
    if span > len(timeline):
        raise ShardmillError(
            f"{where}: a window spans {span:,} steps, and the source has only {len(timeline):,} "
            f"({timeline.axis.extent()}). Use a shorter window."
        )


def _part(name: str, config: model.Part, source: Source, where: str) -> Part:
    for variable in config.variables or ():
        if variable not in source.variables:
            raise ShardmillError(
                f"{where}.variables: {variable!r} is not among the source's variables that have "
                f"a time axis. {suggest(variable, source.variables)}"
            )
    timeline, where = source.timeline, f"{where}.offsets"
    offsets: range | list[int]
    if isinstance(given := config.offsets, model.OffsetRange):
        start, stop, stride = (
            timeline.to_steps(each, where) for each in (given.start, given.stop, given.stride)
        )
        if stop < start:
            raise ShardmillError(f"{where}: `from` is after `to`. Swap them.")
        _require_fit(stop - start + 1, timeline, where)
        offsets = range(start, stop + 1, stride)
    else:
        offsets = [timeline.to_steps(each, where) for each in given]
    _require_fit(max(map(abs, offsets)) + 1, timeline, where)
    return Part(f"{name}/", config.variables or list(source.variables), np.array(offsets))
