"""What a build does to the values of trajectories: missing ones, statistics and ops."""

import numpy as np
import pytest

from support.errors import refused, warnings_with
from support.trajectories import (
    MESHES,
    SOURCE,
    dated,
    particles,
    write_hdf5,
    write_tree,
)
from support.trajectory_loop import assert_examples, loop


@pytest.fixture
def holed(workspace):
    runs = [particles(0, 6, nodes=3), particles(1, 7, nodes=5), particles(2, 4, nodes=2)]
    runs = [x | {"mass": np.ones(len(x["particle_type"]))} for x in runs]
    runs[1]["position"][4, 4, 1] = runs[2]["mass"][1] = np.nan
    return runs, write_hdf5(workspace.root / "runs.h5", runs)


def test_missing_values_are_kept_or_refused(workspace, holed):
    runs, path = holed
    result = workspace.build(path, source=SOURCE)
    assert warnings_with(result, "`position` has 1 missing", "of 122")
    assert warnings_with(result, "`mass` has 1 missing", "of 10")
    assert_examples(workspace.open()["train"], loop(runs, 3))
    with refused("`position`", "4", "runs.h5/00001"):
        workspace.build(path, source=SOURCE, missing="fail")


def test_missing_values_are_dropped(workspace, holed):
    runs, path = holed
    whole = [x for x in loop(runs, 3) if not any(np.isnan(each).any() for each in x.values())]
    assert len(whole) == 4 + 2
    assert_examples(workspace.train(path, source=SOURCE, missing="drop"), whole)


@pytest.mark.parametrize("kind", ["number", "mean", "own mean"])
def test_missing_values_are_filled(workspace, holed, kind):
    runs, path = holed
    train = workspace.train(
        path,
        source=SOURCE,
        missing={"fill": -1 if kind == "number" else "mean"},
        statistics={"per": ["trajectory"] * (kind == "own mean")},
    )
    for key, series in (("position", 1), ("mass", 2)):
        pool = [runs[series]] if kind == "own mean" else runs
        mean = np.nanmean(np.concatenate([x[key].ravel() for x in pool]))
        np.nan_to_num(runs[series][key], copy=False, nan=-1 if kind == "number" else mean)
    assert_examples(train, loop(runs, 3), atol=1e-9)


def wandering(period=0):
    random = np.random.default_rng(0)
    shapes = [(12, 3, 2), (2, 7, 2), (9, 5, 2), (6, 4, 2)]
    paths = [np.cumsum(random.uniform(-0.5, 1, shape), axis=0) for shape in shapes]
    wrapped = [np.where(period, x % np.where(period, period, 1), x) for x in paths]
    return paths, [{"position": x, "mass": random.random(x.shape[1])} for x in wrapped]


def assert_moments(figures, prefix, arrays, axis=None):
    values = np.concatenate([x.reshape(-1, 2) for x in arrays])
    np.testing.assert_allclose(figures[f"{prefix}mean"], values.mean(axis), atol=1e-12)
    np.testing.assert_allclose(figures[f"{prefix}std"], values.std(axis))


@pytest.mark.parametrize(("period", "lag", "per"), [(0, 1, []), (5, 2, ["dim"]), ([3, 0], 1, [])])
def test_statistics_of_velocity_and_acceleration(workspace, period, lag, per):
    paths, runs = wandering(period)
    found = workspace.dataset(
        write_hdf5(workspace.root / "runs.h5", runs),
        source=SOURCE,
        splits={
            "valid": {"series": {"trajectory": 0}},
            "train": {"series": {"trajectory": [1, 2, 3]}},
        },
        statistics={"lag": lag, "per": per, **({"period": {"position": period}} if period else {})},
    ).statistics
    velocities = [x[lag:] - x[:-lag] for x in paths[1:]]
    axis = 0 if per else None
    assert_moments(found["position"], "", [x["position"] for x in runs[1:]], axis)
    assert_moments(found["position"], "diff_", velocities, axis)
    assert_moments(found["position"], "diff2_", [x[lag:] - x[:-lag] for x in velocities], axis)
    masses = np.concatenate([x["mass"] for x in runs[1:]])
    assert (found["mass"]["count"], found["mass"]["std"]) == (16, pytest.approx(masses.std()))


