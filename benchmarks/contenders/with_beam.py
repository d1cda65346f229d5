"""Plain Beam: read blocks, slice them in NumPy, `Reshuffle` and `WriteToTFRecord`.

It runs on the local runner in its default mode, as shardmill does. That holds the whole shuffle in
memory, at about four times the output's size; the modes with more workers need about seven times.
"""

from collections.abc import Iterator
from pathlib import Path

import apache_beam as beam
import xarray as xr
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from benchmarks.contenders.example import serialize
from benchmarks.workloads import Workload


def _block_examples(first: int, workload: Workload, source: Path) -> Iterator[bytes]:
    dataset = xr.open_zarr(source, chunks=None, consolidated=False)
    block = dataset.isel(time=slice(first, first + workload.chunk_steps + workload.window - 1))
    arrays = {str(name): variable.values for name, variable in block.items()}
    for start in range(block.sizes["time"] - workload.window + 1):
        steps = slice(start, start + workload.window)
        yield serialize({name: array[steps] for name, array in arrays.items()})


def write(workload: Workload, source: Path, output: Path) -> None:
    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
        (
            pipeline
            | beam.Create(range(0, workload.examples, workload.chunk_steps))
            | beam.FlatMap(_block_examples, workload, source)
            | beam.Reshuffle()
            | beam.io.WriteToTFRecord(
                str(output / "train"), file_name_suffix=".tfrecord", num_shards=workload.shards
            )
        )
