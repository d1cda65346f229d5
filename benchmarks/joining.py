"""Builds with joined sources: against those built apart, around many sites, and over more steps."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import rich
import xarray as xr

from benchmarks import options
from benchmarks.process import Measurement, measure
from benchmarks.scaling import Run, compare
from benchmarks.workloads import WORKLOADS, Workload

_SITES, _BOX, _CELLS = 1000, 8, {"lat": 128, "lon": 128}
_IMAGES = Workload(2304, np.timedelta64(15, "m"), {"ir": _CELLS}, 96, window=5, chunk_cells=64)


def _build(config: dict[str, Any], counted: Sequence[str] = (), warm: int = 2 * 10**9) -> Run:
    def run(output: Path) -> tuple[Measurement, Any]:
        own = config | {"output": {"path": str(output), "shards": 16, **config.get("output", {})}}
        arguments = {"config": own, "variables": list(counted)}
        return measure("benchmarks.counting_decodes:build", arguments, warm)

    return run


def _in_turn(runs: list[Run]) -> Run:
    def run(output: Path) -> tuple[Measurement, Any]:
        costs = [each(output / str(number))[0] for number, each in enumerate(runs)]
        seconds, peak = sum(x.seconds for x in costs), max(x.peak_bytes for x in costs)
        return Measurement(0, seconds, peak), None

    return run


def _saved(workload: Workload, path: Path) -> dict[str, Any]:
    workload.write_source(path)
    return {"path": str(path)}


def _apart(name: str, layout: str) -> Callable[[float, Path], dict[str, Run]]:
    """Every other variable comes from a second source, with twice the rate."""

    def case(scale: float, folder: Path) -> dict[str, Run]:
        whole = WORKLOADS[name].scaled(scale)
        first, second = (dict(list(whole.variables.items())[n::2]) for n in (1, 0))
        faster = dataclasses.replace(whole, steps=2 * whole.steps, step=whole.step / 2)
        main = _saved(dataclasses.replace(whole, variables=first), folder / "main.zarr")
        other = _saved(dataclasses.replace(faster, variables=second), folder / "other.zarr")
        usual = {"source": main, "window": {"size": whole.window}, "output": {"layout": layout}}
        window = {"size": whole.window, "stride": 2, "shift": 2}
        warm = 10**9 + (2 * whole.output_bytes if layout == "windows" else 10**9)
        apart = [_build(x, (), warm) for x in (usual, usual | {"source": other, "window": window})]
        joined = _build(usual | {"join": {"other": other}}, second, warm)
        return {f"{name}, {layout}: apart": _in_turn(apart), "joined": joined}

    return case


def around_sites(images: Workload, folder: Path) -> dict[str, Any]:
    """A config of half-hourly readings at random places, with the last hour's images there."""
    images.write_source(grid := folder / "images.zarr")
    labels = {dim: np.linspace(40, 60, size) for dim, size in _CELLS.items()}
    xr.Dataset(coords=labels).to_zarr(grid, mode="a", consolidated=False)
    rng, time = np.random.default_rng(0), xr.open_zarr(grid, consolidated=False).time.values[::2]
    places = {dim: ("site", rng.uniform(41, 59, _SITES)) for dim in _CELLS}
    power = ("site", "time"), rng.random((_SITES, len(time)), np.float32)
    xr.Dataset({"power": power}, {"time": time, "site": range(_SITES), **places}).to_zarr(
        folder / "sites.zarr", encoding={"power": {"chunks": (10, len(time))}}, consolidated=False
    )
    parts = {
        "sky": {"offsets": {"from": "-1h", "to": "0h"}, "variables": ["ir"]},
        "targets": {"offsets": {"from": 1, "to": 4}, "variables": ["power"]},
    }
    return {
        "source": {"path": str(folder / "sites.zarr"), "series_dims": ["site"]},
        "join": {"sat": {"path": str(grid), "around": dict.fromkeys(_CELLS, _BOX)}},
        "window": {"parts": parts},
    }


def sites(scale: float, folder: Path) -> dict[str, Run]:
    images = _IMAGES.scaled(scale)
    long = dataclasses.replace(images, chunk_steps=images.steps, chunk_cells=16)
    return {
        name: _build(around_sites(own, folder / str(own.chunk_cells)), ["ir"])
        for name, own in {"chunks of 96 steps": images, "all steps of 16x16 cells": long}.items()
    }


def steps(scale: float, folder: Path) -> dict[str, Run]:
    runs = {}
    for name, factor in {"1,000 sites": 2, "ten times the steps": 20}.items():
        config = around_sites(_IMAGES.scaled(factor * scale), folder / str(factor))
        config["window"]["shift"] = 8  # or the longer one would take 30 GB
        runs[name] = _build(config, ["ir"])
    return runs


CASES = {
    "grid": _apart("grid", "windows"),
    "series": _apart("series", "windows"),
    "frames": _apart("grid", "frames"),
    "sites": sites,
    "steps": steps,
}


@click.command(help=__doc__, context_settings={"show_default": True})
@options.some_of("case", CASES)
@options.rounds
@options.scale("steps")
@options.scratch
def main(cases: Sequence[str], rounds: int, scale: float, scratch: Path) -> None:
    for name in cases:
        with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
            rich.print(compare(CASES[name](scale, Path(folder)), rounds, Path(folder)))


if __name__ == "__main__":
    main()
