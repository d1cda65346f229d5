"""Builds trajectories of many node counts, and as many bytes of trajectories of one size."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import h5py
import numpy as np
import rich
from rich.table import Table

from benchmarks import options
from benchmarks.process import Measurement, measure

TRAJECTORIES, STEPS, WINDOW = 1000, 25, 6
# 200 counts, in pairs around their mean.
MEAN_NODES = 300
NODE_OFFSETS = [sign * distance for distance in range(1, 200, 2) for sign in (1, -1)]
PREPROCESS = {"plain": "", "normalized": "normalize"}


def node_counts(scale: float) -> dict[str, np.ndarray]:
    offsets = np.resize(NODE_OFFSETS, 2 * max(1, round(TRAJECTORIES * scale / 2)))
    return {"equal": np.full_like(offsets, MEAN_NODES), "varied": MEAN_NODES + offsets}


def write_source(path: Path, counts: np.ndarray) -> None:
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for number, nodes in enumerate(random.permutation(counts)):
            group = file.create_group(f"{number:05}")
            group["position"] = random.random((STEPS, nodes, 3), np.float32)
            group["particle_type"] = random.integers(3, size=nodes)


def build(source: Path, preprocess: str, count: int) -> Measurement:
    with TemporaryDirectory(dir=source.parent) as output:
        config = {
            "source": {"path": str(source), "trajectories": True},
            "window": {"size": WINDOW},
            "preprocess": preprocess,
            "output": {"path": output, "shards": 16},
        }
        target = "benchmarks.contenders.with_shardmill:build"
        cost, examples = measure(target, {"config": config}, 3 * 10**9)
    if examples != count * (STEPS - WINDOW + 1):
        raise RuntimeError(f"{source.name} gave {examples} examples.")
    return cost


def compare(counts: dict[str, np.ndarray], rounds: int, folder: Path) -> Table:
    for sizes, own in counts.items():
        write_source(folder / f"{sizes}.h5", own)
    runs: dict[tuple[str, str], list[Measurement]] = {
        (ops, sizes): [] for ops in PREPROCESS for sizes in counts
    }
    for number in range(1, rounds + 1):
        for (ops, sizes), costs in runs.items():
            costs.append(build(folder / f"{sizes}.h5", PREPROCESS[ops], len(counts[sizes])))
            click.echo(f"round {number}: {ops}, {sizes} took {costs[-1].seconds:.2f} s", err=True)
    table = Table("ops", "node counts", "seconds", "over equal", "peak GB", box=None)
    for (ops, sizes), costs in runs.items():
        ratios = (a.seconds / b.seconds for a, b in zip(costs, runs[ops, "equal"], strict=True))
        table.add_row(
            ops,
            str(len(set(counts[sizes]))),
            f"{median(cost.seconds for cost in costs):.1f}",
            f"{median(ratios):.2f}",
            f"{max(cost.peak_bytes for cost in costs) / 1e9:.2f}",
        )
    return table


@click.command(help=__doc__, context_settings={"show_default": True})
@options.rounds
@options.scale("trajectories")
@options.scratch
def main(rounds: int, scale: float, scratch: Path) -> None:
    with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
        rich.print(compare(node_counts(scale), rounds, Path(folder)))


if __name__ == "__main__":
    main()
