"""The `frames` layout gives what `windows` gives, and `with_window` what a build gives."""

import json
import pickle
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import shardmill
from shardmill.planning.selecting import selected
from support.errors import refused
from support.oracle import assert_same_examples, expected_splits
from support.patches import field_source, random_patches
from support.plans import draft
from support.random_cases import archive_case, draw, random_parts, random_window
from support.sources import counting_source, dates
from support.stored import (
    assert_same_arrays,
    assert_same_split,
    flip_a_byte,
    shard_bytes,
    windows,
)
from support.trajectories import particles, write_hdf5

FRAMES = {"output": {"layout": "frames"}}
SERIES = {"series_dims": ["member"]}
PARTS = {"parts": {"in": {"offsets": [-1, 0]}, "out": {"offsets": [2], "variables": ["t2m"]}}}
STORAGE = [{}, {}, {"compression": "zstd"}, {"format": "array_record"}]


def test_era5_takes_little_more_than_its_source_and_equals_windows(workspace, public_data):
    path = public_data / "era5-2mt-2019-03-uk.nc"
    sections = {"source": {"variables": ["t2m"]}, "window": {"size": 14}}
    whole = workspace.train(path, **sections)
    workspace.build(path, **sections, **FRAMES)
    stored = sum(x.stat().st_size for x in workspace.output.rglob("*") if x.is_file())
    assert stored <= 1.1 * 744 * 33 * 49 * 4
    assert len(whole) == 731
    assert_same_split(workspace.open()["train"], whole)
    plan = workspace.plan(path, **sections)
    assert plan.layouts.recommended == "frames"
    assert plan.layouts.windows == sum(map(len, shard_bytes(whole)))
    assert plan.layouts.frames == sum(map(len, shard_bytes(workspace.open()["train"])))


