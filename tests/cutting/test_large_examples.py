"""Examples above `output.max_record_size`, which span several records."""

import itertools
import json
import shutil
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest
import tensorflow as tf
import xarray as xr
import zarr
from array_record.python.array_record_module import ArrayRecordReader

import shardmill
from shardmill import transforms
from support.chains import read
from support.errors import refused, warnings_with
from support.processes import needs_proc, run_script
from support.sources import dates
from support.stored import flip_a_byte, in_time_order, records, shard_bytes
from support.trajectories import particles, write_hdf5
from support.workspace import Workspace

LIMIT = 20_000
IN_PIECES = {"max_record_size": "20kB", "shards": 2}
IN_SLABS = {"block_size": 1000}
PARTS = {"parts": {"in": {"offsets": [-1, 0]}, "out": {"offsets": [2], "variables": ["a", "b"]}}}
LATE_PARTS = PARTS | {"offset": 3}


def weather() -> xr.Dataset:
    """A step of `a` is above the limit, two steps of `b` fit it, and `c` is small."""
    random = np.random.default_rng(0)
    a = random.normal(5, 1, (6, 2, 60, 50)).astype("float32")
    b = random.normal(size=(1000, 6))
    a[:, :, :3, :3] = np.nan  # a permanent mask
    a[2, 1, 59, 49] = a[5, 0, 9, 9] = b[7, 2] = np.nan
    return xr.Dataset(
        {
            "a": (("time", "level", "y", "x"), a),
            "b": (("station", "time"), b),
            "c": ("time", np.arange(6, dtype="int16")),
        },
        {"time": dates(6 * np.arange(6))},
    )


@pytest.fixture(scope="module")
def shared(tmp_path_factory) -> Workspace:
    return Workspace(tmp_path_factory.mktemp("w"))


@pytest.fixture(scope="module")
def source(shared) -> str:
    return shared.save(weather(), chunks={"time": 2})


@pytest.fixture(scope="module")
def built(shared, source) -> dict:
    return {
        name: shared.train(source, output=IN_PIECES | {"format": name})
        for name in ("tfrecord", "array_record")
    }


def stored_records(split) -> list[bytes]:
    if split.files[0].endswith(".tfrecord"):
        return [record for shard in shard_bytes(split) for record in records(shard)]
    return [record for file in split.files for record in ArrayRecordReader(file).read_all()]


def parsed(record: bytes) -> dict[str, bytes]:
    features = tf.train.Example.FromString(record).features.feature
    return {key: feature.bytes_list.value[0] for key, feature in features.items()}


def assert_within_limit(split) -> None:
    sizes = [len(record) + 16 for record in stored_records(split)]
    assert len(sizes) > len(split)
    assert max(sizes) <= LIMIT


def assert_holds_the_weather(examples) -> None:
    source = weather().transpose("time", ...)
    assert len(examples) == 4
    for start, example in enumerate(examples):
        for key in "abc":
            expected = source[key].values[start : start + 3]
            np.testing.assert_array_equal(example[key], expected, strict=True)


def assert_same(found, expected) -> None:
    for example, other in zip(found, expected, strict=True):
        assert list(example) == list(other)
        for key in other:
            assert type(example[key]) is type(other[key])
            np.testing.assert_array_equal(example[key], other[key], key, strict=True)


@pytest.mark.parametrize("name", ["tfrecord", "array_record"])
def test_no_record_is_above_the_limit_and_every_reader_merges(built, name):
    split = built[name]
    assert_within_limit(split)
    assert_holds_the_weather(in_time_order(split))
    expected = np.stack([split[n]["a"] for n in range(4)])
    for batches in (split.loader(4, shuffle=False), split.to_tf(4, shuffle=False)):
        [batch] = batches
        np.testing.assert_array_equal(batch["a"], expected)
    assert shardmill.verify(Path(split.files[0]).parents[2]) == []


@pytest.mark.parametrize("name", ["tfrecord", "array_record"])
@pytest.mark.parametrize("transport", ["inline", "staged"])
def test_the_bytes_do_not_depend_on_the_blocks_or_the_transport(
    shared, source, built, name, transport
):
    output, execution = IN_PIECES | {"format": name}, IN_SLABS | {"transport": transport}
    assert shared.shards(source, output=output, execution=execution) == shard_bytes(built[name])


@pytest.mark.parametrize("name", ["tfrecord", "array_record"])
def test_pieces_are_compressed_one_by_one(shared, source, name):
    output = IN_PIECES | {"format": name, "compression": "zstd"}
    split = shared.train(source, output=output, execution=IN_SLABS)
    assert_within_limit(split)
    assert_holds_the_weather(in_time_order(split))
    assert shared.shards(source, output=output) == shard_bytes(split)


