"""Frames that are stored by variable, in each way in which a reader gets at them."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import shardmill
from shardmill.ops import batched
from shardmill.reading import loader, run_index, stored_columns
from shardmill.store import mapping
from shardmill.store.formats import columns
from support.errors import refused
from support.sources import counting_source, dates
from support.stored import flip_a_byte, shard_bytes
from support.trajectories import particles, write_tree
from support.updates import append
from support.workspace import Workspace

STEPS = 150
FRAMES = {"layout": "frames"}
WAYS = {
    "held": [],
    "mapped": [(stored_columns, "_HELD_BYTES", 0)],
    "fetched": [(stored_columns, "_HELD_BYTES", 0), (mapping, "_MOST_FILES", 0)],
    "without its index": [(stored_columns, "_HELD_BYTES", 0), (run_index, "_INDEX_BYTES", 0)],
}


def mixed_source() -> xr.Dataset:
    """Steps of 1 to 1,024 bytes, in two stations."""
    random, lead = np.random.default_rng(0), ("station", "time")
    variables = {
        "flag": (lead, random.random((2, STEPS)) < 0.5),
        "rain": (lead, random.random((2, STEPS))),
        "wind": ((*lead, "axis"), random.integers(-999, 999, (2, STEPS, 3), "int16")),
        "odd": ((*lead, "level"), random.random((2, STEPS, 131), "float32")),
        "t2m": ((*lead, "cell"), random.random((2, STEPS, 256), "float32")),
        "height": ("station", [5.0, 7.0]),
    }
    return xr.Dataset(variables, {"time": dates(range(STEPS))})


SOURCE = mixed_source()
CONFIG = {"source": {"series_dims": "station"}, "window": {"size": 5}}


@pytest.fixture(scope="module")
def built(tmp_path_factory) -> dict[str, Path]:
    """In runs of 4 steps and stripes of 24, and with a second segment."""
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "_RUN_BYTES", 4096)
        patch.setattr(columns, "_COMPRESSED_RUN_BYTES", 4096)
        patch.setattr(columns, "_STRIPE_BYTES", 40_000)
        for name in ("plain", "zstd"):
            space = Workspace(tmp_path_factory.mktemp("w"))
            path = space.save(SOURCE.isel(time=slice(110)))
            output = FRAMES | {"shards": 3, "compression": "zstd" if name == "zstd" else None}
            space.build(path, **CONFIG, output=output)
            append(path, SOURCE.drop_vars("height").isel(time=slice(110, None)))
            assert space.build(path, **CONFIG, output=output).status == "updated"
            found[name] = space.output
    return found


@pytest.fixture(params=WAYS)
def way(request, monkeypatch):
    for setting in WAYS[request.param]:
        monkeypatch.setattr(*setting)


@pytest.fixture
def copy(built, tmp_path) -> Path:
    return shutil.copytree(built["plain"], tmp_path / "copy")


def assert_from_source(split, count, batch_size=64, **options):
    ids = []
    for batch in split.loader(batch_size, remainder="keep", **options):
        rows = (batch["_time"] - dates([0]).astype("M8[s]").astype(int)) // 3600
        for key, feature in split.schema.items():
            if feature.offsets:
                at = batch["_series"][:, None], rows[:, None] + feature.offsets
                expected = SOURCE[feature.variable].values[at]
                np.testing.assert_array_equal(batch[key], expected, strict=True)
        ids += batch["_id"].tolist()
    assert len(ids) == len(set(ids)) == count


@pytest.mark.parametrize("name", ["plain", "zstd"])
@pytest.mark.parametrize(
    ("window", "span"),
    [
        ({"size": 1}, 1),
        ({"size": 5}, 5),
        ({"size": 60}, 60),
        ({"size": 4, "stride": 3}, 10),
        ({"parts": {"x": {"offsets": [-2, -1, 0]}, "y": {"offsets": [0, 7]}}}, 10),
    ],
)
def test_windows_across_runs_stripes_shards_and_segments(built, way, name, window, span):
    split = shardmill.open_dataset(built[name])["train"].with_window(window)
    assert_from_source(split, 2 * (STEPS - span + 1))
    assert_from_source(split.with_keys(["flag", "rain"]), 2 * (STEPS - span + 1))


def test_large_groups_and_many_threads_give_the_same(built, way):
    split = shardmill.open_dataset(built["plain"])["train"]
    assert_from_source(split, 292, batch_size=1, threads=8)
    assert_from_source(pickle.loads(pickle.dumps(split)), 292, batch_size=292)


@pytest.mark.parametrize("seed", range(6))
def test_a_changed_byte_is_an_error_that_names_its_file(copy, way, seed):
    random = np.random.default_rng(seed)
    file = random.choice(sorted(copy.glob("data/*/*.index" if seed % 2 else "data/*/*.columns")))
    content = bytearray(file.read_bytes())
    content[random.choice(np.flatnonzero(content))] ^= 1 << random.integers(8)  # no padding
    file.write_bytes(content)
    split = shardmill.open_dataset(copy)["train"]
    for _ in range(2):
        with pytest.raises(shardmill.DamagedDatasetError, match=file.name):
            assert_from_source(split, 292, batch_size=8)
    assert [file.name in line for line in shardmill.verify(copy)] == [True]


@pytest.mark.parametrize("held", [0, 2**28])
@pytest.mark.parametrize("name", ["plain", "zstd"])
def test_zeros_in_a_large_index_are_damage(built, tmp_path, monkeypatch, name, held):
    """They describe empty runs, whose checksum is right."""
    monkeypatch.setattr(run_index, "_INDEX_BYTES", 0)
    monkeypatch.setattr(stored_columns, "_HELD_BYTES", held)
    copy = shutil.copytree(built[name], tmp_path / "copy")
    file = min(copy.glob("data/*/*.index"))
    file.write_bytes(bytes(120) + file.read_bytes()[120:])
    with pytest.raises(shardmill.DamagedDatasetError, match=file.name):
        assert_from_source(shardmill.open_dataset(copy)["train"], 292)


def test_shards_that_have_changed_places_are_damage(copy, way):
    split = shardmill.open_dataset(copy)["train"]
    first, second = map(Path, split.files[1:3])
    contents = first.read_bytes(), second.read_bytes()
    assert len(contents[0]) == len(contents[1])
    second.write_bytes(contents[0]), first.write_bytes(contents[1])
    with pytest.raises(shardmill.DamagedDatasetError, match="checksum"):
        assert_from_source(split, 292)


@pytest.mark.parametrize(
    ("spoil", "words"), [(os.remove, "is absent"), (lambda x: os.truncate(x, 10), "has 10 bytes")]
)
def test_a_file_that_shrinks_or_vanishes_under_a_reader(copy, way, spoil, words):
    split = shardmill.open_dataset(copy)["train"]
    assert_from_source(split, 292)
    spoil(split.files[1])
    with pytest.raises(shardmill.DamagedDatasetError, match=words):
        assert_from_source(split, 292)


def test_a_batch_that_is_held_or_changed_harms_no_other(built, way):
    split = shardmill.open_dataset(built["plain"])["train"]
    batches = list(split.loader(16, epochs=2))
    for batch, again in zip(batches, split.loader(16, epochs=2), strict=True):
        for key, values in again.items():
            np.testing.assert_array_equal(batch[key], values)
            values[...] = 0
    assert_from_source(split, 292)


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_the_bytes_depend_on_no_transport_block_or_record_size(workspace, compression):
    path = workspace.save(SOURCE.isel(time=slice(20)))
    found = [
        workspace.train(
            path, **CONFIG, execution=own, output=FRAMES | {"compression": compression} | more
        )
        for own, more in [
            ({"transport": "inline"}, {}),
            ({"transport": "staged", "block_size": "20kB"}, {}),
            ({}, {"max_record_size": 2000}),
        ]
    ]
    assert shard_bytes(found[0]) == shard_bytes(found[1]) == shard_bytes(found[2])
    assert_from_source(found[2], 32)


def test_scalar_series_take_little_more_than_their_values(workspace):
    values = np.random.default_rng(0).random((8, 50_000), "float32")
    variables = {f"v{number}": ("time", own) for number, own in enumerate(values)}
    path = workspace.save(xr.Dataset(variables, {"time": dates(range(50_000))}))
    plan = workspace.plan(path, window={"size": 24})
    assert (plan.layouts.recommended, plan.layouts.frames) == ("frames", values.nbytes)
    workspace.build(path, window={"size": 24}, output=FRAMES)
    stored = sum(x.stat().st_size for x in workspace.output.rglob("*") if x.is_file())
    assert stored <= 1.15 * values.nbytes
    manifest = json.loads((workspace.output / "versions/1.json").read_text())
    assert manifest["min_reader_version"] == 2


def test_with_keys_keeps_the_order_and_composes(built):
    split = shardmill.open_dataset(built["plain"])["train"]
    parts = {"parts": {"inputs": {"offsets": [-1, 0]}, "targets": {"offsets": 1}}}
    own = ["_id", "_time", "_series"]
    some = split.with_window(parts).with_keys(["inputs/[rw]*", "targets/t2m", "height"])
    assert list(some.schema) == ["inputs/rain", "inputs/wind", "targets/t2m", "height", *own]
    assert list(some.with_keys("t2m")[0]) == ["targets/t2m", *own]
    assert list(split.with_keys("rain").with_window(parts)[0]) == [
        "inputs/rain",
        "targets/rain",
        *own,
    ]
    for batch, whole in zip(some.loader(32), split.with_window(parts).loader(32), strict=True):
        assert list(batch) == list(some.schema)
        assert all(np.array_equal(values, whole[key]) for key, values in batch.items())
    assert list(next(iter(split.with_keys("rain").loader(2, ops="log1p")))) == ["rain", *own]
    assert split.with_keys("height")[0].keys() == {"height", *own}
    assert split.to_xarray(split.with_keys("rain")[0]).sizes["time"] == 5
    assert "t2m" in split.schema


def test_with_keys_reads_no_other_key(copy):
    split = shardmill.open_dataset(copy)["train"]
    flip_a_byte(split.files[-1])  # which is in a large key
    assert_from_source(split.with_keys("rain"), 292)
    with pytest.raises(shardmill.DamagedDatasetError):
        assert_from_source(split, 292)


def test_with_keys_on_whole_windows(workspace):
    split = workspace.train(SOURCE, **CONFIG).with_keys(["wind"])
    assert_from_source(split, 292)
    assert next(split.tf_examples().as_numpy_iterator()).keys() == split.schema.keys()
    assert split.schema.keys() == {"wind", "_id", "_time", "_series"}


@pytest.mark.parametrize("output", [{}, FRAMES, FRAMES | {"format": "array_record"}])
def test_with_keys_stacks_what_is_left_of_examples_that_differ_in_shape(workspace, output):
    runs = [particles(number, 4, nodes=3 + number, context=1) for number in range(3)]
    path = write_tree(workspace.root / "runs.zarr", runs)
    split = workspace.train(path, source={"trajectories": True}, output=output)
    [batch] = (split := split.with_keys("step_context")).loader(6, shuffle=False)
    np.testing.assert_equal([x["step_context"] for x in split], list(batch["step_context"]))
    found = sorted(batch["step_context"][..., 0].tolist())
    assert found == [[n, n + 1, n + 2] for n in (1, 2, 1001, 1002, 2001, 2002)]


@pytest.mark.parametrize(
    ("keys", "words"), [("rein", "'rain'"), ([], "give names"), (3, "give names"), ([3], "give")]
)
def test_keys_that_are_not_there_are_refused(built, keys, words):
    with refused("with_keys", words):
        shardmill.open_dataset(built["plain"])["train"].with_keys(keys)


@pytest.mark.parametrize("cells", [200, 40_000])
@pytest.mark.parametrize("layout", ["frames", "windows"])
def test_a_mapped_file_that_changes_after_an_epoch_is_checked_again(workspace, layout, cells):
    split = workspace.train(counting_source(12, cells=cells), output={"layout": layout})
    first, file = list(split.loader(5)), Path(split.files[0])
    whole = file.read_bytes()
    np.testing.assert_equal(list(split.loader(5)), first)
    flip_a_byte(file)
    for _ in range(2):
        with pytest.raises(shardmill.DamagedDatasetError, match=file.name):
            list(split.loader(5))
    file.unlink()
    file.write_bytes(whole)
    np.testing.assert_equal(list(split.loader(5)), first)


@pytest.mark.parametrize("is_noticed", [False, True])
@pytest.mark.parametrize("layout", ["frames", "windows"])
def test_a_mapped_file_that_is_restored_with_its_old_time(workspace, layout, is_noticed):
    split = workspace.train(counting_source(12, cells=200), output={"layout": layout})
    first, file = list(split.loader(5)), Path(split.files[0])
    backup = shutil.copy2(file, workspace.root / "backup")
    flip_a_byte(file)
    if is_noticed:
        with pytest.raises(shardmill.DamagedDatasetError, match=file.name):
            list(split.loader(5))
    os.replace(backup, file)
    np.testing.assert_equal(list(split.loader(5)), first)
    before = file.stat()
    flip_a_byte(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # the system's clock has ticks
        file.chmod(before.st_mode)
    with pytest.raises(shardmill.DamagedDatasetError, match=file.name):
        list(split.loader(5))


@pytest.mark.parametrize("layout", ["frames", "windows"])
def test_a_file_system_that_maps_no_file_is_read_by_ranges(workspace, monkeypatch, layout):
    monkeypatch.setattr(mapping, "_system_mmap", lambda: lambda *_: 2**64 - 1)
    assert_from_source(workspace.train(SOURCE, **CONFIG, output={"layout": layout}), 292)


@pytest.mark.parametrize("layout", ["frames", "windows"])
def test_memory_serves_again_only_when_no_view_of_it_is_held(workspace, layout):
    split = workspace.train(counting_source(30, cells=2**16), output={"layout": layout})
    kept = [
        (x["_id"], x["t2m"][:, 1, 5]) for n, x in enumerate(split.loader(2, epochs=3)) if n % 4 == 0
    ]
    assert len(list(split.loader(2, epochs=2))) == 28
    assert all((values == ids + 1).all() for ids, values in kept)


@pytest.mark.parametrize("ops", [None, "normalize"])
@pytest.mark.parametrize("layout", ["frames", "windows"])
def test_batches_do_not_depend_on_spans_groups_or_pieces(workspace, monkeypatch, layout, ops):
    sections = {"statistics": {"per": ["member"]}, "source": {"series_dims": ["member"]}}
    source = counting_source(40, cells=3, members=3)
    split = workspace.train(source, output={"layout": layout}, **sections)
    options = {"epochs": 2, "remainder": "pad", "ops": ops}
    expected = list(split.loader(7, **options))
    for module, name, value in (
        (loader, "_SPAN_EXAMPLES", 45),
        (loader, "_GROUP_OBJECTS", 2),
        (batched, "_CACHED_BYTES", 100),
    ):
        monkeypatch.setattr(module, name, value)
    np.testing.assert_equal(list(split.loader(7, threads=3, **options)), expected)


def test_chosen_keys_outlast_a_window_that_has_no_other(space):
    source = counting_source(6)
    train = space.train(source.assign(other=source.t2m), output={"layout": "frames"})
    alone = train.with_keys("t2m").with_window(parts={"x": {"offsets": [0], "variables": ["t2m"]}})
    assert list(alone.with_window(size=2).schema) == ["t2m", "_id", "_time"]
