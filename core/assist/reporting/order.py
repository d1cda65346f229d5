"""Stored position against time, which shows the shuffle and the segments."""

import dataclasses

import numpy as np

from shardmill.assist.reporting.places import Places
from shardmill.assist.reporting.plots import Path, Plot, Scale, scatter
from shardmill.assist.reporting.starts import has_trajectories, timeline_of
from shardmill.assist.reporting.time_scales import time_scale

_DOTS, _MOST_RULES, _ASPECT = 2000, 60, 1.5


@dataclasses.dataclass(frozen=True)
class Order:
    plot: Plot
    dots: int
    correlation: float | None  # of position and time, if both vary


def order_of(places: Places, colour: str) -> Order:
    reader, count, ranks = places.reader, len(places.reader), places.fair
    if places.is_exact:
        ranks = np.random.default_rng(0).choice(count, min(count, _DOTS), replace=False)
    starts, positions = places.starts_at(ranks), reader.in_time_order(ranks)
    ends = [int(places.starts.min()), int(places.starts.max())]
    ends = [min(ends[0], starts.min()), max(ends[1], starts.max())]
    x = Scale.of(ends, "steps from the start of each trajectory", 0.02, whole=True)
    if not has_trajectories(reader.version):
        timeline = timeline_of(reader.version)
        first, last = timeline.steps.searchsorted(ends).tolist()
        x = time_scale(timeline, first, last, x.low, x.high)
    y = Scale.of([0, count - 1], "stored position", 0.02, whole=True)
    inner = np.unique(places.bounds)[1:-1]
    heights = 1000 * (1 - y.share(inner[: len(inner) * (len(inner) <= _MOST_RULES)] - 0.5))
    rules = Path("".join(f"M0 {height:.1f}H1000" for height in heights), "#1c2430", "rule")
    image = scatter(x.share(starts), y.share(positions), colour, _ASPECT)
    varies = len(ranks) > 2 and np.ptp(starts)
    correlation = float(np.corrcoef(starts, positions)[0, 1]) if varies else None
    return Order(Plot("", x, y, _ASPECT, image, (rules,)), len(ranks), correlation)
