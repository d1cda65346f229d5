"""What the differences between times say: a step that changes, or a clock that was set back."""

import functools

import numpy as np

from shardmill.arithmetic.runs import Ints, Runs
from shardmill.basics.calendars import DAY
from shardmill.sources.axis import Axis, Flags

_JITTER = 0.05  # of a step: months differ by about this, and only February by more
_LONG_RUN = 8


def off_step(ratios: np.ndarray) -> Flags:
    """Which differences, given in steps, are part of a lasting change. Gaps are not.

    Jitter cancels from one difference to the next. A change of step adds up, and to more than
    the clock's noise does by chance.
    """
    noise = functools.cache(lambda: _noise(ratios))
    flags = np.zeros(len(ratios), bool)
    for side in (ratios < 1 - _JITTER, (ratios > 1 + _JITTER) & (ratios <= 1.5)):
        runs = Runs.where(side)
        for start, stop in zip(runs.first[runs.count > 1], runs.stop[runs.count > 1], strict=True):
            own = ratios[start:stop]
            drift, is_even = abs(own.sum() - len(own)), np.ptp(own) < 0.01
            least = max(0.59 if is_even and len(own) > 2 else 0.99, 6 * noise() * len(own) ** 0.5)
            flags[start:stop] = drift > least and (is_even or len(own) > 2)
    return flags


def other_steps(ratios: np.ndarray) -> Flags:
    """Which differences are not the step that the user asked for.

    Where the step changes at all, a single odd difference is no jitter either.
    """
    changed = off_step(ratios)
    is_off = (np.abs(ratios - 1) > max(_JITTER, 4 * _noise(ratios))) & (ratios <= 1.5)
    return changed | (is_off & changed.any())


def _noise(ratios: np.ndarray) -> float:
    """About their standard deviation, whatever gaps and changes there are. A few cannot tell."""
    return float(np.median(np.abs(np.diff(ratios)))) if len(ratios) > 100 else 0


def first_longer_step(ratios: np.ndarray) -> int | None:
    """The start of the first long run of equal gaps."""
    runs = Runs.where((ratios[1:] > 1.5) & (np.abs(np.diff(ratios)) < 0.01))
    return next(iter(runs.first[runs.count + 1 >= _LONG_RUN].tolist()), None)


def clock_change(axis: Axis, repeated: Ints) -> list[str]:
    """A warning, if these repeated rows are the hour that local time has twice in autumn."""
    if not axis.clock or not len(repeated):
        return []
    days, seconds = np.divmod(axis.values[repeated] // axis.clock.per_second, DAY)
    for day in np.unique(days[(seconds >= 3600) & (seconds <= 3 * 3600)]).tolist()[:1000]:
        own = repeated[days == day]
        month = int(axis.format(own[0]).lstrip("-").split("-")[1])
        if np.ptp(seconds[days == day]) < 3600 and month in (3, 4, 9, 10, 11):
            return [
                f"{axis.format(own[0])} occurs twice, most likely because the times are local and "
                "the clocks went back from daylight saving time. Keeping one drops an hour, and "
                "windows cross that spot. Convert the times to UTC in `source.prepare_file`."
            ]
    return []
