"""Runs the contenders in turn on each workload, and reports their times and memory."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import rich

from benchmarks import options, report
from benchmarks.contenders import CONTENDERS
from benchmarks.process import Measurement
from benchmarks.workloads import WORKLOADS, Workload


def run_rounds(
    workload: Workload, contenders: Sequence[str], rounds: int, scratch: Path
) -> dict[str, list[Measurement]]:
    runs: dict[str, list[Measurement]] = {name: [] for name in contenders}
    # The same for all: room for the output, a staged copy of it, and a process.
    warm_bytes = 2 * workload.output_bytes + 2 * 10**9
    with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
        source = Path(folder, "source.zarr")
        workload.write_source(source)
        for number in range(1, rounds + 1):
            for name, measurements in runs.items():
                with TemporaryDirectory(prefix=f"{name}-", dir=folder) as output:
                    run = CONTENDERS[name].run(workload, source, Path(output), warm_bytes)
                measurements.append(run)
                click.echo(f"round {number}: {name} took {run.seconds:.2f} s", err=True)
    return runs


@click.command(help=__doc__, context_settings={"show_default": True})
@options.some_of("workload", WORKLOADS)
@options.some_of("contender", CONTENDERS)
@options.rounds
@options.scale("steps")
@options.scratch
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every round's figures.")
def main(
    workloads: Sequence[str],
    contenders: Sequence[str],
    rounds: int,
    scale: float,
    scratch: Path,
    as_json: bool,
) -> None:
    results = {}
    for name in workloads:
        workload = WORKLOADS[name].scaled(scale)
        title = f"{name}: {workload.examples:,} examples, {workload.output_bytes / 1e9:.2f} GB"
        click.echo(title, err=True)
        summaries = report.summarize(run_rounds(workload, contenders, rounds, scratch))
        results[name] = {
            "examples": workload.examples,
            "output_bytes": workload.output_bytes,
            "contenders": {key: dataclasses.asdict(value) for key, value in summaries.items()},
        }
        if not as_json:
            rich.print(report.table(title, summaries))
    if as_json:
        click.echo(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
