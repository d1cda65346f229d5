"""Batches of NumPy arrays, and resuming them. An example's `_id` is its first value."""

import itertools
import json
import pickle
import shutil
import threading

import numpy as np
import pytest

import shardmill
from shardmill.reading import loader as loader_module
from shardmill.reading.stored_records import StoredRecords
from support.errors import refused
from support.sources import counting_source
from support.workspace import Workspace


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("w"))
    workspace.build(counting_source(27), output={"shards": 4}, statistics=True)
    return workspace


@pytest.fixture(scope="module")
def split(shared):
    """25 examples in 4 shards."""
    return shared.open()["train"]


@pytest.fixture
def reads(monkeypatch):
    """The stored positions of each read."""
    for thread in threading.enumerate():  # an earlier test's loader may still be reading ahead
        if thread.name.startswith("shardmill-load"):
            thread.join(5)
    found, parts = [], StoredRecords.parts

    def recording(self, positions):
        read = parts(self, positions)
        return lambda at: found.append(positions[at].tolist()) or read(at)

    monkeypatch.setattr(StoredRecords, "parts", recording)
    return found


def ids(batches) -> list[list[int]]:
    return [batch["_id"].tolist() for batch in batches]


def real_ids(batches) -> list[int]:
    return [each for batch in ids(batches) for each in batch if each >= 0]


def state_after(loader, count) -> dict:
    assert len(list(itertools.islice(loader, count))) == count
    return json.loads(json.dumps(loader.state_dict()))


def resumed(loader, state):
    loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize(
    ("remainder", "sizes"), [("keep", [7, 7, 7, 4]), ("drop", [7, 7, 7]), ("pad", [7, 7, 7, 7])]
)
def test_each_epoch_has_its_remainder(split, remainder, sizes):
    loader = split.loader(7, remainder=remainder, epochs=2)
    assert [batch["t2m"].shape for batch in loader] == [(size, 3) for size in sizes * 2]
    assert len(loader) == 2 * len(sizes)
    assert all(("_mask" in batch) == (remainder == "pad") for batch in loader)


def test_padding_is_masked_and_repeats_a_real_example(split):
    *whole, last = split.loader(7, remainder="pad")
    assert all(batch["_mask"].all() for batch in whole)
    assert last["_mask"].tolist() == [True] * 4 + [False] * 3
    assert last["_id"][4:].tolist() == [-1] * 3
    assert (last["t2m"][4:] == last["t2m"][3]).all()


def test_each_row_is_the_example_that_its_id_names(split):
    for batch in split.loader(7):
        assert batch["t2m"].tolist() == [[x, x + 1, x + 2] for x in batch["_id"].tolist()]


def test_the_order_follows_from_the_seed_and_the_epoch(split):
    first, second = ids(split.loader(25, epochs=2))
    assert first != second
    assert ids(itertools.islice(split.loader(25, epochs=None), 2)) == [first, second]
    assert ids(split.loader(25, seed=1))[0] not in (first, second)


def test_without_shuffling_the_order_is_the_stored_one(split):
    assert ids(split.loader(25, shuffle=False, epochs=2)) == [[x["_id"] for x in split]] * 2


@pytest.mark.parametrize("policy", ["auto", "file", "data", "off"])
@pytest.mark.parametrize(("size", "workers", "replicas"), [(7, 2, 2), (2, 3, 1), (40, 4, 3)])
def test_workers_take_equal_steps_and_each_example_once(split, policy, size, workers, replicas):
    loaders = [
        split.loader(size, x, workers, replicas, policy, remainder="pad") for x in range(workers)
    ]
    epochs = [list(loader) for loader in loaders]
    assert set(map(len, epochs)) == {len(loaders[0])}
    times = workers if policy == "off" else 1
    assert sorted(real_ids(itertools.chain(*epochs))) == sorted([*range(25)] * times)