@pytest.mark.parametrize("seed", range(2000, 2008))
def test_any_window_on_an_untidy_archive_is_that_of_a_plain_loop(workspace, seed):
    rng = random.Random(seed)
    source, sections, expected = draw(archive_case, rng)
    output = {"layout": "frames", "shards": rng.choice([1, 3, 7]), **rng.choice(STORAGE)}
    execution = {"block_size": source.nbytes // rng.choice([1, 5])}

    dataset = workspace.dataset(source, **sections, output=output, execution=execution)

    for name, wanted in expected.items():
        assert_same_examples(dataset[name], wanted)
        assert dataset[name].left_out == dict(wanted.left_out)
    periods = {name: {"ranges": x["ranges"]} for name, x in sections.get("splits", {}).items()}
    makers = [random_parts if "parts" in sections["window"] else random_window] * 2
    if not isinstance(sections["missing"], dict):
        makers += [random_parts, random_window]
    for window in (make(rng) for make in makers):
        config = sections | {"window": window} | ({"splits": periods} if periods else {})
        for name, wanted in expected_splits(source, config).items():
            if not wanted.examples:
                with refused("has no example"):
                    dataset[name].with_window(window)
                continue
            assert_same_examples(split := dataset[name].with_window(window), wanted)
            assert split.left_out == dict(wanted.left_out)


OPS = [
    None,
    "normalize | cast('float16')",
    "fill_nan(mask=True) | time_features(local=True)",
    "drop('index', 'zonal') | stack_channels",
    "copy('t2m', '{key}_twin') | value_range(key='*_twin')",
]


@pytest.mark.parametrize("seed", range(2, 7))
def test_frames_and_with_window_equal_a_build_of_windows(workspace, seed):
    rng, source = random.Random(seed), field_source(steps=14).drop_isel(time=[9])
    source["t2m"][:, :, :4, :5] = source["t2m"][1, 0, 6, 6] = np.nan
    path = workspace.save(source)
    window = rng.choice([{"size": 2, "stride": 2}, PARTS, {"size": 3, "at": [1, 4, 10]}])
    sections = {
        "source": SERIES,
        "patches": random_patches(rng, {"lat": 7, "lon": 10}),
        "missing": rng.choice(["keep", "drop", {"fill": 0}]),
        "shuffle": rng.choice([False, {"seed": seed}, True]),
        "preprocess": OPS[seed % len(OPS)],
    }
    if "stack_channels" in str(sections["preprocess"]) and window is PARTS:
        window = {"parts": {"in": {"offsets": [0, -1]}, "out": {"offsets": [0, 2]}}}
    output = {"layout": "frames", "shards": 3, **rng.choice(STORAGE)}

    whole = workspace.train(path, **sections, window=window)
    frames = workspace.train(path, **sections, window=window, output=output)

    assert_same_split(frames, whole)
    assert_same_split(frames.with_window(size=5, shift=2).with_window(window), whole)
    example, again = whole[0], frames.with_window(window)
    xr.testing.assert_identical(again.to_xarray(example), whole.to_xarray(example))
    assert_same_arrays(again.denormalize(example), whole.denormalize(example))


def test_trajectories_of_different_sizes(workspace):
    sizes = [(8, 40, 5), (3, 9, 2), (12, 20, 0), (9, 5, 7)]
    runs = [particles(n, steps, nodes, edges=x) for n, (steps, nodes, x) in enumerate(sizes)]
    path = write_hdf5(workspace.root / "runs.h5", runs)
    sections = {"source": {"trajectories": True}, "preprocess": "normalize(key='position')"}
    every_other = {"size": "all", "stride": 2, "offset": 1}
    frames = workspace.train(path, **sections, window=every_other, **FRAMES)
    assert_same_split(frames, workspace.train(path, **sections, window=every_other))
    whole = workspace.train(path, **sections, window={"size": 4})
    assert_same_split(frames.with_window(size=4), whole)
    batches = (x.loader(4, collate="concat") for x in (frames.with_window(size=4), whole))
    for found, expected in zip(*batches, strict=True):
        assert_same_arrays(found, expected)


@pytest.fixture(scope="module")
def path(space):
    return space.save(counting_source(30, cells=50))


@pytest.fixture(scope="module")
def frames(space, path):
    space.build(path, output={"layout": "frames", "shards": 2})
    return space.open()["train"]


@pytest.fixture(scope="module")
def whole(space, path):
    return space.train(path, output={"shards": 2})


def test_each_step_is_stored_once(frames):
    assert (len(frames), list(map(len, shard_bytes(frames)))) == (28, [15 * 50 * 4] * 2)


def test_with_window_replaces_the_whole_section(frames):
    def first_cells(split):
        return [[step[0] for step in window] for window in windows(split)]

    strided = frames.with_window(size="12h", stride=3, shift=20)
    assert first_cells(strided) == [[0, 3], [20, 23]]
    assert first_cells(strided.with_window({"size": 29})) == [[*range(29)], [*range(1, 30)]]
    assert first_cells(frames.with_window(size="all")) == [[*range(30)]]
    assert first_cells(frames.with_window(size=1, at=["2020-01-02T06"])) == [[5]]
    assert_same_split(pickle.loads(pickle.dumps(strided)), strided)


@pytest.mark.parametrize(
    ("window", "words"),
    [
        ({}, ["window.size", "required"]),
        ({"sise": 2}, ["window.sise", "size"]),
        ({"size": 0}, ["window.size"]),
        ({"size": 31}, ["window.size", "30"]),
        ({"size": 2, "stride": "5h"}, ["window.stride", "6h"]),
        ({"size": 2, "offset": 29}, ["no example"]),
        ({"parts": {"a": {"offsets": [0], "variables": ["t2"]}}}, ["window.parts.a", "t2m"]),
        (4, ["size=4"]),
    ],
)
def test_with_window_refuses_mistakes(frames, window, words):
    with refused(*words):
        frames.with_window(window)


def test_what_one_layout_cannot_do_is_refused(space, path, frames, whole):
    with refused("output.layout: frames"):
        whole.with_window(size=2)
    with refused("policy 'file'", "'data'"):
        frames.loader(4, policy="file")
    with refused("to_tf"):
        frames.tf_examples()
    with refused("selector", "output.layout: windows"):
        plan = draft(space.config(path, **FRAMES))
        selected(plan, shardmill.ShardSelector(0, 2))


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": False, "remainder": "keep"},
        {"seed": 3, "epochs": 2, "remainder": "pad"},
        {"worker_index": 1, "worker_count": 2, "replicas_per_worker": 2, "policy": "data"},
    ],
)
def test_every_reader_has_the_order_of_windows(frames, whole, options):
    expected = list(whole.loader(8, **options))
    tensors = ({key: x.numpy() for key, x in y.items()} for y in frames.to_torch(8, **options))
    in_tf = frames.to_tf(8, **options).as_numpy_iterator()
    for batches in (frames.loader(8, **options), tensors, in_tf):
        for found, wanted in zip(batches, expected, strict=True):
            assert_same_arrays({key: found[key] for key in wanted}, wanted)


