"""How a build reads joined sources."""

import collections
import functools

import numpy as np
import pytest
import xarray as xr
import zarr

from support.sources import dates

STEPS, CELLS, SITES = 96, 32, 200


@pytest.fixture
def fetches(monkeypatch):
    """Of the joined variable's chunks."""
    counts = collections.Counter()

    def counting(store, get, key, *args, **kwargs):
        if key.startswith("ir/c/"):
            counts[key] += 1
        return get(store, key, *args, **kwargs)

    for name in ("get", "get_sync"):
        own = functools.partialmethod(counting, getattr(zarr.storage.LocalStore, name))
        monkeypatch.setattr(zarr.storage.LocalStore, name, own)
    return counts


def sites_and_images(last_cell=CELLS - 3):
    rng, labels = np.random.default_rng(0), np.arange(float(CELLS))
    values = rng.random((STEPS, CELLS, CELLS), np.float32)
    coords = {"time": dates(range(STEPS)), "lat": labels, "lon": labels}
    places = {dim: ("site", rng.integers(2, last_cell, SITES) + 0.1) for dim in ("lat", "lon")}
    power = ("site", "time"), np.zeros((SITES, STEPS), np.float32)
    sites = xr.Dataset({"power": power}, {"time": coords["time"], **places})
    return sites, xr.Dataset({"ir": (list(coords), values)}, coords)


@pytest.mark.parametrize(
    "space_key", [{"around": {"lat": 3, "lon": 3}}, {"interpolate": "nearest"}]
)
@pytest.mark.parametrize("chunks", [{"time": 8}, {"time": 13, "lat": 8}, {"lat": 8, "lon": 8}])
def test_sites_decode_each_chunk_at_most_twice(space, fetches, chunks, space_key):
    sites, images = sites_and_images()
    train = space.train(
        space.save(sites, chunks={"site": 5}),
        source={"series_dims": ["site"]},
        join={"sat": {"path": space.save(images, chunks=chunks), **space_key}},
        execution={"block_size": "24kB"},
    )
    assert 0 < max(fetches.values()) <= 2
    assert len(train) == SITES * (STEPS - 2)
    reach = 1 if "around" in space_key else 0
    for example in (train[n] for n in range(0, len(train), 97)):
        step = int(example["_id"]) % 2**32
        lat, lon = (
            slice(int(example[x]) - reach, int(example[x]) + reach + 1) for x in ("lat", "lon")
        )
        assert (
            example["ir"].ravel().tolist()
            == images.ir.values[step : step + 3, lat, lon].ravel().tolist()
        )


def test_only_the_chunks_that_examples_need_are_read(space, fetches):
    sites, images = sites_and_images(last_cell=6)
    path = space.save(images, chunks={"time": 4, "lat": 8, "lon": 8})
    space.train(
        sites,
        source={"series_dims": ["site"]},
        join={"sat": {"path": path, "around": {"lat": 3, "lon": 3}}},
        window={"size": 2, "shift": 24},
    )
    assert fetches == {f"ir/c/{number}/0/0": 1 for number in (0, 6, 12, 18)}
