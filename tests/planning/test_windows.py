"""Size, shift, stride, offset, explicit starts and parts."""

import pytest

from support.errors import refused
from support.sources import HOUR, START_SECONDS, counting_source
from support.stored import in_time_order, windows

FORECAST = {"inputs": {"offsets": ["-6h", "0h"]}, "targets": {"offsets": ["24h"]}}


@pytest.mark.parametrize(("chunk", "block"), [(1, 1), (7, 10), (10, 11), (33, 25), (100, 1000)])
def test_each_window_comes_once_for_any_chunk_and_block_size(workspace, chunk, block):
    path = workspace.save(counting_source(100), chunks={"time": chunk})
    found = workspace.windows(path, window={"size": 10}, execution={"block_size": 4 * block})
    assert found == [list(range(start, start + 10)) for start in range(91)]


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"size": 1, "shift": 4}, [[0], [4], [8]]),
        ({"size": 10}, [[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]]),
        ({"size": 3, "shift": 3}, [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        ({"size": 3, "stride": 4}, [[0, 4, 8], [1, 5, 9]]),
        ({"size": 2, "shift": 3, "offset": 4}, [[4, 5], [7, 8]]),
        ({"size": "12h", "shift": "1D", "stride": "18h", "offset": "6h"}, [[1, 4], [5, 8]]),
        ({"size": 2, "at": [0, 3, 8]}, [[0, 1], [3, 4], [8, 9]]),
        ({"size": 2, "at": ["2020-01-01T06:00", "2020-01-02T00:00"]}, [[1, 2], [4, 5]]),
    ],
    ids=str,
)
def test_a_window_holds_the_steps_that_its_options_say(workspace, window, expected):
    assert workspace.windows(counting_source(10), window=window) == expected


def test_explicit_positions_count_the_steps_that_the_source_has(workspace):
    source = counting_source(hours=[0, 6, 12, 48, 54, 60])
    assert workspace.windows(source, window={"size": 2, "at": [3]}) == [[48, 54]]


@pytest.mark.parametrize(
    ("window", "words"),
    [
        ({"size": 11}, ["window", "11", "10"]),
        ({"size": 3, "stride": 5}, ["window", "11"]),
        ({"size": 3, "offset": 8}, ["train"]),
        ({"size": 3, "stride": "5h"}, ["window.stride", "5h", "6h"]),
        ({"size": 3, "at": [0, 8]}, ["window.at", "8"]),
        ({"size": 3, "at": ["2021-06-01"]}, ["window.at", "2021-06-01"]),
        ({"size": 3, "at": [0], "shift": 2}, ["at", "shift"]),
        ({"size": 0}, ["window.size"]),
        ({"size": 3, "shift": 0}, ["window.shift"]),
        ({"size": 3, "offset": -1}, ["window.offset"]),
        ({"size": 2.5}, ["window.size"]),
        ({"shift": 2}, ["window", "size"]),
        ({"size": 3, "parts": FORECAST}, ["size", "parts"]),
        ({"parts": {"inputs": {"offsets": []}}}, ["inputs", "offsets"]),
        ({"parts": {"inputs": {"offsets": [0], "variables": ["t2n"]}}}, ["t2n"]),
    ],
    ids=str,
)
def test_an_impossible_window_is_an_error(workspace, window, words):
    with refused(*words):
        workspace.plan(counting_source(10), window=window)


def test_time_is_that_of_the_first_step(workspace):
    split = workspace.train(counting_source(7), window={"size": 3, "shift": 2})
    times = [example["_time"] - START_SECONDS for example in in_time_order(split)]
    assert times == [0, 12 * HOUR, 24 * HOUR]


def test_parts_lie_at_their_offsets_from_the_reference_time(workspace):
    split = workspace.train(counting_source(8), window={"parts": FORECAST})
    assert windows(split, "inputs/t2m") == [[0, 1], [1, 2], [2, 3]]
    assert windows(split, "targets/t2m") == [[5], [6], [7]]
    assert windows(split, "_time") == [START_SECONDS + hours * HOUR for hours in (6, 12, 18)]


def test_a_part_may_name_its_variables(workspace):
    source = counting_source(4).assign(rain=lambda source: -source.t2m)
    parts = {"inputs": {"offsets": [0]}, "targets": {"offsets": [1], "variables": ["rain"]}}
    example = workspace.train(source, window={"parts": parts})[0]
    assert set(example) == {"inputs/t2m", "inputs/rain", "targets/rain", "_id", "_time"}


def test_offsets_may_be_an_inclusive_range(workspace):
    parts = {"inputs": {"offsets": {"from": "-1D", "to": 0, "stride": "12h"}}}
    split = workspace.train(counting_source(6), window={"parts": parts})
    assert windows(split, "inputs/t2m") == [[0, 2, 4], [1, 3, 5]]


def test_shift_places_the_reference_time_and_not_the_first_input(workspace):
    split = workspace.train(counting_source(13), window={"parts": FORECAST, "shift": "24h"})
    assert windows(split, "inputs/t2m") == [[3, 4], [7, 8]]


def test_at_places_the_reference_time(workspace):
    window = {"parts": FORECAST, "at": ["2020-01-02T00:00"]}
    assert windows(workspace.train(counting_source(10), window=window), "inputs/t2m") == [[3, 4]]


def test_the_span_of_parts_includes_the_reference_time(workspace):
    split = workspace.train(counting_source(4), window={"parts": {"later": {"offsets": [2]}}})
    assert windows(split, "later/t2m") == [[2], [3]]
