"""The transforms within a user's own pipeline."""

import apache_beam as beam
import numpy as np
import pytest
import xarray as xr
import xarray_beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from shardmill import CustomSelector, ShardSelector, ShuffleSelector
from shardmill.building.commit import commit
from shardmill.building.receipts import Receipt
from shardmill.transforms import ChunksToBlocks
from support.chains import finish, read, write
from support.errors import refused
from support.sources import counting_source, dates
from support.stored import in_time_order, shard_bytes, snapshot, starts, windows


def small_blocks(workspace, transport="auto", **sections) -> dict:
    """18 steps in four blocks, whose windows start at 0-3, 4-7, 8-11 and 12-15."""
    path = workspace.save(counting_source(18, cells=100), chunks={"time": 4})
    execution = {"block_size": 6 * 400, "transport": transport}
    return workspace.config(path, execution=execution, output={"shards": 2}, **sections)


def assert_fails(blocks, workspace, words: str) -> None:
    with pytest.raises(Exception, match=words):  # its type is the runner's choice
        finish(blocks)
    assert not list(workspace.output.glob("versions/*"))


def test_a_users_step_sees_labelled_chunks_and_its_values_are_stored(workspace):
    def negate(key, chunk):
        assert isinstance(key, xarray_beam.Key)
        assert chunk.time.values[0] == dates(6 * key.offsets["time"])
        return key, -chunk.transpose("cell", "time")

    finish(read(small_blocks(workspace)) | beam.MapTuple(negate))
    expected = [[[-step] * 100 for step in range(s, s + 3)] for s in range(16)]
    assert windows(workspace.open()["train"]) == expected


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda key, chunk: (key, chunk.isel(cell=[0])), "must keep the planned"),
        (lambda key, chunk: (key, chunk.rename(t2m="other")), "`t2m` is absent"),
        (lambda key, chunk: (key.with_offsets(cell=0), chunk), "ChunksToBlocks"),
    ],
)
def test_a_step_may_not_change_sizes_names_or_keys(workspace, step, words):
    assert_fails(read(small_blocks(workspace)) | beam.MapTuple(step), workspace, words)


@pytest.mark.parametrize("transport", ["inline", "staged"])
@pytest.mark.parametrize(
    "copies", [(1, 0, 1, 1), (1, 2, 1, 1), (1, 2, 0, 1)], ids=["lost", "repeated", "both"]
)
def test_a_lost_or_repeated_block_commits_nothing(workspace, transport, copies):
    blocks = read(small_blocks(workspace, transport)) | beam.FlatMapTuple(
        lambda key, chunk: [(key, chunk)] * copies[key.offsets["time"] // 4]
    )
    assert_fails(blocks, workspace, "not the planned ones")


def test_losing_every_block_is_an_error(workspace):
    assert_fails(
        read(small_blocks(workspace)) | beam.Filter(lambda _: False), workspace, "No block"
    )


@pytest.mark.parametrize("missing", ["keep", "drop"])
def test_the_counts_follow_from_the_blocks_that_a_selector_keeps(workspace, missing):
    finish(read(small_blocks(workspace, missing=missing), ShardSelector(1, 2)))
    train = workspace.open()["train"]
    assert starts(train) == [4, 5, 6, 7, 12, 13, 14, 15]
    assert train.left_out["not_selected"] == 8


def test_the_order_of_blocks_changes_no_byte(workspace):
    config = small_blocks(workspace)
    finish(read(config))
    in_order = shard_bytes(workspace.open()["train"])
    finish(read(config, ShuffleSelector(1)))
    assert workspace.open().version == 2
    assert shard_bytes(workspace.open()["train"]) == in_order


@pytest.mark.parametrize(("times", "words"), [(0, "no example"), (2, "each once")])
def test_a_selector_must_keep_some_blocks_and_each_once(workspace, times, words):
    selector = CustomSelector(lambda blocks: blocks * times)
    assert_fails(read(small_blocks(workspace), selector), workspace, words)


def test_a_commit_that_runs_twice_makes_one_version(workspace):
    output = workspace.output

    def commit_twice(_, values):
        runs, receipts = zip(*values, strict=True)
        first = commit(runs[0], Receipt.merged(receipts))
        files = snapshot(output)
        return commit(runs[0], Receipt.merged(receipts)) == first, snapshot(output) == files

    receipts = write(read(small_blocks(workspace)))
    assert_that(
        receipts | beam.GroupByKey() | beam.MapTuple(commit_twice), equal_to([(True, True)])
    )
    receipts.pipeline.run().wait_until_finish()
    assert workspace.open().version == 1
    assert starts(workspace.open()["train"]) == list(range(16))


def ensemble() -> xr.Dataset:
    """Every value is different."""
    values = np.arange(12 * 2 * 40, dtype="float32").reshape(12, 2, 40)
    data = {
        "t2m": (("time", "member", "cell"), values),
        "q": (("member", "time"), -values[:, :, 0].T),
        "height": ("cell", np.arange(40.0)),
    }
    return xr.Dataset(data, {"time": dates(6 * np.arange(12)), "cell": np.arange(40)})


def own_chunks(source, chunks, split_vars=False):
    step = xarray_beam.DatasetToChunks(source, chunks, split_vars=split_vars)
    return beam.Pipeline(FnApiRunner()) | step


def to_blocks(workspace, template, **sections):
    config = {"window": {"size": 3}, "output": {"path": str(workspace.output)}, **sections}
    return ChunksToBlocks(config | {"execution": {"block_size": 1100}}, template)


@pytest.mark.parametrize(
    ("chunks", "split_vars"),
    [
        ({"time": 5}, False),
        ({"time": 1, "member": 1}, True),
        ({"time": 7, "cell": 15}, True),
        ({"time": 7, "cell": 15}, False),
    ],
)
def test_any_chunks_of_a_users_pipeline_become_examples(workspace, chunks, split_vars):
    source, cells = ensemble(), [31, 2, 17, *range(3, 16)]
    doubled = own_chunks(source, chunks, split_vars) | beam.MapTuple(lambda k, c: (k, 2 * c))
    chosen = {"series_dims": ["member"], "select": {"cell": cells}}
    finish(doubled | to_blocks(workspace, source, source=chosen))
    examples = in_time_order(workspace.open()["train"])
    assert len(examples) == 2 * 10
    for (member, start), example in zip(np.ndindex(2, 10), examples, strict=True):
        expected = 2 * source.isel(member=member, time=slice(start, start + 3), cell=cells)
        for name in ("t2m", "q"):
            np.testing.assert_array_equal(example[name], expected[name].values, strict=True)
    assert workspace.open().static.height.values.tolist() == cells


@pytest.mark.parametrize("copies", [0, 2])
def test_chunks_must_cover_the_template_once(workspace, copies):
    chunks = own_chunks(ensemble(), {"time": 4}) | beam.FlatMapTuple(
        lambda key, chunk: [(key, chunk)] * (copies if key.offsets["time"] == 4 else 1)
    )
    assert_fails(chunks | to_blocks(workspace, ensemble()), workspace, "exactly once")


def test_chunks_come_too_late_for_a_survey(workspace):
    with refused("survey"):
        to_blocks(workspace, ensemble(), missing="drop")
