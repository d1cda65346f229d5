"""A scale that counts steps, and has its ticks at round times."""

import itertools
from collections.abc import Iterator

import numpy as np

from shardmill.assist.reporting.plots import Scale
from shardmill.assist.reporting.starts import format_row
from shardmill.basics.calendars import DAY, Clock
from shardmill.sources.timeline import Timeline

_MOST_TICKS = 4  # that fit a phone
_SECONDS = [
    unit * count
    for unit, counts in (
        (1, (1, 2, 5, 15, 30)),
        (60, (1, 2, 5, 15, 30)),
        (3600, (1, 2, 3, 6, 12)),
        (DAY, (1, 2, 3, 5, 10, 15)),
    )
    for count in counts
]


def _month(clock: Clock, ticks: int) -> int:
    year, month, _ = clock.format(ticks).partition("T")[0].rsplit("-", 2)
    return 12 * int(year) + int(month) - 1


def _round_dates(clock: Clock, first: int, last: int) -> Iterator[tuple[int, str]]:
    for seconds in _SECONDS:
        every = seconds * clock.per_second
        if len(found := range(-(-first // every) * every, last + 1, every)) <= _MOST_TICKS:
            for ticks in found:
                day, _, time = clock.format(ticks).partition("T")
                yield ticks, (time.removesuffix(":00") if seconds >= 60 else time) or day
            return
    start, stop = _month(clock, first), _month(clock, last)
    years = (12 * n * 10**power for power in itertools.count() for n in (1, 2, 5))
    every = next(n for n in itertools.chain((1, 2, 3, 6), years) if stop // n - start // n <= 4)
    for months in range(start // every * every, stop + 1, every):
        year, month = divmod(months, 12)
        if year > 0:  # some calendars have no year 0
            ticks = int(clock.midnight(year, month + 1, 1)) * clock.per_second
            yield ticks, f"{year}" if every >= 12 else f"{year}-{month + 1:02}"


def time_scale(timeline: Timeline, ends: list[int], margin: float = 0) -> Scale:
    """Between two steps, of which the last may lie past the source's end."""
    first, last = timeline.steps.searchsorted(ends).clip(max=len(timeline) - 1).tolist()
    axis, rows, plain = timeline.axis, slice(first, last + 1), Scale.of(ends, margin=margin)
    times = axis.values[rows]
    name = f"{format_row(timeline, first)} to {format_row(timeline, last)}"
    ticks: list[tuple[float, str]] = list(
        _round_dates(axis.clock, int(times[0]), int(times[-1]))
        if axis.clock
        else Scale.of(times, whole=times.dtype.kind != "f").ticks
    )
    ticks = [(time, label) for time, label in ticks if times[0] <= time <= times[-1]]
    steps = np.interp([time for time, _ in ticks], times, timeline.steps[rows]).tolist()
    labels = [label for _, label in ticks]
    return Scale(plain.low, plain.high, name, tuple(zip(steps, labels, strict=True)))
