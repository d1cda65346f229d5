"""Missing values: telling them from the permanent mask, and acting on `missing`.

A cell of the permanent mask is NaN at every step. So a step holds a missing value exactly when
it has more NaN cells than the mask, and one pass that counts them per step finds both.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Self

import numpy as np
import xarray

from shardmill.arithmetic.patches import Patches
from shardmill.arithmetic.runs import Ints, Runs
from shardmill.basics.errors import ShardmillError
from shardmill.sources.axis import Flags
from shardmill.sources.catalog import Catalog
from shardmill.store.history import Digest
from shardmill.store.ragged import Ragged
from shardmill.store.statistics import Statistics, or_pooled

_NO_RUNS = np.zeros((0, 4), np.int64)
Mask = tuple[int, np.ndarray]  # the cells of a step, and a packed bit for each that is masked
Masks = dict[tuple[str, int], Mask]  # by variable and region


@dataclasses.dataclass(frozen=True)
class NaNs:
    """Where one variable is NaN, in some steps of a source."""

    always: np.ndarray | None = None  # packed bits: the cells that are NaN in each of the steps
    size: int = 0  # the cells of a step, or 0 where trajectories differ in that
    steps: int = 0
    values: int = 0  # over the steps
    cells: int = 0  # those of them that are NaN
    runs: np.ndarray = dataclasses.field(default_factory=lambda: _NO_RUNS)  # see `find`

    @classmethod
    def find(
        cls,
        values: np.ndarray,
        counted: Flags,
        series: Ints,
        first_row: int,
        mask: Mask | None = None,
    ) -> Self:
        """`values` is `[series, rows, ...]`, and only its `counted` steps add to the totals.

        A run is (series, first row, end row, NaN cells in each of those rows).
        With `mask`, the permanent mask is settled, and its cells do not count.
        """
        size, steps = math.prod(values.shape[2:]), int(counted.sum())
        if values.dtype.kind not in "fc" or not values.size or not np.isnan(values.min()):
            return cls(None, size, steps, size * steps)
        flags = np.isnan(values).reshape(*counted.shape, -1)
        if mask and mask[0] == size:
            flags &= ~np.unpackbits(mask[1], count=size).view(bool)
        always = flags.all(axis=(0, 1)) & (mask is None)
        counts = np.count_nonzero(flags, axis=2) * counted
        lane, edge = np.nonzero(np.diff(counts, axis=1, prepend=-1, append=-1))
        within = lane[1:] == lane[:-1]
        lane, start, stop = lane[:-1][within], edge[:-1][within], edge[1:][within]
        runs = np.stack([series[lane], start + first_row, stop + first_row, counts[lane, start]], 1)
        packed = np.packbits(always) if always.any() else None
        return cls(packed, size, steps, size * steps, int(counts.sum()), runs[runs[:, 3] > 0])

    @classmethod
    def merged(cls, parts: Iterable["NaNs"]) -> Self:
        parts = list(parts)
        size = parts[0].size if len({part.size for part in parts}) == 1 else 0
        masks = [part.always for part in parts if part.always is not None]
        always = np.bitwise_and.reduce(masks) if size and len(masks) == len(parts) else None
        steps, values, cells = np.sum([(x.steps, x.values, x.cells) for x in parts], 0).tolist()
        return cls(always, size, steps, values, cells, np.concatenate([x.runs for x in parts]))

    @property
    def always_cells(self) -> int:
        return 0 if self.always is None else int(np.bitwise_count(self.always).sum())

    def totals(self) -> Self:
        return dataclasses.replace(self, runs=_NO_RUNS)


# By variable and region. A region is a patch, a slab of a step, or 0 for the whole step.
Found = dict[tuple[str, int], NaNs]


def in_boxes(
    name: str,
    values: np.ndarray,
    cut: Callable[[int], np.ndarray],
    boxes: Ints,
    series: Ints,
    first_row: int,
    masks: Masks | None,
    counted: Flags,
) -> Found:
    """Of a joined source's `[series, rows, ...]`, of which `cut` gives a box."""
    found = Found()
    has_nan = values.dtype.kind in "fc" and np.isnan(values.min(initial=0))
    for box in boxes.tolist():
        found[name, box] = (
            NaNs.find(cut(box), counted, series, first_row, mask_of(masks, name, box))
            if has_nan or not found
            else found[name, boxes[0]]
        )
    return found


def merged(parts: Iterable[Found]) -> Found:
    lists: dict[tuple[str, int], list[NaNs]] = {}
    for part in parts:
        for key, nans in part.items():
            lists.setdefault(key, []).append(nans)
    return {key: NaNs.merged(own) for key, own in lists.items()}


def _with_masks(found: Found) -> Iterator[tuple[str, list[tuple[int, NaNs, int]]]]:
    """For each variable: its regions, each with its NaNs and the cells of its permanent mask."""
    regions: dict[str, dict[int, NaNs]] = {}
    for (name, region), nans in found.items():
        regions.setdefault(name, {})[region] = nans
    for name, own in regions.items():
        has_mask = any(x.cells < x.values for x in own.values())  # not without any value at all
        yield name, [(region, x, x.always_cells * has_mask) for region, x in own.items()]


