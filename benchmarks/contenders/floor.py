"""The least that any build costs: decode the source once, and write the output's bytes once.

It uses all cores, and has no windows, no shuffle, no record framing and no checksum.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zarr

from benchmarks.workloads import Workload

_FILLER = memoryview(os.urandom(2**20))


def write_shard(workload: Workload, output: Path, shard: int) -> None:
    size = (workload.output_bytes + shard) // workload.shards
    with (output / f"{shard:05d}").open("wb") as file:
        for offset in range(0, size, len(_FILLER)):
            file.write(_FILLER[: size - offset])


def write(workload: Workload, source: Path, output: Path) -> None:
    group = zarr.open_group(source, mode="r")

    def decode(array: zarr.Array, start: int) -> None:
        array[start : start + workload.chunk_steps]

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        tasks = [
            pool.submit(decode, array, start)
            for array in (group[name] for name in workload.variables)
            for start in range(0, workload.steps, workload.chunk_steps)
        ]
        tasks += [pool.submit(write_shard, workload, output, x) for x in range(workload.shards)]
        for task in tasks:
            task.result()
