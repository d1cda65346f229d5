"""The time axis of a source: its usable rows, its step and its gaps."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from typing import Self

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.calendars import (
    Duration,
    format_seconds,
    unit_seconds,
)
from shardmill.basics.errors import ShardmillError
from shardmill.basics.text import counted
from shardmill.config import model
from shardmill.sources.axis import Axis, Flags
from shardmill.sources.steps import clock_change, first_longer_step, off_step, other_steps


def selected_times(axis: Axis, config: model.Source) -> Flags:
    flags = np.ones(len(axis), bool)
    if (selection := config.select.get(axis.dim)) is not None:
        flags[:] = False
        flags[axis.find(selection, f"source.select.{axis.dim}")] = True
    return flags


def without_duplicates(
    axis: Axis, rows: Ints, policy: str, place: Callable[[int], str], remedy: str = ""
) -> tuple[Ints, list[str]]:
    """Those of `rows` that remain when each time may occur once, and warnings."""
    order = rows[np.argsort(axis.values[rows], kind="stable")]
    repeats = np.diff(axis.values[order]) == 0
    warnings = clock_change(axis, order[1:][repeats])
    if policy == "fail" and repeats.any():
        first, second = order[repeats.argmax() :][:2]
        raise ShardmillError(
            f"source: {axis.format(first)} occurs twice, at {place(first)} and at {place(second)} "
            f"(repeated times: {repeats.sum():,}). Set source.duplicates to `first` or `last` "
            f"to keep one of each.{remedy}{''.join(f' {each}' for each in warnings)}"
        )
    keep = np.ones(len(order), bool)
    keep[slice(None, -1) if policy == "last" else slice(1, None)] = ~repeats
    return np.sort(order[keep]), warnings


def require_ascending(axis: Axis, rows: Ints, place: Callable[[int], str]) -> None:
    values = axis.values[rows]
    if (backwards := values[1:] < values[:-1]).any():
        before, after = rows[backwards.argmax() :][:2]
        raise ShardmillError(
            f"source: time runs backwards at {place(after)}, from {axis.format(before)} to "
            f"{axis.format(after)}. Sort the source by time, for example in `source.prepare`."
        )


@dataclasses.dataclass(frozen=True)
class Timeline:
    """Rows are the steps that exist. `steps` counts time, so it jumps where there is a gap."""

    axis: Axis
    source_rows: Ints  # where each row is in the dataset that it was made from
    step: Fraction  # in the axis' units
    steps: Ints
    stretches: Ints  # the first row of each unbroken stretch, and then the number of rows
    left_out: Counter[str]
    warnings: list[str] = dataclasses.field(default_factory=list)
    changes_step: bool = False
    counts_positions: bool = False  # because another trajectory has fractional times
    origin: int | None = None  # the time of step 0, where the source no longer has that

    @classmethod
    def of(cls, axis: Axis, config: model.Source) -> Self:
        def place(row: int) -> str:
            return f"position {row} of `{axis.dim}`"

        absent = axis.absent()
        wanted = np.flatnonzero(selected_times(axis, config) & ~absent)
        if not len(wanted):
            raise ShardmillError(f"source: `{axis.dim}` has no step with a time.")
        rows, warnings = without_duplicates(axis, wanted, config.duplicates, place)
        require_ascending(axis, rows, place)
        kept = axis.take(rows)
        differences = np.diff(kept.values.astype(np.float64 if _is_float(kept) else np.int64))
        step = _step(kept, differences, config)
        ratios: np.ndarray = differences / float(step)
        changed = off_step(ratios) if config.step is None else other_steps(ratios)
        changed &= config.forecast is None

        def change(row: int) -> str:
            other = _format(kept, Fraction(differences[row].item()))
            last = row + int(np.append(np.abs(ratios[row:] - ratios[row]) > 0.01, True).argmax())
            return (
                f"the step changes: it is {other} from {kept.format(row)} to {kept.format(last)}, "
                f"and mostly {_format(kept, step)}"
            )

        if changed.any() and config.step is None:
            raise ShardmillError(
                f"source: {change(int(changed.argmax()))}. Set source.step to take only the "
                "windows with one of these, or select one period in source.select."
            )
        if (
            not (config.step or config.forecast)
            and (longer := first_longer_step(ratios)) is not None
        ):
            warnings.append(f"In the source, {change(longer)}. That period counts as gaps.")
        if (close := (ratios < 0.5) & ~changed).any():
            row = int(close.argmax())
            raise ShardmillError(
                f"source: {kept.format(row)} and {kept.format(row + 1)}, at "
                f"{place(rows[row + 1])}, are less than half a step apart; the step is "
                f"{_format(kept, step)}. Set source.step, or thin it out in `source.prepare`."
            )
        gaps = ratios > 1.5
        if kept.clock and (months := _months(kept, step)):
            # The median month has 31 days, which would count too few in a gap of years.
            ratios = differences / (kept.clock.year_seconds * kept.clock.per_second / 12 * months)
        steps = np.concatenate([[0], np.cumsum(np.where(gaps, np.rint(ratios).clip(2), 1))])
        breaks = gaps | changed | (np.diff(np.cumsum(absent)[rows]) > 0)
        stretches = np.concatenate([[0], np.flatnonzero(breaks) + 1, [len(rows)]])
        inside = slice(rows[0], rows[-1]) if axis.dim in config.select else slice(None)
        left_out = Counter(no_time=int(absent[inside].sum()), duplicate=len(wanted) - len(rows))
        return cls(
            kept,
            rows,
            step,
            steps.astype(np.int64),
            stretches,
            left_out,
            warnings,
            bool(changed.any()),
        )

    def __len__(self) -> int:
        return len(self.axis)

    @functools.cached_property
    def _is_fractional(self) -> bool:
        if self.counts_positions:
            return True
        values = self.axis.values
        return _is_float(self.axis) and bool(((values % 1 != 0) | (np.abs(values) > 2**62)).any())

    @property
    def kind(self) -> str:
        """What `times` are: date, number or position."""
        return "position" if self._is_fractional else self.axis.kind

    @functools.cached_property
    def times(self) -> Ints:
        """The `_time` of each row."""
        return self.source_rows if self._is_fractional else self.axis.values.astype(np.int64)

    @property
    def is_monthly(self) -> bool:
        return bool(self.months)

    @functools.cached_property
    def is_even(self) -> bool:
        """Whether neighbours are exactly one step apart: no months, and no jitter."""
        inside = np.delete(np.diff(self.axis.values), self.stretches[1:-1] - 1)
        is_whole = self.step.denominator == 1 and not self._is_fractional and not self.is_monthly
        return is_whole and bool((inside == int(self.step)).all())

    @property
    def months(self) -> int:
        """How many calendar months the step is, or 0."""
        return _months(self.axis, self.step)

    def format_step(self) -> str:
        return _format(self.axis, self.step)

    def describe_step(self) -> str:
        """For people, who think of 732h as a month."""
        months = _months(self.axis, self.step)
        return counted(int(months), "month") if months else self.format_step()

    def to_steps(self, value: int | str, where: str) -> int:
        """A config's count of steps, which may be a duration."""
        if isinstance(value, int):
            return value
        duration = Duration.parse(value)
        months = _months(self.axis, self.step)
        if duration.in_months:
            steps = duration.amount / months if months else None
        else:
            steps = _in_units(self.axis, value, where) / self.step
        # A step read from floats is only near the decimal that it stands for.
        slack = 1e-4 if _is_float(self.axis) else 0
        if steps is None or abs(steps - round(steps)) > slack * abs(steps):
            if steps is not None and not months and (mean := self.jittered_step()):
                near = float(steps * self.step) / mean
                if round(near) and abs(near - round(near)) <= 0.05:
                    return round(near)
            raise ShardmillError(
                f"{where}: {value} is not a whole number of steps; the source's step is "
                f"{self.format_step()}. Give a multiple of it, or set source.step if that is wrong."
            )
        return round(steps)

    def jittered_step(self) -> float | None:
        """The mean step of a clock that wobbles: jitter moves the median, but cancels here."""
        differences = np.diff(self.axis.values.astype(np.float64))[np.diff(self.steps) == 1]
        return float(differences.mean()) if len(differences) and np.ptp(differences) else None

    def row_at(self, label: int | float | str, where: str) -> int:
        """The row of a date, or of a position."""
        text = str(label)
        is_compact = text.isdigit() and len(text) in (6, 8, 10, 12) and int(text) >= len(self)
        is_date = is_compact or (isinstance(label, str) and not text.isdigit())
        if not (self.axis.clock and is_date):
            if not text.isdigit() or int(label) >= len(self):
                hint = " Write a date as 2020-01-31." if self.axis.clock else ""
                raise ShardmillError(
                    f"{where}: {label} is no position in the source, which has {len(self):,} "
                    f"steps from position 0.{hint}"
                )
            return int(label)
        start, stop = self.axis.clock.period(label, where)
        first, last = self.axis.values.searchsorted([-(-start // 1), -(-stop // 1)])
        # A daily mean is often stamped at noon, and a monthly one in the middle of its month.
        only_step = last - first == 1 and stop - start <= self.step * 3 / 2
        if only_step or (last > first and int(self.axis.values[first]) == start):
            return int(first)
        raise ShardmillError(
            f"{where}: the source has no step at {label}. "
            f"A near one is {self.axis.format(min(first, len(self) - 1))}."
        )


def _is_float(axis: Axis) -> bool:
    return axis.values.dtype.kind == "f"


def _unit(axis: Axis) -> Fraction | None:
    """The seconds in one unit of the axis."""
    return Fraction(1, axis.clock.per_second) if axis.clock else unit_seconds(axis.units)


def _format(axis: Axis, step: Fraction) -> str:
    unit = _unit(axis)
    return format_seconds(step * unit) if unit else f"{float(step):g}"


def _months(axis: Axis, step: Fraction) -> int:
    return axis.clock.months_in(step) if axis.clock else 0


def _in_units(axis: Axis, text: str, where: str) -> Fraction:
    duration, unit = Duration.parse(text), _unit(axis)
    if duration.in_months and axis.clock:
        return duration.amount * axis.clock.year_seconds * axis.clock.per_second / 12
    if unit is None or duration.in_months:
        raise ShardmillError(
            f"{where}: {text} is a duration, but `{axis.dim}` has neither dates nor a unit of "
            "time. Give a plain number."
        )
    return duration.amount / unit


def step_in_units(axis: Axis, given: float | str, where: str) -> Fraction:
    if isinstance(given, str):
        return _in_units(axis, given, where)
    if axis.clock:
        raise ShardmillError(f"{where}: {given:g} has no unit. Write a duration: 6h, 1D.")
    return Fraction(str(given))


def _step(axis: Axis, differences: np.ndarray, config: model.Source) -> Fraction:
    if config.step is not None:
        return step_in_units(axis, config.step, "source.step")
    if not len(differences):
        return Fraction(1)
    if config.forecast:  # centres add runs over the years, and archives lose some
        return Fraction(differences.min().item())
    # The lower of two middle values: their mean could be so long that it hides a gap.
    return Fraction(np.quantile(differences, 0.5, method="lower").item())
