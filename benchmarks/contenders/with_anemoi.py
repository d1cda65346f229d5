"""`anemoi-datasets create`, which writes each step once into a Zarr array, with statistics.

Its time includes its imports. It has one process: in release 0.5.47, `--processes` fails.
"""

import json
import os
import resource
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import Workload


def write(workload: Workload, source: Path, output: Path, executable: Path) -> int:
    times = np.datetime_as_string(workload.times, "s").tolist()
    frequency = f"{workload.step // np.timedelta64(1, 'h')}h"

    def dates(own: list[str]) -> dict[str, Any]:
        return {"start": own[0], "end": own[-1], "frequency": frequency}

    # Given a glob, it would search every file for every date.
    files = [
        {"dates": dates(times[start : start + workload.chunk_steps]), "netcdf": {"path": str(path)}}
        for start, path in zip(
            range(0, workload.steps, workload.chunk_steps), sorted(source.iterdir()), strict=True
        )
    ]
    recipe = {"dates": dates(times), "input": {"concat": files}}
    (output / "recipe.yaml").write_text(json.dumps(recipe))
    command = [executable, "create", "recipe.yaml", "grid.zarr"]
    # In a home of its own, it has no settings that would turn its reports of use on.
    environment = {"HOME": str(output), "PATH": os.defpath}
    subprocess.run(command, cwd=output, env=environment, check=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
