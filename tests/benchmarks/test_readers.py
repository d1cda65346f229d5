import dataclasses
import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["grid", "series"])
def test_every_reader_hands_out_the_whole_epoch(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])  # The benchmarks are not installed.
    reading = importlib.import_module("benchmarks.reading")
    workload = reading.WORKLOADS[name]
    workload = dataclasses.replace(workload, steps=workload.window + 5, chunk_steps=30, shards=3)
    source, dataset = tmp_path / "source.zarr", tmp_path / "dataset"
    workload.write_source(source)
    importlib.import_module("benchmarks.contenders.with_shardmill").write(workload, source, dataset)

    for module, options in reading.READERS.values():
        read = importlib.import_module(f"benchmarks.readers.{module}").read
        assert read(workload, source, dataset, batch_size=2, **options) == 6
