"""The shuffle's further levels change how records travel, and no byte of a shard."""

import json

import apache_beam as beam
import fsspec
import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import shardmill
from shardmill import transforms
from shardmill.basics.processes import kept_in_forks
from shardmill.building import tallies
from shardmill.pipelines import graph
from shardmill.pipelines.cli import main
from shardmill.planning import levels
from shardmill.shuffling.transports import Carrier
from support.chains import read
from support.errors import refused
from support.parcels import TWO_LEVELS, large_source, log_parcels, logged_parcels
from support.processes import needs_proc, run_script
from support.sources import counting_source
from support.stored import shard_bytes, windows

SMALL = {"output": {"shards": 40}, "execution": {"block_size": 4000}}


@pytest.fixture
def parcels(workspace, monkeypatch):
    """Gives the parcels since the last call."""
    log_parcels(path := workspace.root / "parcels", monkeypatch.setattr)

    def take():
        found = logged_parcels(path)
        path.unlink()
        return found

    return take


@pytest.fixture
def shrink(monkeypatch):
    """From its call on, a batch has room for 4 parcels of 1 kB, and a bucket for 2 batches."""

    def apply():
        sizes = {"PARCEL": 1000, "BATCH": 4000, "TILE": 4000, "REGROUP": 4000}
        for name, size in sizes.items():
            monkeypatch.setattr(levels, f"_{name}_BYTES", size)
        monkeypatch.setattr(levels, "_BUCKET_SECTIONS", 2)

    return apply


@pytest.fixture(scope="module")
def small(space):
    """1,500 examples of about 200 bytes, and their shards after one level."""
    path = space.save(counting_source(1502, cells=8), chunks={"time": 50})
    split = space.train(path, output=SMALL["output"])
    assert windows(split) == [[[n + k] * 8 for k in range(3)] for n in range(1500)]
    return path, shard_bytes(split)


def with_transport(name, sections=SMALL):
    return sections | {"execution": sections["execution"] | {"transport": name}}


def test_the_plan_counts_the_parcels_of_two_levels(workspace, parcels):
    path, output = workspace.save(large_source(), chunks={"time": 50}), {"shards": 20}
    sections = {"window": TWO_LEVELS["window"], "execution": {"transport": "staged"}}
    expected = workspace.shards(path, output=output, **sections)
    assert not parcels()["height"].any()
    config = workspace.config_file(path, output=output, **TWO_LEVELS)
    planned = json.loads(CliRunner().invoke(main, ["plan", config, "--json"]).stdout)["shuffle"]
    assert "shuffle: 2 levels" in CliRunner().invoke(main, ["plan", config]).stdout

    shardmill.build(config)
    sent = parcels()
    assert shard_bytes(workspace.open()["train"]) == expected
    assert planned == {
        "levels": sent["height"].max() + 1,
        "parcels": pytest.approx(len(sent), rel=0.1),
        "bytes": pytest.approx(sent["bytes"].sum(), rel=0.01),
    }
    assert planned["levels"] == 2


@pytest.mark.parametrize(("built", "transport"), [(1, "staged"), (2, "inline"), (4, "staged")])
def test_any_number_of_levels_gives_the_same_shards(
    workspace, small, parcels, shrink, built, transport
):
    shrink()
    config = workspace.config(small[0], **with_transport(transport))
    assert shardmill.plan(config).shuffle.levels == 3
    buckets = read(config) | transforms.WindowBlocks() | transforms.ShuffleIntoShards(built)
    (buckets | transforms.WriteShards() | transforms.Commit()).pipeline.run().wait_until_finish()

    assert shard_bytes(workspace.open()["train"]) == small[1]
    sent = parcels()
    assert np.bincount(sent["height"], sent["records"]).tolist() == [1500] * min(built, 3)
    for height in range(1, min(built, 3)):  # the whole is 300 kB, and a group a quarter or less
        own = sent[sent["height"] == height]
        assert np.bincount(own["key"], own["bytes"]).max() < 30_000


def test_records_go_round_a_level_that_they_do_not_need(workspace, small, monkeypatch):
    steps, group, path = [], beam.GroupByKey, workspace.root / "grouped"

    class Logged(beam.PTransform):
        def expand(self, pairs):
            steps.append(self)
            return pairs | group() | beam.Map(log, len(steps))

    def log(pair, number):
        with open(path, "a") as file:
            print(number, file=file)
        return pair

    tiles = read(workspace.config(small[0], **with_transport("inline"))) | transforms.WindowBlocks()
    with monkeypatch.context() as patch:
        patch.setattr(beam, "GroupByKey", Logged)
        buckets = tiles | transforms.ShuffleIntoShards(3)
    (buckets | transforms.WriteShards() | transforms.Commit()).pipeline.run().wait_until_finish()
    assert (len(steps), set(path.read_text().split())) == (3, {"3"})
    assert shard_bytes(workspace.open()["train"]) == small[1]


