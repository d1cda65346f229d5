"""A config's window, resolved into steps of one source."""

import dataclasses

import numpy as np

from shardmill.arithmetic.runs import Ints, Runs
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.config import model
from shardmill.planning.ranges import Range, Ranges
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
    is_whole: bool = False  # `size: all`: one window, as long as its range

    @property
    def before(self) -> int:
        """How far an example reaches back from its reference step."""
        return max(0, -min(int(part.offsets.min()) for part in self.parts))

    @property
    def after(self) -> int:
        return max(0, *(int(part.offsets.max()) for part in self.parts))

    @property
    def size(self) -> int:
        """The steps of the longest part."""
        return max(len(part.offsets) for part in self.parts)

    @property
    def span(self) -> int:
        return self.before + 1 + self.after

    def _sampler(self, references: Ints | None) -> WindowSampler:
        """Its windows are whole spans, placed by their first step."""
        if references is not None:
            starts = references[references >= self.before] - self.before
            return WindowerAtOffsets(self.span, starts.tolist())
        if self.is_whole:
            return WindowerAtOffsets(self.span, [self.offset])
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
        asked = 1 if self.is_whole else asked
        inside = self._sampler(at)._starts(total)
        cuts = np.unique(timeline.stretches.clip(start, stop)) - start
        whole = inside.within(steps[cuts[:-1]], steps[cuts[1:] - 1] - self.span + 2)
        rows = steps.searchsorted(whole.first) + start + self.before
        left_out = {"edge": asked - len(inside), "gap": len(inside) - len(whole)}
        return Runs(rows, whole.count, whole.step), left_out


def resolve_windows(
    config: model.Window,
    timelines: list[Timeline],
    ranges: Ranges,
    variables: list[str],
    where: str,
) -> dict[int, Window]:
    """The window in each member that has a range. Only `size: all` and `at` make them differ."""
    timeline = max((timelines[index] for index in ranges), key=len)

    def steps(key: str, default: int) -> int:
        return timeline.to_steps(getattr(config, key) or default, f"{where}.{key}")

    if config.size == "all":
        stride, offset = steps("stride", 1), steps("offset", 0)
        _require_fit(offset + 1, timeline, f"{where}.offset")
        return {
            index: _whole(own, timelines[index], variables, stride, offset, where)
            for index, own in ranges.items()
        }
    if config.parts:
        parts = [
            _part(name, part, timeline, variables, f"{where}.parts.{name}")
            for name, part in config.parts.items()
        ]
    else:
        size, stride = steps("size", 1), steps("stride", 1)
        _require_fit((size - 1) * stride + 1, timeline, f"{where}.size")
        parts = [Part("", variables, np.arange(size) * stride)]
    window = Window(parts, steps("shift", 1), steps("offset", 0), None)
    _require_fit(window.span, timeline, f"{where}.parts")
    if not config.at:
        return dict.fromkeys(ranges, window)
    rows = _rows_at(config.at, window, {index: timelines[index] for index in ranges}, where)
    return {index: dataclasses.replace(window, at=own) for index, own in rows.items()}


def _whole(
    ranges: list[Range], timeline: Timeline, names: list[str], stride: int, offset: int, where: str
) -> Window:
    lengths = {int(timeline.steps[x.stop - 1] - timeline.steps[x.start]) + 1 for x in ranges}
    if len(lengths) > 1:
        raise ShardmillError(
            f"{where}.size: `all` needs one length for each series, and the split's ranges have "
            f"{min(lengths):,} to {max(lengths):,} steps. Make a split of each."
        )
    offsets = np.arange(0, max(min(lengths.pop(), len(timeline) + 1) - offset, 1), stride)
    return Window([Part("", names, offsets)], 1, offset, None, is_whole=True)


def _rows_at(
    labels: list[int | float | str], window: Window, timelines: dict[int, Timeline], where: str
) -> dict[int, Ints]:
    """A start need not be in every trajectory, but its window must fit in one."""
    rows: dict[int, dict[int, None]] = {index: {} for index in timelines}
    longest_first = sorted(timelines.items(), key=lambda item: -len(item[1]))
    for label in labels:
        mistakes = []
        for index, timeline in longest_first:
            try:
                row = timeline.row_at(label, f"{where}.at")
            except ShardmillError as error:
                mistakes.append(str(error))
                continue
            if row in rows[index]:
                raise ShardmillError(f"{where}.at: {label} is given twice. Keep one.")
            rows[index][row] = None
            first, last = timeline.steps[0] + window.before, timeline.steps[-1] - window.after
            if not first <= timeline.steps[row] <= last:
                mistakes.append(
                    f"{where}.at: the window at {label} passes an end of the source, which is "
                    f"{timeline.axis.extent()}. Leave it out."
                )
        if len(mistakes) == len(timelines):
            raise ShardmillError(mistakes[0])
    return {index: np.array(list(own), np.int64) for index, own in rows.items()}


def _require_fit(span: int, timeline: Timeline, where: str) -> None:
    if span > len(timeline):
        raise ShardmillError(
            f"{where}: a window spans {span:,} steps, and the source has only {len(timeline):,} "
            f"({timeline.axis.extent()}). Use a shorter window."
        )


def _part(
    name: str, config: model.Part, timeline: Timeline, variables: list[str], where: str
) -> Part:
    for variable in config.variables or ():
        if variable not in variables:
            raise ShardmillError(
                f"{where}.variables: {variable!r} is not among the source's variables that have "
                f"a time axis. {suggest(variable, variables)}"
            )
    where = f"{where}.offsets"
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
    return Part(f"{name}/", config.variables or variables, np.array(offsets))
