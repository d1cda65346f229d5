"""Builds under two conditions in turn, and reports what the second costs over the first."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click
import rich
import zarr
from rich.table import Table

from benchmarks import options
from benchmarks.process import Measurement, measure
from benchmarks.serving import serving
from benchmarks.workloads import WORKLOADS, Workload

Run = Callable[[Path], tuple[Measurement, Any]]  # from an output folder
_SMALL_CELLS = {"lon": 32, "lat": 32}
_SMALL_GRID = dataclasses.replace(
    WORKLOADS["grid"],
    steps=3000,
    variables={"t": {"level": 13, **_SMALL_CELLS}, "t2m": _SMALL_CELLS, "msl": _SMALL_CELLS},
)


def _source(workload: Workload, path: Path) -> Path:
    workload.write_source(path)
    return path


def _build(
    workload: Workload, source: Path | str, module: str = "contenders.with_shardmill", **config: Any
) -> Run:
    def run(output: Path) -> tuple[Measurement, Any]:
        arguments = {"workload": workload, "source": source, "output": output, **config}
        return measure(f"benchmarks.{module}:write", arguments, workload.output_bytes + 2 * 10**9)

    return run


@contextlib.contextmanager
def steps(scale: float, folder: Path) -> Iterator[dict[str, Run]]:
    sizes = {"small grid": scale, "ten times the steps": 10 * scale}
    workloads = {name: _SMALL_GRID.scaled(factor) for name, factor in sizes.items()}
    yield {
        x: _build(own, _source(own, folder / f"{own.steps}.zarr")) for x, own in workloads.items()
    }


@contextlib.contextmanager
def shards(scale: float, folder: Path) -> Iterator[dict[str, Run]]:
    """Small blocks and shards, so that work for each pair of them would show."""
    execution, runs = {"transport": "staged", "block_size": "40kB"}, {}
    for name, factor in {"20 blocks, 20 shards": 1, "ten times both": 10}.items():
        sizes = {"steps": 20_000 * factor, "shards": 20 * factor, "chunk_steps": 1000}
        own = dataclasses.replace(WORKLOADS["series"], **sizes).scaled(scale)
        runs[name] = _build(own, _source(own, folder / f"{factor}.zarr"), execution=execution)
    yield runs


@contextlib.contextmanager
def cores(scale: float, folder: Path) -> Iterator[dict[str, Run]]:
    workload, allowed = WORKLOADS["grid"].scaled(scale), sorted(os.sched_getaffinity(0))
    build = _build(workload, _source(workload, folder / "grid.zarr"))

    def on(count: int, output: Path) -> tuple[Measurement, Any]:
        os.sched_setaffinity(0, allowed[:count])  # The child inherits it.
        try:
            return build(output)
        finally:
            os.sched_setaffinity(0, allowed)

    yield {"two cores": functools.partial(on, 2), "one core": functools.partial(on, 1)}


@contextlib.contextmanager
def chunks(scale: float, folder: Path) -> Iterator[dict[str, Run]]:
    grid = WORKLOADS["grid"].scaled(scale)
    points = dataclasses.replace(grid, chunk_steps=grid.steps, chunk_cells=8)
    yield {
        name: _build(own, _source(own, folder / f"{own.chunk_cells}.zarr"), "counting_decodes")
        for name, own in {"chunks of 100 steps": grid, "all steps of 8x8 cells": points}.items()
    }


@contextlib.contextmanager
def latency(scale: float, folder: Path) -> Iterator[dict[str, Run]]:
    workload = WORKLOADS["grid"].scaled(scale)
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        zarr.consolidate_metadata(_source(workload, folder / "grid.zarr"))  # HTTP cannot list.
    with serving(folder) as roots:
        urls = zip(("over HTTP", "50 ms a request"), roots, strict=True)
        yield {name: _build(workload, f"{root}/grid.zarr") for name, root in urls}


CASES = {case.__name__: case for case in (steps, shards, cores, chunks, latency)}


def compare(runs: dict[str, Run], rounds: int, folder: Path) -> Table:
    costs: dict[str, list[Measurement]] = {name: [] for name in runs}
    decodes = {}
    for _ in range(rounds):
        for name, run in runs.items():
            with TemporaryDirectory(dir=folder) as output:
                cost, decodes[name] = run(Path(output))
            costs[name].append(cost)
    first = next(iter(costs.values()))
    table = Table("", "time s", "ratio", "peak GB", "ratio", "decodes", box=None)
    for name, own in costs.items():
        pairs = list(zip(own, first, strict=True))
        figures = (
            median(each.seconds for each in own),
            median(a.seconds / b.seconds for a, b in pairs),
            max(each.peak_bytes for each in own) / 1e9,
            median(a.peak_bytes / b.peak_bytes for a, b in pairs),
        )
        table.add_row(name, *(f"{figure:.2f}" for figure in figures), str(decodes[name] or ""))
    return table


@click.command(help=__doc__, context_settings={"show_default": True})
@options.some_of("case", CASES)
@options.rounds
@options.scale("steps")
@options.scratch
def main(cases: Sequence[str], rounds: int, scale: float, scratch: Path) -> None:
    for name in cases:
        with (
            TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder,
            CASES[name](scale, Path(folder)) as runs,
        ):
            rich.print(compare(runs, rounds, Path(folder)))


if __name__ == "__main__":
    main()
