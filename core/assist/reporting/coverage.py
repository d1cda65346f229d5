"""Which steps the source had, and where each split's examples start and are stored."""

import dataclasses

import numpy as np

from shardmill.assist.reporting.places import Places
from shardmill.assist.reporting.plots import Path, Plot, Scale, bars, scatter
from shardmill.assist.reporting.starts import (
    all_steps,
    format_row,
    has_trajectories,
    starts_of,
    timeline_at,
    timeline_of,
)
from shardmill.assist.reporting.time_scales import time_scale
from shardmill.reading.shards import StoredVersion
from shardmill.store.schema import are_rows

SOURCE, UNFIT, DROPPED = "#8792a2", "#e69f00", "#d1361b"
_BINS, _ROUGH_BINS = 500, 50
_MOST_TRAJECTORIES = 1000  # to plan again
_LISTED_GAPS = 10
_DOTS, _MOST_RULES, _ASPECT = 2000, 60, 1.5


@dataclasses.dataclass(frozen=True)
class Band:
    paths: list[Path]
    marks: list[Path]  # under it, where anything is left out, however little
    is_exact: bool = True
    is_located: bool = True  # whether the starts left out are drawn
    extent: str = ""
    has_dropped: bool = False


@dataclasses.dataclass(frozen=True)
class Gap:
    after: str
    before: str
    steps: int
    trajectory: str


@dataclasses.dataclass(frozen=True)
class Order:
    plot: Plot
    dots: int
    correlation: float | None  # of position and time, if both vary


def _scale_of(stored: StoredVersion, ends: list[int], margin: float = 0) -> Scale:
    if has_trajectories(stored):
        return Scale.of(ends, "steps from the start of each trajectory", margin, whole=True)
    return time_scale(timeline_of(stored), ends, margin)


def step_scale(stored: StoredVersion) -> Scale:
    """Over all the steps of the source, those in gaps included."""
    steps = all_steps(stored)
    return _scale_of(stored, [steps.min(), steps.max() + 1])


def _edges(scale: Scale, bins: int, shift: int = 1) -> np.ndarray:
    """Bins of whole steps, and of whole shifts where those are shorter, so no comb appears."""
    width = np.ceil((scale.high - scale.low) / bins)
    width = width if shift > 4 * width else np.ceil(width / shift) * shift
    return np.r_[np.arange(scale.low, scale.high, width), scale.high]


