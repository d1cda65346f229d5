"""Which rows of each joined source a split has to do with."""

import numpy as np

from shardmill.arithmetic.alignment import Alignment
from shardmill.planning.matching import alignment_of
from shardmill.planning.ranges import Range, merged
from shardmill.planning.splits import SplitPlan
from shardmill.sources.catalog import Catalog

# Steps of the main source. `frames` stores this much beyond its ends, for other windows.
_MARGIN = 256


def joined_ranges(split: SplitPlan, catalog: Catalog, name: str, purpose: str) -> list[Range]:
    """The rows to `count` in the statistics, to `read`, or to `store`."""
    link, alignment = catalog.links[name], alignment_of(catalog.links, name)
    parts = split.windows[0].joined.get(name, [])
    slack = max(round(alignment.step), int(alignment.steps.after.max())) - 1
    found, among = [], range(catalog.sources[name].series_count)
    for own in split.ranges[0]:
        first, last = alignment.references[[own.start, own.stop - 1]].tolist()
        low, high = own.joined[name]
        start, stop = first - slack, last + slack
        for part in parts:
            ahead = alignment.lengths(part.offsets).max() * (part.offsets.dtype.kind == "f")
            start = min(start, _earliest(alignment, own.start, part.offsets) - slack)
            stop = max(stop, last + int(ahead) + slack)
            if part.warm_up and purpose != "count":
                low = min(low, start)
        margin = _MARGIN * alignment.step * (purpose == "store")
        rows = _rows(alignment, max(start - margin, low), min(stop + margin, high), purpose)
        series = np.unique(link.series[own.numbers])
        found += [Range(*rows, series, among)] * (rows[0] < rows[1])
    return merged(found)


def _earliest(alignment: Alignment, row: int, offsets: np.ndarray) -> int:
    if offsets.dtype.kind == "i":
        return int(alignment.references[max(row + min(offsets.min(), 0), 0)])
    return int(alignment.references[row] + alignment.lengths(offsets).min())


def _rows(alignment: Alignment, start: float, stop: float, purpose: str) -> tuple[int, int]:
    """Of a forecast: whole runs. One counts only if all its valid times do, unless none does."""
    times = alignment.steps.times
    if (issued := alignment.issued) is None:
        return int(times.searchsorted(int(start))), int(times.searchsorted(int(stop), "right"))
    for early, late in [(times[0], times[-1])] * (purpose == "count") + [(times[-1], times[0])]:
        first, last = (
            issued.searchsorted(int(start) - early),
            issued.searchsorted(int(stop) - late, "right"),
        )
        if first < last:
            break
    return int(first) * len(times), int(last) * len(times)
