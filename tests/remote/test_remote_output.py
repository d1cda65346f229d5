"""Scratch and output in a bucket."""

import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner

import shardmill
from shardmill.pipelines.cli import main
from shardmill.store.folders import open_folder
from support.errors import refused
from support.sources import counting_source
from support.stored import assert_same_split, shard_bytes, starts, windows


def built(workspace, bucket, source, *, output=None, **sections):
    url = f"{bucket.url}/out"
    workspace.build(source, output={"path": url, "shards": 2, **(output or {})}, **sections)
    return shardmill.open_dataset(url)["train"]


@pytest.mark.parametrize(
    ("transport", "output"),
    [
        ("staged", {}),
        ("inline", {"compression": "zstd"}),
        ("staged", {"format": "array_record"}),
        ("inline", {"layout": "frames"}),
    ],
)
def test_a_bucket_gets_the_local_bytes(workspace, bucket, transport, output):
    path = workspace.save(counting_source(30, cells=50), chunks={"time": 5})
    execution = {"transport": transport, "block_size": "2KB"}
    local = workspace.train(path, output={"shards": 2, **output})
    remote = built(workspace, bucket, bucket.upload(path), output=output, execution=execution)
    assert [bucket.fs.cat_file(file) for file in remote.files] == shard_bytes(local)
    assert_same_split(pickle.loads(pickle.dumps(remote)), local)
    assert not bucket.contents("out/scratch")
    assert shardmill.verify(f"{bucket.url}/out") == []
    moving = "copyTo|rewriteTo|compose"
    assert not bucket.proxy.requests(moving)
    assert not any("x-amz-copy-source" in each.headers for each in bucket.proxy.log)


@pytest.mark.parametrize("output", [{}, {"compression": "zstd"}, {"format": "array_record"}])
def test_a_batch_costs_one_ranged_request_for_each_example(workspace, bucket, output):
    source = counting_source(60, cells=4000)
    source["t2m"].values[:, 1:] = np.random.default_rng(0).random((60, 3999))
    split = built(workspace, bucket, source, output=output)
    bucket.proxy.reset()
    first = [split[0], split[57]]
    assert sum(each.size for each in bucket.proxy.log) < 600_000  # a shard has 1.4 MB
    bucket.proxy.reset()
    examples = [split[index] for index in (3, 20, 40)]
    assert [bool(each.range) for each in bucket.proxy.log] == [True] * 3
    assert sum(each.size for each in bucket.proxy.log) < 3 * 49_000
    for example in first + examples:
        start = int(example["t2m"][0, 0])
        np.testing.assert_array_equal(example["t2m"], source["t2m"].values[start : start + 3])
    firsts = [x for batch in split.loader(8, remainder="keep") for x in batch["t2m"][:, 0, 0]]
    assert sorted(firsts) == list(range(58))


def test_the_commit_asks_nothing_about_each_file(workspace, bucket):
    built(workspace, bucket, counting_source(30), output={"shards": 8})
    assert not bucket.proxy.requests("(GET|HEAD) .*train-")


@pytest.mark.parametrize("record_format", ["tfrecord", "array_record"])
def test_damage_is_named_by_verify_and_by_readers(workspace, bucket, record_format):
    split = built(workspace, bucket, counting_source(30), output={"format": record_format})
    url, (damaged, absent) = f"{bucket.url}/out", split.files
    inspected = CliRunner().invoke(main, ["inspect", url, "--json"])
    assert json.loads(inspected.stdout)["splits"]["train"]["examples"] == 28
    content = bucket.fs.cat_file(damaged)
    bucket.fs.pipe_file(damaged, content.replace(split[0]["t2m"].tobytes(), b"\1" * 12, 1))
    bucket.fs.rm_file(absent)
    verified = CliRunner().invoke(main, ["verify", url])
    assert verified.exit_code == 1
    assert f"{damaged}: does not match" in verified.stdout
    assert f"{absent}: is absent" in verified.stdout
    for index, file in ((0, damaged), (27, absent)):
        with pytest.raises(shardmill.DamagedDatasetError, match=file):
            shardmill.open_dataset(url)["train"][index]


def test_a_bucket_is_never_made(workspace, bucket):
    url = f"{bucket.url}-absent/out"
    with refused("output.path", url, "bucket exists"):
        workspace.build(counting_source(10), output={"path": url})
    assert not bucket.fs.exists(f"{bucket.url}-absent")


def test_the_top_of_a_bucket_can_be_the_output_unless_it_holds_other_files(workspace, bucket):
    workspace.build(counting_source(10), output={"path": bucket.url})
    assert len(shardmill.open_dataset(bucket.url)["train"]) == 8
    bucket.fs.pipe_file(f"{bucket.url}/notes.txt", b"mine")
    with refused("notes.txt"):
        workspace.build(counting_source(11), output={"path": bucket.url})


@pytest.mark.parametrize("size", [10, 6 * 2**20])
def test_a_write_that_fails_half_way_publishes_nothing(bucket, size, quick_retries):
    def fail():
        with open_folder(bucket.url).create("half") as file:
            file.blocksize = 5 * 2**20
            file.write(bytes(size))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert bucket.contents() == {}


def test_a_version_is_never_replaced_even_where_the_store_would_allow_it(workspace, bucket):
    built(workspace, bucket, counting_source(10))
    folder, before = open_folder(f"{bucket.url}/out"), bucket.contents("out/versions")
    with refused("another build committed version 1"):
        folder.commit(folder.manifest().model_copy(update={"build": "other"}))
    assert bucket.contents("out/versions") == before


@pytest.mark.parametrize(("steps", "cells"), [(9000, 1), (12, 20_000)])
def test_array_record_is_read_across_its_blocks(workspace, s3_bucket, steps, cells):
    """Headers every 64 KiB interrupt a long footer, and long records."""
    output = {"format": "array_record", "shards": 1}
    split = built(workspace, s3_bucket, counting_source(steps, cells=cells), output=output)
    assert starts(split) == list(range(steps - 2))


@pytest.mark.parametrize("record_format", ["tfrecord", "array_record"])
def test_examples_in_several_records_come_back_whole(workspace, s3_bucket, record_format):
    output = {"format": record_format, "max_record_size": "64KiB"}
    split = built(workspace, s3_bucket, counting_source(6, cells=20_000), output=output)
    assert windows(split) == [[[start + step] * 20_000 for step in range(3)] for start in range(4)]


def test_a_second_build_finds_nothing_to_do_and_a_third_appends(workspace, bucket):
    source, output = counting_source(20), {"path": f"{bucket.url}/out"}
    url = bucket.upload(workspace.save(source.isel(time=slice(15)), chunks={"time": 5}), "s.zarr")
    workspace.build(url, output=output)
    bucket.proxy.reset()
    assert workspace.build(url, output=output).status == "unchanged"
    assert not bucket.proxy.requests("t2m/c/")
    bucket.upload(workspace.save(source, chunks={"time": 5}), "s.zarr")
    assert workspace.build(url, output=output).version == 2
    assert starts(shardmill.open_dataset(output["path"])["train"]) == list(range(18))


@pytest.mark.parametrize("content", [b"a\r", b"a\n", b"a\r\n", b"\r"])
def test_a_file_keeps_a_last_byte_that_looks_like_the_end_of_a_line(bucket, content):
    folder = open_folder(f"{bucket.url}/out")
    folder.write("whole", content)
    with folder.create("streamed") as file:
        file.write(content)
    assert bucket.contents("out") == {"whole": content, "streamed": content}