def test_one_shard_feeds_four_workers_but_not_by_file(shared):
    split = shared.train(counting_source(12), output={"shards": 1})
    shares = [ids(split.loader(4, worker, 4)) for worker in range(4)]
    assert [[len(batch) for batch in share] for share in shares] == [[1, 1]] * 4
    assert len(np.unique(shares)) == 8
    with refused("4 workers", "has 1", "policy='data'"):
        split.loader(4, 0, 4, policy="file")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"batch_size": 0}, ["batch_size"]),
        ({"batch_size": 26}, ["25 examples", "pad"]),
        ({"worker_index": 1}, ["worker_index", "worker_count"]),
        ({"epochs": -1}, ["epochs"]),
        ({"seed": None}, ["seed"]),
        ({"policy": "files"}, ["policy", "'file'"]),
        ({"remainder": True}, ["remainder", "pad"]),
        ({"collate": "stak"}, ["collate", "'stack'"]),
        ({"ops": "normalise"}, ["ops", "normalize"]),
        ({"ops": len}, ["ops", "text"]),
    ],
)
def test_a_mistake_is_refused_before_the_first_batch(split, arguments, words):
    with refused(*words):
        split.loader(**{"batch_size": 7, **arguments})


@pytest.mark.parametrize("remainder", ["drop", "pad", "keep"])
@pytest.mark.parametrize(
    "layout", [(0, 1, 1), (1, 2, 2, "file"), (3, 4, 2, "data"), (1, 2, 1, "off")]
)
def test_the_rest_follows_from_every_checkpoint(split, layout, remainder):
    def loader():
        return split.loader(7, *layout, remainder=remainder, epochs=2)

    whole = list(loader())
    for count in range(len(whole) + 1):
        rest = resumed(loader(), state_after(loader(), count))
        np.testing.assert_equal(list(rest), whole[count:])


def test_the_state_counts_the_steps_handed_out_and_not_those_read(split, reads):
    state = state_after(split.loader(4, replicas_per_worker=2, epochs=5), 4)
    assert len(reads[0]) == 24
    assert state["step"] == 2


def test_resuming_reads_nothing_that_was_seen(split, reads):
    state = split.loader(7, shuffle=False).state_dict() | {"step": 2}
    list(resumed(split.loader(7, shuffle=False), state))
    assert reads == [list(range(14, 21))]


def test_a_state_serves_one_pass_and_can_be_saved_again(split):
    state = state_after(split.loader(7), 1)
    loader = resumed(split.loader(7), state)
    assert loader.state_dict() == state
    assert [len(list(loader)), len(list(loader))] == [2, 3]


@pytest.mark.parametrize("policy", ["data", "auto"])
def test_under_data_the_number_of_workers_may_change(split, policy):
    state = state_after(split.loader(6, 1, 3, policy="data", epochs=2), 3)
    parts = [ids(resumed(split.loader(6, x, 2, policy=policy, epochs=2), state)) for x in (0, 1)]
    assert [a + b for a, b in zip(*parts, strict=True)] == ids(split.loader(6, epochs=2))[3:]


def test_a_loaded_state_does_not_decide_which_states_load_next(split):
    loader = split.loader(6, 0, 2)
    own, expected = loader.state_dict(), ids(loader)
    loader.load_state_dict(split.loader(6).state_dict())
    assert ids(resumed(loader, own)) == expected


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"shuffle": False}, {"batch_size": 4}, {"policy": "data"}, {"worker_count": 4}],
)
def test_a_state_of_another_order_is_refused(split, change):
    arguments = {"batch_size": 6, "worker_count": 2, "policy": "file", "remainder": "pad"}
    with refused(*change):
        resumed(split.loader(**arguments | change), split.loader(**arguments).state_dict())


