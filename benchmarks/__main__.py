"""Runs the contenders in turn on each workload, and reports their times and memory."""

import dataclasses
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import rich

from benchmarks import options, report
from benchmarks.contenders import CONTENDERS, Contender, contenders_for
from benchmarks.process import Measurement
from benchmarks.workloads import NETCDF, WORKLOADS, Workload

_WORKLOADS = WORKLOADS | {"netcdf": NETCDF}


def run_rounds(
    workload: Workload, contenders: Mapping[str, Contender], rounds: int, scratch: Path
) -> dict[str, list[Measurement]]:
    runs: dict[str, list[Measurement]] = {name: [] for name in contenders}
    # The same for all: room for the output, a staged copy of it, and a process.
    warm_bytes = 2 * workload.output_bytes + 2 * 10**9
    with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
        source = Path(folder, workload.source_name)
        workload.write_source(source)
        for number in range(1, rounds + 1):
            for name, measurements in runs.items():
                with TemporaryDirectory(prefix=f"{name}-", dir=folder) as output:
                    run = contenders[name].run(workload, source, Path(output), warm_bytes)
                measurements.append(run)
                click.echo(f"round {number}: {name} took {run.seconds:.2f} s", err=True)
    return runs


@click.command(help=__doc__, context_settings={"show_default": True})
@options.some_of("workload", _WORKLOADS)
@options.some_of("contender", [*CONTENDERS, "anemoi"])
@click.option(
    "--anemoi",
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    default=shutil.which("anemoi-datasets"),
    help="The executable of anemoi-datasets, for the NetCDF workload. Without one it is left out.",
)
@options.rounds
@options.scale("steps")
@options.scratch
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every round's figures.")
def main(
    workloads: Sequence[str],
    contenders: Sequence[str],
    anemoi: Path | None,
    rounds: int,
    scale: float,
    scratch: Path,
    as_json: bool,
) -> None:
    results = {}
    for name in workloads:
        workload = _WORKLOADS[name].scaled(scale)
        able = contenders_for(workload, anemoi and anemoi.absolute())
        chosen = {key: able[key] for key in contenders if key in able}
        title = f"{name}: {workload.examples:,} examples, {workload.output_bytes / 1e9:.2f} GB"
        click.echo(title, err=True)
        if left_out := [key for key in contenders if key not in able]:
            click.echo(f"left out: {', '.join(left_out)}", err=True)
        summaries = report.summarize(run_rounds(workload, chosen, rounds, scratch))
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
