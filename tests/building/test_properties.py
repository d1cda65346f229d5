"""Seeded random sources and configs, against the oracle's plain loops."""

import random

import numpy as np
import pytest
import xarray as xr

from support.oracle import assert_same_examples, expected_splits
from support.random_cases import (
    archive_case,
    clean_case,
    draw,
    random_mechanics,
    save_in_random_chunks,
)
from support.sources import HOUR, dates
from support.stored import shard_lengths


@pytest.mark.parametrize("seed", range(30))
def test_a_clean_source_gives_the_examples_of_a_plain_loop(workspace, seed):
    rng = random.Random(seed)
    source, sections, expected = draw(clean_case, rng)
    sections |= random_mechanics(rng, source)
    path = save_in_random_chunks(workspace, rng, source)

    planned = workspace.plan(path, **sections).splits["train"]
    split = workspace.train(path, **sections)

    assert_same_examples(split, expected["train"])
    assert (planned.examples, planned.left_out) == (len(split), dict(expected["train"].left_out))
    lengths = shard_lengths(split)
    assert len(lengths) == planned.shards == min(sections["output"]["shards"], len(split))
    assert max(lengths) - min(lengths) <= 1


@pytest.mark.parametrize("seed", range(1000, 1050))
def test_an_untidy_archive_gives_the_examples_of_a_plain_loop(workspace, seed):
    rng = random.Random(seed)
    source, sections, expected = draw(archive_case, rng)
    sections |= random_mechanics(rng, source)

    dataset = workspace.dataset(save_in_random_chunks(workspace, rng, source), **sections)

    assert sorted(dataset.splits) == sorted(expected)
    for name, wanted in expected.items():
        assert_same_examples(dataset[name], wanted)
        assert dataset[name].left_out == dict(wanted.left_out)
    ids = [int(example["_id"]) for name in expected for example in dataset[name]]
    assert len(set(ids)) == len(ids)


def test_the_oracle_itself_on_a_case_checked_by_eye():
    hours = [0, 6, 12, 24, 30, 36, 42]
    source = xr.Dataset({"t2m": ("time", [0, 1, 2, 4, 5, 6, np.nan])}, {"time": dates(hours)})
    config = {"source": {"step": 6 * HOUR}, "window": {"size": 3}, "missing": "drop"}
    train = expected_splits(source, config)["train"]
    assert [example["t2m"].tolist() for example in train.examples] == [[0, 1, 2], [4, 5, 6]]
    assert train.left_out == {"gap": 3, "missing": 1, "edge": 2}
