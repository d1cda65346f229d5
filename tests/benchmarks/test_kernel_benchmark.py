import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize(("preprocess", "itemsize"), [("", 4), ("cast('float16')", 2)])
def test_a_block_goes_to_the_device_once_and_each_tile_returns_once(
    workspace, monkeypatch, preprocess, itemsize
):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])  # The benchmarks are not installed.
    benchmark = importlib.import_module("benchmarks.kernel")
    source, cells = workspace.root / "source.zarr", 128 * 256
    benchmark.write_source(source, 32)
    _, copies = benchmark.measure(benchmark.make_plan(source, preprocess, "cpu"), rounds=1)
    # With ops, each example's id and time travel too.
    sent, returned = ([x for x in sizes if x > 1000] for sizes in (copies.sent, copies.returned))
    assert sent == [32 * cells * 4]
    assert sum(returned[1:]) < 29 * 4 * cells * itemsize <= sum(returned)  # the last is padded
