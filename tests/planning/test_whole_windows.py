"""`window: {size: all}`."""

import numpy as np
import pytest
import xarray as xr

from support.errors import refused
from support.stored import shard_bytes, windows
from support.trajectories import as_dataset, particles, write_hdf5, write_tree
from support.trajectory_loop import assert_examples, loop

SOURCE, ALL = {"trajectories": True}, {"size": "all"}


def runs_of(*sizes):
    return [particles(n, steps, nodes, context=1) for n, (steps, nodes) in enumerate(sizes)]


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [
        ([(5, 3), (5, 3)], (5, 3, 2)),
        ([(5, 3), (17, 3), (1, 3)], (None, 3, 2)),
        ([(9, 4), (2, 10), (8, 1)], (None, None, 2)),
    ],
)
def test_each_trajectory_is_one_example(workspace, sizes, shape):
    runs = runs_of(*sizes)
    path = write_hdf5(workspace.root / "runs.h5", runs)
    train = workspace.train(path, source=SOURCE, window=ALL, execution={"block_size": 100})
    assert_examples(train, loop(runs, "all"))
    assert train.schema["position"].shape == shape
    assert workspace.shards(path, source=SOURCE, window=ALL) == shard_bytes(train)
    for example in train:
        assert train.to_xarray(example).sizes["time"] == sizes[example["_series"]][0]


def test_stride_offset_and_ops(workspace):
    runs = runs_of((9, 4), (2, 3), (6, 5))
    train = workspace.train(
        write_hdf5(workspace.root / "runs.h5", runs),
        source=SOURCE,
        window=ALL | {"stride": 3, "offset": 2},
        preprocess="difference(key='position')",
    )
    assert sorted(example["_series"] for example in train) == [0, 2]
    for example in train:
        run = runs[example["_series"]]
        assert example["_time"] == 2
        np.testing.assert_array_equal(example["step_context"], run["step_context"][2::3])
        np.testing.assert_array_equal(example["position"], np.diff(run["position"][2::3], axis=0))


def test_a_trajectory_with_a_gap_or_a_missing_value_is_left_out(workspace):
    runs = runs_of((4, 2), (6, 3), (7, 4), (3, 5))
    runs[2]["position"][6, 0, 0] = np.nan
    times = [range(4), [0, 1, 2, 3, 4, 90], range(7), range(3)]
    groups = [as_dataset(x, time=list(own)) for x, own in zip(runs, times, strict=True)]
    path = write_tree(workspace.root / "runs.nc", groups)
    train = workspace.train(path, source=SOURCE, window=ALL, missing="drop")
    assert_examples(train, loop(runs, "all")[::3])
    assert workspace.plan(path, source=SOURCE, window=ALL).splits["train"].left_out == {"gap": 1}


def test_each_range_of_an_ordinary_series_is_one_example(workspace):
    source = xr.Dataset({"t2m": (("member", "time"), np.arange(20).reshape(2, 10))})
    sections = {"source": {"series_dims": ["member"]}, "window": ALL}
    splits = {"train": [{"to": 2}, {"from": 7}], "test": {"from": 3, "to": 6}}
    dataset = workspace.dataset(source, splits=splits, **sections)
    assert windows(dataset["train"]) == [[0, 1, 2], [7, 8, 9], [10, 11, 12], [17, 18, 19]]
    assert windows(dataset["test"]) == [[3, 4, 5, 6], [13, 14, 15, 16]]
    with refused("window.size", "3 to 4 steps"):
        workspace.plan(source, splits={"train": [{"to": 2}, {"from": 6}]}, **sections)
