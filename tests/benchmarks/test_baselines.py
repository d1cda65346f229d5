import dataclasses
import importlib
from pathlib import Path

import pytest
import tensorflow as tf
import xarray as xr


@pytest.mark.parametrize("module", ["with_xbatcher", "with_beam"])
@pytest.mark.parametrize("name", ["grid", "series"])
def test_a_baseline_writes_the_windows_of_a_plain_loop(
    name: str, module: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.syspath_prepend(Path(__file__).parents[2])  # The benchmarks are not installed.
    workload = importlib.import_module("benchmarks.workloads").WORKLOADS[name]
    workload = dataclasses.replace(workload, steps=workload.window + 9, chunk_steps=4, shards=3)
    source, output = tmp_path / "source.zarr", tmp_path / "output"
    workload.write_source(source)
    output.mkdir()

    importlib.import_module(f"benchmarks.contenders.{module}").write(workload, source, output)

    dataset = xr.open_zarr(source, chunks=None, consolidated=False).load()
    expected = [
        {key: dataset[key].values[start : start + workload.window].tobytes() for key in dataset}
        for start in range(10)
    ]
    records = tf.data.TFRecordDataset([str(path) for path in output.iterdir()])
    examples = map(tf.train.Example.FromString, records.as_numpy_iterator())
    written = [
        {key: feature.bytes_list.value[0] for key, feature in example.features.feature.items()}
        for example in examples
    ]
    assert len(written) == len(expected)
    assert all(window in written for window in expected)
