"""A build from a long table in random order, against DuckDB sorting its rows and writing them."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import duckdb
import numpy as np
import pyarrow as pa
import rich
from pyarrow import csv, parquet

from benchmarks import options
from benchmarks.process import Measurement, measure
from benchmarks.scaling import Run, compare

_SERIES, _STEPS, _COLUMNS, _WINDOW = 2000, 10_000, ("power", "wind", "temperature"), 48
_BATCH, _WARM_BYTES = 2**20, 2 * 10**9
_WRITERS = {"parquet": parquet.ParquetWriter, "csv": csv.CSVWriter}


def write_table(path: Path, steps: int) -> None:
    rng, sites = np.random.default_rng(0), pa.array([f"{n:06}" for n in range(_SERIES)])
    types = {"time": pa.timestamp("s"), "site": pa.string()} | dict.fromkeys(_COLUMNS, pa.float32())
    cells = rng.permutation(_SERIES * steps)
    with _WRITERS[path.suffix[1:]](path, schema := pa.schema(types)) as writer:
        for start in range(0, len(cells), _BATCH):
            step, site = np.divmod(cells[start : start + _BATCH], _SERIES)
            times = np.datetime64("2020-01-01", "s") + step * np.timedelta64(1, "h")
            values = rng.random((len(_COLUMNS), len(step)), np.float32)
            writer.write_table(pa.table([times, sites.take(site), *values], schema=schema))


def sort(source: Path, output: Path) -> None:
    settings = {"autoinstall_known_extensions": False, "temp_directory": str(output / "spill")}
    with duckdb.connect(config=settings) as database:
        database.execute("SET enable_progress_bar = false")
        read = database.read_csv if source.suffix == ".csv" else database.read_parquet
        read(str(source)).order("site, time").write_parquet(str(output / "sorted.parquet"))


def runs_on(source: Path) -> dict[str, Run]:
    def sorting(output: Path) -> tuple[Measurement, Any]:
        return measure("benchmarks.tables:sort", {"source": source, "output": output}, _WARM_BYTES)

    def building(output: Path) -> tuple[Measurement, Any]:
        config = {
            "source": {"path": str(source), "series_dims": ["site"]},
            "window": {"size": _WINDOW},
            "output": {"path": str(output), "layout": "frames"},
        }
        target = "benchmarks.contenders.with_shardmill:build"
        return measure(target, {"config": config}, _WARM_BYTES)[0], None

    return {f"{source.suffix[1:]}: DuckDB sorts": sorting, "shardmill builds": building}


@click.command(help=__doc__, context_settings={"show_default": True})
@options.some_of("case", _WRITERS)
@options.rounds
@options.scale("steps")
@options.scratch
def main(cases: Sequence[str], rounds: int, scale: float, scratch: Path) -> None:
    for name in cases:
        with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
            write_table(source := Path(folder, f"rows.{name}"), max(_WINDOW, round(_STEPS * scale)))
            rich.print(compare(runs_on(source), rounds, Path(folder)))


if __name__ == "__main__":
    main()
