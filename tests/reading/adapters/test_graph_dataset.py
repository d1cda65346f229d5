import concurrent.futures
import pickle

import h5py
import numpy as np
import pytest
import torch
import xarray as xr

from shardmill import GraphDataset
from support.errors import refused
from support.graphs import assert_holds, joined, one_step_pairs, simulations, write_folder
from support.processes import run_script

SIZES = [(9, 4), (3, 2), (7, 6), (6, 1)]  # 4, 0, 2 and 1 windows of 6 steps
RUNS = simulations(SIZES)
PAIRS = one_step_pairs(RUNS, 5)
LONG_ENOUGH = [run for run in RUNS if len(run["position"]) >= 6]


@pytest.fixture(scope="module")
def raw(space):
    write_folder(space.root / "raw", RUNS)
    return {"data_path": space.root / "raw", "cache_dir": space.root / "cache"}


def build(space, name, layout="windows", **sections) -> str:
    path = str(space.root / name)
    source = space.root / "raw/train.tfrecord"
    output = {"path": path, "layout": layout}
    space.build(source, source={"trajectories": True}, output=output, **sections)
    return path


@pytest.fixture(scope="module")
def built(space, raw):
    return build(space, "built", window={"size": 6})


def assert_pairs(actual, expected):
    for (features, target), pair in zip(actual, expected, strict=True):
        assert all(isinstance(each, torch.Tensor) for each in (target, *features.values()))
        assert {*features, "target"} == set(pair)
        assert_holds(features | {"target": target}, pair)


def in_batches(pairs, size, **options):
    return [joined(pairs[at : at + size], **options) for at in range(0, len(pairs), size)]


def rollouts(runs):
    for run in runs:
        none = np.zeros(0, np.int64)
        yield (
            {"senders": none, "receivers": none}
            | run
            | {
                "position": run["position"].transpose(1, 0, 2),
                "target": run["position"][-1],
                "n_particles_per_example": np.array([len(run["particle_type"])]),
                "n_edges_per_example": np.array([len(run.get("senders", none))]),
                "is_trajectory": np.array([True]),
            }
        )


def numbers(batches, pairs=PAIRS) -> list[int]:
    """Which pair each graph is. Each batch must be those pairs, joined."""
    known = {pair["target"].tobytes(): number for number, pair in enumerate(pairs)}
    found = []
    for features, target in batches:
        own = target.split(features["n_particles_per_example"].tolist())
        own = [known[each.numpy().tobytes()] for each in own]
        assert_pairs([(features, target)], [joined([pairs[number] for number in own])])
        found += own
    return found


@pytest.mark.parametrize(
    ("dtype", "edges", "context"),
    [("float64", True, False), ("float32", False, False), ("float32", False, True)],
)
def test_every_mode_gives_what_a_plain_loop_gives(workspace, dtype, edges, context):
    runs = simulations([(7, 3), (7, 5)], dtype, edges, context)
    write_folder(workspace.root, runs, "valid")
    where = {"data_path": workspace.root, "split": "valid", "cache_dir": workspace.root / "cache"}
    pairs = one_step_pairs(runs, 5)
    assert_pairs(GraphDataset(mode="one_step", batch_size=3, **where), in_batches(pairs, 3))
    assert sorted(numbers(GraphDataset(2, batch_size=2, **where), pairs)) == [0, 1, 2, 3]
    assert_pairs(GraphDataset(mode="rollout", **where), rollouts(runs))
    assert len(list(workspace.root.glob("cache/*/data/*"))) == 1


@pytest.mark.parametrize("prefetch", [0, 100])
def test_one_step_goes_in_time_order_in_every_pass(raw, built, prefetch):
    for where in (raw, {"data_path": built}):
        data = GraphDataset(mode="one_step", batch_size=3, prefetch_buffer_size=prefetch, **where)
        assert len(data) == 1000
        assert_pairs(data, in_batches(PAIRS, 3))
        assert_pairs(data, in_batches(PAIRS, 3))


def test_a_pass_ends_after_size_batches(built):
    data = GraphDataset(2, "one_step", data_path=built)
    assert numbers([next(data), next(data)]) == [0, 1]
    assert next(data, None) is None
    assert numbers([next(data)]) == [0]
    assert numbers(data) == [0, 1]


def test_training_goes_on_through_fresh_epochs_in_whole_batches(built):
    data = GraphDataset(2, data_path=built, batch_size=3)
    drawn = numbers([*data, next(data), *data, *pickle.loads(pickle.dumps(data))])
    epochs = [tuple(drawn[at : at + 7]) for at in (0, 7, 14)]
    assert len(drawn) == 21
    assert [sorted(epoch) for epoch in epochs] == [list(range(7))] * 3
    assert len(set(epochs)) == 3
    assert numbers(GraphDataset(1, data_path=built, batch_size=21)) == drawn
    assert numbers(GraphDataset(1, data_path=built, batch_size=21, seed=1)) != drawn


def test_targets_and_unshifted_edges(built):
    data = GraphDataset(9, "one_step", "train", built, 4, targets=2, offset_edges=False)
    assert_pairs(data, in_batches(one_step_pairs(RUNS, 4, 2), 4, offset_edges=False))


def test_noise_is_for_training_alone(built):
    clean, target = next(GraphDataset(data_path=built))
    noisy, same_target = next(GraphDataset(data_path=built, noise_std=1e-3))
    assert noisy["position_noise"][:, 1:].all()
    assert torch.equal(noisy["position"], clean["position"] + noisy["position_noise"])
    assert torch.equal(target, same_target)
    assert numbers(GraphDataset(2, "one_step", data_path=built, noise_std=1e-3)) == [0, 1]


