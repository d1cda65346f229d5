"""Building trajectories, against plain loops over their arrays."""

import itertools
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import shardmill
from shardmill.pipelines.cli import main
from shardmill.windowing import kernel
from support.errors import refused, warnings_with
from support.sources import HOUR, START_SECONDS
from support.stored import in_time_order, shard_bytes
from support.trajectories import (
    MESHES,
    SOURCE,
    as_dataset,
    dated,
    particles,
    write_hdf5,
    write_sequence_examples,
    write_tree,
)
from support.trajectory_loop import assert_examples, loop


def seconds(hour):
    return START_SECONDS + hour * HOUR


def test_lagrangebench_gives_the_slices_of_h5py(workspace, public_data):
    folder = public_data / "lagrangebench_3D_LJ"
    dataset = workspace.dataset(folder, source=SOURCE, window={"size": 6})
    series = 0
    for name, count in {"train": 1209, "valid": 400, "test": 400}.items():
        with h5py.File(folder / f"{name}.h5") as file:
            runs = [{key: values[()] for key, values in group.items()} for group in file.values()]
        assert len(dataset[name]) == count
        assert dataset[name][0]["position"].shape == (6, 3, 3)
        assert_examples(dataset[name], loop(runs, 6, first_series=series))
        series += len(runs)


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("runs.h5", {}),
        ("runs.nc", {"compression": "zstd"}),
        ("runs.zarr", {"format": "array_record"}),
        ("run*.h5", {"format": "array_record", "compression": "zstd"}),
        ("runs.tfrecord", {"shards": 3}),
    ],
)
def test_every_kind_of_source_and_output(workspace, name, output):
    path, runs = workspace.root / name, MESHES
    if "*" in name:
        for number, arrays in enumerate(runs):
            write_hdf5(workspace.root / f"run{number * 5}.h5", **arrays)
    elif path.suffix == ".tfrecord":
        runs = [arrays | {"key": np.int64(7 * number)} for number, arrays in enumerate(runs)]
        write_sequence_examples(path, runs)
    else:
        (write_hdf5 if path.suffix == ".h5" else write_tree)(path, runs)

    train = workspace.train(path, source=SOURCE, output=output)

    assert_examples(train, loop(runs, 3))
    assert train.schema["position"].shape == (3, None, 2)
    if output.keys() <= {"shards"}:
        tensors = [{k: x.numpy() for k, x in each.items()} for each in train.tf_examples()]
        assert_examples(tensors, loop(runs, 3))


def test_float32_records_without_edges_or_context(workspace):
    runs = [particles(n, nodes=3 + n, dtype="float32") | {"key": np.int64(n)} for n in range(2)]
    write_sequence_examples(workspace.root / "train.tfrecord", runs)
    assert_examples(workspace.train(workspace.root, source=SOURCE), loop(runs, 3))


def test_a_trajectory_without_nodes(workspace):
    runs = [particles(0, nodes=3), particles(1, nodes=0)]
    path = write_hdf5(workspace.root / "runs.h5", runs)
    dataset = workspace.dataset(path, source=SOURCE, statistics=True)
    assert_examples(dataset["train"], loop(runs, 3))
    assert dataset.statistics["position"]["mean"] == pytest.approx(runs[0]["position"].mean())


