"""Large steps are cut as they are written, and give the bytes that any other way does."""

import os
import pickle

import numpy as np
import pytest
import tensorflow as tf
import xarray as xr

import shardmill
from shardmill.basics.memory import aligned_empty
from shardmill.cutting import cutters
from shardmill.cutting.tile import OnDemand, Tile
from shardmill.shuffling.large_records import StagedLarge
from shardmill.shuffling.placing import write_at
from shardmill.windowing import devices, kernel
from support.errors import refused
from support.layouts import by_id
from support.sources import dates
from support.stored import shard_bytes
from support.workspace import Workspace

SECTIONS = {
    "window": {"parts": {"inputs": {"offsets": [-2, 0]}, "targets": {"offsets": [1]}}},
    "output": {"shards": 3},
}
SMALL_BLOCKS = {"block_size": "5MB"}


@pytest.fixture(scope="module")
def source():
    random, cells = np.random.default_rng(0), {"a": 70_000, "b": 3, "c": 90_000, "d": 9_000}
    types = {"a": "float32", "b": "int8", "c": "uint16", "d": "float64"}
    variables = {
        name: (("time", f"{name}_cell"), random.integers(0, 100, (26, size)).astype(types[name]))
        for name, size in cells.items()
    }
    return xr.Dataset(variables, {"time": dates(range(26))})


@pytest.fixture(scope="module")
def placed(source, tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("large"))
    path = space.save(source, chunks={"time": 8})
    return path, space.train(path, execution=SMALL_BLOCKS, **SECTIONS)


def test_the_examples_are_the_sources_and_tensorflow_reads_them(source, placed):
    split = placed[1]
    for step, example in zip(range(2, 25), by_id(split), strict=True):
        for name, values in source.items():
            np.testing.assert_array_equal(example[f"inputs/{name}"], values[[step - 2, step]])
            np.testing.assert_array_equal(example[f"targets/{name}"], values[[step + 1]])
    assert sum(1 for _ in tf.data.TFRecordDataset(split.files)) == 23
    assert shardmill.verify(split.files[0].partition("/data/")[0]) == []


@pytest.mark.parametrize("transport", ["staged", "inline"])
def test_each_transport_gives_the_same_bytes(workspace, placed, transport):
    execution = SMALL_BLOCKS | {"transport": transport}
    assert workspace.shards(placed[0], execution=execution, **SECTIONS) == shard_bytes(placed[1])


def test_the_compiled_gather_gives_the_same_bytes(workspace, placed, monkeypatch):
    asked = []
    suits = cutters.Large.suits
    monkeypatch.setattr(cutters.Large, "suits", lambda split: asked.append(suits(split)))
    assert workspace.shards(placed[0], **SECTIONS) == shard_bytes(placed[1])
    assert set(asked) == {True}


@pytest.mark.parametrize("transport", ["auto", "staged", "inline"])
def test_windows_that_are_cut_in_place_are_the_sources(workspace, source, transport):
    """Steps of `a` and `d` are aligned, so consecutive ones need no copy. `c` is gathered."""
    source = source.drop_isel(time=[11]).isel(c_cell=slice(89_999))
    parts = {"inputs": {"offsets": [-2, -1, 0]}, "targets": {"offsets": [1, 2]}}
    execution = SMALL_BLOCKS | {"transport": transport}
    split = workspace.train(source, window={"parts": parts}, execution=execution)
    for row, example in zip([*range(2, 9), *range(13, 23)], by_id(split), strict=True):
        for name, values in source.items():
            np.testing.assert_array_equal(example[f"inputs/{name}"], values[row - 2 : row + 1])
            np.testing.assert_array_equal(example[f"targets/{name}"], values[row + 1 : row + 3])
    assert sum(1 for _ in tf.data.TFRecordDataset(split.files)) == 17


@pytest.mark.parametrize(("cells", "offsets"), [(16, [-1, 0, 1]), (15, [-1, 0, 1]), (16, [-1, 1])])
def test_the_kernel_copies_only_what_it_must(cells, offsets):
    block, starts = aligned_empty((11, cells), np.dtype("f4")), np.array([9, 1, 2, 3, 7])
    block[:] = np.arange(block.size).reshape(block.shape)
    found = kernel.large_windows(kernel.share(block, devices.HOST), offsets)(starts)
    np.testing.assert_array_equal(found, block[starts[:, None] + offsets])
    assert {np.shares_memory(x, block) for x in found} == {cells == 16 and len(offsets) == 3}


def test_a_record_may_have_more_buffers_than_one_call_takes(tmp_path):
    buffers = list(np.random.default_rng(0).integers(0, 256, (2500, 3), np.uint8))
    with open(tmp_path / "file", "wb") as file:
        write_at(file.fileno(), buffers, 2)
    assert (tmp_path / "file").read_bytes() == bytes(2) + b"".join(buffers)


def test_steps_that_a_batchs_windows_share_are_staged_once(workspace, source, monkeypatch):
    sizes, send = [], StagedLarge.send

    def noting(self, *arguments):
        pointers = send(self, *arguments)
        sizes.append((workspace.output / pointers[0][1][0].name).stat().st_size)
        return pointers

    monkeypatch.setattr(StagedLarge, "send", noting)
    one = source[["a"]].isel(time=slice(12))
    workspace.build(one, execution={"transport": "staged"})
    assert sizes == [one["a"].nbytes]


def test_a_scratch_file_that_is_cut_short_commits_nothing(workspace, placed, monkeypatch):
    send = StagedLarge.send

    def spoiling(self, *arguments):
        pointers = send(self, *arguments)
        scratch = workspace.output / pointers[-1][1][0].name
        os.truncate(scratch, scratch.stat().st_size - 1)
        return pointers

    monkeypatch.setattr(StagedLarge, "send", spoiling)
    with refused("nothing was committed"):
        workspace.build(placed[0], execution={"transport": "staged"}, **SECTIONS)


def test_a_tile_that_leaves_its_process_takes_its_values_along():
    tile = Tile(np.arange(2), OnDemand({"a": lambda: np.array([4, 5])}, 16))
    arrived = pickle.loads(pickle.dumps(tile))
    assert (arrived.arrays["a"].tolist(), arrived.nbytes) == ([4, 5], tile.nbytes)
