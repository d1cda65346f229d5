"""What statistics for each station cost, and how a range for each station scales."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import rich
import xarray
from rich.table import Table

import shardmill
from benchmarks import options
from benchmarks.contenders import with_shardmill

STATIONS, STEPS = 10_000, 200
DAYS = np.datetime64("2000-01-01") + np.arange(STEPS)
Config = dict[str, Any]


def write_source(path: Path, stations: int) -> Config:
    values = np.random.default_rng(0).random((2, stations, STEPS), np.float32)
    data = {name: (("station", "time"), own) for name, own in zip("ab", values, strict=True)}
    labels = {"station": [f"s{n}" for n in range(stations)], "time": DAYS.astype("M8[ns]")}
    xarray.Dataset(data, labels).to_zarr(path, zarr_format=2)
    return {
        "source": {"path": str(path), "series_dims": ["station"]},
        "window": {"size": 4, "shift": 20},
    }


def own_ranges(stations: int) -> Config:
    ranges = [
        {"from": str(DAYS[n % 50]), "to": str(DAYS[-1 - n % 47]), "series": {"station": [f"s{n}"]}}
        for n in range(stations)
    ]
    return {"splits": {"train": {"ranges": ranges}}}


def seconds(work: Callable[[Config], object], config: Config, folder: Path) -> float:
    with TemporaryDirectory(dir=folder) as output:
        start = time.perf_counter()
        work(config | {"output": {"path": output, "shards": 16}})
        return time.perf_counter() - start


def compare(stations: int, rounds: int, folder: Path) -> Table:
    few, many = (write_source(folder / f"{n}.zarr", n) for n in (stations // 10, stations))
    pooled, build = many | {"preprocess": "normalize"}, with_shardmill.build
    ranged = few | own_ranges(stations // 10), many | own_ranges(stations)
    cases = {
        "build: pooled statistics, and each station's": (
            build,
            (pooled, pooled | {"statistics": {"per": ["station"]}}),
        ),
        "plan: a range each, ten times the stations": (shardmill.plan, ranged),
        "build: the same": (build, ranged),
    }
    seconds(build, few | {"preprocess": "normalize"}, folder)  # which starts TensorFlow
    table = Table("case", "first, s", "second, s", "ratio", "more a station, ms", box=None)
    for name, (work, configs) in cases.items():
        times = [[seconds(work, each, folder) for each in configs] for _ in range(rounds)]
        table.add_row(
            name,
            *(f"{median(own):.2f}" for own in zip(*times, strict=True)),
            f"{median(second / first for first, second in times):.1f}",
            f"{median(second - first for first, second in times) / stations * 1000:.3f}",
        )
    return table


@click.command(help=__doc__, context_settings={"show_default": True})
@options.rounds
@options.scale("stations")
@options.scratch
def main(rounds: int, scale: float, scratch: Path) -> None:
    with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
        rich.print(compare(max(10, round(STATIONS * scale)), rounds, Path(folder)))


if __name__ == "__main__":
    main()
