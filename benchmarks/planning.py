"""`plan` of a small NetCDF file for each day: before the first build, and after it."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click
import netCDF4
import numpy as np
import rich
from rich.table import Table

import shardmill
from benchmarks import options

FILES, STEPS, WINDOW = 1000, 4, 3
_UNITS = {"t2m": "K", "msl": "Pa", "u10": "m s-1", "v10": "m s-1"}
_GRID = {"lat": ("degrees_north", np.linspace(60, 45, 16)), "lon": ("degrees_east", np.arange(24))}


def write_day(path: Path, day: int) -> None:
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts({"Conventions": "CF-1.8", "title": "Analyses", "history": f"day {day}"})
        hours = ("hours since 2000-01-01", 24 * day + np.arange(STEPS) * 24 // STEPS)
        for name, (units, values) in {"time": hours, **_GRID}.items():
            file.createDimension(name, len(values))
            coordinate = file.createVariable(name, "f8", name)
            coordinate.setncatts({"units": units, "long_name": name})
            coordinate[:] = values
        for name, units in _UNITS.items():
            data = file.createVariable(name, "f4", ("time", *_GRID), zlib=True, fill_value=np.nan)
            data.setncatts({"units": units, "long_name": name, "cell_methods": "time: point"})
            data[:] = np.random.default_rng(day).random(data.shape)


def write_source(folder: Path, files: int) -> dict[str, Any]:
    """Gives the config."""
    for day in range(files):
        write_day(folder / f"{day:05}.nc", day)
    return {
        "source": {"path": str(folder / "*.nc")},
        "window": {"size": WINDOW},
        "output": {"path": str(folder / "out")},
    }


def seconds_to_plan(config: dict[str, Any], status: str) -> float:
    start = time.perf_counter()
    if (found := shardmill.plan(config).status) != status:
        raise RuntimeError(f"The plan's status is {found}, and should be {status}.")
    return time.perf_counter() - start


@click.command(help=__doc__, context_settings={"show_default": True})
@options.rounds
@options.scale("files")
@options.scratch
def main(rounds: int, scale: float, scratch: Path) -> None:
    table, files = Table("a build would leave it", "files", "seconds", box=None), FILES * scale
    with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
        config = write_source(Path(folder), files := max(1, round(files)))
        for status in ("built", "unchanged"):
            if status == "unchanged":
                shardmill.build(config)
            seconds = median(seconds_to_plan(config, status) for _ in range(rounds))
            table.add_row(status, f"{files:,}", f"{seconds:.2f}")
    rich.print(table)


if __name__ == "__main__":
    main()
