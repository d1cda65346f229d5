"""Each record format gives the same examples, or an error that names the damaged file."""

import functools
import os
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zstandard

import shardmill
from support.errors import refused
from support.processes import run_script
from support.sources import counting_source
from support.stored import records, shard_bytes
from support.workspace import Workspace

OUTPUTS = {
    "plain": {},
    "large": {},
    "zstd": {"compression": "zstd"},
    "array_record": {"format": "array_record"},
    "both": {"format": "array_record", "compression": "zstd"},
}
OTHERS = ["zstd", "array_record", "both"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Gives the folder of 10 examples in 2 shards, of one of the kinds above."""
    workspace = Workspace(tmp_path_factory.mktemp("w"))

    @functools.cache
    def build(kind, block_size="100MB"):
        source = counting_source(12, cells=12_000 if kind == "large" else 50)
        path = workspace.root / f"{kind}-{block_size}"
        workspace.build(
            source.assign(odd=source.t2m[:, 0] % 2 == 1),
            output={"path": str(path), "shards": 2, **OUTPUTS[kind]},
            execution={"block_size": block_size},
        )
        return path

    return build


def train(path):
    return shardmill.open_dataset(path)["train"]


def copy_of(path, workspace):
    return train(shutil.copytree(path, workspace.output))


def flip(file, place):
    with open(file, "r+b") as stream:
        byte = os.pread(stream.fileno(), 1, place)[0]
        os.pwrite(stream.fileno(), bytes([byte ^ 1 << place % 8]), place)


def readings(split):
    return [lambda: list(split), lambda: list(split.loader(4, remainder="keep"))]


@pytest.mark.parametrize("kind", OTHERS)
def test_each_format_has_the_same_examples_in_the_same_order(built, kind):
    split, plain = train(built(kind)), train(built("plain"))
    np.testing.assert_equal(list(split), list(plain))
    np.testing.assert_equal(*(list(x.loader(4, remainder="pad")) for x in (split, plain)))
    assert shardmill.verify(built(kind)) == []


def test_large_records_are_read_into_their_rows(built):
    for batch in train(built("large")).loader(4, remainder="pad"):
        steps = batch["_id"][batch["_mask"], None] + np.arange(3)
        assert (batch["t2m"][batch["_mask"]] == steps[..., None]).all()
        assert (batch["odd"][batch["_mask"]] == steps % 2).all()


@pytest.mark.parametrize("kind", ["zstd", "array_record"])
def test_the_block_size_changes_no_byte(built, kind):
    assert shard_bytes(train(built(kind, 900))) == shard_bytes(train(built(kind)))


def test_array_record_opens_with_its_own_library(built):
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    source = ArrayRecordDataSource(train(built("array_record")).files)
    expected = [each for shard in shard_bytes(train(built("plain"))) for each in records(shard)]
    assert [source[index] for index in range(len(source))] == expected


def test_zstd_keeps_the_example_message_and_compresses_each_array(built):
    import tensorflow as tf

    split = train(built("zstd"))
    stored = tf.train.Example.FromString(records(shard_bytes(split)[0])[0]).features.feature
    assert zstandard.decompress(stored["t2m"].bytes_list.value[0]) == split[0]["t2m"].tobytes()
    assert stored["_id"].bytes_list.value[0] == split[0]["_id"].tobytes()
    assert len(shard_bytes(split)[0]) < len(shard_bytes(train(built("plain")))[0]) / 2


@pytest.mark.parametrize("kind", OUTPUTS)
def test_a_shard_that_is_cut_short_or_absent_is_named(built, kind, workspace):
    split = copy_of(built(kind), workspace)
    file = Path(split.files[1])
    size = file.stat().st_size
    for length in (size - 1, size // 5 * 4, 0, None):  # four fifths is between two plain records
        file.unlink() if length is None else os.truncate(file, length)
        for read in readings(split):
            with refused(str(file)):
                read()


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [("plain", ".tfrecord"), ("large", ".tfrecord"), ("zstd", ".tfrecord"), ("zstd", ".index")],
)
def test_any_flipped_bit_is_named(built, kind, suffix, workspace):
    split = copy_of(built(kind), workspace)
    file = Path(split.files[1]).with_suffix(suffix)
    size = file.stat().st_size
    for place in {*range(min(size, 130)), *range(0, size, size // 40), *range(size - 8, size)}:
        flip(file, place)
        with pytest.raises(shardmill.DamagedDatasetError, match=file.name):
            readings(split)[place % 2]()
        flip(file, place)


def test_an_index_that_is_cut_short_is_named(built, workspace):
    split = copy_of(built("zstd"), workspace)
    index = Path(split.files[0]).with_suffix(".index")
    os.truncate(index, 16)
    with refused(str(index)):
        list(split)


@pytest.mark.parametrize("kind", ["array_record", "both"])
def test_no_flipped_bit_in_an_array_record_gives_other_examples(built, kind, workspace):
    split = copy_of(built(kind), workspace)
    file, read = Path(split.files[1]), readings(split)[1]
    expected, errors = read(), []
    content = np.fromfile(file, np.uint8)
    # Most of so small a file is padding, which no reader looks at.
    for place in np.flatnonzero(content)[::7].tolist():
        flip(file, place)
        try:
            np.testing.assert_equal(read(), expected)
        except shardmill.DamagedDatasetError as error:
            errors.append(str(error))
        flip(file, place)
    assert len(errors) > 50
    assert all(str(file) in error for error in errors)


def test_a_failing_disk_names_the_file(built, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error")

    split = train(built("zstd"))  # which is not mapped
    monkeypatch.setattr(os, "pread", fail)
    with refused(split.files[0].removesuffix(".tfrecord"), "Input/output error"):
        split[0]


@pytest.mark.parametrize("kind", ["plain", "large", "zstd", "array_record"])
def test_shards_are_read_and_checked_through_any_file_system(built, kind, workspace):
    memory, root = fsspec.filesystem("memory"), f"memory://{workspace.root.name}"
    memory.put(str(built(kind)), root, recursive=True)
    try:
        split = train(root)
        np.testing.assert_equal(list(split.loader(4)), list(train(built(kind)).loader(4)))
        memory.pipe_file(split.files[0], memory.cat_file(split.files[0])[:-1])
        with refused(split.files[0]):
            list(train(root).loader(5))
    finally:
        memory.rm(root, recursive=True)


def test_a_loader_imports_neither_tensorflow_nor_beam(built, tmp_path):
    script = """
        import shardmill

        for path in given:
            split = shardmill.open_dataset(path)["train"]
            assert len(list(split.loader(5, ops="cast('float16') | time_features"))) == 2
        answer = sorted({"tensorflow", "apache_beam", "torch"} & set(sys.modules))
    """
    assert run_script(script, [str(built(x)) for x in ("plain", "both")], cwd=tmp_path) == []
