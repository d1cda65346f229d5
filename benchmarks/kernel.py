"""Times the kernel on each kind of device, with the copies to and from it, and counts those."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import click
import numpy as np
import rich
import tensorflow as tf
import xarray
from rich.table import Table

import shardmill
from benchmarks import options
from shardmill.basics.processes import thread_count
from shardmill.cutting.cutters import cutter_for
from shardmill.planning import survey
from shardmill.planning.plan import Plan
from shardmill.planning.tasks import list_tasks
from shardmill.sources.opening.catalogs import open_catalog
from shardmill.sources.reads import read_box
from shardmill.windowing import kernel

STEPS, GRID, WINDOW = 1536, (128, 256), 4
PREPROCESS = {"none": "", "normalize, cast": "normalize | cast('float16')"}


@dataclasses.dataclass
class Copies:
    """The size of each array that passed between NumPy and the device. A CPU shares the memory."""

    sent: list[int] = dataclasses.field(default_factory=list)
    indices: list[int] = dataclasses.field(default_factory=list)
    returned: list[int] = dataclasses.field(default_factory=list)


@contextlib.contextmanager
def counting() -> Iterator[Copies]:
    copies = Copies()

    def counted(name: str, sizes: list[int]) -> Any:
        function = getattr(kernel, name)

        def call(*arguments: Any) -> Any:
            result = function(*arguments)
            sizes.extend(x.nbytes for x in (*arguments, result) if isinstance(x, np.ndarray))
            return result

        return mock.patch.object(kernel, name, call)

    with (
        counted("share", copies.sent),
        counted("from_numpy", copies.sent),
        counted("gather", copies.indices),
        counted("to_numpy", copies.returned),
    ):
        yield copies


def write_source(path: Path, steps: int) -> None:
    values = np.random.default_rng(0).random((steps, *GRID), np.float32)
    source = xarray.Dataset({"t2m": (("time", "lat", "lon"), values)})
    source.to_zarr(path, consolidated=False, encoding={"t2m": {"chunks": (16, *GRID)}})


def make_plan(source: Path, preprocess: str, device: str) -> Plan:
    config = {
        "source": {"path": str(source)},
        "window": {"size": WINDOW},
        "preprocess": preprocess,
        "output": {"path": str(source.parent / "unused")},
        "execution": {"device": device},
    }
    plan = Plan.draft(*open_catalog(shardmill.load_config(config)))
    if not plan.needs_survey:
        return plan
    found = (survey.survey_box(plan, box) for box in survey.list_boxes(plan))
    return survey.conclude(plan, survey.Findings.merged(found))


def measure(plan: Plan, rounds: int) -> tuple[list[float], Copies]:
    """From decoded blocks in the host's memory to tiles there: seconds, and CPU seconds."""
    job = plan.job(plan.stored)
    cutter = cutter_for(job, "train")
    chunks = [(task, read_box(job.source.first, task.box)) for task in list_tasks(job)]

    def cut(loaded: Any, first: int) -> None:
        for tile in cutter.cut(loaded, first):
            dict(tile.arrays)  # which may be cut on demand

    def one_pass() -> tuple[float, float]:
        start, used = time.perf_counter(), time.process_time()
        for task, chunk in chunks:
            loaded = cutter.load(task, chunk, pool)
            firsts = range(0, len(task.ranks), loaded.tile_size)
            list(pool.map(functools.partial(cut, loaded), firsts))
        return time.perf_counter() - start, time.process_time() - used

    with concurrent.futures.ThreadPoolExecutor(thread_count(None)) as pool:
        with counting() as copies:
            one_pass()  # which also compiles
        return np.median([one_pass() for _ in range(rounds)], axis=0).tolist(), copies


@click.command(help=__doc__, context_settings={"show_default": True})
@options.rounds
@options.scale("steps")
@options.scratch
def main(rounds: int, scale: float, scratch: Path) -> None:
    table = Table("device", "ops", "seconds", "CPU s", "sent", "indices", "returned", box=None)
    with TemporaryDirectory(prefix="shardmill-benchmark-", dir=scratch) as folder:
        source = Path(folder, "source.zarr")
        write_source(source, max(WINDOW, round(STEPS * scale)))
        for device in ["cpu", "gpu"] if tf.config.get_visible_devices("GPU") else ["cpu"]:
            for ops, preprocess in PREPROCESS.items():
                seconds, copies = measure(make_plan(source, preprocess, device), rounds)
                counts = (f"{len(x)}: {sum(x) / 1e6:.2f} MB" for x in dataclasses.astuple(copies))
                table.add_row(device, ops, *(f"{x:.2f}" for x in seconds), *counts)
    rich.print(table)


if __name__ == "__main__":
    main()
