"""Reads one epoch of shuffled batches from a warm local dataset, in each way in turn."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click
import rich
from rich.table import Table

from benchmarks import options
from benchmarks.contenders import CONTENDERS
from benchmarks.process import measure
from benchmarks.workloads import WORKLOADS, Workload

BATCH_SIZES = {"grid": 16, "series": 256}
READERS: dict[str, tuple[str, dict[str, Any]]] = {
    "loader": ("with_loader", {}),
    "tf.data": ("with_tf_data", {}),
    "tf.data, batch first": ("with_tf_data", {"batch_first": True}),
    "grain": ("with_grain", {}),
    "grain, one thread": ("with_grain", {"threads": 0}),
    "xbatcher": ("with_xbatcher", {}),
}


def compare(workload: Workload, batch_size: int, rounds: int, folder: Path) -> Table:
    paths = {"source": folder / "source.zarr", "dataset": folder / "dataset"}
    workload.write_source(paths["source"])
    CONTENDERS["shardmill"].run(workload, *paths.values())
    rates: dict[str, list[float]] = {name: [] for name in READERS}
    peaks = dict.fromkeys(READERS, 0)
    for _ in range(rounds):
        for name, (module, more) in READERS.items():
            arguments = {"workload": workload, "batch_size": batch_size, **paths, **more}
            cost, examples = measure(f"benchmarks.readers.{module}:read", arguments, 2 * 10**9)
            rates[name].append(examples / cost.seconds)
            peaks[name] = max(peaks[name], cost.peak_bytes)
    table = Table("", "examples/s", "peak GB", "loader's speed over it", box=None)
    for name, own in rates.items():
        ratio = median(a / b for a, b in zip(rates["loader"], own, strict=True))
        table.add_row(name, f"{median(own):,.0f}", f"{peaks[name] / 1e9:.2f}", f"{ratio:,.2f}")
    return table


@click.command(help=__doc__, context_settings={"show_default": True})
@options.some_of("workload", WORKLOADS)
@options.rounds
@options.scale("steps")
@options.scratch
def main(workloads: Sequence[str], rounds: int, scale: float, scratch: Path) -> None:
    for name in workloads:
        click.echo(f"{name}, in batches of {BATCH_SIZES[name]}")
        with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
            workload = WORKLOADS[name].scaled(scale)
            rich.print(compare(workload, BATCH_SIZES[name], rounds, Path(folder)))


if __name__ == "__main__":
    main()
