"""Builds the same examples as `windows` and as `frames`, and reads an epoch of each."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import rich
from rich.table import Table

from benchmarks import options
from benchmarks.process import measure
from benchmarks.reading import BATCH_SIZES
from benchmarks.workloads import WORKLOADS, Workload

# Windows of 14 steps on the whole grid workload would take 11 GB.
LONG_WINDOWS = WORKLOADS | {"grid": dataclasses.replace(WORKLOADS["grid"], steps=730, window=14)}


@dataclasses.dataclass(frozen=True)
class Round:
    build_seconds: float
    examples_per_second: float
    stored_bytes: int


def one_round(workload: Workload, source: Path, layout: str, batch_size: int) -> Round:
    with TemporaryDirectory(dir=source.parent) as output:
        config = {
            "source": {"path": str(source)},
            "window": {"size": workload.window},
            "output": {"path": output, "shards": workload.shards, "layout": layout},
        }
        target, warm = "benchmarks.contenders.with_shardmill:build", 2 * 10**9
        build, examples = measure(target, {"config": config}, 2 * workload.output_bytes + warm)
        if examples != workload.examples:
            raise RuntimeError(f"{layout} gave {examples} examples, not {workload.examples}.")
        paths = {"source": source, "dataset": Path(output)}
        arguments = {"workload": workload, "batch_size": batch_size, **paths}
        epoch, examples = measure("benchmarks.readers.with_loader:read", arguments, warm)
        stored = sum(path.stat().st_size for path in Path(output).rglob("*") if path.is_file())
    return Round(build.seconds, examples / epoch.seconds, stored)


def compare(workload: Workload, batch_size: int, rounds: int, folder: Path) -> Table:
    workload.write_source(source := folder / "source.zarr")
    runs: dict[str, list[Round]] = {"windows": [], "frames": []}
    for number in range(1, rounds + 1):
        for layout, own in runs.items():
            own.append(one_round(workload, source, layout, batch_size))
            click.echo(f"round {number}: {layout}, {own[-1]}", err=True)
    table = Table("", "GB", "build s", "build speed", "examples/s", "read speed", box=None)
    for layout, own in runs.items():
        pairs = list(zip(own, runs["windows"], strict=True))
        table.add_row(
            layout,
            f"{own[0].stored_bytes / 1e9:.2f}",
            f"{median(each.build_seconds for each in own):.1f}",
            f"{median(b.build_seconds / a.build_seconds for a, b in pairs):.2f}",
            f"{median(each.examples_per_second for each in own):,.0f}",
            f"{median(a.examples_per_second / b.examples_per_second for a, b in pairs):.2f}",
        )
    return table


@click.command(help=__doc__, context_settings={"show_default": True})
@options.some_of("workload", LONG_WINDOWS)
@options.rounds
@options.scale("steps")
@options.scratch
def main(workloads: Sequence[str], rounds: int, scale: float, scratch: Path) -> None:
    for name in workloads:
        workload = LONG_WINDOWS[name].scaled(scale)
        click.echo(f"{name}, windows of {workload.window}; speeds are over that of `windows`")
        with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
            rich.print(compare(workload, BATCH_SIZES[name], rounds, Path(folder)))


if __name__ == "__main__":
    main()
