"""What `plan` promises, and how it accounts for what is left out."""

import numpy as np
import pytest

from support.errors import warnings_with
from support.sources import counting_on, counting_source, dates, with_nan
from support.stored import shard_bytes, snapshot


def test_planning_writes_nothing(workspace):
    path = workspace.save(counting_source(10))
    before = snapshot(workspace.root)
    workspace.plan(path, missing="drop")
    assert snapshot(workspace.root) == before
    assert not workspace.output.exists()


def test_the_plan_foretells_the_build(workspace):
    path = workspace.save(counting_source(12, cells=1000))
    planned = workspace.plan(path, output={"shards": 4}).splits["train"]
    stored = b"".join(shard_bytes(workspace.train(path, output={"shards": 4})))
    assert (planned.examples, planned.shards, planned.exact) == (10, 4, True)
    assert planned.bytes == pytest.approx(len(stored), rel=0.02)


@pytest.mark.parametrize(
    ("window", "examples", "left_out"),
    [
        ({"size": 1}, 6, {"gap": 1}),
        ({"size": 3}, 2, {"gap": 3, "edge": 2}),
        ({"size": 3, "shift": 4}, 2, {}),
        ({"size": 2, "shift": 2}, 2, {"gap": 1, "edge": 1}),
        ({"parts": {"inputs": {"offsets": [-1, 1]}}}, 2, {"gap": 3, "edge": 2}),
    ],
    ids=str,
)
def test_every_start_is_an_example_or_left_out_for_a_reason(workspace, window, examples, left_out):
    source = counting_source(hours=[0, 6, 12, 24, 30, 36])
    train = workspace.plan(source, window=window).splits["train"]
    assert (train.examples, train.left_out) == (examples, left_out)


def test_starts_are_counted_for_each_range_and_series(workspace):
    source = counting_source(10, members=3).assign_coords(time=range(10))
    splits = {"train": [{"to": 3}, {"from": 6}]}
    train = workspace.plan(source, source={"series_dims": ["member"]}, splits=splits).splits[
        "train"
    ]
    assert (train.examples, train.left_out) == (3 * 2 * 2, {"edge": 3 * 2 * 2})


def test_steps_left_out_are_counted_by_reason(workspace):
    source = counting_on(dates([0, 6, 6, 6, 12, np.nan, 24]))
    plan = workspace.plan(source, source={"duplicates": "first"})
    assert plan.steps_left_out == {"duplicate": 2, "no_time": 1}


@pytest.mark.parametrize(
    ("missing", "exact"), [("keep", True), ({"fill": 0}, True), ("drop", False)], ids=str
)
def test_the_plan_says_when_the_count_depends_on_the_data(workspace, missing, exact):
    train = workspace.plan(with_nan(counting_source(10), time=4), missing=missing).splits["train"]
    assert (train.examples, train.exact) == (8, exact)


def test_the_plan_already_warns_of_too_many_shards(workspace):
    plan = workspace.plan(counting_source(5), output={"shards": 8})
    assert plan.splits["train"].shards == 3
    assert warnings_with(plan, "shards")
