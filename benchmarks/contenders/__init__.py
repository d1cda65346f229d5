"""The contenders. Each module has a `write(workload, source, output, **options)`.

A module imports all it needs at its top, and only the process that runs it imports it. If
`write` starts processes, it returns the memory that they took.
"""

import dataclasses
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from benchmarks.process import Measurement, measure
from benchmarks.workloads import NetcdfWorkload, Workload


def _check_bytes(workload: Workload, output: Path) -> None:
    size = sum(path.stat().st_size for path in output.iterdir())
    if size != workload.output_bytes:
        raise RuntimeError(f"{output} holds {size} bytes, not {workload.output_bytes}.")


def _check_records(workload: Workload, output: Path) -> None:
    _check_shards(workload, output.iterdir())


def _check_dataset(workload: Workload, output: Path) -> None:
    import shardmill

    _check_shards(workload, map(Path, shardmill.open_dataset(str(output))["train"].files))


def _check_anemoi(workload: Workload, output: Path) -> None:
    shape = json.loads((output / "grid.zarr/data/.zarray").read_text())["shape"]
    if (shape[0], math.prod(shape[1:])) != (workload.steps, workload.cells):
        raise RuntimeError(f"{output} holds an array of {shape}, which is not the source's size.")


def _check_shards(workload: Workload, paths: Iterable[Path]) -> None:
    counts = [_count_records(path) for path in paths]
    if (sum(counts), len(counts)) != (workload.examples, workload.shards):
        raise RuntimeError(
            f"Found {sum(counts)} records in {len(counts)} shards, "
            f"not {workload.examples} in {workload.shards}."
        )


def _count_records(path: Path) -> int:
    count = 0
    with path.open("rb") as file:
        # A TFRecord is an 8-byte length, its 4-byte checksum, the data and its 4-byte checksum.
        while header := file.read(12):
            file.seek(int.from_bytes(header[:8], "little") + 4, os.SEEK_CUR)
            count += 1
        if file.tell() != path.stat().st_size:
            raise RuntimeError(f"{path} ends inside a record.")
    return count


@dataclasses.dataclass(frozen=True)
class Contender:
    module: str
    check: Callable[[Workload, Path], None]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def run(
        self, workload: Workload, source: Path, output: Path, warm_bytes: int = 0
    ) -> Measurement:
        """Fills the empty folder `output` in a process of its own, then checks it, untimed."""
        arguments = {"workload": workload, "source": source, "output": output, **self.options}
        cost, more_bytes = measure(f"{__name__}.{self.module}:write", arguments, warm_bytes)
        self.check(workload, output)
        return dataclasses.replace(cost, peak_bytes=cost.peak_bytes + (more_bytes or 0))


CONTENDERS = {
    "floor": Contender("floor", _check_bytes),
    "xbatcher": Contender("with_xbatcher", _check_records),
    "beam": Contender("with_beam", _check_records),
    "shardmill": Contender("with_shardmill", _check_dataset),
    "staged": Contender("with_shardmill", _check_dataset, {"execution": {"transport": "staged"}}),
    "normalized": Contender(
        "with_shardmill", _check_dataset, {"preprocess": "normalize | cast('float16')"}
    ),
}


def contenders_for(workload: Workload, anemoi: Path | None) -> dict[str, Contender]:
    """`anemoi` is the executable of anemoi-datasets, which needs an environment of its own."""
    if not isinstance(workload, NetcdfWorkload):
        return CONTENDERS
    own = {"floor": Contender("netcdf_floor", _check_bytes)}
    own |= {name: CONTENDERS[name] for name in ("shardmill", "normalized")}
    if anemoi:
        own["anemoi"] = Contender("with_anemoi", _check_anemoi, {"executable": anemoi})
    return own