def test_rollout_of_a_raw_folder_has_short_trajectories_too(raw):
    data = GraphDataset(1, "rollout", **raw)
    assert len(data) == 4
    assert_pairs(data, rollouts(RUNS))
    assert_pairs(data, rollouts(RUNS))


def test_rollout_puts_trajectories_together_from_shuffled_windows(space, built):
    data = GraphDataset(mode="rollout", data_path=built)
    assert len(data) == 3
    assert_pairs(data, rollouts(LONG_ENOUGH))
    short = build(space, "short", window={"size": 2})
    assert_pairs(GraphDataset(mode="rollout", data_path=short), rollouts(RUNS))


def test_a_dataset_of_frames_gives_what_one_of_windows_gives(space, built):
    path = build(space, "frames", "frames", window={"size": 6})
    assert_pairs(GraphDataset(mode="one_step", batch_size=3, data_path=path), in_batches(PAIRS, 3))
    assert numbers(GraphDataset(9, data_path=path)) == numbers(GraphDataset(9, data_path=built))
    assert_pairs(GraphDataset(mode="rollout", data_path=path), rollouts(LONG_ENOUGH))


def test_patches_are_refused(workspace):
    source = xr.Dataset({"position": (("time", "node", "dim"), np.zeros((3, 4, 2)))})
    workspace.build(source, patches={"size": {"dim": 1}})
    with refused("whole graphs", "patches"):
        GraphDataset(mode="rollout", data_path=workspace.output)


@pytest.mark.parametrize("window", [{"size": 2, "shift": 7}, {"size": 6, "shift": 2}])
def test_rollout_refuses_a_trajectory_with_steps_in_no_window(space, raw, window):
    path = build(space, f"shift{window['shift']}", window=window)
    with refused("trajectory 0", "size: all"):
        next(GraphDataset(mode="rollout", data_path=path))


def test_a_mesh_that_all_series_share_is_in_every_graph(workspace):
    position = np.arange(36.0).reshape(2, 3, 3, 2)
    source = {
        "position": (("run", "time", "node", "dim"), position),
        "heat": (("run", "time", "node"), position[..., 0]),
        "edge_index": (("end", "edge"), [[0, 1], [1, 2]]),
    }
    workspace.build(xr.Dataset(source), source={"series_dims": ["run"]})
    [(features, _)] = GraphDataset(mode="one_step", data_path=workspace.output, batch_size=2)
    assert features["senders"].tolist() == [0, 1, 3, 4]
    assert features["particle_type"].tolist() == [0] * 6
    assert features["heat"].tolist() == [[0, 6], [2, 8], [4, 10], [18, 24], [20, 26], [22, 28]]
    _, (features, _) = GraphDataset(mode="rollout", data_path=workspace.output)
    assert (features["key"], features["n_edges_per_example"]) == (1, 2)
    assert features["heat"].shape == (3, 3)


def test_lagrangebench_gives_h5pys_slices(public_data, workspace):
    folder = public_data / "lagrangebench_3D_LJ"
    with h5py.File(folder / "valid.h5") as file:
        [run] = [{name: values[:] for name, values in group.items()} for group in file.values()]
    where = {"data_path": folder, "split": "valid", "cache_dir": workspace.root}
    pairs = one_step_pairs([run], 5)
    assert len(pairs) == 400
    assert_pairs(GraphDataset(mode="one_step", batch_size=64, **where), in_batches(pairs, 64))


def test_the_cache_is_built_once_and_again_when_the_file_changes(workspace, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(workspace.root / "home"))

    def first_pair(_):
        return next(GraphDataset(mode="one_step", data_path=workspace.root / "raw", inputs=2))

    for count, runs in enumerate([RUNS[:1], RUNS[1:]], 1):
        write_folder(workspace.root / "raw", runs)
        with concurrent.futures.ThreadPoolExecutor(3) as ranks:
            pairs = list(ranks.map(first_pair, range(3)))
        assert_pairs(pairs, [joined(one_step_pairs(runs, 2)[:1])] * 3)
        assert len(list(workspace.root.glob("home/shardmill/*/data/*"))) == count


def test_a_cached_folder_is_read_without_beam_or_tensorflow(raw, space):
    GraphDataset(**raw)
    script = """
        import shardmill
        features, target = next(shardmill.GraphDataset(mode="one_step", **given))
        answer = [list(target.shape), sorted({"apache_beam", "tensorflow"} & set(sys.modules))]
    """
    given = {key: str(path) for key, path in raw.items()}
    assert run_script(script, given, cwd=space.root) == [[4, 1, 2], []]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "onestep"}, "Did you mean 'one_step'"),
        ({"mode": "rollout", "batch_size": 2}, "batch_size must be 1"),
        ({"split": "valid"}, "has no 'valid'"),
        ({"inputs": 3}, "size: 4"),
        ({"targets": 6}, "windows of 6 steps"),
        ({"batch_size": 0}, "batch_size"),
        ({"noise_std": -1}, "noise_std"),
        ({"data_path": None}, "data_path"),
    ],
)
def test_mistakes_are_refused(built, options, words):
    with refused(words):
        GraphDataset(**{"data_path": built} | options)


def test_a_folder_without_the_split_is_refused(raw, workspace):
    with refused("has no 'trian'", "'train'"):
        GraphDataset(split="trian", **raw)
    with refused("holds no shardmill dataset", "train.tfrecord"):
        GraphDataset(data_path=workspace.root)
