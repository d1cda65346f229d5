"""Builds whose steps do not all share one process or one local disk."""

import pytest

import shardmill
from support.processes import on_loopback_only, run_script
from support.sources import counting_source
from support.stored import shard_bytes

SECTIONS = {"preprocess": "normalize", "execution": {"block_size": "200kB"}}


@pytest.mark.slow
def test_two_worker_processes_write_the_same_bytes_as_one(workspace):
    source = workspace.save(counting_source(60, cells=4000))
    script = """
        import shardmill
        flags = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
        answer = shardmill.build(given, flags).examples
    """
    config = workspace.config(source, output={"shards": 3}, **SECTIONS)
    assert run_script(script, config, cwd=workspace.root, prefix=on_loopback_only()) == {
        "train": 58
    }
    expected = workspace.shards(source, output={"shards": 3}, **SECTIONS)
    assert shard_bytes(workspace.open()["train"]) == expected


@pytest.mark.parametrize("record_format", ["tfrecord", "array_record"])
def test_an_output_that_is_no_local_folder_holds_the_same_examples(workspace, record_format):
    source, path = workspace.save(counting_source(20)), f"memory://{workspace.root.name}"
    workspace.build(source, output={"path": path, "shards": 2, "format": record_format}, **SECTIONS)
    found, expected = shardmill.open_dataset(path)["train"], workspace.train(source, **SECTIONS)
    assert [x["t2m"].tolist() for x in found] == [x["t2m"].tolist() for x in expected]
    assert shardmill.verify(path) == []
