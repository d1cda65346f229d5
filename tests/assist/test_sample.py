"""Examples that are larger than the budget."""

import numpy as np
import pytest
import xarray as xr

from shardmill.assist.reporting import sample
from shardmill.store.folders import Folder
from support.assisting import drawn
from support.sources import dates
from support.trajectories import particles, write_hdf5

PIECES = {"max_record_size": 100_000}


def assert_leading_parts(found, split, keys):
    assert found.is_cut
    for position, example in zip(found.positions, found.examples, strict=True):
        whole = split[position]
        assert example["_time"] == whole["_time"]
        for key in keys:
            assert 0 < example[key].size < whole[key].size
            box = tuple(map(slice, example[key].shape))
            np.testing.assert_array_equal(example[key], whole[key][box], strict=True)


@pytest.mark.parametrize(
    "output",
    [
        {},
        {"compression": "zstd"},
        PIECES,
        PIECES | {"format": "array_record", "compression": "zstd"},
        PIECES | {"layout": "frames"},
    ],
    ids=["plain", "zstd", "pieces", "array_record", "frames"],
)
def test_a_large_example_gives_its_first_values(workspace, report, monkeypatch, output):
    noise = np.random.default_rng(0).random((2, 5, 400, 250), "float32")
    dims, times = ("time", "y", "x"), {"time": dates(range(5))}
    source = xr.Dataset({"T": (dims, noise[0]), "u": (dims, noise[1])}, times)
    workspace.build(source, window={"size": 4}, output=output)  # 3.2 MB in each example
    fetched, read = [], Folder.read_ranges

    def counting(folder, file, starts, sizes):
        fetched.append(sizes.sum())
        return read(folder, file, starts, sizes)

    monkeypatch.setattr(Folder, "read_ranges", counting)
    found = drawn(workspace.output, 500_000)
    assert sum(fetched) < 1_000_000
    assert 400_000 < sum(x.nbytes for each in found.examples for x in each.values()) < 501_000
    assert_leading_parts(found, workspace.open()["train"], ["T", "u"])
    monkeypatch.setattr(sample, "BUDGET", 500_000)
    assert "too large to read whole" in report(workspace.output).words


@pytest.mark.parametrize("output", [{}, {"max_record_size": 2000}], ids=["plain", "pieces"])
def test_so_does_one_whose_shape_varies(workspace, output):
    path = write_hdf5(workspace.root / "runs.h5", [particles(n, 4, 300 + n) for n in range(2)])
    workspace.build(path, source={"trajectories": True}, output=output)
    assert_leading_parts(drawn(workspace.output, 6000), workspace.open()["train"], ["position"])
