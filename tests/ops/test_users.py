import numpy as np
import pytest

import shardmill
from shardmill.ops import registry
from shardmill.ops.graph import Level
from support.errors import refused


@pytest.fixture
def mine(monkeypatch):
    """Registers a function as the op `mine`, for this test only."""
    monkeypatch.setattr(registry, "_OPS", dict(registry._OPS))
    return lambda op, **options: shardmill.register_op("mine", **options)(lambda: op)


@pytest.mark.parametrize("compiled", [True, False])
def test_an_op_maps_an_example_to_a_new_one(bench, mine, compiled):
    mine(lambda e, xp: {"u": e["u"], "speed": xp.hypot(e["u"], e["v"])}, compiled=compiled)
    assert bench.lists("mine", u=[3.0, 5], v=[4.0, 12]) == {"u": [3, 5], "speed": [5, 13]}


def test_a_new_key_has_the_dimensions_of_the_keys_of_its_shape(bench, mine):
    mine(lambda e: {**e, "sum": e["u"] + e["v"]})
    result = bench.lists("mine | coarsen(y=2) | stack_channels", u=[[1.0, 3]], v=[[10.0, 30]])
    assert result == {"channels": [[[2, 20, 22]]]}


def test_an_op_sees_one_example(bench, mine):
    mine(lambda e: {"median": np.median(e["x"]), "rank": e["x"].ndim}, compiled=False)
    assert bench.lists("mine", x=[1.0, 2, 9]) == {"median": 2, "rank": 1}


def test_nested_results_need_flatten(bench, mine):
    mine(lambda e: {"a": {"b": {"c": e["x"] * 2}}})
    assert bench.lists("mine | flatten", x=[1.0]) == {"a/b/c": [2]}
    with refused("`a`", "flatten"):
        bench.program("mine", x=[1.0])


@pytest.mark.parametrize(
    ("op", "compiled"), [(np.sqrt, False), (lambda x, xp: xp.sqrt(x), True)], ids=["host", "xla"]
)
def test_a_per_step_op_takes_keys_and_runs_before_windowing(bench, mine, op, compiled):
    mine(op, per_step=True, compiled=compiled)
    assert bench.lists("mine(key='a')", a=[4.0, 9], b=[4.0, 9]) == {"a": [2, 3], "b": [4, 9]}
    assert bench.program("mine", a=[4.0, 9]).outputs["a"].level == Level.STEP


def test_a_per_step_op_may_change_a_steps_shape(bench, mine):
    mine(lambda x, xp: xp.sum(x, axis=-1), per_step=True)
    assert bench.lists("mine", x=[[1.0, 2], [3, 4]]) == {"x": [3, 7]}
    feature = bench.program("mine", x=[[1.0, 2], [3, 4]]).schema()["x"]
    assert (feature.dims, feature.offsets) == (("time",), (0, 1))


def test_a_per_step_op_must_keep_the_steps(bench, mine):
    mine(lambda x: x[1:] - x[:-1], per_step=True)
    with refused("keeps the first axis"):
        bench.program("mine", x=[1.0, 2])


def fail(example):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (fail, "NotImplementedError"),
        (lambda e: e["absent"], "KeyError: 'absent'"),
        (lambda e: None, "returns a dict"),
        (lambda e: {"x": None}, "no array"),
        (5, "returns the op"),
    ],
)
def test_a_faulty_op_is_reported_once_at_its_place(bench, mine, op, words):
    mine(op)
    with pytest.raises(shardmill.ShardmillError) as caught:
        bench.program("log1p | mine", x=[1.0])
    message, *place = str(caught.value).split("\n")
    assert words in message
    assert place == ["    log1p | mine", "            ^^^^"]


def test_an_op_that_needs_numpy_is_told_the_remedy(bench, mine):
    mine(lambda e: {"x": np.median(e["x"])})
    with refused("mine", "compiled=False"):
        bench.tensorflow("mine", x=[1.0])


@pytest.mark.parametrize("name", ["normalize", "two words", "lambda"])
def test_a_name_must_be_free_and_writable(name):
    with refused(repr(name)):
        shardmill.register_op(name)(lambda: None)
