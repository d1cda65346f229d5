"""The sources that the contenders turn into windows."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar, Self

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
    source_name: ClassVar[str] = "source.zarr"

    @property
    def examples(self) -> int:
        return self.steps - self.window + 1

    @property
    def cells(self) -> int:
        """Of one step of all variables."""
        return sum(math.prod(sizes.values()) for sizes in self.variables.values())

    @property
    def output_bytes(self) -> int:
        """The size of all examples' arrays, without the framing of any record format."""
        return self.examples * self.window * self.cells * np.dtype(np.float32).itemsize

    def scaled(self, factor: float) -> Self:
        """Multiplies the number of steps, but keeps at least one example for each shard."""
        steps = max(round(self.steps * factor), self.window + self.shards - 1)
        return dataclasses.replace(self, steps=steps)

    @property
    def times(self) -> np.ndarray:
        return np.datetime64("2000-01-01", "ns") + np.arange(self.steps) * self.step

    def pattern(self, source: Path | str) -> str:
        """The `source.path` of what `write_source` has written."""
        return str(source)

    def _noise(self, steps: int, seed: int) -> Iterator[tuple[str, Mapping[str, int], np.ndarray]]:
        rng = np.random.default_rng(seed)
        for name, sizes in self.variables.items():
            values = rng.standard_normal((steps, *sizes.values()), dtype=np.float32)
            values += 280  # Like temperatures: the high bytes compress, and the low ones do not.
            yield name, sizes, values

    def write_source(self, path: Path) -> None:
        """Writes the same values on every call, holding one variable in memory at a time."""
        xr.Dataset(coords={"time": self.times}).to_zarr(path, mode="w-", consolidated=False)
        for name, sizes, values in self._noise(self.steps, 0):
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


@dataclasses.dataclass(frozen=True)
class NetcdfWorkload(Workload):
    """The source is a folder of NetCDF-4 files, each with one chunk of every variable."""

    source_name: ClassVar[str] = "source"

    def pattern(self, source: Path | str) -> str:
        return f"{source}/*.nc"

    def write_source(self, path: Path) -> None:
        path.mkdir()
        for start in range(0, self.steps, self.chunk_steps):
            time = self.times[start : start + self.chunk_steps]
            data = {
                name: (("time", *sizes), values, {}, _ZLIB | {"chunksizes": values.shape})
                for name, sizes, values in self._noise(len(time), start)
            }
            xr.Dataset(data, {"time": time, **_LABELS}).to_netcdf(path / f"{start:06d}.nc")


_ZLIB = {"zlib": True, "complevel": 4, "shuffle": True}  # the library's defaults
_LABELS = {
    "level": ("level", np.linspace(400, 1000, 13, dtype=int), {"units": "hPa"}),
    "lon": ("lon", np.linspace(0, 360, 64, endpoint=False), {"standard_name": "longitude"}),
    "lat": ("lat", np.linspace(-87.1875, 87.1875, 32), {"standard_name": "latitude"}),
}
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
NETCDF = NetcdfWorkload(**vars(WORKLOADS["grid"]) | {"chunk_steps": 20})
