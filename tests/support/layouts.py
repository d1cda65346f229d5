"""Builds a config in both layouts, which must give the same examples."""

import numpy as np
import xarray as xr

from support.sources import dates
from support.stored import assert_same_arrays

LAYOUTS = ("windows", "frames")


def by_id(split) -> list[dict]:
    return sorted(split, key=lambda example: example["_id"])


def assert_same_examples(first, second, rtol=0.0) -> None:
    """Of two splits, or lists of examples."""
    assert len(first) == len(second)
    for ours, theirs in zip(by_id(first), by_id(second), strict=True):
        if not rtol:
            assert_same_arrays(ours, theirs)
            continue
        assert list(ours) == list(theirs)
        for key in ours:
            np.testing.assert_allclose(ours[key], theirs[key], rtol, rtol, err_msg=key, strict=True)


def in_both(space, data, rtol=0.0, **sections) -> list:
    """The two datasets. A Dataset may stand for a joined source's path."""
    config = saved(space, data, **sections)
    output = sections.get("output", {})
    datasets = [
        space.dataset(config["source"]["path"], **config | {"output": output | {"layout": layout}})
        for layout in LAYOUTS
    ]
    for windows, frames in zip(*(dataset.values() for dataset in datasets), strict=True):
        assert_same_examples(windows, frames, rtol)
        assert windows.left_out == frames.left_out
        for key, values in next(iter(frames), {}).items():
            assert windows.schema[key].dims == frames.schema[key].dims
            assert windows.schema[key].shape == frames.schema[key].shape == values.shape
            assert windows.schema[key].dtype == frames.schema[key].dtype == values.dtype.name
    np.testing.assert_equal(*(dataset.statistics for dataset in datasets))
    xr.testing.assert_identical(*(dataset.static for dataset in datasets))
    return datasets


def train_of(space, data, **sections):
    """Either layout's train split."""
    return in_both(space, data, **sections)[1]["train"]


def saved(space, data, **sections) -> dict:
    """A whole config, with windows of two steps unless told otherwise."""
    joins = {
        name: join | {"path": space.save(join["path"])}
        if isinstance(join["path"], xr.Dataset)
        else join
        for name, join in sections.get("join", {}).items()
    }
    return space.config(
        data, **{"window": {"size": 2}} | sections | ({"join": joins} if joins else {})
    )


def field(name, hours=3, **coords) -> xr.Dataset:
    """Hourly, or at the hours given, or static for None. No two values are alike."""
    if hours is not None:
        coords = {"time": dates(range(hours) if isinstance(hours, int) else hours)} | coords
    coords = {dim: np.asarray(labels) for dim, labels in coords.items()}
    shape = [len(labels) for labels in coords.values()]
    values = np.random.default_rng(0).permutation(np.prod(shape, dtype=int)).reshape(shape)
    return xr.Dataset({name: (list(coords), values.astype("float32"))}, coords)


def sites(lat, lon, hours=3, names=("lat", "lon")) -> xr.Dataset:
    """`power` along `site`."""
    places = {
        name: ("site", np.asarray(x, float)) for name, x in zip(names, (lat, lon), strict=True)
    }
    return field("power", hours, site=range(len(lat))).assign_coords(places)


def hour_of(example) -> int:
    return int(example["_time"] - dates(0).astype("datetime64[s]").astype(int)) // 3600
