"""A stored dataset's time axes, and the starts that its config asked for, without the source."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import xarray

from shardmill.arithmetic.runs import Runs
from shardmill.basics.calendars import DAY, unit_seconds
from shardmill.config import model
from shardmill.planning.ranges import Range
from shardmill.planning.windows import Names, resolve_windows
from shardmill.reading.labelled import times_after
from shardmill.reading.shards import SplitReader, StoredVersion
from shardmill.sources.axis import Axis, Flags
from shardmill.sources.timeline import Timeline
from shardmill.store.ragged import Ragged


def has_trajectories(stored: StoredVersion) -> bool:
    return isinstance(stored.static.named("steps"), Ragged)


def all_steps(stored: StoredVersion) -> np.ndarray:
    """The step of each row, with trajectories end to end."""
    steps = stored.static.named("steps")
    return np.asarray(steps.values if has_trajectories(stored) else steps)


@functools.lru_cache(maxsize=2)  # a long axis takes a while to decode
def timeline_of(stored: StoredVersion, series: int = 0) -> Timeline:
    """It lacks only the breaks at rows that had no time and left no gap."""
    static, time = stored.static, stored.manifest.time
    times, steps = static.times(series), static.named("steps")
    steps = steps[series] if has_trajectories(stored) else steps
    labels = {}
    if own := static.ragged.get(time.dim):
        labels[time.dim] = (own.dims, own.values[series], own.attrs)
    elif shared := static.layout["variables"].get(time.dim):
        labels[time.dim] = (shared["dims"], static.arrays[shared["array"]], shared["attrs"])
    axis = Axis(time.dim, "position", times)
    if labels and labels[time.dim][1].shape == times.shape:
        axis = Axis.of(xarray.Dataset(coords=xarray.Coordinates(labels, {})), time.dim)
    stretches = np.r_[0, np.flatnonzero(np.diff(steps) > 1) + 1, len(steps)]
    return Timeline(axis, times, Fraction(time.step), steps, stretches, Counter())


def format_row(timeline: Timeline, row: int) -> str:
    """The exact time of a row."""
    axis = timeline.axis
    if axis.clock:
        day, _, time = axis.format(row).partition("T")
        seconds = timeline.step / axis.clock.per_second
        time = time or "00:00:00" * (seconds < DAY)
        return f"{day} {time.removesuffix(':00') if seconds >= 60 else time}".strip()
    if axis.kind == "position":
        return f"step {axis.values[row]}"
    return f"{axis.format(row)} {axis.units}".strip()


def timeline_at(timeline: Timeline, row: int, offsets: Sequence[float]) -> Timeline:
    """Of lengths of time from a row, which may lie off the axis. Its `steps` are the offsets."""
    steps, axis = np.unique(offsets), timeline.axis
    values = times_after(axis.values[row], steps, float(timeline.step))
    digits = 0 if axis.clock else 9 - int(np.log10(float(timeline.step)))
    values = values.round(digits).astype(np.int64 if axis.clock else values.dtype)
    step = timeline.step * Fraction(np.diff(steps).min(initial=1))
    axis = dataclasses.replace(axis, values=values)
    return dataclasses.replace(timeline, axis=axis, steps=steps, step=step)


def format_length(timeline: Timeline, steps: float) -> str:
    length = Fraction(steps * float(timeline.step)).limit_denominator(1000)
    length = length if timeline.axis.clock else Fraction(steps) * timeline.step
    return dataclasses.replace(timeline, step=length).format_step() if steps else "0"


def _names(stored: StoredVersion) -> Names:
    """Enough to tell which parts need rows of the main source."""
    joined, static = stored.manifest.joined_variables, stored.static.layout["variables"]
    timed = dict.fromkeys(stored.static.layout["variable_attrs"], "")
    timed |= {name: source for source, names in joined.items() for name in names}
    timed = {name: source for name, source in timed.items() if name not in static}
    return Names(timed, list(static), dict.fromkeys(joined, 1))


def _inside(stored: StoredVersion, axis: Axis, bounds: model.Range) -> Flags:
    """A forecast's run is in a range only if all its valid times are."""
    forecast = stored.manifest.config["source"].get("forecast")
    if forecast is None or not axis.clock:
        return axis.between(bounds, "splits")
    [leads] = (
        stored.static.arrays[x["array"]] * float(unit * axis.clock.per_second)
        for name, x in stored.static.layout["variables"].items()
        if name == forecast.get("lead", name) and x["coordinate"] and len(x["dims"]) == 1
        if (unit := unit_seconds(str(x["attrs"].get("units", ""))))
    )
    first, last = (
        dataclasses.replace(axis, values=axis.values + round(x)).between(bounds, "splits")
        for x in (leads.min(), leads.max())
    )
    return first & last


