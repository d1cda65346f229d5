"""`take`, `weights` and `mix`. An example's first value is its `_id`, and 100 more in `b`."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from shardmill import mix
from shardmill.reading.stored_columns import StoredColumns
from shardmill.reading.stored_records import StoredRecords
from support.errors import refused
from support.graphs import simulations, write_folder
from support.sources import counting_source

WEIGHTS = np.arange(24) % 4


@pytest.fixture(scope="module")
def a(space):
    """24 examples, as frames."""
    return space.train(counting_source(26), statistics=True, output={"layout": "frames"})


@pytest.fixture(scope="module")
def b(space):
    """12 examples, as windows in 6 shards."""
    source = counting_source(14) + np.float32(100)
    return space.train(source, statistics=True, output={"layout": "windows", "shards": 6})


@pytest.fixture(params=["take", "weights", "mix", "weighted mix", "all"])
def loader(request, a, b):
    """Makes loaders whose epochs are whole batches of 6, with a random op."""
    split, weights = {
        "take": (b.take([5, 0, -1, 5, 2, 3] * 3), None),
        "weights": (b, WEIGHTS[:12]),
        "mix": (mix([a, b]), None),
        "weighted mix": (mix([a, b], [1, 3]), None),
        "all": (mix([a.take(range(20)), b], [1, 3]).take(range(8, 32)), WEIGHTS),
    }[request.param]
    split = pickle.loads(pickle.dumps(split.with_ops("choice(2, key='t2m')")))
    return lambda method="loader", **options: getattr(split, method)(
        **{"batch_size": 6, "epochs": 3, "weights": weights} | options
    )


def firsts(examples) -> list[int]:
    return [int(example["t2m"][0]) for example in examples]


def drawn(split, **options) -> np.ndarray:
    """The first value of each draw, with a row for each epoch."""
    return np.array([x["t2m"][:, 0] for x in split.loader(len(split), **options)], int)


def as_lists(batches) -> list[dict]:
    return [{key: np.asarray(x).tolist() for key, x in batch.items()} for batch in batches]


@pytest.mark.parametrize("kind", [list, tuple, np.array, np.int8, pd.Series, pd.Index])
def test_take_gives_the_examples_at_the_positions(b, kind):
    expected = [firsts(b)[n] for n in (7, -1, 0, 7)]
    taken = b.take(kind([7, -1, 0, 7]))
    assert firsts(taken) == expected == drawn(taken, shuffle=False)[0].tolist()
    assert firsts([taken[-3]]) == firsts(taken.take([1])) == [expected[1]]
    assert taken.index["_id"].to_dict() == {n: x - 100 for n, x in enumerate(expected)}


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, lambda x: x.astype("boolean")])
def test_take_follows_a_mask(a, kind):
    assert firsts(a.take(kind(a.index["_id"] > 19))) == [x for x in firsts(a) if x > 19]


def test_take_keeps_its_own_copy_of_the_positions(a):
    taken = a.take(positions := np.array([1, 2]))
    positions[:] = 0
    assert firsts(taken) == firsts(a)[1:3]


def test_another_window_keeps_the_examples_that_were_taken(a):
    def at(*ids):
        return [firsts(a).index(each) for each in ids]

    longer = a.take(at(9, 23, 2, 9)).with_window(size=4)
    assert [x["t2m"].tolist() for x in longer] == [[9, 10, 11, 12], [2, 3, 4, 5], [9, 10, 11, 12]]
    both = mix([a, a.take(at(5, 6))]).take([25, *at(23, 5)]).with_window(size=4)
    assert [(x["_dataset"], *x["t2m"]) for x in both] == [(1, 6, 7, 8, 9), (0, 5, 6, 7, 8)]
    with refused("with_window", "none of the examples"):
        a.take(at(23)).with_window(size=4)


def test_composing_reads_no_record(a, b, monkeypatch):
    monkeypatch.delattr(StoredRecords, "parts")
    monkeypatch.delattr(StoredRecords, "each")
    monkeypatch.delattr(StoredColumns, "windows")
    inner = a.take(range(9)).with_window(size=2).with_window(size=3)
    both = mix([inner, b], [1, 2]).take(range(12)).with_ops("normalize").with_keys("t2m")
    assert len(both.loader(4, weights=range(12))) == 3


@pytest.mark.parametrize("seed", range(3))
def test_an_epoch_has_each_example_as_often_as_is_due(a, seed):
    weights = np.random.default_rng(seed).exponential(size=24) ** 2 * (WEIGHTS > 0)
    epochs = drawn(a, weights=weights, epochs=200, seed=seed)
    counts = (epochs[:, :, None] == firsts(a)).sum(axis=1)
    due = 24 * weights / weights.sum()
    assert ((counts == np.floor(due)) | (counts == np.ceil(due))).all()
    np.testing.assert_allclose(counts.mean(axis=0), due, atol=0.03)


def test_weights_with_a_period_get_their_shares_in_every_epoch(a):
    epochs = drawn(a, weights=[1, 3] * 12, epochs=20)
    assert np.isin(epochs, firsts(a)[::2]).sum(axis=1).tolist() == [6] * 20


@pytest.mark.parametrize("weight", [True, 0.1, 1e308, 5e-324])
def test_equal_weights_give_the_plain_batches(a, weight):
    assert drawn(a, weights=[weight] * 24, epochs=3).tolist() == drawn(a, epochs=3).tolist()


def test_padding_never_holds_an_example_of_weight_zero(a):
    options = {"remainder": "pad", "replicas_per_worker": 5, "weights": [0] * 23 + [1]}
    assert {x for batch in a.loader(20, **options) for x in batch["t2m"][:, 0]} == {firsts(a)[-1]}


def test_each_draw_has_its_own_random_ops(a):
    options = {"weights": np.arange(24) == 0, "ops": "choice(key='t2m')"}
    [whole], [each] = a.loader(24, **options), a.loader(24, collate=list, **options)
    assert set(whole["t2m"] - firsts(a)[0]) == {0, 1, 2}
    assert whole["t2m"].tolist() == [example["t2m"] for example in each]


def test_a_mix_has_its_members_end_to_end(a, b):
    both = mix([a, b])
    assert firsts(both) == firsts(a) + firsts(b)
    assert [x["_dataset"] for x in both] == both.index["_dataset"].tolist() == [0] * 24 + [1] * 12
    assert both.schema["_dataset"].dtype == both[-1]["_dataset"].dtype == "int64"
    assert np.sort(drawn(both, epochs=2)).tolist() == [sorted(firsts(both))] * 2
    for batch in both.with_keys(["t2m", "_dataset"]).loader(5):
        assert (batch["t2m"][:, 0] == batch["_id"] + 100 * batch["_dataset"]).all()


@pytest.mark.parametrize("weights", [[3, 1], [1, 6], [0.01, 0.99]])
def test_a_mix_draws_its_shares_and_goes_round_each_member(a, b, weights):
    epochs = drawn(mix([a, b], weights), epochs=30)
    due = 36 * np.arange(1, 31) * weights[0] / sum(weights)
    np.testing.assert_allclose((epochs < 100).sum(axis=1).cumsum(), due, atol=1)
    for member in (a, b):
        so_far = (epochs[:, :, None] == firsts(member)).sum(axis=1).cumsum(axis=0)
        assert np.ptp(so_far, axis=1).max() <= 1


def test_a_mix_keeps_its_shares_under_take_and_weights(a, b):
    both = mix([a, b], [1, 3])
    some = both.take([0, 1, 2, 3, 4, 5, 30, 31])
    assert (drawn(some, epochs=3) < 100).sum(axis=1).tolist() == [2] * 3
    [epoch] = drawn(some, weights=[9, 0, 0, 0, 0, 0, 1, 2])
    assert [(epoch == x).sum() for x in firsts(some)] == [2, 0, 0, 0, 0, 0, 2, 4]
    assert sorted(drawn(both.take([0, 1]))[0]) == sorted(firsts(a)[:2])
    assert drawn(mix([a, b], [0, 1]), epochs=3).min() == 100


def test_a_mix_in_a_mix_is_flattened(a, b):
    inner = mix([a, b], [1, 2]).take([0, 1, 24, 25, 26, 27])
    for weights, counts in [(None, [12, 2, 4]), ([1, 1], [9, 3, 6])]:
        outer = mix([b, inner], weights)
        [batch] = outer.loader(18)
        assert np.bincount(batch["_dataset"]).tolist() == counts
        assert ((batch["t2m"][:, 0] < 100) == (batch["_dataset"] == 1)).all()
        assert outer.index["_dataset"].tolist() == [0] * 12 + [1] * 2 + [2] * 4


def test_each_member_keeps_its_own_statistics(a, b):
    [batch] = mix([a, b]).loader(36, ops="normalize")
    steps = np.where(batch["_dataset"], 14, 26)
    expected = (batch["_id"] - (steps - 1) / 2) / np.sqrt((steps**2 - 1) / 12)
    np.testing.assert_allclose(batch["t2m"][:, 0], expected, atol=1e-5)


def test_graphs_of_a_mix_are_joined(space):
    raw = write_folder(space.root / "raw", simulations([(5, 3), (4, 6)]))
    graphs = space.train(raw, source={"trajectories": True})
    both = mix([graphs.take([0]), graphs.take([-1, 1])])
    [batch] = both.loader(3, collate="concat", shuffle=False)
    expected = np.concatenate([graphs[n]["position"] for n in (0, -1, 1)], axis=1)
    np.testing.assert_array_equal(batch["position"], expected)
    assert batch["_dataset"].tolist() == [0, 1, 1]


@pytest.mark.parametrize("workers", [2, 3])
@pytest.mark.parametrize(("remainder", "size"), [("drop", 6), ("pad", 7), ("keep", 7)])
def test_the_global_batches_do_not_depend_on_the_workers(loader, workers, remainder, size):
    def real_rows(batch):
        return [(n, *x) for n, x in zip(batch["_id"], batch["t2m"], strict=True) if n >= 0]

    def steps(count):
        options = {"batch_size": size, "remainder": remainder, "worker_count": count, "epochs": 1}
        own = [loader(worker_index=index, **options) for index in range(count)]
        for each in own:
            each.set_epoch(2)
        return [
            sorted(row for batch in step if batch for row in real_rows(batch))
            for step in itertools.zip_longest(*own)
        ]

    assert steps(workers) == steps(1)


@pytest.mark.parametrize("count", [1, 4])
def test_a_state_resumes_exactly(loader, count):
    first, second = loader(), loader()
    begun = as_lists(itertools.islice(first, count))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert begun + as_lists(second) == as_lists(loader())


def test_every_way_to_read_gives_the_same_batches(loader):
    def stacked(examples):
        return {key: np.stack([x[key] for x in examples]) for key in examples[0]}

    pytest.importorskip("torch")
    options = {"batch_size": 7, "remainder": "pad", "epochs": 2}
    expected = as_lists(loader(**options))
    assert as_lists(loader(collate=stacked, **options)) == expected
    assert as_lists(loader("to_torch", device="cpu", **options)) == expected
    assert as_lists(loader("to_tf", **options)) == expected


@pytest.mark.parametrize("dtype", ["uint16", "uint64", "bfloat16"])
def test_a_mix_joins_any_type_on_a_device(a, b, dtype):
    pytest.importorskip("torch")
    [batch] = mix([a, b]).to_torch(36, ops=f"cast('{dtype}')", device="cpu")
    assert batch["t2m"][:, 0].tolist() == (batch["_id"] + 100 * batch["_dataset"]).tolist()


def test_a_mix_read_in_many_groups_keeps_its_order(a, b):
    positions = np.random.default_rng(0).integers(36, size=2500)
    batches = mix([a, b]).take(positions).loader(1, shuffle=False)
    assert [x["t2m"][0, 0] for x in batches] == np.take(firsts(a) + firsts(b), positions).tolist()


def test_a_state_from_other_draws_is_refused(a, b):
    splits = [a, a.take(range(24)), a.take(range(23)), mix([a]), mix([a, b]), mix([b, a])]
    splits += [mix([a, b], [1, 2]), mix([a, b], [2, 1]), mix([a, b.take([0])])]
    loaders = [x.loader(2) for x in splits] + [a.loader(2, weights=WEIGHTS + n) for n in (0, 1)]
    for first, second in itertools.permutations(loaders, 2):
        with refused("orders differ"):
            second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("positions", "words"),
    [
        ([], "no example"),
        ([False] * 12, "no example"),
        ([True] * 11, "11 values for 12 examples"),
        ([0, 12], "no position 12"),
        ([-13], "no position -13"),
        (np.array([2**64 - 1], np.uint64), "no position 18446744073709551615"),
        ([1.0], "whole numbers"),
        (3, "not 3"),
        ([[0, 1]], "one dimension"),
        ([[0], [1, 2]], "one dimension"),
        (pd.Series([True] * 11 + [None], dtype="boolean"), "mask of bools"),
        (pd.Series(np.arange(12) < 3).sort_values(), "sort_index"),
    ],
)
def test_bad_positions_are_refused(b, positions, words):
    with refused("take:", words):
        b.take(positions)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([1, 2, 3], "3 values for 2"),
        ([1, -1], "at 1 is -1"),
        ([np.nan, 1], "at 0 is nan"),
        ([1, np.inf], "at 1 is inf"),
        ([0, 0], "all are 0"),
        (["1", "2"], "numbers"),
        (np.ma.masked_equal([1, 2], 2), "masked"),
    ],
)
def test_bad_weights_are_refused(a, b, weights, words):
    with refused("weights:", words):
        a.take([0, 1]).loader(1, weights=weights)
    with refused("mix: weights:", words):
        mix([a, b], weights)


def test_what_cannot_be_mixed_is_refused(a, b):
    with refused("mix:", "`t2m`", "shape (3,) in member 0", "(4,) in member 1"):
        mix([b, a.with_window(size=4)])
    with refused("mix:", "`t2m`", "dtype"):
        mix([a, b.with_ops("cast('float16')")])
    with refused("mix:", "member 1 has the key `t2m`"):
        mix([a.with_keys("_id"), b])
    for splits in ([], a, [a, "train"], {"train": a}):
        with refused("mix: give a list of splits"):
            mix(splits)


def test_what_cannot_hold_is_refused(a, b):
    for split, weights in [(b.take([0, 1]), None), (mix([b, b]), None), (b, range(12))]:
        with refused("policy 'file'", "`take`, `mix` or `weights`"):
            split.loader(2, 0, 2, policy="file", weights=weights)
    for split in (b.take([0]), mix([b, b])):
        with refused("tf_examples", "to_tf"):
            split.tf_examples()
    with refused("take:", "weight 0"):
        mix([a, b], [0, 1]).take([0])
    with refused("weights:", "weight 0"):
        mix([a, b], [0, 1]).loader(2, weights=np.arange(36) < 24)
