"""The sources that the contenders turn into windows."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr
from zarr.codecs import BloscCodec


@dataclasses.dataclass(frozen=True)
class Workload:
    """A Zarr source of noisy float32, and the examples to make of it."""

    steps: int
    step: np.timedelta64
    variables: Mapping[str, Mapping[str, int]]  # Each one's dimensions, other than time.
    chunk_steps: int
    window: int
    shards: int = 16
    chunk_cells: int | None = None  # A chunk's length along lon and lat, if not all of them.

    @property
    def examples(self) -> int:
        return self.steps - self.window + 1

    @property
    def output_bytes(self) -> int:
        """The size of all examples' arrays, without the framing of any record format."""
        cells = sum(math.prod(sizes.values()) for sizes in self.variables.values())
        return self.examples * self.window * cells * np.dtype(np.float32).itemsize

    def scaled(self, factor: float) -> Self:
        """Multiplies the number of steps, but keeps at least one example for each shard."""
        steps = max(round(self.steps * factor), self.window + self.shards - 1)
        return dataclasses.replace(self, steps=steps)

    def write_source(self, path: Path) -> None:
        """Writes the same values on every call, holding one variable in memory at a time."""
        rng = np.random.default_rng(0)
        time = np.datetime64("2000-01-01", "ns") + np.arange(self.steps) * self.step
        xr.Dataset(coords={"time": time}).to_zarr(path, mode="w-", consolidated=False)
        for name, sizes in self.variables.items():
            values = rng.standard_normal((self.steps, *sizes.values()), dtype=np.float32)
            values += 280  # Like temperatures: the high bytes compress, and the low ones do not.
            cells = (
                size if dim == "level" else self.chunk_cells or size for dim, size in sizes.items()
            )
            encoding = {
                "chunks": (self.chunk_steps, *cells),
                "compressors": BloscCodec(cname="lz4", shuffle="shuffle"),
            }
            xr.Dataset({name: (("time", *sizes), values)}).to_zarr(
                path, mode="a", encoding={name: encoding}, consolidated=False
            )


_SURFACE = {"lon": 64, "lat": 32}

WORKLOADS = {
    "grid": Workload(
        steps=1460,
        step=np.timedelta64(6, "h"),
        variables={name: {"level": 13, **_SURFACE} for name in ("q", "t", "u", "v", "z")}
        | dict.fromkeys(("msl", "t2m", "u10", "v10"), _SURFACE),
        chunk_steps=100,
        window=4,
    ),
    "series": Workload(
        steps=500_000,
        step=np.timedelta64(10, "m"),
        variables={f"sensor{i}": {} for i in range(8)},
        chunk_steps=8760,
        window=24,
    ),
}
