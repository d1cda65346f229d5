"""The ways in which a joined source's grid may meet the first source's cells or sites."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray

from shardmill.assist.proposing.grouping import Found, are_same
from shardmill.sources.joining.places import on_earth
from shardmill.sources.member import Member


def choices(found: Found, main: Member) -> Iterator[tuple[str, Any, str]]:
    """Keys with their values and reasons, the best first. None where the grids are the same."""
    own = {k: x for k, x in main.dataset.variables.items() if main.dim not in x.dims}
    grid, own = ({k: x for k, x in y.items() if x.dtype.kind in "iuf"} for y in (found.static, own))
    series = {*main.series_dims, *found.archive.keys.get("series_dims", ())}
    if (ours := on_earth(grid)) and (theirs := on_earth(own)):
        pairs = list(zip(ours, theirs, strict=True))
    else:
        shared = [x for x in grid if x in own and grid[x].dims == (x,) and x not in series]
        flat = [x for x in shared if x in ("x", "y") or grid[x].attrs.get("axis") in ("X", "Y")]
        pairs = [(grid[x], own[x]) for x in flat]
    dims = [dim for each, _ in pairs for dim in each.dims]
    if not dims or series & set(dims) or all(are_same(*pair) for pair in pairs):
        return
    is_regular = len(set(dims)) == len(dims) == len(pairs)
    are_sites = len({dim for _, each in pairs for dim in each.dims}) < len(pairs)
    if is_regular and not are_sites:
        box = {str(x.dims[0]): _covering(x, y, bool(ours and n)) for n, (x, y) in enumerate(pairs)}
        why = "its cells under `source`; with `patches`, under one. Or `interpolate: linear`"
        yield "around", box, why
    why = f"its value at each {'site' if are_sites else 'cell'} of `source`"
    why += "; or `around`, for a box of its cells" * is_regular
    gridded = (x for name in found.data if set(dims) <= set((x := found.variables[name]).dims))
    if is_regular and all(each.dtype.kind == "f" for each in gridded):  # or they may be classes
        yield "interpolate", "linear", why
    yield "interpolate", "nearest", why


def _covering(labels: xarray.Variable, places: xarray.Variable, may_wrap: bool) -> int:
    """How many cells reach from the first place to the last."""
    values = places.values[np.isfinite(places.values)].astype(np.float64)
    if labels.size < 2 or not values.size:
        return 1
    extent = np.ptp(values)
    if may_wrap:
        extent = min(np.ptp(values % 360), np.ptp((values + 180) % 360))
    spacing = np.median(np.abs(np.diff(labels.values.astype(np.float64)))) or np.inf
    return min(int(np.ceil(extent / spacing - 1e-3)) + 1, labels.size)
