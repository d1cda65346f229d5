"""Puts a joined source's times and the main one's in one unit."""

import dataclasses
import math
from fractions import Fraction

import numpy as np

from shardmill.arithmetic.alignment import Alignment, Steps
from shardmill.arithmetic.runs import Ints
from shardmill.basics.calendars import Clock, Duration
from shardmill.basics.errors import ShardmillError
from shardmill.config.model import Join
from shardmill.sources.axis import Axis
from shardmill.sources.member import Member
from shardmill.sources.opening.agreement import are_same_units
from shardmill.sources.timeline import Timeline

_KINDS = {"date": "dates", "number": "plain numbers", "position": "no coordinate"}
_GREGORIAN = {"standard", "proleptic_gregorian"}


def aligned(main: Timeline, member: Member, config: Join) -> tuple[Alignment, Axis]:
    """And an axis of when each row is valid, on which a split's range can be looked up."""
    own, axis = member.timeline, member.timeline.axis
    clock, theirs, ours = _scales(main, own)
    times, stretch = _ticks(axis.values, ours), np.diff(own.stretches)
    steps = Steps(times, np.repeat(np.arange(len(stretch)), stretch), _after(own, ours))
    references = _ticks(main.axis.values, theirs)
    step, per_tick = float(main.step * theirs), int(theirs) if clock else 1
    mean = None if config.step or own.is_monthly else own.jittered_step()
    own_step = float((mean or own.step) * ours)
    found = Alignment(references, step, own_step, main.is_even, per_tick, config.align, steps)
    if not (config.forecast and member.leads and clock):
        return found, axis

    def waited(text: str) -> int:
        return min(math.ceil(Duration.parse(text).amount * clock.per_second), 2**61)

    delay, max_age = config.forecast.delay, config.forecast.max_age
    if delay and max_age and waited(max_age) < waited(delay):
        raise ShardmillError(f"forecast.max_age: {max_age} is below the delay, so no run would do.")
    leads = _leads(_ticks(np.sort(member.leads.values), ours))
    found = dataclasses.replace(
        found,
        steps=leads,
        own_step=float(leads.after.min()) if len(leads.times) > 1 else step,
        issued=times,
        delay=waited(delay or "0h"),
        max_age=waited(max_age) if max_age else None,
    )
    return found, Axis(axis.dim, "date", found.times, clock, clock.units)


def _scales(main: Timeline, own: Timeline) -> tuple[Clock | None, Fraction, Fraction]:
    """The finer clock, and its ticks in one unit of each axis."""
    first, second = main.axis, own.axis
    if first.kind != second.kind:
        raise ShardmillError(
            f"its `{second.dim}` has {_KINDS[second.kind]}, and `{first.dim}` of `source` has "
            f"{_KINDS[first.kind]}. Give both dates, in `prepare`."
        )
    if first.clock and second.clock:
        calendars = {first.clock.calendar, second.clock.calendar}
        is_early = first.clock.is_early(first.values) or second.clock.is_early(second.values)
        if len(calendars) > 1 and (calendars != _GREGORIAN or is_early):
            raise ShardmillError(
                f"its calendar is {second.clock.calendar}, and that of `source` is "
                f"{first.clock.calendar}. Convert one in `prepare`, with `convert_calendar`."
            )
        clock = max(first.clock, second.clock, key=lambda each: each.per_second)
        theirs, ours = (
            Fraction(clock.per_second, x.per_second) for x in (first.clock, second.clock)
        )
        return clock, theirs, ours
    if not are_same_units(filter(None, (first.units, second.units))):
        raise ShardmillError(
            f"its `{second.dim}` is in {second.units}, and that of `source` in {first.units}. "
            "Convert one in `prepare`."
        )
    # Floats are only near the decimals that they stand for.
    digits = 2 - math.floor(math.log10(min(main.step, own.step)))
    scale = (
        Fraction(10) ** max(digits, 0)
        if "f" in first.values.dtype.kind + second.values.dtype.kind
        else Fraction(1)
    )
    return None, scale, scale


def _ticks(values: np.ndarray, scale: Fraction) -> Ints:
    if float(np.abs(values).max()) * scale >= 2**63:
        raise ShardmillError("its times and those of `source` do not fit one clock. Round them.")
    if values.dtype.kind == "f":
        return np.rint(values.astype(np.float64) * float(scale)).astype(np.int64)
    return values.astype(np.int64) * int(scale)


def _after(timeline: Timeline, scale: Fraction) -> Ints:
    values, ends = timeline.axis.values, timeline.stretches[1:] - 1
    after = np.diff(_ticks(values, scale), append=0)
    after[ends] = round(timeline.step * scale)
    if (clock := timeline.axis.clock) and (months := timeline.months):
        starts = clock.month_starts(values[0], values[-1] + 2 * int(timeline.step), 1)
        month = starts.searchsorted(values[ends], "right") - 1
        after[ends] = (starts[month + months] - starts[month]) * int(scale)
    return after


def _leads(times: Ints) -> Steps:
    """Their step grows with the lead time. A gap is longer than the steps on both its sides."""
    apart = np.diff(times)
    if not len(apart):
        return Steps(times, np.zeros(1, np.int64), np.ones(1, np.int64))
    is_gap = np.zeros(len(apart), bool)
    is_gap[1:-1] = apart[1:-1] > 1.5 * np.maximum(apart[:-2], apart[2:])
    after = np.where(is_gap, np.roll(apart, 1), apart)
    return Steps(times, np.cumsum(np.r_[0, is_gap]), np.r_[after, after[-1]])
