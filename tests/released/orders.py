"""Orders and loader states, as a release gives them: `python tests/released/orders.py > FILE`."""

import itertools
import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import xarray as xr

import shardmill

LOADERS = [
    {"batch_size": 64, "shuffle": False},
    {"batch_size": 256, "seed": 5, "epochs": 2},
    {"batch_size": 7, "remainder": "pad", "worker_index": 2, "worker_count": 3, "policy": "data"},
    {"batch_size": 50, "remainder": "keep", "worker_index": 1, "worker_count": 2, "policy": "auto"},
    {"batch_size": 33, "worker_count": 2, "replicas_per_worker": 2, "epochs": 2},
]


def built(folder, layout):
    """With enough examples for the Feistel network."""
    values = np.arange(9000, dtype="float32").reshape(2, -1)
    source = xr.Dataset({"x": (("site", "time"), values)}, {"time": np.arange(4500)})
    source.to_zarr(f"{folder}/{layout}.zarr", consolidated=False)
    config = {
        "source": {"path": f"{folder}/{layout}.zarr", "series_dims": ["site"]},
        "window": {"size": 3},
        "output": {"path": f"{folder}/{layout}", "layout": layout, "shards": 6},
        "execution": {"device": "cpu"},
    }
    shardmill.build(config)
    return shardmill.open_dataset(f"{folder}/{layout}")["train"]


def digest(batches):
    values = [(each["_id"].tolist(), each["x"].tolist()) for each in batches]
    return zlib.crc32(json.dumps(values).encode())


def observed(split, options):
    loader = split.loader(**options)
    whole, batches = digest(loader), iter(loader)
    list(itertools.islice(batches, 9))
    return {"whole": whole, "state": loader.state_dict() | {"build": None}, "rest": digest(batches)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        splits = {layout: built(Path(scratch), layout) for layout in ("windows", "frames")}
        print(json.dumps({k: [observed(x, each) for each in LOADERS] for k, x in splits.items()}))