@pytest.mark.parametrize("seed", range(6))
def test_any_window_gives_what_a_loop_gives_under_any_execution(workspace, seed):
    random = np.random.default_rng(seed)
    shift, stride, size = random.integers(1, 4, 3).tolist()
    offset = int(random.integers(4))
    window = {"shift": shift, "offset": offset}
    if seed % 2:
        parts = {"in/": [-stride - 1, 0], "out/": [size]}
        window["parts"] = {name[:-1]: {"offsets": own} for name, own in parts.items()}
    else:
        parts = {"": list(range(0, size * stride, stride))}
        window |= {"size": size, "stride": stride}
    runs, hours = [], []
    for number, steps in enumerate(random.permutation([30, *random.integers(1, 20, 4)])):
        skips = random.integers(1, 4, steps) * (random.random(steps) < 0.1) * (number % 2)
        hours.append((random.integers(50) + np.cumsum(1 + skips)).tolist())
        runs.append(particles(number, steps, random.integers(1, 20)))
    path = write_tree(workspace.root / "runs.nc", list(map(dated, runs, hours)))

    expected, asked = [], 0
    reach = [0, *itertools.chain(*parts.values())]
    for series, (arrays, own) in enumerate(zip(runs, hours, strict=True)):
        for hour in range(own[0] + offset, own[-1] + 1, shift):
            asked += 1
            if set(range(hour + min(reach), hour + max(reach) + 1)) <= set(own):
                example = {
                    f"{name}position": arrays["position"][[own.index(hour + x) for x in offsets]]
                    for name, offsets in parts.items()
                }
                example |= {"particle_type": arrays["particle_type"], "_series": series}
                example |= {"_time": seconds(hour), "_id": series << 32 | hour - own[0]}
                expected.append(example)

    sections = {"source": SOURCE | {"step": "1h"}, "window": window, "output": {"shards": 3}}
    execution = {
        "block_size": int(random.integers(1, 3000)),
        "transport": ("inline", "staged")[seed // 2 % 2],
        "threads": int(random.integers(1, 4)),
    }
    train = workspace.train(path, **sections)
    assert_examples(train, expected)
    assert workspace.shards(path, **sections, execution=execution) == shard_bytes(train)
    planned = workspace.plan(path, **sections).splits["train"]
    assert planned.examples + sum(planned.left_out.values()) == asked


@pytest.mark.parametrize("sections", [{}, {"window": {"size": "all"}, "preprocess": "normalize"}])
def test_many_sizes_cost_few_compilations(workspace, sections):
    runs = [particles(n, steps=9 + n % 8, nodes=17 + n) for n in range(40)]
    path = write_hdf5(workspace.root / "runs.h5", runs)
    kernel._compiled.cache_clear()
    train = workspace.train(path, source=SOURCE, **sections)
    assert len({example["position"].shape[1] for example in train}) == 40
    assert 1 <= kernel._compiled.cache_info().misses <= 2


def test_a_short_trajectory_is_counted_and_named(workspace):
    path = write_hdf5(workspace.root / "runs.h5", MESHES)
    sections = {"source": SOURCE, "window": {"size": 7}}
    assert workspace.plan(path, **sections).splits["train"].short_trajectories == 2
    result = workspace.build(path, **sections)
    assert warnings_with(result, "shorter", "2 of 3", "runs.h5/00000")
    assert '"short_trajectories": 2' in (workspace.output / "versions/1.json").read_text()
    assert_examples(workspace.open()["train"], loop(MESHES, 7))
    with refused("window.size", "10 steps", "only 9"):
        workspace.plan(path, source=SOURCE, window={"size": 10})


def build_fails(workspace, path, *words):
    config = workspace.config_file(path, source=SOURCE)
    result = CliRunner().invoke(main, ["build", config], catch_exceptions=False)
    assert result.exit_code == 2
    assert "Traceback" not in result.output
    assert all(word in result.stderr for word in words), result.stderr
    assert not list(workspace.output.glob("versions/*"))


def test_a_damaged_record_is_named(workspace):
    path = Path(write_sequence_examples(workspace.root / "runs.tfrecord", MESHES))
    content = bytearray(path.read_bytes())
    content[content.index(MESHES[1]["position"][4].tobytes()) + 3] ^= 1
    path.write_bytes(content)
    build_fails(workspace, path, "runs.tfrecord[1]", "damaged")


@pytest.mark.parametrize("changes_with_time", [False, True])
def test_an_edge_to_no_node_is_named(workspace, changes_with_time):
    runs = [as_dataset(particles(n, nodes=5 - n, edges=3)) for n in range(2)]
    if changes_with_time:
        for run in runs:
            for key in ("senders", "receivers"):
                run[key] = run[key].expand_dims(time=8).copy()
    runs[1]["receivers"].values.flat[-1] = 4
    path = write_tree(workspace.root / "runs.nc", runs)
    build_fails(workspace, path, "runs.nc/00001", "edge 2", "node 4", "receivers")


def test_static_data_and_labelled_examples(workspace):
    hours = [
        range(first, first + len(x["position"])) for first, x in zip((9, 0, 4), MESHES, strict=True)
    ]
    runs = [dated(x, own).assign(mass=0.5 + len(own)) for x, own in zip(MESHES, hours, strict=True)]
    path = write_tree(workspace.root / "runs.zarr", dict(zip("abc", runs, strict=True)))
    dataset = workspace.dataset(path, source=SOURCE, window={"size": 2, "stride": 2})

    static, train = dataset.static, dataset["train"]
    assert static.trajectory.values.tolist() == [f"runs.zarr/{name}" for name in "abc"]
    assert static.time_count.values.tolist() == [6, 9, 5]
    assert static.node_count.values.tolist() == [4, 11, 1]
    assert static.mass.values.tolist() == [6.5, 9.5, 5.5]
    assert b"particle_type" not in shard_bytes(train)[0]
    for example in train:
        series, row = example["_series"], example["_id"] % 2**32
        found, expected = train.to_xarray(example), runs[series].isel(time=[row, row + 2])
        assert found.trajectory == static.trajectory[series]
        for name, variable in expected.variables.items():
            assert found.variables[name].equals(variable)


@pytest.mark.parametrize("method", ["assign", "assign_coords"])
def test_static_dates_keep_their_values_whatever_their_origin(workspace, method):
    days = np.array(["2020-01-01", "2021-06-01T03"], "M8[ns]")
    runs = [getattr(as_dataset(particles()), method)(launched=day) for day in days]
    dataset = workspace.dataset(write_tree(workspace.root / "runs.nc", runs), source=SOURCE)
    np.testing.assert_array_equal(dataset.static.launched, days)


def test_coordinates_in_other_units_are_refused(workspace):
    runs = [as_dataset(particles(), depth=((), 5, {"units": units})) for units in ("m", "km")]
    with refused("units of `depth`", "runs.nc/00001", "m and km"):
        workspace.plan(write_tree(workspace.root / "runs.nc", runs), source=SOURCE)


def test_explicit_starts_apply_where_they_fit(workspace):
    path = write_hdf5(workspace.root / "runs.h5", MESHES)
    train = workspace.train(path, source=SOURCE, window={"size": 3, "at": [3, 0, 6]})
    assert_examples(train, [x for x in loop(MESHES, 3) if x["_time"] in (0, 3, 6)])
    with refused("window.at", "7"):
        workspace.plan(path, source=SOURCE, window={"size": 3, "at": [7]})


def test_stored_order_without_a_shuffle_is_by_trajectory(workspace):
    path = write_hdf5(workspace.root / "runs.h5", MESHES)
    workspace.build(path, source=SOURCE, shuffle=False, output={"shards": 4})
    train = workspace.open()["train"]
    assert [x["_id"] for x in train] == [x["_id"] for x in in_time_order(train)]
    assert shardmill.verify(str(workspace.output)) == []