def test_levels_pass_through_a_store(workspace, servers, parcels, shrink):
    path = workspace.save(counting_source(302, cells=8))
    expected = workspace.shards(path, output={"shards": 8})
    shrink()
    url = f"{servers.new('gs').url}/out"
    workspace.build(path, **(SMALL | {"output": {"shards": 8, "path": url}}))
    assert parcels()["height"].max() == 1
    kept_in_forks(fs := fsspec.url_to_fs(url)[0])
    stored = [fs.cat_file(file) for file in shardmill.open_dataset(url)["train"].files]
    assert stored == expected


@pytest.mark.parametrize(
    ("sections", "shuffled"),
    [
        ({"output": {"compression": "zstd"}}, True),
        ({"output": {"layout": "frames"}}, False),
    ],
    ids=["sizes that vary", "frames"],
)
def test_other_records_keep_their_bytes(workspace, small, parcels, shrink, sections, shuffled):
    sections = SMALL | sections | {"output": SMALL["output"] | sections["output"]}
    expected = workspace.shards(small[0], **sections)
    parcels()
    shrink()
    assert workspace.shards(small[0], **sections) == expected
    assert parcels()["height"].any() == shuffled


@pytest.mark.parametrize("built", [3, 1])
def test_a_build_resumes_from_its_first_level(
    workspace, small, parcels, shrink, monkeypatch, built
):
    def interrupt(*_):
        raise KeyboardInterrupt

    shrink()
    with monkeypatch.context() as patch:
        patch.setattr(Carrier, "_write", interrupt)
        with pytest.raises(KeyboardInterrupt):
            workspace.build(small[0], **SMALL)
    assert parcels()["height"].max() == 2
    monkeypatch.setattr(graph, "levels_for", lambda *_: built)
    workspace.build(small[0], **SMALL)
    assert parcels()["height"].max() == 1
    assert shard_bytes(workspace.open()["train"]) == small[1]


def test_a_graph_needs_a_level():
    with refused("levels", "1 or more"):
        transforms.ShuffleIntoShards(0)


def unstored(path, steps, variables):
    """A Zarr store of float32 variables, of which no chunk is written."""
    group = zarr.open_group(path, mode="w")
    time = group.create_array("time", data=np.arange(steps), dimension_names=["time"])
    time.attrs["units"] = "minutes since 2000-01-01"
    for name, (sizes, chunks) in variables.items():
        shape, dims = (steps, *sizes.values()), ["time", *sizes]
        group.create_array(name, shape=shape, chunks=chunks, dtype="f4", dimension_names=dims)
    return str(path)


@needs_proc
def test_terabytes_are_planned_in_little_memory_and_large_parcels(workspace):
    """The benchmarks' workloads. The grid's chunks are longer, as listing them takes the time."""
    surface = {"lon": 64, "lat": 32}
    grid = dict.fromkeys("qtuvz", ({"level": 13, **surface}, (2000, 13, 64, 32)))
    grid |= dict.fromkeys(("msl", "t2m", "u10", "v10"), (surface, (2000, 64, 32)))
    configs = []
    for size in (1, 20):
        series = {f"sensor{n}": ({"station": 2000 * size}, (8760, 1)) for n in range(8)}
        for steps, variables, window, dims in [
            (443_000 * size, grid, 4, []),
            (500_000, series, 24, ["station"]),
        ]:
            path = unstored(workspace.root / f"{size}-{window}.zarr", steps, variables)
            sections = {"source": {"series_dims": dims}, "output": {"layout": "windows"}}
            configs.append(workspace.config(path, window={"size": window}, **sections))
    script = """
        import shardmill
        plans = [shardmill.plan(config) for config in given]
        answer = peak_megabytes(), [(x.bytes, vars(x.shuffle)) for x in plans]
    """
    megabytes, plans = run_script(script, configs, cwd=workspace.root)
    assert megabytes < 2000
    assert [x / 1e12 for x, _ in plans] == pytest.approx([1, 1, 20, 20], rel=0.05)
    assert [x["levels"] for _, x in plans] == [1, 2, 1, 2]
    assert min(x["bytes"] / x["parcels"] for _, x in plans) >= 256_000


def test_a_large_index_is_joined_before_the_commit(workspace, monkeypatch):
    monkeypatch.setattr(tallies, "_EARLY_EXAMPLES", 30)
    path = workspace.save(counting_source(40), chunks={"time": 5})
    output = {"index": {"total": {"sum": "t2m"}}}
    split = workspace.train(path, shuffle=False, output=output, execution={"block_size": 48})
    assert split.index["total"].tolist() == [3 * start + 3 for start in range(38)]
    assert len(list(workspace.root.rglob("*-tallies-*"))) > 1
