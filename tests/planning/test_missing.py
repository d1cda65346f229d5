"""Missing values, the permanent mask, and chunks that are not there."""

import logging
from pathlib import Path

import numpy as np
import pytest

from support.errors import refused, warnings_with
from support.sources import counting_on, counting_source, with_nan
from support.stored import starts, windows

MEMBERS = {"series_dims": ["member"]}


def sea(steps):
    """Two cells, of which the second is land."""
    return with_nan(counting_source(steps, cells=2), cell=1)


def with_rain(steps):
    return counting_source(steps).assign(rain=lambda source: source.t2m + 0.5)


def without_chunks(workspace, steps, *, chunk, fill, absent) -> str:
    encoding = {"t2m": {"fill_value": fill, "_FillValue": None}}
    source = counting_source(steps)
    path = workspace.save(source, chunks={"time": chunk}, encoding=encoding, zarr_format=3)
    for number in absent:
        Path(path, "t2m", "c", str(number)).unlink()
    return path


def test_by_default_a_missing_value_is_kept_with_a_warning(workspace):
    result = workspace.build(with_nan(counting_source(4), time=3))
    np.testing.assert_array_equal(windows(workspace.open()["train"]), [[0, 1, 2], [1, 2, np.nan]])
    assert warnings_with(result, "t2m", "missing")


def test_warnings_are_logged_too(workspace, caplog):
    with caplog.at_level(logging.WARNING, logger="shardmill"):
        result = workspace.build(with_nan(counting_source(4), time=3))
    assert result.warnings[0] in caplog.text


def test_the_permanent_mask_earns_no_warning(workspace):
    assert list(workspace.build(sea(4)).warnings) == []


def test_fail_names_the_variable_and_the_time(workspace):
    with refused("rain", "2020-01-02"):
        workspace.build(with_nan(with_rain(10), "rain", time=4), missing="fail")


def test_fail_looks_only_at_steps_inside_splits(workspace):
    source = with_nan(counting_on(range(6)), time=5)
    assert starts(workspace.train(source, missing="fail", splits={"train": {"to": 3}})) == [0, 1]


@pytest.mark.parametrize("missing", ["fail", "drop"])
def test_the_permanent_mask_is_not_missing_and_stays_nan(workspace, missing):
    found = workspace.windows(sea(2), window={"size": 2}, missing=missing)
    np.testing.assert_array_equal(found, [[[0, np.nan], [1, np.nan]]])


def test_a_cell_with_one_value_is_no_part_of_the_mask(workspace):
    source = with_nan(counting_source(40, cells=2), cell=1, time=slice(0, 39))
    sections = {"window": {"size": 1}, "missing": "drop", "execution": {"block_size": 40}}
    assert starts(workspace.train(workspace.save(source, chunks={"time": 5}), **sections)) == [39]


def test_a_cell_that_only_one_series_lacks_is_no_part_of_the_mask(workspace):
    source = with_nan(counting_source(3, members=2, cells=2), member=0, cell=1)
    assert starts(workspace.train(source, source=MEMBERS, missing="drop")) == [100]


def test_a_variable_with_no_value_at_all_is_missing_and_no_mask(workspace):
    source = with_nan(counting_source(4, cells=2).assign(rain=lambda s: s.t2m), "rain")
    with refused("rain"):
        workspace.build(workspace.save(source, "source.nc"), missing="fail")


def test_drop_leaves_out_each_example_that_would_hold_a_missing_value(workspace):
    split = workspace.train(with_nan(counting_source(10), time=4), missing="drop")
    assert starts(split) == [0, 1, 5, 6, 7]
    assert split.left_out == {"missing": 3, "edge": 2}


def test_drop_ignores_a_step_that_the_stride_passes_over(workspace):
    source = with_nan(counting_source(5), time=1)
    found = workspace.windows(source, window={"size": 2, "stride": 2}, missing="drop")
    assert found == [[0, 2], [2, 4]]


