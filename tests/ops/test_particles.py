import numpy as np
import pytest
import xarray as xr

from support.errors import refused
from support.graphs import assert_holds, one_step_pairs, simulations, write_folder

RUNS = simulations([(7, 4), (5, 6), (6, 1)])
OPS = "split_targets | context_history | nodes_first"
PLAIN = {"source": {"trajectories": True}, "shuffle": False, "window": {"size": 4}}


@pytest.fixture(scope="module")
def source(space):
    return write_folder(space.root / "raw", RUNS)


@pytest.fixture(scope="module")
def split(space, source):
    return space.train(source, **PLAIN, statistics=True)


@pytest.fixture(scope="module")
def crowd(space):
    """Two examples of 6 steps, in which 3,000 nodes rest at 0."""
    position = np.zeros((7, 3000, 2), np.float32)
    return space.train(
        xr.Dataset({"position": (("time", "node", "dim"), position)}), window={"size": 6}
    )


def read(split, ops, **options) -> list[dict]:
    return list(split.loader(1, **{"shuffle": False, **options}, ops=ops, collate=lambda x: x[0]))


def assert_all_hold(examples, expected):
    for example, pair in zip(examples, expected, strict=True):
        assert_holds(example, pair)


@pytest.mark.parametrize("targets", [1, 3])
def test_the_ops_give_the_pairs_of_a_plain_loop(split, targets):
    ops = f"split_targets({targets}) | context_history | nodes_first"
    expected = one_step_pairs(RUNS, 4 - targets, targets)
    assert_all_hold(read(split, ops), expected)
    assert_all_hold(split.tf_examples(ops).as_numpy_iterator(), expected)


def test_a_build_stores_the_same_pairs(space, source):
    built = space.train(source, **PLAIN, preprocess=OPS)
    assert_all_hold(built, one_step_pairs(RUNS, 3))
    assert built.schema["position"].shape == (None, 3, 2)
    assert built.schema["step_context"].shape == (1, 18)
    assert built.schema["step_context"].dims[0] == "graph"
    noisy = read(built, "random_walk_noise(0.1)")[0]["position"]
    assert (noisy != built[0]["position"]).all(axis=(0, 2)).tolist() == [False, True, True]


def test_a_build_of_equal_graphs_stores_the_same_pairs(space):
    runs = simulations([(6, 3), (6, 3)], "float32")
    built = space.train(write_folder(space.root / "equal", runs), **PLAIN, preprocess=OPS)
    assert_all_hold(built, one_step_pairs(runs, 3))


def test_split_targets_gives_each_key_its_own_times(space):
    source = xr.Dataset({"position": (("time", "node"), np.ones((4, 2)))}, {"time": [5, 6, 7, 8]})
    built = space.train(source, preprocess="split_targets", shuffle=False)
    labelled = built.to_xarray(built[1])
    assert labelled["time"].values.tolist() == [6, 7]
    assert labelled["target_time"].values.tolist() == [8]


def test_whole_trajectories_lose_their_own_last_steps(space, source):
    whole = space.train(source, **PLAIN | {"window": {"size": "all"}})
    ops = "split_targets(3) | context_history | nodes_first"
    expected = [one_step_pairs([run, RUNS[0]], len(run["position"]) - 3, 3)[0] for run in RUNS]
    assert_all_hold(read(whole, ops), expected)
    assert_all_hold(whole.tf_examples(ops).as_numpy_iterator(), expected)
    with refused("split_targets", "5 steps"):
        read(whole, "split_targets(5)")


def test_with_parts_the_inputs_get_the_history_and_the_noise(space, source):
    parts = {"inputs": {"offsets": [-2, -1, 0]}, "targets": {"offsets": [1]}}
    parted = space.train(source, **PLAIN | {"window": {"parts": parts}})
    examples = read(parted, "context_history | nodes_first | random_walk_noise(1.0)")
    for example, pair in zip(examples, one_step_pairs(RUNS, 3), strict=True):
        expected = {"targets/position": pair["target"], "inputs/step_context": pair["step_context"]}
        assert_holds(example, expected)
        moved = example["inputs/position"] != pair["position"]
        assert moved.all(axis=(0, 2)).tolist() == [False, True, True]
    with refused("parts"):
        read(parted, "split_targets(key='inputs/position')")


