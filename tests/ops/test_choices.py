import collections

import numpy as np
import pytest

from support.errors import refused

X = np.arange(5, dtype="float32")


def draws(bench, text, *, ids=range(200), seed=0, epoch=0) -> list:
    program = bench.program(text, "numpy", x=X)
    return [program.apply({"x": X, "_id": i, "_time": 0}, seed, epoch)["x"].tolist() for i in ids]


@pytest.mark.parametrize(
    "text",
    [
        "choice",
        "choice(3)",
        "choice([1, 4])",
        "choice([1, 4]) | choice",
        "choice([1, 4]) | choice(2, fewer_ok=True)",
        "choice([1, 4]) | choice_no_replacement",
        "choice_no_replacement",
    ],
)
def test_all_keys_get_the_same_entries_in_both_frameworks(bench, text):
    result = bench.run(text, x=X, y=X + 10)
    np.testing.assert_array_equal(result["y"], result["x"] + 10)


def test_single_drops_the_axis_and_is_even(bench):
    counts = collections.Counter(draws(bench, "choice", ids=range(500)))
    assert sorted(counts) == [0, 1, 2, 3, 4]
    assert min(counts.values()) > 70


def test_entries_keep_their_order_without_repeats(bench):
    found = draws(bench, "choice(3)")
    assert all(each[0] < each[1] < each[2] for each in found)
    assert len(set(map(tuple, found))) == 10


def test_a_drawn_count_includes_both_ends(bench):
    assert set(map(len, draws(bench, "choice([1, 3])"))) == {1, 2, 3}


def test_a_draw_follows_the_seed_and_the_epoch(bench):
    first = draws(bench, "choice")
    assert first == draws(bench, "choice")
    assert first != draws(bench, "choice", seed=1) != draws(bench, "choice", epoch=1) != first


@pytest.mark.parametrize("n", ["7", "[6, 7]"])
def test_too_few_entries_need_fewer_ok(bench, n):
    with refused("fewer than 7"):
        bench.program(f"choice({n})", x=X)
    assert bench.lists(f"choice({n}, fewer_ok=True)", x=X) == {"x": [0, 1, 2, 3, 4]}


@pytest.mark.parametrize("text", ["choice([0, 1]) | choice(2)", "choice([1, 2]) | choice(3)"])
def test_an_example_with_too_few_entries_is_refused(bench, text):
    for run in (bench.numpy, bench.tensorflow):
        with refused("too few entries in x"):
            run(text, x=X)


def test_one_entry_is_enough(bench):
    assert bench.lists("choice", x=[3.0]) == {"x": 3}


def test_unequal_lengths_are_refused(bench):
    with refused("one length", "`y`"):
        bench.program("choice", x=X, y=X[:4])


def test_outkey_may_hold_the_key(bench):
    result = bench.lists("choice(5, inkey='x', outkey='some_{key}')", x=X)
    assert list(result) == ["x", "some_x"]


def test_no_replacement_goes_through_all_entries_in_a_new_order_each_round(bench):
    epochs = [draws(bench, "choice_no_replacement", ids=[3], epoch=n)[0] for n in range(20)]
    rounds = np.reshape(epochs, (4, 5)).tolist()
    assert all(sorted(each) == [0, 1, 2, 3, 4] for each in rounds)
    assert len(set(map(tuple, rounds))) > 2


def test_padding_fixes_a_varying_shape(bench):
    assert bench.program("choice([1, 3])", x=X).schema()["x"].shape == (None,)
    text = "choice([1, 3]) | pad_to_shape([4], -1)"
    assert bench.program(text, x=X).schema()["x"].shape == (4,)
    assert bench.lists(text, x=X)["x"][-1] == -1


def test_an_example_that_is_too_long_for_its_padding_is_refused(bench):
    for run in (bench.numpy, bench.tensorflow):
        with refused("does not fit"):
            run("choice([3, 4]) | pad_to_shape([2])", x=X)