def test_drop_ignores_a_variable_at_steps_where_no_part_holds_it(workspace):
    parts = {"inputs": {"offsets": [0]}, "targets": {"offsets": [1], "variables": ["t2m"]}}
    source = with_nan(with_rain(5), "rain", time=2)
    split = workspace.train(source, window={"parts": parts}, missing="drop")
    assert starts(split, "inputs/t2m") == [0, 1, 3]


def test_drop_can_look_at_some_keys_only(workspace):
    source = with_nan(with_nan(with_rain(6), "rain", time=0), "t2m", time=5)
    assert starts(workspace.train(source, missing={"drop": ["t2m"]})) == [0, 1, 2]


def test_drop_looks_at_the_static_values_of_a_series(workspace):
    source = counting_source(3, members=3).assign(height=("member", [5, np.nan, 7]))
    assert starts(workspace.train(source, source=MEMBERS, missing="drop")) == [0, 200]


def test_dropping_every_example_is_an_error(workspace):
    with refused("train", "missing"):
        workspace.build(with_nan(counting_source(5), time=2), missing="drop")


def test_drop_with_an_unknown_key_is_an_error(workspace):
    with refused("missing", "t2n"):
        workspace.plan(counting_source(5), missing={"drop": ["t2n"]})


def test_fill_replaces_missing_values_and_the_mask(workspace):
    source = with_nan(sea(3), time=1)
    assert workspace.windows(source, missing={"fill": -9}) == [[[0, -9], [-9, -9], [2, -9]]]


def test_fill_with_the_mean_takes_it_from_train_alone(workspace):
    source = counting_on(range(5)).assign(t2m=("time", [2, np.nan, 4, 1000, np.nan]))
    splits = {"train": {"to": 2}, "valid": {"from": 3}}
    dataset = workspace.dataset(source, window={"size": 1}, splits=splits, missing={"fill": "mean"})
    assert (starts(dataset["train"]), starts(dataset["valid"])) == ([2, 3, 4], [1000, 3])


def test_a_fill_value_in_the_file_is_a_missing_value(workspace):
    encoding = {"t2m": {"_FillValue": -999.0}}
    path = workspace.save(with_nan(counting_source(5), time=4), "source.nc", encoding=encoding)
    assert starts(workspace.train(path, missing="drop")) == [0, 1]


def test_an_absent_chunk_reads_as_its_fill_value_with_one_warning(workspace):
    path = without_chunks(workspace, 12, chunk=2, fill=0, absent=[2, 4])
    result = workspace.build(path, window={"size": 12}, execution={"block_size": 8})
    assert windows(workspace.open()["train"]) == [[0, 1, 2, 3, 0, 0, 6, 7, 0, 0, 10, 11]]
    assert len(warnings_with(result, "t2m", "chunk")) == 1
    assert warnings_with(result, "t2m", "chunk", "2020-01-02")


def test_an_absent_chunk_with_nan_fill_is_missing_as_well(workspace):
    path = without_chunks(workspace, 10, chunk=2, fill=np.nan, absent=[2])
    result = workspace.build(path, missing="drop")
    assert starts(workspace.open()["train"]) == [0, 1, 6, 7]
    assert warnings_with(result, "t2m", "chunk", "2020-01-02")


def test_an_absent_chunk_of_a_zarr_2_store_is_found_too(workspace):
    path = workspace.save(counting_source(10), chunks={"time": 2}, zarr_format=2)
    Path(path, "t2m", "2").unlink()
    assert warnings_with(workspace.build(path), "t2m", "chunk", "2020-01-02")


def test_steps_not_yet_written_at_either_end_are_not_in_the_source(workspace):
    path = without_chunks(workspace, 100, chunk=10, fill=np.nan, absent=[0, *range(4, 10)])
    assert workspace.plan(path).steps_left_out == {"not_written": 70}
    assert starts(workspace.train(path, missing="fail")) == list(range(10, 38))


def test_an_absent_last_chunk_with_zero_fill_is_data(workspace):
    path = without_chunks(workspace, 4, chunk=2, fill=0, absent=[1])
    assert workspace.windows(path, window={"size": 4}) == [[0, 1, 0, 0]]
