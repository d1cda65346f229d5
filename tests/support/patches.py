"""Which patches a config gives, by plain loops that share nothing with shardmill."""

import itertools

import numpy as np
import xarray as xr

from support.sources import dates


def cells_along(total, size, shift, edge) -> list[list[int]]:
    """The cells of each patch along one dimension, with -1 past the edge."""
    if edge == "wrap":
        return [[(start + i) % total for i in range(size)] for start in range(0, total, shift)]
    starts = [start for start in range(0, total, shift) if start + size <= total]
    if not starts or starts[-1] + size < total:
        following = starts[-1] + shift if starts else 0
        if edge == "align":
            starts.append(total - size)
        elif edge == "pad" and following < total:
            starts.append(following)
    return [[x if x < total else -1 for x in range(start, start + size)] for start in starts]


def patch_cells(sizes: dict, patches: dict) -> list[dict]:
    """For each patch, its cells by dimension. `sizes` is in the source's order."""
    along = {
        dim: cells_along(
            total,
            patches["size"][dim],
            patches.get("shift", {}).get(dim, patches["size"][dim]),
            "wrap" if dim in patches.get("wrap", []) else patches.get("edge", "drop"),
        )
        for dim, total in sizes.items()
        if dim in patches["size"]
    }
    return [dict(zip(along, each, strict=True)) for each in itertools.product(*along.values())]


def cut(values, dims, cells: dict, outside=0) -> np.ndarray:
    """One patch of an array."""
    values = np.asarray(values)
    for axis, dim in enumerate(dims):
        if dim in cells:
            values = values.take(cells[dim], axis)
            np.moveaxis(values, axis, 0)[np.array(cells[dim]) < 0] = outside
    return values


def random_patches(rng, sizes: dict) -> dict:
    edge = rng.choice(["drop", "pad", "align"])
    dims = rng.sample(list(sizes), rng.randint(1, len(sizes)))
    wrap = [dim for dim in dims if rng.random() < 0.3]
    size = {x: rng.randint(2, sizes[x] + (edge == "pad" and x not in wrap)) for x in dims}
    shift = {dim: rng.randint(2, size[dim] + 2) for dim in dims if rng.random() < 0.6}
    return {"size": size, "shift": shift, "edge": edge, "wrap": wrap}


def field_source(steps=8, lat=7, lon=10, members=2) -> xr.Dataset:
    """Noise on a grid, with variables that lack some dimensions, and static ones."""
    rng = np.random.default_rng(0)
    sizes = {"time": steps, "member": members, "lat": lat, "lon": lon}

    def noise(*dims, dtype="float32"):
        return dims, rng.uniform(1, 9, [sizes[dim] for dim in dims]).astype(dtype)

    variables = {
        "t2m": noise("time", "member", "lat", "lon"),
        "wind": noise("lon", "time", "lat"),
        "zonal": noise("time", "member", "lat", dtype="float64"),
        "index": noise("time", dtype="int16"),
        "height": noise("lat", "lon"),
        "soil": noise("member", "lon"),
    }
    coords = {"lat": np.linspace(10.0, 70, lat), "lon": np.arange(lon) * 360 / lon}
    return xr.Dataset(variables, coords | {"time": dates(6 * np.arange(steps))})
