"""Holds the loader against a bare gather from one mapped array, and against itself."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import rich
import xarray as xr
from rich.table import Table

from benchmarks import options
from benchmarks.process import measure
from benchmarks.serving import serving
from benchmarks.workloads import WORKLOADS, Workload

_SERIES = WORKLOADS["series"]
LOADS = {
    "grid": (dataclasses.replace(WORKLOADS["grid"], steps=400), 16),
    "series": (dataclasses.replace(_SERIES, steps=200_000), 256),
    "basins": (
        dataclasses.replace(
            _SERIES, steps=100_000, window=365, variables={f"gauge{n}": {} for n in range(6)}
        ),
        256,
    ),
}
Reader = Callable[[], Any]
Pairs = Iterator[tuple[str, Reader, Reader]]  # a name, a reader, and what it is held against


@dataclasses.dataclass(frozen=True)
class Stored:
    """A workload's files, each made when it is first asked for."""

    workload: Workload
    batch_size: int
    folder: Path

    @classmethod
    def of(cls, name: str, scale: float, folder: Path) -> "Stored":
        workload, batch_size = LOADS[name]
        workload = workload.scaled(scale)
        return cls(workload, min(batch_size, workload.examples), folder / f"{name}-{scale}")

    @property
    def source(self) -> Path:
        if not (path := self.folder / "source.zarr").exists():
            self.workload.write_source(path)
        return path

    def dataset(self, layout: str, shards: int | None = None) -> Path:
        if not (path := self.folder / f"{layout}-{shards}").exists():
            config = {
                "source": {"path": str(self.source)},
                "window": {"size": self.workload.window},
                "statistics": True,
                "output": {"path": str(path), "layout": layout, "shards": shards},
            }
            measure("benchmarks.contenders.with_shardmill:build", {"config": config})
        return path

    def array(self) -> Path:
        if not (path := self.folder / "steps.npy").exists():
            source = xr.open_zarr(self.source, consolidated=False, chunks=None)
            columns = [x.values.reshape(self.workload.steps, -1) for x in source.values()]
            np.save(path, np.concatenate(columns, axis=1))
        return path

    def _reader(self, name: str, path: Path | str, **more: Any) -> Reader:
        usual = {"batch_size": self.batch_size, "ops": None, "window": None, "seconds": 1.5}
        arguments = usual | more | {"path": path}
        return lambda: measure(f"benchmarks.readers.epochs:{name}", arguments, 10**9)[1]

    loader = functools.partialmethod(_reader, "with_loader")

    def baseline(self, **more: Any) -> Reader:
        return self._reader("with_one_array", self.array(), window=self.workload.window, **more)


def _against_the_array(name: str, scale: float, folder: Path) -> Pairs:
    own = Stored.of(name, scale, folder)
    for layout, ops in (("frames", None), ("frames", "normalize"), ("windows", None)):
        title = ", ".join(filter(None, (name, layout, ops)))
        yield title, own.loader(own.dataset(layout), ops=ops), own.baseline(ops=ops)


def bare(scale: float, folder: Path) -> Pairs:
    for name, layout in (("series", "frames"), ("basins", "frames"), ("basins", "windows")):
        own = Stored.of(name, scale, folder)
        batch = dataclasses.replace(own, batch_size=own.batch_size * (8 if name == "series" else 1))
        yield (
            f"{name}, {layout}: a bare gather by key",
            batch.baseline(layout=layout),
            own.baseline(),
        )


def shards(scale: float, folder: Path) -> Pairs:
    own = Stored.of("series", scale, folder)
    for layout in ("frames", "windows"):
        many, few = (own.dataset(layout, max(1, round(n * scale))) for n in (5000, 500))
        yield f"series, {layout}: 5,000 shards over 500", own.loader(many), own.loader(few)


def long(scale: float, folder: Path) -> Pairs:
    own = Stored.of("basins", scale, folder)
    path, size = own.dataset("frames"), max(1, round(8760 * scale))
    reader, factor = own.loader(path, window=size), size / own.workload.window

    def in_short_windows() -> Any:
        found = reader()
        return dataclasses.replace(found, first=found.first * factor, later=found.later * factor)

    yield "basins, frames: bytes in windows of 8,760 over 365", in_short_windows, own.loader(path)


def latency(scale: float, folder: Path) -> Pairs:
    with serving(folder) as roots:
        for name, layout in (("grid", "frames"), ("grid", "windows"), ("series", "frames")):
            own = Stored.of(name, scale, folder)
            path = own.dataset(layout).relative_to(folder)
            near, far = (own.loader(f"{root}/{path}", seconds=0) for root in roots)
            yield f"{name}, {layout}: 50 ms a request over none", far, near


def larger(scale: float, folder: Path) -> Pairs:
    for name in ("grid", "series"):
        pair = (Stored.of(name, factor * scale, folder) for factor in (10, 1))
        large, small = (own.loader(own.dataset("frames")) for own in pair)
        yield f"{name}, frames: ten times the steps", large, small


def _against_the_plain(sampling: str, scale: float, folder: Path) -> Pairs:
    """`take` keeps a random half. The weights are exponential, so no two are equal."""
    for name in ("grid", "series"):
        own = Stored.of(name, scale, folder)
        for layout in ("frames", "windows"):
            arguments = {"path": own.dataset(layout), "batch_size": own.batch_size}
            arguments |= {"sampling": sampling, "seconds": 1.5}
            target = "benchmarks.readers.epochs:sampled_and_plain"
            run = functools.partial(measure, target, arguments, 10**9)
            rates = itertools.chain.from_iterable(x[1] for x in iter(run, None))  # two from each
            yield f"{name}, {layout}: {sampling} over plain", rates.__next__, rates.__next__


CASES: dict[str, Callable[[float, Path], Pairs]] = {
    **{name: functools.partial(_against_the_array, name) for name in LOADS},
    **{case.__name__: case for case in (bare, shards, long, latency, larger)},
    **{name: functools.partial(_against_the_plain, name) for name in ("take", "weights")},
}


def row(first: Reader, second: Reader, rounds: int) -> list[str]:
    pairs = [(first(), second()) for _ in range(rounds)]
    return [
        f"{median(a.later for a, _ in pairs):,.0f}",
        f"{median(a.later / b.later for a, b in pairs):.2f}",
        f"{median(a.first / b.first for a, b in pairs):.2f}",
        f"{max(a.own_bytes for a, _ in pairs) / 1e9:.2f}",
    ]


@click.command(help=__doc__, context_settings={"show_default": True})
@options.some_of("case", CASES)
@options.rounds
@options.scale("steps")
@options.scratch
def main(cases: Sequence[str], rounds: int, scale: float, scratch: Path) -> None:
    table = Table("", "examples/s", "ratio", "in the first epoch", "own GB", box=None)
    with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
        for name in cases:
            for title, first, second in CASES[name](scale, Path(folder)):
                table.add_row(title, *(cells := row(first, second, rounds)))
                click.echo(f"{title}: {', '.join(cells)}", err=True)
    rich.print(table)


if __name__ == "__main__":
    main()