def test_a_state_loads_in_a_copy_but_not_in_a_later_version(shared, split, workspace):
    state = state_after(split.loader(7), 1)
    shutil.copytree(shared.output, workspace.output)
    workspace.build(counting_source(28))
    assert (
        len(ids(resumed(shardmill.open_dataset(workspace.output, 1)["train"].loader(7), state)))
        == 2
    )
    with refused("version was 1", "is 2"):
        resumed(workspace.open()["train"].loader(7), state)


@pytest.mark.parametrize("state", [None, {}, {"step": 3}])
def test_what_is_no_state_is_refused(split, state):
    with refused("state_dict"):
        split.loader(7).load_state_dict(state)


def test_ops_run_on_each_example(split):
    (plain,), (scaled,) = split.loader(25), split.loader(25, ops="normalize | cast('float16')")
    assert scaled["t2m"].dtype == np.float16
    np.testing.assert_allclose(scaled["t2m"], (plain["t2m"] - 13) / np.arange(27).std(), atol=2e-3)


def test_random_ops_draw_anew_each_epoch_and_survive_resuming_and_pickling(split):
    def loader():
        return split.loader(25, shuffle=False, epochs=2, ops="choice(key='t2m')")

    first, second = loader()
    assert (first["t2m"] != second["t2m"]).any()
    copy = pickle.loads(pickle.dumps(resumed(loader(), state_after(loader(), 1))))
    np.testing.assert_equal(list(copy), [second])


def test_examples_of_unlike_shapes_need_a_collate_function(split):
    ops = "choice([1, 3], key='t2m')"
    with refused("`t2m`", "collate"):
        list(split.loader(25, ops=ops))
    (examples,) = split.loader(25, ops=ops, collate=list)
    assert {len(example["t2m"]) for example in examples} == {1, 2, 3}


def test_a_collate_function_sees_which_examples_are_padding(split):
    *_, last = split.loader(7, remainder="pad", collate=lambda xs: [x["_mask"] for x in xs])
    assert last == [True] * 4 + [False] * 3


@pytest.mark.parametrize("ops", [None, "normalize"])
def test_a_replica_without_examples_gets_an_empty_batch(split, ops):
    loader = split.loader(1, replicas_per_worker=2, ops=ops)
    assert [batch["t2m"].shape for batch in loader] == [(1, 3), (0, 3)] * 25


def test_the_first_batch_does_not_wait_for_python_on_a_whole_split_of_tiny_examples(shared, reads):
    next(iter(shared.train(counting_source(5000)).loader(8, collate=list)))
    assert len(reads[0]) <= 1024


def test_values_by_series_come_with_each_batch(shared):
    source = counting_source(5, members=3).assign(height=("member", [10.0, 20.0, 30.0]))
    split = shared.train(source, source={"series_dims": ["member"]})
    (batch,) = split.loader(9)
    assert (batch["height"] == 10 + 10 * (batch["t2m"][:, 0] // 100)).all()


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_are_as_many_as_asked_for(split, threads):
    together, seen = threading.Barrier(threads, timeout=60), set()

    def collate(examples):
        if (name := threading.current_thread().name) not in seen:
            seen.add(name)
            together.wait()
        return examples

    assert len(list(split.loader(5, epochs=12, collate=collate, threads=threads))) == 60
    assert len(seen) == threads


def test_reading_ahead_is_bounded_by_bytes_and_leaves_held_batches_alone(split, reads, monkeypatch):
    batch_bytes = split.loader(5)._batch_bytes
    for name in ("_GROUP_BYTES", "_COPIED_BYTES"):
        monkeypatch.setattr(loader_module, name, batch_bytes)
    monkeypatch.setattr(loader_module, "_AHEAD_BYTES", 3 * batch_bytes)
    held = []
    for batch in split.loader(5, epochs=8, threads=16):
        held.append(batch)
        assert len(reads) <= len(held) + 2
    assert len(held) == len(reads) == 40
    for batch in held:
        np.testing.assert_array_equal(batch["t2m"], batch["_id"][:, None] + np.arange(3))
