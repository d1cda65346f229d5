"""Who reads what, without any stored data."""

import dataclasses
import itertools
import json
import random

import numpy as np
import pytest

import shardmill
from shardmill.arithmetic.batches import PADDING, Schedule
from support.errors import refused


def test_batch_sizes_are_those_of_tensorflow(reference_data):
    lines = (reference_data / "batch_sizes_for_worker.jsonl").read_text().splitlines()
    assert len(lines) == 210
    for row in map(json.loads, lines):
        sizes = row.pop("sizes")
        assert shardmill.batch_sizes_for_worker(**row) == sizes, row


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ((0, 1, 1, 0), "global_batch_size"),
        ((4, 0, 1, 0), "num_workers"),
        ((4, 2, 1.5, 0), "num_replicas_per_worker"),
        ((4, 2, 1, 2), "worker_index"),
    ],
)
def test_impossible_numbers_are_refused(arguments, name):
    with refused(name):
        shardmill.batch_sizes_for_worker(*arguments)


def draw(seed, policy, remainder) -> Schedule:
    rng = random.Random(seed)
    count = rng.choice([rng.randint(1, 12), rng.randint(1, 90)])
    shards = [len(each) for each in np.array_split(range(count), rng.randint(1, min(count, 12)))]
    if rng.random() < 0.2:
        shards = [rng.randint(1, 12) for _ in shards]
    layout = rng.randint(1, 24), 0, rng.randint(1, 5), rng.randint(1, 3)
    return Schedule(tuple(shards), *layout, policy, remainder, rng.choice([None, 0, 7]))


def every_worker(asked: Schedule) -> list[Schedule]:
    return [dataclasses.replace(asked, worker=x).settled() for x in range(asked.workers)]


def epoch_of(schedule: Schedule, epoch=0) -> list[list[int]]:
    numbers = range(schedule.own_steps * schedule.replicas)
    positions, cuts = schedule.batches(epoch, numbers)
    return [positions[start:stop].tolist() for start, stop in itertools.pairwise(cuts)]


def real(batches) -> list[int]:
    return [position for batch in batches for position in batch if position != PADDING]


def cycle(schedule: Schedule, length: int) -> list[int]:
    sizes = shardmill.batch_sizes_for_worker(
        schedule.batch_size, schedule.workers, schedule.replicas, schedule.worker
    )
    return [sizes[number % len(sizes)] for number in range(length)]


@pytest.mark.parametrize("remainder", ["drop", "pad", "keep"])
@pytest.mark.parametrize("policy", ["auto", "file", "data", "off"])
def test_workers_share_an_epoch(policy, remainder):
    checked = 0
    for seed in range(150):
        asked = draw(seed, policy, remainder)
        count = sum(asked.shards)
        try:
            workers = every_worker(asked)
        except shardmill.ShardmillError:
            too_few_shards = policy == "file" and len(asked.shards) < asked.workers
            may_lose = remainder == "drop" and (policy == "file" or count < asked.batch_size)
            assert too_few_shards or may_lose, asked
            continue
        checked += 1
        epochs = list(map(epoch_of, workers))
        shares = list(map(real, epochs))
        for seen in shares if policy == "off" else [real(shares)]:
            if remainder != "drop":
                assert sorted(seen) == list(range(count)), asked
            else:
                assert len(set(seen)) == len(seen), asked
                assert policy == "off" or len(seen) == count - count % asked.batch_size, asked
        for worker, batches in zip(workers, epochs, strict=True):
            sizes = list(map(len, batches))
            assert not worker.has_one_size() or len(set(sizes)) <= 1, asked
            assert remainder == "pad" or len(real(batches)) == sum(sizes), asked
            if remainder != "keep":
                assert sizes == cycle(worker, len(epochs[0])), asked
        if remainder == "pad":
            assert real(x for batches in epochs for x in batches[-asked.replicas :]), asked
        if workers[0].policy == "file":
            owners = np.repeat(np.arange(len(asked.shards)) % asked.workers, asked.shards)
            assert all((owners[share] == x).all() for x, share in enumerate(shares)), asked
    assert checked > 30


@pytest.mark.parametrize("remainder", ["pad", "keep"])
def test_global_batches_do_not_depend_on_the_workers_under_data(remainder):
    for seed in range(150):
        asked = draw(seed, "data", remainder)
        alone = dataclasses.replace(asked, workers=1, replicas=1).settled()
        epochs, n = [epoch_of(each, 3) for each in every_worker(asked)], asked.replicas
        for step, expected in enumerate(epoch_of(alone, 3)):
            parts = [x for own in epochs for batch in own[step * n : step * n + n] for x in batch]
            assert parts == expected, asked


@pytest.mark.parametrize(
    ("shards", "policy"), [((5, 5, 5, 4), "file"), ((7, 6, 6), "data"), ((19,), "data")]
)
def test_auto_takes_files_where_the_shares_are_even(shards, policy):
    assert Schedule(shards, 4, 0, 2, 1, "auto", "pad", 0).settled().policy == policy


def test_file_refuses_shares_that_would_lose_a_batch():
    with refused("10 to 20", "policy='data'"):
        Schedule((10, 10, 10), 4, 0, 2, 1, "file", "drop", 0).settled()


def test_no_two_seeds_or_epochs_share_an_order():
    schedules = [Schedule((50,), 50, 0, 1, 1, "data", "drop", seed) for seed in range(4)]
    assert len({tuple(epoch_of(x, epoch)[0]) for x in schedules for epoch in range(4)}) == 16


def test_the_last_batch_of_a_billion_examples_needs_no_table():
    schedule = Schedule((10**6,) * 1000, 64, 1, 2, 1, "auto", "drop", 0).settled()
    batch, _ = schedule.batches(0, range(schedule.steps - 1, schedule.steps))
    assert len(set(batch.tolist())) == 32