@dataclasses.dataclass(frozen=True)
class Holes:
    """Where one variable has missing values."""

    runs: Ints  # a row for each: series, first row, end row, patch
    masked: Ints  # the patches that lie wholly inside the permanent mask
    is_empty: bool = False  # it has no value at all


@dataclasses.dataclass(frozen=True)
class Known:
    """What an earlier build has found, and this one keeps."""

    masks: Masks
    holes: dict[str, Holes]
    clean: list[Runs]  # for each member, the rows that were surveyed and are as they were
    digests: list[Digest]  # of that survey


def mask_of(settled: Masks | None, name: str, region: int) -> Mask | None:
    """None while the masks are yet to be found."""
    return None if settled is None else settled.get((name, region), (0, np.zeros(0, np.uint8)))


def find_masks(found: Found) -> Masks:
    return {
        (name, region): (nans.size, nans.always)
        for name, regions in _with_masks(found)
        for region, nans, masked in regions
        if masked and nans.always is not None
    }


def find_holes(found: Found) -> dict[str, Holes]:
    holes = {}
    for name, regions in _with_masks(found):
        runs = [
            np.insert(nans.runs[nans.runs[:, 3] > masked, :3], 3, patch, axis=1)
            for patch, nans, masked in regions
        ]
        inside = [patch for patch, nans, masked in regions if 0 < nans.size == masked]
        is_empty = all(nans.cells == nans.values for _, nans, _ in regions)
        holes[name] = Holes(np.concatenate(runs), np.array(inside, np.int64), is_empty)
    return holes


def static_nans(catalog: Catalog, patches: Patches) -> Found:
    """For the static variables of each series. A run covers its whole series."""
    found, rows = {}, max(map(len, catalog.timelines))
    counted = np.ones((catalog.series_count, 1), bool)
    for link in catalog.links.values():  # no example holds what stands in for an unmatched series
        counted[:, 0] &= link.has_series
    for name, values in catalog.static.per_series.items():
        numbers, dims = np.arange(len(values)), list(catalog.step_shape(name))
        groups = (
            [(values[number][None], numbers[number : number + 1]) for number in numbers]
            if isinstance(values, Ragged)
            else [(values, numbers)]
        )
        for patch in range(patches.count if values.dtype.kind in "fc" else 1):
            cut = ((patches.cut(x, dims, patch, outside="nothing"), own) for x, own in groups)
            found[name, patch] = NaNs.merged(
                NaNs.find(x[:, None], counted[series], series, 0) for x, series in cut
            )
            found[name, patch].runs[:, 2] = rows
    return found


def count_missing(found: Found, masks: Masks | None = None) -> dict[str, tuple[int, int]]:
    """For each variable, its missing values and all its values. `masks` are by default its own."""
    counts: dict[str, tuple[int, int]] = {}
    masks = find_masks(found) if masks is None else masks
    for (name, region), nans in found.items():
        masked = (
            int(np.bitwise_count(masks[name, region][1]).sum()) if (name, region) in masks else 0
        )
        missing, total = counts.get(name, (0, 0))
        counts[name] = missing + nans.cells - masked * nans.steps, total + nans.values
    return counts


def describe_kept(counts: dict[str, tuple[int, int]]) -> Iterator[str]:
    for name, (missing, total) in counts.items():
        if missing:
            yield (
                f"`{name}` has {missing:,} missing values (NaN) of {total:,}, and "
                "they are written as they are. Set `missing` to drop, fill or fail to change that."
            )


def _fillable(catalog: Catalog) -> list[str]:
    variables = catalog.first.dataset.variables
    return [name for name in catalog.data_names if variables[name].dtype.kind == "f"]


def fills_by_number(fill: float, catalog: Catalog) -> dict[str, np.ndarray]:
    for name in _fillable(catalog):
        if abs(fill) > float(np.finfo(dtype := catalog.first.dataset[name].dtype).max):
            raise ShardmillError(f"missing.fill: {fill:g} does not fit `{name}`, a {dtype}.")
    return dict.fromkeys(_fillable(catalog), np.array(fill))


def fills_by_mean(statistics: Statistics, catalog: Catalog) -> dict[str, np.ndarray]:
    """Each broadcasts against a step, after a first axis of series if the means are per series."""
    fills = {}
    for name in _fillable(catalog):
        figures = statistics.values.get(name)
        if figures is None or not figures["count"].any():
            raise ShardmillError(
                f"missing.fill: `{name}` has no value in the split `{statistics.split}`, and so no "
                "mean. Fill with a number, or leave the variable out."
            )
        # A level that is all NaN, such as one below the sea floor, takes the variable's mean.
        overall = np.average(
            np.nan_to_num(figures["mean"]).ravel(), weights=figures["count"].ravel()
        )
        dims, sizes = statistics.dims[name], catalog.first.step_sizes(name)
        own = or_pooled(figures, "mean") if dims[:1] == [catalog.series_dim] else figures["mean"]
        means = xarray.Variable(dims, np.where(np.isnan(own), overall, own))
        fills[name] = means.set_dims([*(dim for dim in dims if dim not in sizes), *sizes]).values
    return fills
