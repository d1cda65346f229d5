"""A split in one block is cut in the order of its positions, and written once, in runs."""

import pytest

import shardmill
from shardmill.config.loading import load_config
from shardmill.cutting import base, warming
from shardmill.shuffling import placing
from shardmill.updating.update import begin
from shardmill.windowing import kernel
from support.sources import counting_source
from support.stored import shard_bytes, windows


@pytest.fixture
def writes(monkeypatch):
    """The bytes of each write into a shard. Tiles have 700 examples."""
    sizes, write_at = [], placing.write_at

    def noting(descriptor, buffers, offset):
        sizes.append(sum(map(len, buffers)))
        write_at(descriptor, buffers, offset)

    monkeypatch.setattr(placing, "write_at", noting)
    monkeypatch.setattr(base, "_GATHER", base._GATHER._replace(most=700))
    return sizes


@pytest.mark.parametrize(
    "sections", [{}, {"shuffle": False}, {"preprocess": "cast('float64')"}], ids=str
)
def test_it_has_the_bytes_that_staged_blocks_give(workspace, writes, sections):
    path = workspace.save(counting_source(5002), chunks={"time": 500})
    sections = sections | {"output": {"shards": 3}}
    expected = workspace.shards(path, execution={"block_size": 4000}, **sections)
    assert writes == []
    split = workspace.train(path, **sections)
    assert shard_bytes(split) == expected
    assert windows(split) == [[n, n + 1, n + 2] for n in range(5000)]
    # Eight tiles, of which two cross into the next shard.
    assert (len(writes), sum(writes)) == (10, sum(map(len, expected)))
    assert shardmill.verify(split.files[0].partition("/data/")[0]) == []


def test_the_launcher_compiles_the_gather_that_the_build_needs(workspace):
    config = workspace.config(counting_source(1234, cells=3), window={"size": 7})
    warming._gather_blanks(begin(load_config(config), full=False)[0], "auto")
    before = kernel._compiled.cache_info()
    shardmill.build(config)
    after = kernel._compiled.cache_info()
    assert (after.misses, after.hits > before.hits) == (before.misses, True)