def _split_config(reader: SplitReader) -> tuple[model.Split, model.Window]:
    config = reader.version.manifest.config
    split = model.Split.model_validate(config["splits"].get(reader.name, {}))
    return split, model.Window.model_validate(config["window"]).updated(
        split.window or model.Window()
    )


def shift_of(reader: SplitReader) -> int:
    """The steps between a split's starts. No two are closer than 1, whatever the config says."""
    timeline = timeline_of(reader.version)
    try:
        window = _split_config(reader)[1]
        return 1 if window.size == "all" else timeline.to_steps(window.shift or 1, "window.shift")
    except ValueError:
        return 1


@dataclasses.dataclass(frozen=True)
class Starts:
    """In steps, with runs for every range of every trajectory. Those may overlap."""

    asked: Runs
    whole: Runs  # those whose span passes no edge and meets no gap
    lanes: int  # the series and patches that have each


def starts_of(reader: SplitReader, members: Sequence[int]) -> Starts | None:
    """Planned again from the stored config and times, if that gives the manifest's counts.

    It does not where the source's files decided, as for a split with a `path`.
    """
    entry, asked, whole, left_out = reader.entry, [], [], Counter[str]()
    stored = reader.version
    try:
        split, config = _split_config(reader)
        names, bounds = _names(stored), split.all_ranges()
        if not stored.manifest.joined_variables:  # ops may have left no trace of a variable
            parts = (config.parts or {}).items()
            plain = {k: x.model_copy(update={"variables": None}) for k, x in parts}
            config, names = config.model_copy(update={"parts": plain or None}), Names({"": ""})
        timelines = [timeline_of(stored, member) for member in members]
        ranges = {}
        for number, timeline in enumerate(timelines):
            rows = Runs.joined(Runs.where(_inside(stored, timeline.axis, x)) for x in bounds)
            ends = zip(rows.first.tolist(), rows.stop.tolist(), strict=True)
            ranges[number] = [Range.of(start, stop, np.ones(1, bool)) for start, stop in ends]
        windows = resolve_windows(config, timelines, ranges, names, "window")
    except (ValueError, LookupError):
        return None
    for number, timeline in enumerate(timelines):
        window, steps = windows[number], timeline.steps
        for each in ranges[number]:
            runs, reasons = window.starts(timeline, each.start, each.stop)
            left_out += Counter(reasons)
            whole.append(Runs(steps[runs.first], runs.count, runs.step))
            if window.at is None:
                count = len(runs) + sum(reasons.values())
                asked.append(Runs(steps[each.start] + window.offset, count, runs.step))
            else:
                own = np.sort(window.at[(window.at >= each.start) & (window.at < each.stop)])
                asked.append(Runs(steps[own], np.ones_like(own)))
    lanes, rest = divmod(entry.examples + sum(entry.left_out.values()), sum(map(len, asked)) or 1)
    if has_trajectories(reader.version):
        rest += lanes != reader.version.manifest.patches.count
    elif any(each.get("path") for each in reader.version.manifest.config["splits"].values()):
        return None
    edge, gap = (entry.left_out.get(x, 0) - lanes * left_out[x] for x in ("edge", "gap"))
    # A joined source's steps may pass a range's edge where the main one's do not.
    agrees = not gap and (edge >= 0 if stored.manifest.joined_variables else not edge)
    is_alike = all(each.series == bounds[0].series for each in bounds)
    if rest or not (agrees and is_alike):
        return None
    return Starts(Runs.joined(asked), Runs.joined(whole), lanes)
