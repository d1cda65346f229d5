"""Seeded random joins, against plain loops."""

import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

import shardmill
from support.errors import refused
from support.random_joins import RUN, SERIES, ZERO, expected_splits, random_case, random_window
from support.sources import START_SECONDS
from support.stored import assert_same_arrays, assert_same_split, in_time_order


def has_examples(expected):
    return all(split.examples for split in expected.values())


def draw(rng):
    while not has_examples(expected := expected_splits(case := random_case(rng))):
        pass
    return case, expected


def saved(space, rng, case):
    def save(data):
        return space.save(
            data, chunks={"time": rng.choice([7, 20, 500]), "site": rng.randint(2, 5)}
        )

    return case.sections(save)


def assert_as_expected(split, expected):
    found, wanted = in_time_order(split), in_time_order(expected.examples)
    places = [
        [(int(x.get("_series", 0)), minutes(x["_time"])) for x in xs] for xs in (found, wanted)
    ]
    assert places[0] == places[1]
    assert split.left_out == dict(expected.left_out)
    for example, values in zip(found, wanted, strict=True):
        assert set(example) == {"_id", *values}
        for key, array in values.items():
            np.testing.assert_allclose(example[key], array, 1e-14, 1e-9, err_msg=key, strict=True)


def minutes(seconds):
    return (int(seconds) - START_SECONDS) // 60


def assert_no_leak(split, case, ranges):
    """Goes by what the values say of themselves, and not by the loops."""
    for example in split:
        time = minutes(example["_time"])
        ((low, high),) = [ends for ends in ranges if ends[0] <= time <= ends[1]]
        for part in case.window.parts:
            for name in (x for x in part.variables if x.endswith("_at")):
                archive, values = case.archives[name[:-3]], example[part.key(name)].round()
                valid = values % SERIES - ZERO
                assert valid.max() <= high
                assert part.warm_up or valid.min() >= low
                if archive.leads:
                    (issued,) = set(values // RUN - ZERO)
                    assert issued == minutes(example[f"_issued/{archive.name}"])
                    assert issued + archive.delay <= time


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_counts_as_a_plain_loop_does(space, seed):
    rng = random.Random(seed)
    case = replace(random_case(rng), drop=False)
    expected = expected_splits(case)
    path, sections = saved(space, rng, case)
    if not has_examples(expected):
        with refused():
            space.plan(path, **sections)
        return
    for name, split in space.plan(path, **sections).splits.items():
        assert split.examples == len(expected[name].examples)
        assert split.left_out == dict(expected[name].left_out)


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_both_layouts_give_the_examples_of_a_plain_loop(space, seed):
    rng = random.Random(seed)
    case, expected = draw(rng)
    path, sections = saved(space, rng, case)
    sections["execution"] = {"block_size": rng.choice([300, 2000, 10**6])}
    records, frames = (
        space.dataset(path, output={"layout": layout, "shards": 2}, **sections)
        for layout in ("windows", "frames")
    )
    for name, wanted in expected.items():
        assert_as_expected(records[name], wanted)
        assert_no_leak(records[name], case, case.splits[name])
        for found, example in zip(frames[name], records[name], strict=True):
            assert_same_arrays(found, example)
        assert frames[name].left_out == records[name].left_out

    key = rng.choice([part.key(name) for part in case.window.parts for name in part.variables])
    for split in (records["train"], frames["train"]):
        for found, whole in zip(split.with_keys([key]), split, strict=True):
            assert_same_arrays(found, {k: x for k, x in whole.items() if k == key or k[0] == "_"})


@pytest.mark.parametrize("seed", range(3000, 3002))
def test_any_history_gives_the_examples_of_a_plain_loop(workspace, seed):
    rng = random.Random(seed)
    whole = case = draw(rng)[0]
    output = {"layout": ["windows", "frames"][seed % 2]}

    def save(data):
        name = f"{next(iter(data))}.zarr"
        shutil.rmtree(workspace.root / name, ignore_errors=True)
        return workspace.save(data, name, chunks={"time": 16})

    for _ in range(4):
        name = rng.choice(list(whole.archives))
        case = replace(case, archives=case.archives | {name: whole.archives[name].changed(rng)})
        if has_examples(expected := expected_splits(case)):
            path, sections = case.sections(save)
            workspace.build(path, output=output, **sections)
            for name, split in workspace.open().items():
                assert_as_expected(split, expected[name])
                if output["layout"] == "frames":
                    assert_as_expected(split.with_window(case.window.section), expected[name])
            assert workspace.plan(path, output=output, **sections).status == "unchanged"
            assert shardmill.verify(workspace.output, source=3) == []


@pytest.mark.parametrize("seed", range(2000, 2004))
def test_another_window_gives_what_a_build_with_it_gives(space, seed):
    rng = random.Random(seed)
    case, _ = draw(rng)
    path, sections = saved(space, rng, case)
    sections["output"] = {"layout": "frames"}
    frames = space.dataset(path, **sections)
    last = None
    for _ in range(12):
        other = replace(case, window=random_window(rng, case.archives))
        if not has_examples(expected := expected_splits(other)):
            continue
        for name, wanted in expected.items():
            try:
                split = frames[name].with_window(other.window.section)
            except shardmill.ShardmillError as error:
                if "further outside" in str(error) and any(x.warm_up for x in other.window.parts):
                    continue
                raise
            assert_as_expected(split, wanted)
            last = name, split, other.window.section
    if last:
        name, split, window = last
        assert_same_split(split, space.dataset(path, **sections | {"window": window})[name])
