"""Where the main source's series and cells are, and where that is on a joined source's grid."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray

from shardmill.arithmetic.patches import Cut, Patches
from shardmill.basics.coordinates import is_latitude, is_longitude
from shardmill.basics.errors import ShardmillError
from shardmill.sources.opening.agreement import are_same_units

SLACK = 1e-3  # of a cell: coordinates are often float32
Variables = Mapping[Hashable, xarray.Variable]


def _first(variables: Variables, test: Callable[[Hashable, Any], bool]) -> xarray.Variable | None:
    bounds = {each.attrs.get("bounds") for each in variables.values()}
    return next(
        (x for name, x in variables.items() if test(name, x.attrs) and name not in bounds), None
    )


def on_earth(variables: Variables) -> tuple[xarray.Variable, xarray.Variable] | None:
    latitude, longitude = _first(variables, is_latitude), _first(variables, is_longitude)
    return None if latitude is None or longitude is None else (latitude, longitude)


def _turn(degrees: Any) -> Any:
    return (degrees + 180) % 360 - 180


def centres(
    variable: xarray.Variable, is_round: bool, series: list[str], patches: Patches, is_list: bool
) -> Any:
    """Of each patch, or of the whole step. The dimensions that are left are the series' and cut.

    A list of places, such as a mesh, has no middle entry, so there it is halfway between the ends.
    """
    cuts, result = {cut.dim: cut for cut in patches.cuts}, variable.compute().astype(np.float64)
    for dim, size in variable.sizes.items():
        if dim in series:
            continue
        if is_list:
            result = _halfway(result, str(dim), cuts.get(str(dim)), is_round)
            continue
        middles = np.array([(size - 1) / 2])
        if cut := cuts.get(str(dim)):
            middles = np.array([cut.start(n) + (cut.size - 1) / 2 for n in range(cut.count)])
            middles %= size if cut.edge == "wrap" else np.inf
        low = middles.astype(np.int64).clip(0, max(size - 2, 0))
        start = result.isel({dim: low})
        step = result.isel({dim: np.minimum(low + 1, size - 1)}) - start
        step = step.copy(data=_turn(step.values)) if is_round else step
        result = start + step * xarray.Variable(dim, middles - low)
        result = result if cut else result.squeeze(dim)
    return result


def _halfway(values: xarray.Variable, dim: str, cut: Cut | None, is_round: bool) -> xarray.Variable:
    if cut:
        cells = np.add.outer([cut.start(n) for n in range(cut.count)], np.arange(cut.size))
        cells = cells % cut.total if cut.edge == "wrap" else cells.clip(max=cut.total - 1)
        values, dim = values.isel({dim: xarray.Variable((dim, "_"), cells)}), "_"
    if is_round:
        any_one = values.max(dim)
        values = any_one + _turn(values - any_one)
    return (values.min(dim) + values.max(dim)) / 2


@dataclasses.dataclass(frozen=True)
class Positions:
    """Of some places, as fractional indices along a grid's dimensions. NaN is far outside."""

    along: dict[str, xarray.Variable]
    periods: dict[str, int]  # the cells once around the globe, where the grid has them
    is_regular: bool


def positions(
    dims: list[str],
    grid: Variables,
    main: Variables,
    places: Callable[[xarray.Variable, bool], xarray.Variable],
    prefers_axes: bool = False,
) -> Positions:
    """`places` gives them from one of the main source's coordinates, and whether that wraps."""
    ours, theirs = on_earth(grid), on_earth(main)
    # Two projections may both have an `x`, so latitudes and longitudes are the safer guide.
    unsafe = {*ours[0].dims, *ours[1].dims} if ours and theirs and not prefers_axes else set()
    pairs = {dim: _counterpart(dim, grid, main, by_name=dim not in unsafe) for dim in dims}
    if all(pairs.values()):
        along, periods = {}, dict[str, int]()
        for dim, (labels, like, is_round) in ((x, y) for x, y in pairs.items() if y):
            targets = places(like, is_round).astype(np.float64)
            found, period = _on_axis(
                labels.values.astype(np.float64), targets.values, is_round, dim
            )
            along[dim] = xarray.Variable(targets.dims, found)
            periods |= {dim: period} if period else {}
        return Positions(along, periods, is_regular=True)
    if not ours or {*ours[0].dims, *ours[1].dims} != set(dims):
        lacking = next(dim for dim in dims if not pairs[dim])
        raise ShardmillError(
            f"`{lacking}` needs a coordinate here and in `source`: latitudes, longitudes, or "
            "numbers under one name. Series need theirs as static variables, which another "
            "joined source may give."
        )
    if not theirs:
        raise ShardmillError("`source` has no latitude and longitude, for its cells or its series.")
    targets = _in_space(places(theirs[0], False), places(theirs[1], True))
    found = _on_mesh(_in_space(*ours).transpose(*dims, ...).values, targets.values.reshape(-1, 3))
    shaped = (xarray.Variable(targets.dims[:-1], x.reshape(targets.shape[:-1])) for x in found.T)
    return Positions(dict(zip(dims, shaped, strict=True)), {}, is_regular=False)


