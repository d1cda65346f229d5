import json

import numpy as np
import pytest

from shardmill import Splitter, Windower, WindowerAtOffsets
from support.errors import refused


def examples(sampler, block_size, total_size) -> list:
    """Of an axis that counts its steps, block by block."""
    found = []
    for block in sampler.list_block_slices(block_size, total_size):
        windows = sampler.sample_block({"x": np.arange(total_size)[block]})["x"]
        count = sampler.examples_per_block(block.stop - block.start)
        assert windows.shape == (count, sampler.example_size)
        found += windows.numpy().tolist()
    return found


def test_blocks_are_those_of_the_original_windower(reference_data):
    lines = (reference_data / "windower_blocks.jsonl").read_text().splitlines()
    assert len(lines) == 300
    for line in lines:
        row = json.loads(line)
        block_size, total_size = row.pop("block_size"), row.pop("total_size")
        slices, per_block = row.pop("slices"), row.pop("examples_per_block")
        sampler = Windower(**row)
        assert sampler.list_block_slices(block_size, total_size) == [slice(*s) for s in slices], (
            line
        )
        assert sampler.examples_per_block(block_size) == per_block, line


@pytest.mark.parametrize("block_size", [5, 8, 12, 100])
def test_each_window_comes_once_for_any_block_size(block_size):
    sampler = Windower(3, 3, output_window_stride=2, first_window_offset=1)
    assert examples(sampler, block_size, 20) == [[s, s + 2, s + 4] for s in range(1, 16, 3)]


def test_an_axis_shorter_than_the_window_has_no_block():
    assert Windower(4, 1, first_window_offset=2).list_block_slices(10, 5) == []


def test_a_block_shorter_than_the_window_is_refused():
    with refused("4 steps", "5"):
        Windower(3, 1, 2).list_block_slices(4, 20)


def test_the_splitter_gives_each_step_from_blocks_back_to_back():
    assert Splitter().list_block_slices(2, 5) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert examples(Splitter(), 2, 5) == [[0], [1], [2], [3], [4]]


def test_windows_at_offsets_come_in_the_order_given():
    assert examples(WindowerAtOffsets(2, [6, 0, 1], 3), 100, 10) == [[6, 9], [0, 3], [1, 4]]


def test_an_offset_whose_window_passes_the_end_is_a_value_error():
    with pytest.raises(ValueError, match="offset 7"):
        WindowerAtOffsets(2, [0, 7], 3).list_block_slices(100, 10)


@pytest.mark.parametrize(
    ("sampler", "arguments", "name"),
    [
        (Windower, (0, 1), "window_size"),
        (Windower, (2.5, 1), "window_size"),
        (Windower, (2, 0), "stride_between_windows"),
        (Windower, (2, 1, 0), "output_window_stride"),
        (Windower, (2, 1, 1, -1), "first_window_offset"),
        (WindowerAtOffsets, (0, [0]), "window_size"),
        (WindowerAtOffsets, (2, [0, -1]), "window_offsets"),
        (WindowerAtOffsets, (2, [0], 0), "output_window_stride"),
    ],
)
def test_a_bad_argument_is_named(sampler, arguments, name):
    with refused(name):
        sampler(*arguments)