def test_no_difference_crosses_a_gap(workspace):
    position = wandering()[0][0]
    run = dated({"position": position}, [*range(5), *range(8, 15)])
    path = write_tree(workspace.root / "runs.nc", [run])
    found = workspace.dataset(path, source=SOURCE, statistics=True).statistics["position"]
    assert_moments(found, "diff2_", [np.diff(x, 2, axis=0) for x in (position[:5], position[5:])])


@pytest.mark.parametrize(
    ("statistics", "words"),
    [
        ({"per": ["node"]}, ["statistics.per", "differ in `node`"]),
        ({"period": {"mass": 1}}, ["statistics.period", "'mass'"]),
        ({"period": {"position": [1, 2, 3]}}, ["statistics.period.position", "last axis"]),
        ({"differences": 3}, ["statistics.differences"]),
    ],
)
def test_mistakes_in_statistics(workspace, statistics, words):
    path = write_hdf5(workspace.root / "runs.h5", wandering()[1])
    with refused(*words):
        workspace.plan(path, source=SOURCE, statistics=statistics)


@pytest.mark.parametrize("per", ["dim", "trajectory"])
@pytest.mark.parametrize("nodes", [None, 3], ids=["varied", "equal"])
def test_normalize_and_back(workspace, per, nodes):
    runs = [
        {"position": x["position"][:, :nodes], "mass": x["mass"][:nodes]} for x in wandering()[1]
    ]
    path = write_hdf5(workspace.root / "runs.h5", runs)
    train = workspace.train(path, source=SOURCE, statistics={"per": per}, preprocess="normalize")

    def normalized(run, key):
        pool = [run] if per == "trajectory" else runs
        width = 2 if (per, key) == ("dim", "position") else 1
        values = np.concatenate([x[key].reshape(-1, width) for x in pool])
        return (run[key] - values.mean(0)) / values.std(0)

    expected = [{key: normalized(run, key) for key in run} for run in runs]
    assert_examples(train, loop(expected, 3), atol=1e-9)
    assert_examples([x | train.denormalize(x) for x in train], loop(runs, 3), atol=1e-9)


@pytest.mark.parametrize("size", [3, "all"])
@pytest.mark.parametrize("more_nodes", [0, 1])
def test_time_features_follow_each_trajectorys_dates(workspace, size, more_nodes):
    hours = [range(20, 26), range(3, 7)]
    runs = [dated(particles(n, len(x), 3 + n * more_nodes), x) for n, x in enumerate(hours)]
    path = write_tree(workspace.root / "runs.nc", runs)
    train = workspace.train(path, source=SOURCE, window={"size": size}, preprocess="time_features")
    assert len(train) == (2 if size == "all" else 6)
    for example in train:
        own = example["_time"] // 3600 + np.arange(len(example["position"]))
        np.testing.assert_allclose(example["time_of_day_sin"], np.sin(own / 12 * np.pi), atol=1e-5)


def test_channels_are_stacked_for_any_number_of_nodes(workspace):
    path = write_hdf5(workspace.root / "runs.h5", MESHES)
    ops = "stack_channels(['position', 'particle_type'], fold='dim')"
    expected = [
        np.dstack([x["position"], np.tile(x["particle_type"], (3, 1))]) for x in loop(MESHES, 3)
    ]
    built = workspace.train(path, source=SOURCE, preprocess=ops)
    read = workspace.train(path, source=SOURCE).tf_examples(ops)
    for examples in (built, read):
        examples = sorted(examples, key=lambda example: int(example["_id"]))
        for example, channels in zip(examples, expected, strict=True):
            np.testing.assert_array_equal(example["channels"], channels)


@pytest.mark.parametrize(
    ("ops", "words"),
    [
        ("cast('int8', key='position')", "position"),
        ("reshape([3, -1, 4], key='position')", "not all reshape"),
        ("coarsen(node=2)", "differ in the size of `node`"),
        ("stack_channels('position', fold='node')", "differ in the size of `node`"),
    ],
)
def test_an_op_that_does_not_suit_some_trajectory_is_a_mistake(workspace, ops, words):
    path = write_hdf5(workspace.root / "runs.h5", [particles(0, nodes=6), particles(1, nodes=5)])
    with refused("preprocess", words):
        workspace.build(path, source=SOURCE, preprocess=ops)
    assert not list(workspace.output.glob("versions/*"))
