"""A folder in which a test saves sources and builds datasets."""

import itertools
import warnings
from pathlib import Path

import xarray as xr
import yaml

import shardmill
from support.stored import shard_bytes, windows


class Workspace:
    """The methods take `data` (a Dataset, a path, a glob or a list) and the config's sections."""

    def __init__(self, root: Path):
        self.root = root
        self.output = root / "out"
        self._numbers = itertools.count()

    def save(self, source: xr.Dataset, name=None, *, chunks=None, **options) -> str:
        """Writes Zarr, or NetCDF if the name ends in `.nc`. `chunks` is {dimension: length}."""
        path = self.root / (name or f"source{next(self._numbers)}.zarr")
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".nc":
            source.to_netcdf(path, **options)
            return str(path)
        if chunks:
            encoding = options.setdefault("encoding", {})
            for key, variable in source.data_vars.items():
                shape = tuple(chunks.get(dim, size) for dim, size in variable.sizes.items())
                encoding.setdefault(key, {})["chunks"] = shape
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Zarr 3 warns of consolidated metadata and of text.
            source.to_zarr(path, **{"write_empty_chunks": True, **options})
        return str(path)

    def config(self, data, **sections) -> dict:
        """A whole config. Unless told otherwise: windows of 3 steps, into `self.output`."""
        if isinstance(data, xr.Dataset):
            data = self.save(data)
        path = [str(item) for item in data] if isinstance(data, list) else str(data)
        return {
            "window": {"size": 3},
            **sections,
            "source": {"path": path, **sections.get("source", {})},
            "output": {"path": str(self.output), **sections.get("output", {})},
        }

    def config_file(self, data, **sections) -> str:
        path = self.root / f"config{next(self._numbers)}.yaml"
        path.write_text(yaml.safe_dump(self.config(data, **sections), sort_keys=False))
        return str(path)

    def plan(self, data, **sections):
        return shardmill.plan(self.config(data, **sections))

    def build(self, data, **sections):
        """Builds into `self.output`, and returns the result."""
        return shardmill.build(self.config(data, **sections))

    def open(self):
        return shardmill.open_dataset(str(self.output))

    def dataset(self, data, **sections):
        """Builds into a new folder, and opens it."""
        path = str(self.root / f"out{next(self._numbers)}")
        self.build(data, **{**sections, "output": {"path": path, **sections.get("output", {})}})
        return shardmill.open_dataset(path)

    def train(self, data, **sections):
        return self.dataset(data, **sections)["train"]

    def windows(self, data, **sections) -> list:
        """The train split's values of `t2m`, in time order."""
        return windows(self.train(data, **sections))

    def shards(self, data, **sections) -> list[bytes]:
        """The content of the train split's shards."""
        return shard_bytes(self.train(data, **sections))
