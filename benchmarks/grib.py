"""Builds from GRIB, against decoding each message once on all cores and writing as many bytes."""

import concurrent.futures
import dataclasses
import datetime
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import eccodes
import numpy as np
import rich

from benchmarks import options
from benchmarks.process import Measurement, measure
from benchmarks.scaling import Run, compare
from shardmill.basics.processes import thread_count

_SHAPE, _WINDOW, _SHARDS, _STEPS_IN_A_FILE = (181, 360), 2, 16, 24
_GRID = {
    **{"Nj": _SHAPE[0], "Ni": _SHAPE[1]},
    **{"iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1},
    **{"latitudeOfFirstGridPointInDegrees": 90, "latitudeOfLastGridPointInDegrees": -90},
    **{"longitudeOfFirstGridPointInDegrees": 0, "longitudeOfLastGridPointInDegrees": 359},
}
_FIELDS: list[dict[str, Any]] = [
    *({"shortName": name} for name in ("2t", "msl", "10u", "10v")),
    *({"shortName": "t", "typeOfLevel": "isobaricInhPa", "level": x} for x in (850, 700, 500, 300)),
]


@dataclasses.dataclass(frozen=True)
class Archive:
    """Hourly analyses on a global grid of 1 degree, in 16 bits, with a file for each day."""

    edition: int
    packing: str
    days: int = 32

    def write(self, folder: Path) -> None:
        handles = [self._field(number, keys) for number, keys in enumerate(_FIELDS)]
        for day in range(self.days):
            date = f"{datetime.date(2020, 1, 1) + datetime.timedelta(day):%Y%m%d}"
            with (folder / f"{date}.grib").open("wb") as file:
                for hour, handle in itertools.product(range(_STEPS_IN_A_FILE), handles):
                    eccodes.codes_set(handle, "dataDate", int(date))
                    eccodes.codes_set(handle, "dataTime", 100 * hour)
                    eccodes.codes_write(handle, file)

    def _field(self, seed: int, keys: dict[str, Any]) -> int:
        handle = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{self.edition}")
        for key, value in (_GRID | keys | {"bitsPerValue": 16}).items():
            eccodes.codes_set(handle, key, value)
        smooth = np.random.default_rng(seed).normal(size=_SHAPE).cumsum(0).cumsum(1)
        eccodes.codes_set_values(handle, smooth.ravel())
        eccodes.codes_set(handle, "packingType", self.packing)
        return handle

    @property
    def output_bytes(self) -> int:
        examples = self.days * _STEPS_IN_A_FILE - _WINDOW + 1
        return examples * _WINDOW * len(_FIELDS) * math.prod(_SHAPE) * 4


CASES = {
    "simple": Archive(1, "grid_simple"),  # as ERA5
    "ccsds": Archive(2, "grid_ccsds"),  # as ECMWF's and DWD's forecasts
    "complex": Archive(2, "grid_complex_spatial_differencing"),  # as NCEP's
}


def decode_and_write(source: Path, output: Path, size: int) -> None:
    def decode(path: Path) -> None:
        with path.open("rb") as file:
            while handle := eccodes.codes_grib_new_from_file(file):
                eccodes.codes_get_values(handle)
                eccodes.codes_release(handle)

    def write(number: int) -> None:
        with (output / str(number)).open("wb", buffering=0) as file:
            for start in range(0, size // _SHARDS, len(piece)):
                file.write(piece[: size // _SHARDS - start])

    piece = memoryview(np.random.default_rng(0).bytes(2**22))
    with concurrent.futures.ThreadPoolExecutor(thread_count(None)) as pool:
        list(pool.map(decode, source.glob("*.grib")))
        list(pool.map(write, range(_SHARDS)))


def runs_of(name: str, archive: Archive, source: Path) -> dict[str, Run]:
    def floor(output: Path) -> tuple[Measurement, Any]:
        arguments = {"source": source, "output": output, "size": archive.output_bytes}
        return measure("benchmarks.grib:decode_and_write", arguments, warm)

    def build(output: Path) -> tuple[Measurement, Any]:
        config = {
            "source": {"path": str(source / "*.grib")},
            "window": {"size": _WINDOW},
            "output": {"path": str(output), "shards": _SHARDS},
        }
        target = "benchmarks.contenders.with_shardmill:build"
        return measure(target, {"config": config}, warm)[0], None

    archive.write(source)
    warm = archive.output_bytes + 10**9
    return {f"{name}: decode and write": floor, "shardmill": build}


@click.command(help=__doc__, context_settings={"show_default": True})
@options.some_of("case", CASES)
@options.rounds
@options.scale("days")
@options.scratch
def main(cases: Sequence[str], rounds: int, scale: float, scratch: Path) -> None:
    for name in cases:
        archive = dataclasses.replace(CASES[name], days=math.ceil(CASES[name].days * scale))
        with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
            rich.print(compare(runs_of(name, archive, Path(folder)), rounds, Path(folder)))


if __name__ == "__main__":
    main()