def test_a_state_resumes_its_own_window_alone(frames):
    loader = frames.with_window(size=5).loader(4, epochs=2)
    expected, batches = list(loader), iter(loader)
    for _ in range(7):
        next(batches)
    state = json.loads(json.dumps(loader.state_dict()))
    resumed = frames.with_window({"size": 5}).loader(4, epochs=2)
    resumed.load_state_dict(state)
    for found, wanted in zip(resumed, expected[7:], strict=True):
        assert_same_arrays(found, wanted)
    with refused("split was"):
        frames.with_window(size=6).loader(4).load_state_dict(state)


def test_only_the_steps_used_are_read(workspace):
    split = workspace.train(counting_source(12, cells=2**13), **FRAMES)
    [content] = map(bytearray, shard_bytes(split))
    size = len(content) // 12
    for step in (0, 1, 6, 7, 8, 10, 11):
        content[step * size] ^= 1
    Path(split.files[0]).write_bytes(content)
    parts = {"in": {"offsets": [-2, -1, 0]}, "out": {"offsets": [0, 1, 5]}}
    assert split.with_window(parts=parts, at=[4])[0]["out/t2m"][:, 0].tolist() == [4, 5, 9]
    with pytest.raises(shardmill.DamagedDatasetError):
        split.with_window(parts=parts, at=[5])[0]


@pytest.fixture
def copy(space, frames, workspace) -> Path:
    return Path(shutil.copytree(space.output, workspace.output))


@pytest.mark.parametrize("kind", ["shard", "plan", "outline"])
def test_a_damaged_file_is_named(copy, kind):
    manifest = json.loads((copy / "versions/1.json").read_text())
    [segment] = manifest["splits"]["train"]["segments"]
    files = {"shard": segment["shards"][1], "plan": segment["plan"], "outline": manifest["outline"]}
    flip_a_byte(copy / (name := files[kind]["path"]))
    with pytest.raises(shardmill.DamagedDatasetError, match=name):
        list(shardmill.open_dataset(copy)["train"].with_window(size=2))
    assert [name in line for line in shardmill.verify(copy)] == [True]


def test_whole_frames_in_the_wrong_place_are_noticed(workspace):
    output = {"layout": "frames", "format": "array_record", "shards": 2}
    split = workspace.train(counting_source(30), output=output)
    for file, content in zip(split.files, shard_bytes(split)[::-1], strict=True):
        Path(file).write_bytes(content)
    with pytest.raises(shardmill.DamagedDatasetError, match="not where"):
        split[0]


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_huge_expansion_needs_a_layout_to_be_chosen(workspace):
    path = workspace.save(xr.Dataset(coords={"time": dates(6 * np.arange(3000))}))
    zarr.open_group(path, use_consolidated=False).create_array(
        "t2m", shape=(3000, 10**6), chunks=(1, 10**6), dtype="f4", dimension_names=["time", "x"]
    )
    zarr.consolidate_metadata(path)
    for act in (workspace.plan, workspace.build):
        with refused("output.layout", "`frames`", "12 GB", "`windows`", "14 times"):
            act(path, window={"size": 14})
    assert not list(workspace.output.glob("data/*"))
    assert workspace.plan(path, window={"size": 9}).bytes > 10**11
    chosen = workspace.plan(path, window={"size": 14}, output={"layout": "windows"})
    assert chosen.bytes == pytest.approx(2987 * 14 * 4e6, 0.001)


@pytest.mark.parametrize("consolidated", [False, True])
def test_a_zarr_stores_channels_come_in_the_order_of_their_names(workspace, consolidated):
    names = list("qzatumbvkc")
    source = xr.merge([counting_source(3).t2m.rename(x) + ord(x) for x in names])
    path = workspace.save(source, consolidated=consolidated)
    split = workspace.train(path, preprocess="stack_channels")
    assert split.schema["channels"].channels == tuple(sorted(names))
    assert split[0]["channels"][0].tolist() == sorted(map(ord, names))