@pytest.mark.parametrize(
    "sections",
    [
        {"window": PARTS, "missing": {"fill": "mean"}, "statistics": {"per": ["y"]}},
        {"source": {"series_dims": ["level"]}, "window": {"size": 2, "stride": 3}},
        {"patches": {"size": {"x": 40}, "edge": "pad"}, "window": {"size": 2}, "missing": "drop"},
        {"output": {"layout": "frames"}},
        {"window": LATE_PARTS, "preprocess": "normalize | cast('bfloat16', key='in/a')"},
        {"source": {"variables": ["a"]}, "preprocess": "coarsen(2) | cast('float64')"},
        {"source": {"variables": ["a"]}, "preprocess": "time_features | stack_channels"},
    ],
    ids=["parts-fill", "series", "patches-drop", "frames", "ops", "reshaping-op", "example-op"],
)
def test_pieces_give_the_examples_of_plain_records(shared, source, sections):
    plain = shared.train(source, **sections)
    sections = sections | {"output": IN_PIECES | sections.get("output", {})}
    split = shared.train(source, **sections, execution=IN_SLABS)
    if "layout" not in sections["output"]:  # frames are no records
        assert_within_limit(split)
    assert_same(split, plain)
    assert shared.shards(source, **sections) == shard_bytes(split)


def test_trajectories_of_one_shape_are_built_in_slabs(workspace):
    runs = [particles(n, steps=4, nodes=1500, edges=5) for n in range(2)]
    path = write_hdf5(workspace.root / "runs.h5", runs)
    split = workspace.train(
        path, source={"trajectories": True}, output=IN_PIECES, execution=IN_SLABS
    )
    assert_within_limit(split)
    expected = [run["position"][start : start + 3] for run in runs for start in (0, 1)]
    np.testing.assert_array_equal([x["position"] for x in in_time_order(split)], expected)


def test_where_shapes_vary_the_small_examples_stay_plain_records(workspace):
    runs = [particles(n, steps=3, nodes=nodes) for n, nodes in enumerate([4, 2000, 9, 500])]
    path = write_hdf5(workspace.root / "runs.h5", runs)
    split = workspace.train(path, source={"trajectories": True}, output=IN_PIECES)
    assert_within_limit(split)
    for example, run in zip(in_time_order(split), runs, strict=True):
        np.testing.assert_array_equal(example["position"], run["position"], strict=True)
    stored = map(parsed, tf.data.TFRecordDataset(split.files).as_numpy_iterator())
    plain = {record["position"] for record in stored if "_piece" not in record}
    assert plain == {runs[n]["position"].tobytes() for n in (0, 2)}


def test_an_example_of_exactly_the_limit_stays_plain(shared, source):
    size = len(stored_records(shared.train(source))[0]) + 16
    assert len(stored_records(shared.train(source, output={"max_record_size": size}))) == 4
    split = shared.train(source, output={"max_record_size": size - 1}, execution=IN_SLABS)
    assert max(map(len, stored_records(split))) + 16 < size
    assert_holds_the_weather(in_time_order(split))


@pytest.mark.parametrize("window", [{"size": 3}, PARTS], ids=["size", "parts"])
def test_slabs_count_each_missing_value_once(workspace, source, window):
    result = workspace.build(source, window=window, output=IN_PIECES, execution=IN_SLABS)
    assert warnings_with(result, "`a` has 2 missing values (NaN) of 36,000")
    assert warnings_with(result, "`b` has 1 missing values (NaN) of 6,000")


def test_an_op_refuses_a_value_in_a_slab(workspace):
    with refused("`a`", "float16"):
        workspace.build(
            weather()[["a"]] * 1e5,
            preprocess="cast('float16')",
            output=IN_PIECES,
            execution=IN_SLABS,
        )


def tiles_of(config):
    return read(config) | transforms.WindowBlocks()


def finish(buckets) -> None:
    (buckets | transforms.WriteShards() | transforms.Commit()).pipeline.run().wait_until_finish()


@pytest.mark.parametrize("execution", [{}, IN_SLABS], ids=["whole", "slabs"])
def test_no_shuffle_element_is_above_the_limit(workspace, source, execution):
    log = workspace.root / "sizes"

    def measure(key, values):
        coder, values = beam.coders.registry.get_coder(object), list(values)
        with open(log, "a") as file:
            file.writelines(f"{len(coder.encode((key, value)))}\n" for value in values)
        return key, values

    execution = execution | {"transport": "inline"}
    config = workspace.config(source, output=IN_PIECES, execution=execution)
    finish(tiles_of(config) | transforms.ShuffleIntoShards() | beam.MapTuple(measure))
    sizes = np.loadtxt(log)
    assert sizes.sum() > sum(map(len, shard_bytes(workspace.open()["train"])))
    assert sizes.max() <= LIMIT


@pytest.mark.parametrize("copies", [0, 2])
def test_a_piece_that_is_lost_or_repeated_on_its_way_commits_nothing(workspace, source, copies):
    tiles = tiles_of(workspace.config(source, output=IN_PIECES, execution=IN_SLABS))
    tiles |= beam.FlatMap(
        lambda tile: [tile] * (copies if (tile.tile.ranks[0], tile.tile.piece) == (1, 2) else 1)
    )
    with pytest.raises(Exception, match="not the planned ones"):  # its type is the runner's choice
        finish(tiles | transforms.ShuffleIntoShards())
    assert not list(workspace.output.glob("versions/*"))


