"""Splits by time and by series."""

import pytest

from support.errors import refused
from support.sources import counting_on, counting_source
from support.stored import shard_bytes, starts, stored_order, windows

AROUND = {"train": [{"from": 0, "to": 7}, {"from": 12, "to": 19}], "valid": {"from": 8, "to": 11}}
MEMBERS = {"series_dims": ["member"]}


def test_no_window_crosses_from_one_split_into_another(workspace):
    dataset = workspace.dataset(counting_on(range(20)), splits=AROUND)
    assert starts(dataset["train"]) == [0, 1, 2, 3, 4, 5, 12, 13, 14, 15, 16, 17]
    assert windows(dataset["valid"]) == [[8, 9, 10], [9, 10, 11]]


def test_new_values_in_one_split_change_no_byte_of_another(workspace):
    source = counting_on(range(20))
    before = workspace.dataset(source, splits=AROUND)
    source["t2m"][8:12] = -1
    after = workspace.dataset(source, splits=AROUND)
    assert shard_bytes(after["train"]) == shard_bytes(before["train"])
    assert shard_bytes(after["valid"]) != shard_bytes(before["valid"])


def test_the_default_is_one_split_called_train(workspace):
    assert list(workspace.dataset(counting_source(4)).splits) == ["train"]


def test_no_window_spans_two_ranges_even_where_they_touch(workspace):
    splits = {"train": [{"to": 2}, {"from": 3}]}
    assert workspace.windows(counting_on(range(6)), splits=splits) == [[0, 1, 2], [3, 4, 5]]


def test_starts_are_counted_from_the_first_step_of_each_range(workspace):
    window = {"size": 2, "shift": 4, "offset": 1}
    splits = {"train": [{"to": 6}, {"from": 10}]}
    split = workspace.train(counting_on(range(20)), window=window, splits=splits)
    assert starts(split) == [1, 5, 11, 15]


@pytest.mark.parametrize(
    ("period", "steps"),
    [
        ({"to": 2020}, 366 * 4),
        ({"from": 2021}, 8),
        ({"to": "2020-01"}, 31 * 4),
        ({"from": "2020-02", "to": "2020-02"}, 29 * 4),
        ({"to": "2020-01-02"}, 8),
        ({"to": "2020-01-02T06:00"}, 6),
        ({"from": 1900, "to": 3000}, 368 * 4),
    ],
    ids=str,
)
def test_bounds_are_inclusive_and_a_partial_date_is_a_whole_period(workspace, period, steps):
    plan = workspace.plan(counting_source(368 * 4), window={"size": 1}, splits={"train": period})
    assert plan.splits["train"].examples == steps


def test_a_splits_window_overrides_only_the_keys_it_gives(workspace):
    splits = {"train": {"to": 4}, "valid": {"from": 5, "window": {"shift": 3}}}
    window = {"size": 2, "stride": 2}
    dataset = workspace.dataset(counting_on(range(12)), window=window, splits=splits)
    assert windows(dataset["train"]) == [[0, 2], [1, 3], [2, 4]]
    assert windows(dataset["valid"]) == [[5, 7], [8, 10]]


def test_a_split_may_have_its_own_window_size(workspace):
    splits = {"train": {"to": 2}, "valid": {"from": 3, "window": {"size": 5}}}
    dataset = workspace.dataset(counting_on(range(8)), splits=splits)
    assert windows(dataset["train"]) == [[0, 1, 2]]
    assert windows(dataset["valid"]) == [[3, 4, 5, 6, 7]]


def test_one_split_can_keep_time_order(workspace):
    splits = {"train": {"to": 29}, "valid": {"from": 30, "shuffle": False}}
    dataset = workspace.dataset(counting_on(range(60)), splits=splits)
    assert stored_order(dataset["train"]) != list(range(28))
    assert stored_order(dataset["valid"]) == list(range(30, 58))


def test_explicit_starts_go_to_the_split_that_holds_them(workspace):
    window = {"size": 2, "at": [1, 9, 14]}
    dataset = workspace.dataset(counting_on(range(20)), window=window, splits=AROUND)
    assert (starts(dataset["train"]), starts(dataset["valid"])) == ([1, 14], [9])


def test_series_are_split_by_label(workspace):
    source = counting_source(3, members=3).assign_coords(member=["a", "b", "c"])
    splits = {"train": {"series": {"member": ["a", "c"]}}, "test": {"series": {"member": ["b"]}}}
    dataset = workspace.dataset(source, source=MEMBERS, splits=splits)
    assert windows(dataset["train"]) == [[0, 1, 2], [200, 201, 202]]
    assert windows(dataset["test"], "_series") == [1]


@pytest.mark.parametrize(
    ("splits", "words"),
    [
        ({"train": {"to": "2020-01-02"}, "valid": {"from": "2020-01-02"}}, ["train", "valid"]),
        ({"train": {"to": 2020}, "test": {"series": {"member": [1]}}}, ["train", "test"]),
        ({"train": {"to": 2020}, "valid": {"from": 2021}}, ["valid"]),
        ({"train": {"to": "2020-01-02"}, "valid": {"from": "2020-01-03T12:00"}}, ["valid"]),
        ({"train": {"from": "2020-01-03", "to": "2020-01-01"}}, ["train"]),
        ({"train": {"from": "last spring"}}, ["train", "last spring"]),
        ({"train": {"series": {"member": [77]}}}, ["member", "77"]),
        ({"train": {"series": {"station": [0]}}}, ["station"]),
        ({"../outside": {"to": 2020}}, ["../outside"]),
    ],
    ids=[
        "a shared day",
        "a shared series",
        "outside the source",
        "shorter than the window",
        "backwards",
        "not a date",
        "an unknown label",
        "an unknown dimension",
        "a name that is a path",
    ],
)
def test_impossible_splits_are_an_error(workspace, splits, words):
    with refused(*words):
        workspace.plan(counting_source(12, members=2), source=MEMBERS, splits=splits)
