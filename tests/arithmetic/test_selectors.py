import pytest

from shardmill import (
    CompleteSelector,
    ComposedSelector,
    CustomSelector,
    ShardSelector,
    ShuffleSelector,
)
from support.errors import refused

BLOCKS = tuple(slice(start, start + 1) for start in range(20))


def test_the_complete_selector_keeps_all_in_order():
    assert CompleteSelector().select(BLOCKS) == list(BLOCKS)


def test_shard_selectors_take_turns():
    shares = [ShardSelector(index, 3).select(range(8)) for index in range(3)]
    assert shares == [[0, 3, 6], [1, 4, 7], [2, 5]]


@pytest.mark.parametrize(
    ("count", "shards"),
    [(3, [0, 1, 2]), (6, [0, 0, 1, 1, 2, 2]), (8, [0, 0, 0, 1, 1, 1, 2, 2])],
)
def test_shards_are_contiguous_and_differ_by_at_most_one(count, shards):
    assert ShardSelector.shards(range(count), count, 3).tolist() == shards
    assert ShardSelector.bounds(count, 3).tolist() == [*map(shards.index, range(3)), count]


def test_each_pass_has_a_new_order_that_the_seed_decides():
    def passes(seed):
        selector = ShuffleSelector(seed)
        return [tuple(block.start for block in selector.select(BLOCKS)) for _ in range(3)]

    assert passes(0) == passes(0)
    assert len({*passes(0), *passes(1)}) == 6
    assert all(sorted(order) == list(range(20)) for order in passes(0))


def test_without_reshuffling_each_pass_has_the_same_order():
    selector = ShuffleSelector(reshuffle_each_iteration=False)
    assert selector.select(BLOCKS) == selector.select(BLOCKS) != list(BLOCKS)


def test_positions_do_not_depend_on_earlier_passes():
    selector = ShuffleSelector(5)
    before = selector.positions(range(20), 20).tolist()
    selector.select(BLOCKS)
    assert selector.positions(range(20), 20).tolist() == before


def test_components_apply_in_order():
    backwards, even = CustomSelector(lambda blocks: blocks[::-1]), ShardSelector(0, 2)
    assert ComposedSelector([backwards, even]).select(range(6)) == [5, 3, 1]
    assert ComposedSelector([even, backwards]).select(range(6)) == [4, 2, 0]
    assert ComposedSelector([]).select(range(2)) == [0, 1]


def test_a_custom_function_cannot_change_the_callers_list():
    blocks = [0, 1, 2]
    assert CustomSelector(lambda own: [own.pop()]).select(blocks) == [2]
    assert blocks == [0, 1, 2]


@pytest.mark.parametrize(
    ("selector", "arguments", "name"),
    [
        (ShardSelector, (3, 3), "shard_index"),
        (ShardSelector, (-1, 3), "shard_index"),
        (ShardSelector, (None, 3), "shard_index"),
        (ShardSelector, (0, 0), "shard_count"),
        (ShardSelector, (0, 2.0), "shard_count"),
        (ShuffleSelector, (-1,), "seed"),
        (ShuffleSelector, (True,), "seed"),
    ],
)
def test_a_bad_argument_is_named(selector, arguments, name):
    with refused(name):
        selector(*arguments)
