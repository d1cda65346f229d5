"""What a build leaves on disk, and reading it back."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardmill
from support.errors import refused
from support.sources import START_SECONDS, counting_source
from support.stored import flip_a_byte, snapshot, starts, stored_order, windows
from support.workspace import Workspace


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("w"))
    source = workspace.save(counting_source(12, cells=50))
    workspace.build(source, output={"shards": 3})
    shutil.rmtree(source)
    return workspace.output


@pytest.fixture
def built(workspace, original):
    """A copy of 10 examples in 3 shards, whose source is gone."""
    shutil.copytree(original, workspace.output)
    return workspace


def test_the_result_says_what_was_built(workspace):
    result = workspace.build(counting_source(12))
    assert (result.status, result.version, result.examples) == ("built", 1, {"train": 10})
    assert Path(result.path) == workspace.output


def test_a_build_leaves_the_documented_folders_and_no_scratch(built):
    files = snapshot(built.output)
    assert {name.split("/")[0] for name in files} == {"shardmill.txt", "versions", "data"}
    assert len(list(built.output.glob("data/*/*.tfrecord"))) == 3
    assert len(list(built.output.glob("data/*/*.index"))) == 3


def test_a_copy_reads_its_own_files(built):
    split = built.open()["train"]
    assert starts(split) == list(range(10))
    assert all(Path(file).is_relative_to(built.output) for file in split.files)


def test_indexing_agrees_with_iteration(built):
    split = built.open()["train"]
    assert [split[i]["t2m"][0, 0] for i in range(len(split))] == stored_order(split)


def test_an_index_past_the_end_is_an_index_error(built):
    with pytest.raises(IndexError):
        built.open()["train"][10]


def test_plain_tensorflow_reads_the_shards(built):
    import tensorflow as tf

    split = built.open()["train"]
    features = {key: tf.io.FixedLenFeature([], tf.string) for key in ("t2m", "_time")}
    found = []
    for record in tf.data.TFRecordDataset([str(file) for file in split.files]):
        parsed = tf.io.parse_single_example(record, features)
        values = tf.io.decode_raw(parsed["t2m"], tf.float32).numpy().reshape(3, 50)
        step = (int(tf.io.decode_raw(parsed["_time"], tf.int64)[0]) - START_SECONDS) // 21_600
        np.testing.assert_array_equal(values[:, 0], [step, step + 1, step + 2])
        found.append(step)
    assert found == stored_order(split)


@pytest.mark.parametrize("transport", ["auto", "inline", "staged"])
def test_tensorflow_accepts_the_checksums_of_large_records(workspace, transport):
    import tensorflow as tf

    split = workspace.train(counting_source(7, cells=10_000), execution={"transport": transport})
    assert len(list(tf.data.TFRecordDataset([str(file) for file in split.files]))) == 5


def test_the_manifest_lists_every_data_file_by_relative_path(built):
    manifest = (built.output / "versions" / "1.json").read_text()
    for name in snapshot(built.output):
        assert not name.startswith("data/") or f'"{name}"' in manifest


def test_readers_go_by_the_manifest_and_not_by_a_glob(built):
    first = Path(built.open()["train"].files[0])
    shutil.copy(first, first.with_name("stray.tfrecord"))
    assert starts(built.open()["train"]) == list(range(10))


def test_building_again_adds_a_version_and_changes_no_file(built):
    before = snapshot(built.output)
    assert built.build(counting_source(4)).version == 2
    assert windows(built.open()["train"]) == [[0, 1, 2], [1, 2, 3]]
    assert before.items() <= snapshot(built.output).items()
    assert len(shardmill.open_dataset(str(built.output), version=1)["train"]) == 10


def test_an_unknown_version_is_an_error(built):
    with refused("version", "7"):
        shardmill.open_dataset(str(built.output), version=7)


def test_an_unknown_split_is_an_error_that_lists_the_others(built):
    with pytest.raises((KeyError, shardmill.ShardmillError), match="train"):
        built.open()["test"]


def test_a_folder_without_a_dataset_is_an_error(workspace):
    with refused(str(workspace.output)):
        workspace.open()


def test_a_reader_that_is_too_old_says_so(built):
    path = built.output / "versions" / "1.json"
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {"format_version": 99, "min_reader_version": 99}))
    with refused("99"):
        built.open()


def test_a_newer_format_that_allows_this_reader_is_read(built):
    path = built.output / "versions" / "1.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99, "new": 1}))
    assert len(built.open()["train"]) == 10


@pytest.mark.parametrize("content", ['{"format_version": 1, "spl', "[]", "{}"])
def test_a_damaged_manifest_is_named(built, content):
    (built.output / "versions" / "1.json").write_text(content)
    with pytest.raises(shardmill.DamagedDatasetError, match=r"1\.json"):
        built.open()


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-5])


def test_verify_finds_nothing_in_a_whole_dataset(built):
    assert shardmill.verify(str(built.output)) == []


@pytest.mark.parametrize("damage", [flip_a_byte, cut_short, Path.unlink])
def test_verify_names_each_damaged_or_absent_file(built, damage):
    files = [file for file in built.output.glob("data/**/*") if file.is_file()]
    for file in files:
        damage(file)
    problems = shardmill.verify(str(built.output))
    assert [file.name for file in files if not any(file.name in p for p in problems)] == []


@pytest.mark.parametrize("damage", [flip_a_byte, cut_short, Path.unlink])
def test_reading_a_damaged_shard_is_an_error_that_names_it(built, damage):
    file = Path(built.open()["train"].files[1])
    damage(file)
    with pytest.raises(shardmill.DamagedDatasetError, match=file.name):
        list(built.open()["train"])