def test_denormalize_follows_nodes_first(space):
    values = np.random.default_rng(0).normal([[1], [20], [300]], 2, (6, 3, 2))
    built = space.train(
        xr.Dataset({"position": (("time", "node", "dim"), values)}),
        statistics={"per": ["node", "dim"]},
        preprocess="normalize | split_targets | nodes_first",
        shuffle=False,
    )
    back = built.denormalize(built[1])
    np.testing.assert_allclose(back["position"], values[1:3].transpose(1, 0, 2))
    np.testing.assert_allclose(back["target"], values[3:4].transpose(1, 0, 2))


@pytest.mark.parametrize("ops", ["{} | nodes_first", "nodes_first | {}"])
def test_noise_is_a_random_walk_of_the_velocity(crowd, ops):
    noise = read(crowd, "split_targets | " + ops.format("random_walk_noise(0.5)"))[0]
    assert not noise["target"].any()
    assert not noise["position"][:, 0].any()
    assert noise["position"].dtype == np.float32
    velocity = np.diff(noise["position"], axis=1)
    increments = np.diff(velocity, axis=1, prepend=0).transpose(1, 0, 2).reshape(4, -1)
    assert velocity[:, -1].std() == pytest.approx(0.5, rel=0.03)
    np.testing.assert_allclose(np.cov(increments / 0.25), np.eye(4), atol=0.06)
    assert increments.mean() == pytest.approx(0, abs=0.006)
    assert (abs(increments) > 0.5).mean() == pytest.approx(0.0455, abs=0.005)


def test_noise_depends_on_the_seed_the_epoch_and_the_example_alone(crowd):
    def draws(**options):
        examples = read(crowd, "split_targets | random_walk_noise(1.0)", epochs=2, **options)
        return [example["position"].tobytes() for example in examples]

    assert len({*draws(), *draws(seed=1)}) == 8
    assert set(draws(shuffle=True)) == set(draws())


def test_noise_spares_fixed_types_and_can_be_read_back(split):
    ops = "split_targets | nodes_first | random_walk_noise(0.1, fixed_types=[3], noise_key='noise')"
    examples = read(split, ops, seed=4)
    twins = split.tf_examples(ops, seed=4).as_numpy_iterator()
    for example, twin, pair in zip(examples, twins, one_step_pairs(RUNS, 3), strict=True):
        np.testing.assert_array_equal(example["position"], pair["position"] + example["noise"])
        assert (example["noise"].any(axis=(1, 2)) == (pair["particle_type"] != 3)).all()
        np.testing.assert_allclose(twin["position"], example["position"], atol=1e-12)


def test_a_build_refuses_noise(space, source):
    with refused("random_walk_noise", "loader(ops="):
        space.plan(source, **PLAIN, preprocess="split_targets | random_walk_noise(0.1)")


@pytest.mark.parametrize(
    ("ops", "words"),
    [
        ("split_targets(4)", "leave no input"),
        ("split_targets(0)", "targets"),
        ("split_targets(key='particle_type')", "no window axis"),
        ("split_targets(outkey='senders')", "already"),
        ("nodes_first | split_targets", "no window axis"),
        ("nodes_first(key='step_context')", "lacks `node`"),
        ("context_history | split_targets", "still holds the target steps"),
        ("normalize | split_targets | context_history", "has changed `step_context`"),
        ("split_targets | clip(max=1.5) | context_history", "has changed `step_context`"),
        ("random_walk_noise(0.1)", "still holds the target steps"),
        ("split_targets | random_walk_noise(-1)", "std"),
        ("split_targets(3) | random_walk_noise(0.1)", "one step"),
        ("split_targets | random_walk_noise(0.1, fixed_types=3, type_key='senders')", "each node"),
    ],
)
def test_mistakes_are_found_before_reading(split, ops, words):
    with refused(words):
        split.loader(1, ops=ops)