def test_a_reader_of_its_own_can_merge_the_pieces(built):
    examples, pieces = [], []
    for record in map(parsed, stored_records(built["tfrecord"])):
        pieces.append(record)
        identity, number, count = np.frombuffer(record["_piece"], "<i8")
        if number < count - 1:
            continue
        first, *slabs = json.loads(b"".join(x.get("_table", b"") for x in pieces))["chunks"]
        raw = {key: pieces[0].get(key, b"") for key in first["arrays"]}
        for slab, piece in zip(slabs, pieces[1:], strict=False):
            assert slab["offset"] == len(raw[slab["path"][0]])
            raw[slab["path"][0]] += piece["_chunk"]
        described = first["arrays"].items()
        examples.append({k: np.frombuffer(raw[k], t).reshape(s) for k, (t, s) in described})
        assert examples[-1]["_id"] == identity
        pieces = []
    assert_holds_the_weather(in_time_order(examples))


def test_tf_examples_points_to_to_tf(built):
    with refused("to_tf"):
        built["tfrecord"].tf_examples()


def copy_of(split, workspace) -> Path:
    """The first shard of a copy in `workspace.output`."""
    shutil.copytree(Path(split.files[0]).parents[2], workspace.output)
    return Path(workspace.open()["train"].files[0])


@pytest.mark.parametrize("name", ["tfrecord", "array_record"])
def test_damage_in_a_shard_names_it(workspace, built, name):
    flip_a_byte(shard := copy_of(built[name], workspace))
    with pytest.raises(shardmill.DamagedDatasetError, match=shard.name):
        list(workspace.open()["train"])


@pytest.mark.parametrize("name", ["tfrecord", "array_record"])
@pytest.mark.parametrize("change", [-1, 1, 1000])
def test_damage_in_an_index_names_it(workspace, built, name, change):
    index = copy_of(built[name], workspace).with_suffix(".index")
    (np.fromfile(index, "<i8") + np.array([0, change, 0])).tofile(index)
    for position in (0, 1):
        with pytest.raises(shardmill.DamagedDatasetError, match=index.name):
            workspace.open()["train"][position]


def test_a_piece_swapped_between_examples_names_the_shard(workspace, built):
    shard = copy_of(built["tfrecord"], workspace)
    content = shard.read_bytes()
    ends = np.cumsum([0, *(len(record) + 16 for record in records(content))])
    framed = [content[start:stop] for start, stop in itertools.pairwise(ends)]
    other = 1 + len(framed) // 2
    framed[1], framed[other] = framed[other], framed[1]
    shard.write_bytes(b"".join(framed))
    with refused(shard.name, "do not fit together"):
        workspace.open()["train"][0]


@pytest.mark.slow
@needs_proc
def test_one_example_above_2_gib_builds_in_little_memory_and_reads_back_equal(workspace):
    steps, cells, limit = 270, 2_000_000, 16_000_000
    path = str(workspace.root / "large.zarr")
    values = zarr.open_group(path).create_array(
        "x", shape=(steps, cells), chunks=(1, cells), dtype="int32", dimension_names=["time", "n"]
    )
    pattern = np.arange(cells, dtype="int32") % 1009  # which takes next to no disk
    for step in range(steps):
        values[step] = pattern + 1009 * step
    config = workspace.config(
        path, window={"size": steps}, output={"max_record_size": limit}, execution={"threads": 2}
    )
    script = """
        import pickle

        import apache_beam as beam
        import tensorflow
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner
        from shardmill import transforms as t

        def measure(key, values):
            values = list(values)
            assert max(len(pickle.dumps(x)) for x in values) <= given["output"]["max_record_size"]
            return key, values

        libraries = peak_megabytes()
        with beam.Pipeline(FnApiRunner()) as pipeline:
            blocks = pipeline | t.PlanBuild(given) | t.ListBlocks() | t.ReadBlocks()
            buckets = blocks | t.WindowBlocks() | t.ShuffleIntoShards() | beam.MapTuple(measure)
            buckets | t.WriteShards() | t.Commit()
        answer = peak_megabytes() - libraries
    """

    try:
        megabytes = run_script(script, config, cwd=workspace.root)
        split = workspace.open()["train"]
        with open(split.files[0], "rb") as file:
            while header := file.read(8):
                size = int.from_bytes(header, "little") + 16
                assert size <= limit
                file.seek(size - 8, 1)
        [example] = split
    finally:
        shutil.rmtree(workspace.output, ignore_errors=True)

    assert example["x"].shape == (steps, cells)
    assert example["x"].nbytes > 2**31
    assert all(np.array_equal(x, pattern + 1009 * step) for step, x in enumerate(example["x"]))
    assert megabytes < 1000
