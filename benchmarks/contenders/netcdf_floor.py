"""The floor for NetCDF files. The library has one lock, so this has a process for each core."""

import multiprocessing
import os
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import netCDF4

from benchmarks.contenders.floor import write_shard
from benchmarks.workloads import Workload


def _decode(workload: Workload, path: Path) -> None:
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        for name in workload.variables:
            file[name][:]


def write(workload: Workload, source: Path, output: Path) -> int:
    cores = len(os.sched_getaffinity(0))
    # Forked, so that no import is timed.
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool:
        tasks = [pool.submit(_decode, workload, path) for path in source.glob("*.nc")]
        tasks += [pool.submit(write_shard, workload, output, x) for x in range(workload.shards)]
        for task in tasks:
            task.result()
    return cores * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