def _counterpart(
    dim: str, grid: Variables, main: Variables, by_name: bool
) -> tuple[Any, Any, bool] | None:
    """A coordinate along just this dimension, the main source's like it, and whether they wrap."""
    own = {name: x for name, x in grid.items() if x.dims == (dim,)}
    is_mesh = on_earth(own) is not None
    for test in (is_latitude, is_longitude) if not is_mesh else ():
        if (ours := _first(own, test)) is not None and (theirs := _first(main, test)) is not None:
            return ours, theirs, test is is_longitude
    if by_name and dim in own and dim in main and not is_mesh:
        units = {str(x.attrs["units"]) for x in (own[dim], main[dim]) if "units" in x.attrs}
        has_indices = own[dim].dtype.kind in "iu" and on_earth(grid) and on_earth(main)
        if are_same_units(units) and not has_indices and _same_projection(grid, main):
            return own[dim], main[dim], False
    return None


def _same_projection(grid: Variables, main: Variables) -> bool:
    """Unless their grid mappings say otherwise."""
    found = [
        next((x.attrs for x in own.values() if "grid_mapping_name" in x.attrs), {})
        for own in (grid, main)
    ]
    return all(np.array_equal(found[0][x], found[1][x]) for x in found[0].keys() & found[1].keys())


def _on_axis(labels: np.ndarray, targets: np.ndarray, is_round: bool, dim: str) -> tuple[Any, int]:
    labels, period = np.unwrap(labels, period=360) if is_round else labels, 0
    if len(labels) < 2:
        apart = targets - labels[0]
        return np.where(np.abs(_turn(apart) if is_round else apart) < 1e-4, 0, np.nan), 0
    sign = np.sign(labels[-1] - labels[0])
    labels, targets = labels * sign, targets * sign
    if not (steps := np.diff(labels)).min() > 0:
        how = "from west to east, as in 358, 359, 0, 1, " * is_round
        raise ShardmillError(
            f"the labels of `{dim}` are not in order. Sort them {how}in `prepare`."
        )
    if is_round:
        lacking = (360 - np.ptp(labels)) / np.median(steps)  # 0 if the first column is repeated
        period = len(labels) - (lacking < 0.5) if abs(lacking - 0.5) < 0.6 else 0
        if period:
            labels, targets = (
                np.r_[labels[:period], labels[0] + 360],
                (targets - labels[0]) % 360 + labels[0],
            )
        else:
            targets = labels.mean() + _turn(targets - labels.mean())
    low = (labels.searchsorted(targets) - 1).clip(0, len(labels) - 2)
    return low + (targets - labels[low]) / np.diff(labels)[low], int(period)


def _in_space(latitude: xarray.Variable, longitude: xarray.Variable) -> xarray.Variable:
    """On the unit sphere, along a last axis."""
    north, east = (np.radians(x.compute().astype(np.float64)) for x in (latitude, longitude))
    parts: Any = (
        np.cos(north) * np.cos(east),
        np.cos(north) * np.sin(east),
        np.sin(north) + 0 * east,
    )
    return xarray.Variable((*parts[0].dims, "xyz"), np.stack([x.values for x in parts], -1))


def _on_mesh(grid: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The nearest cell of a curvilinear grid or a mesh, and on which side of it each place is."""
    from scipy.spatial import KDTree  # slow to import

    points = grid.reshape(-1, 3)
    real, known = (np.flatnonzero(np.isfinite(x).all(axis=1)) for x in (points, targets))
    tree, found = KDTree(points[real]), np.full((len(targets), grid.ndim - 1), np.nan)
    distances, nearest = tree.query(targets[known])
    reach = tree.query(points[real[nearest]], k=[min(7, len(real))])[0][:, 0]
    cells = np.unravel_index(real[nearest], grid.shape[:-1])
    found[known] = np.where((distances <= reach)[:, None], np.stack(cells, axis=1), np.nan)
    if grid.ndim == 3 and min(grid.shape[:2]) > 1:
        slopes = np.nan_to_num(np.stack([x[cells] for x in np.gradient(grid, axis=(0, 1))], -1))
        beside = (np.linalg.pinv(slopes) @ (targets[known] - grid[cells])[..., None])[..., 0]
        exact = found[known] + beside
        is_outside = (exact < -0.5) | (exact > np.array(grid.shape[:2]) - 0.5)
        found[known] = np.where(is_outside, exact, found[known] + beside.clip(-0.49, 0.49))
    return found


def nearest_start(position: np.ndarray, size: int) -> np.ndarray:
    """Of the box of `size` cells whose centre is nearest: the lower one on a tie."""
    return np.ceil(position - size / 2 - SLACK)
