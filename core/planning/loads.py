"""What a joined source adds to a block of the main one."""

import dataclasses
import math

import numpy as np

from shardmill.planning.matching import alignment_of
from shardmill.planning.splits import SplitPlan
from shardmill.sources.catalog import Catalog
from shardmill.sources.lazy import chunks_of


@dataclasses.dataclass(frozen=True)
class Load:
    """Lengths are in steps of the main source."""

    rows: float  # of its own, for each step
    step_bytes: float  # for each step, of one of its series
    box_bytes: float
    series: int
    span: int
    chunk: int
    is_shared: bool  # lanes anywhere in the main source may lie in one of its chunks

    def nbytes(self, series: int, lanes: int) -> float:
        """For each step of a block with so many of the main source's series, and lanes."""
        return min(min(series, self.series) * self.step_bytes, lanes * self.box_bytes)


def loads_of(split: SplitPlan, catalog: Catalog) -> dict[str, Load]:
    window, loads = next(iter(split.windows.values())), {}
    for name, parts in window.joined.items():
        member, link = catalog.sources[name].first, catalog.links[name]
        alignment = alignment_of(catalog.links, name)
        rows, period = alignment.step / alignment.own_step, alignment.own_step
        if alignment.issued is not None:
            period = float(np.diff(alignment.issued).min(initial=2**62))
            rows = len(alignment.steps.times) * alignment.step / period
        offsets = np.concatenate([part.offsets for part in parts])
        read = min(rows, 2 * len(offsets) / window.shift if window.at is None else rows)
        own = {x: member.variables[x] for part in parts for x in part.variables}
        box = sum(
            math.prod(filter(None, catalog.step_shape(x).values())) * y.dtype.itemsize
            for x, y in own.items()
        )
        whole = sum(
            math.prod(member.step_sizes(x).values()) * y.dtype.itemsize for x, y in own.items()
        )
        chunks = [chunks_of(each) for each in own.values()]
        has_order = all(
            isinstance(member.view.indexers.get(x, slice(0)), slice) for x in member.series_dims
        )
        by_chunk = max(
            (each.get(dim, 1) for each in chunks for dim in member.series_dims), default=1
        )
        is_at_sites = len(link.box) > 1 or by_chunk >= member.series_count > 1
        span = min(np.ptp(offsets) + period / alignment.step, len(alignment.references))
        loads[name] = Load(
            rows=rows,
            step_bytes=read * whole,
            box_bytes=read * box,
            series=member.series_count,
            span=math.ceil(span),
            chunk=math.ceil(max(each[member.dim] for each in chunks) / rows),
            is_shared=is_at_sites or (by_chunk > 1 and not has_order),
        )
    return loads