def _density(
    first: np.ndarray, end: np.ndarray, counts: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """For each bin, the count per step, where each count is spread from its first to its end."""
    knots, slopes = np.r_[edges, first, end], counts / np.maximum(end - first, 1e-9)
    order = np.argsort(knots, kind="stable")
    rates = np.cumsum(np.r_[np.zeros(len(edges)), slopes, -slopes][order])
    totals = np.empty(len(knots))
    totals[order] = np.r_[0, np.cumsum(rates[:-1] * np.diff(knots[order]))]
    return np.asarray(np.diff(totals[: len(edges)]) / np.diff(edges))


def source_band(stored: StoredVersion, scale: Scale) -> Band:
    steps, edges = all_steps(stored), _edges(scale, _BINS)
    present = np.histogram(steps, edges)[0] / np.diff(edges)
    rows = np.flatnonzero(np.diff(steps) > 1)
    absent = _density(steps[rows] + 1, steps[rows + 1], steps[rows + 1] - steps[rows] - 1, edges)
    x = scale.share(edges)
    marks = [bars(x, (absent * np.diff(edges) > 0.01) * 1.0, UNFIT, "mark")] * bool(len(rows))
    return Band([bars(x, present / present.max(), SOURCE)], marks)


def gaps_of(stored: StoredVersion) -> tuple[int, int, list[Gap]]:
    """How many there are, their steps, and the longest."""
    absent = np.diff(all_steps(stored)) - 1
    rows, listed = np.flatnonzero(absent > 0), []
    for row in np.sort(rows[np.argsort(-absent[rows], kind="stable")[:_LISTED_GAPS]]).tolist():
        series, own, name = 0, row, ""
        if has_trajectories(stored):
            firsts = stored.static.named("steps").starts
            series = int(firsts.searchsorted(row, "right")) - 1
            labels = stored.static.layout["variables"][stored.manifest.series_dim]
            own, name = row - firsts[series], str(stored.static.arrays[labels["array"]][series])
        timeline = timeline_of(stored, series)
        ends = format_row(timeline, own), format_row(timeline, own + 1)
        listed.append(Gap(*ends, int(absent[row]), name))
    return len(rows), int(absent[rows].sum()), listed


def split_band(places: Places, scale: Scale, colour: str) -> Band:
    reader, shift, stored = places.reader, places.shift, places.reader.version
    members = np.unique(places.series).tolist() if has_trajectories(stored) else [0]
    if has_trajectories(stored) and len(stored.manifest.splits) == 1:  # also those without example
        members = list(range(len(stored.static.named("steps"))))
    starts = starts_of(reader, members) if len(members) <= _MOST_TRAJECTORIES else None
    is_planned = bool(starts and len(starts.whole) * starts.lanes == len(reader))
    is_exact = is_planned or places.is_exact
    edges = _edges(scale, _BINS if is_exact else _ROUGH_BINS, shift)
    x, kept = scale.share(edges), _density(*places.spans(), edges)
    first, last = places.starts.min(), places.starts.max()
    if starts and is_planned:
        first, last = starts.whole.first.min(), starts.whole.stop.max() - 1
    extent = _extent(places, int(first), int(last))
    if starts is None:
        is_located = not any(reader.entry.left_out.values())
        return Band([bars(x, kept / kept.max(), colour)], [], is_exact, is_located, extent)
    asked, fit = (
        starts.lanes * _density(runs.first, runs.first + runs.count * shift, runs.count, edges)
        for runs in (starts.asked, starts.whole)
    )
    kept = fit if is_planned else np.minimum(kept, fit)
    layers = ((asked, UNFIT), (fit, DROPPED), (kept, colour))
    paths = [bars(x, density / asked.max(), own) for density, own in layers]
    lacking = [*[(fit - kept, DROPPED)] * is_exact, (asked - fit, UNFIT)]
    marks = [bars(x, (n * np.diff(edges) > 0.01) * 1.0, own, "mark") for n, own in lacking]
    return Band(paths, marks, is_exact, True, extent, not is_planned)


def _extent(places: Places, first: int, last: int) -> str:
    """From the first step of the earliest window to the last step of the latest."""
    stored, features = places.reader.version, places.reader.entry.features
    offsets = [offset for each in features.values() for offset in each.offsets or ()]
    if has_trajectories(stored) or not offsets:
        return ""
    timeline = timeline_of(stored)

    def at(start: int, offset: float) -> str:
        if are_rows((offset,)):
            row = int(timeline.steps.searchsorted(start + offset))
            return format_row(timeline, min(row, len(timeline) - 1))
        row = int(timeline.steps.searchsorted(start))
        return format_row(timeline_at(timeline, row, [offset]), 0)

    split = stored.manifest.config["splits"][places.reader.name]
    parts = split.get("window", {}).get("parts") or stored.manifest.config["window"].get("parts")
    ranges = len(split.get("ranges", ()))
    warms_up = min(offsets) < 0 and any(x.get("warm_up") for x in (parts or {}).values())
    return (
        f"{at(first, min(offsets))} to {at(last, max(offsets))}"
        + f", in {ranges:,} ranges" * (ranges > 1)
        + ", with the warm-up" * warms_up
    )


def order_of(places: Places, colour: str) -> Order:
    """Stored position against time, which shows the shuffle and the segments."""
    reader, count, ranks = places.reader, len(places.reader), places.fair
    if places.is_exact:
        ranks = np.random.default_rng(0).choice(count, min(count, _DOTS), replace=False)
    starts, positions = places.starts_at(ranks), reader.in_time_order(ranks)
    known = np.r_[places.starts, starts]
    x = _scale_of(reader.version, [known.min(), known.max()], 0.02)
    y = Scale.of([0, count - 1], "stored position", 0.02, whole=True)
    inner = np.unique(places.bounds)[1:-1]
    heights = 1000 * (1 - y.share(inner[: len(inner) * (len(inner) <= _MOST_RULES)] - 0.5))
    rules = Path("".join(f"M0 {height:.1f}H1000" for height in heights), "#1c2430", "rule")
    image = scatter(x.share(starts), y.share(positions), colour, _ASPECT)
    varies = len(ranks) > 2 and np.ptp(starts)
    correlation = float(np.corrcoef(starts, positions)[0, 1]) if varies else None
    return Order(Plot("", x, y, _ASPECT, image, (rules,)), len(ranks), correlation)
