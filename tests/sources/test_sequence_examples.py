"""TFRecord files of `tf.train.SequenceExample`, written by TensorFlow."""

from pathlib import Path

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem

from shardmill.sources.reads import read_box
from support.errors import refused
from support.trajectories import (
    arrays_of,
    assert_holds,
    joined,
    opened,
    particles,
    write_sequence_examples,
)


@pytest.fixture
def path(workspace) -> Path:
    return workspace.root / "train.tfrecord"


@pytest.fixture
def fetched(monkeypatch) -> list[int]:
    """The size of each read from a local file."""
    sizes, cat_file = [], LocalFileSystem.cat_file

    def counted(*args, **kwargs):
        sizes.append(len(content := cat_file(*args, **kwargs)))
        return content

    monkeypatch.setattr(LocalFileSystem, "cat_file", counted)
    return sizes


def flip(path: Path, at: int) -> None:
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("context", [0, 2])
@pytest.mark.parametrize("edges", [(None, None, None), (5, 0, 40)])
def test_each_record_is_a_trajectory(path, dtype, context, edges):
    runs = [
        particles(number, steps, nodes, dim=3, edges=count, context=context, dtype=dtype)
        for number, steps, nodes, count in zip(range(3), (6, 1, 9), (4, 1, 700), edges, strict=True)
    ]
    runs[1]["key"], runs[2]["key"] = np.int64(300), np.int64(-2)
    found, warnings = opened(write_sequence_examples(path, runs))
    assert [each.name for each in found] == [f"train.tfrecord[{number}]" for number in range(3)]
    assert_holds(found, [{"key": np.int64(0)} | run for run in runs])
    assert warnings == []


def test_steps_and_nodes_can_be_selected(path):
    run, select = particles(), {"time": [1, 2, 6], "node": [3, 0]}
    [found], _ = opened(write_sequence_examples(path, [run]), select=select)
    expected = run["position"][[1, 2, 6]][:, [3, 0]]
    np.testing.assert_array_equal(arrays_of(found)["position"], expected)


def test_context_needs_the_metadata(path):
    [found], _ = opened(write_sequence_examples(path, [particles(context=2)], context_mean=None))
    assert "step_context" not in found.variables


def test_a_record_without_a_step_is_left_out(path):
    found, [warning] = opened(write_sequence_examples(path, [particles(), particles(steps=0)]))
    assert len(found) == 1
    assert "train.tfrecord[1]" in warning


def test_positions_are_read_only_when_wanted_and_then_once(path, fetched):
    write_sequence_examples(path, [particles(steps=200, nodes=500, edges=9, context=1)] * 2)
    record = path.stat().st_size / 2
    source = opened(path)[0][1]
    assert source.cells("step_context", {}).values.shape == (200, 1)
    assert 0 < sum(fetched) < record / 10
    for start in (0, 50, 100):
        read_box(source, {"time": slice(start, start + 50)})
    assert record < sum(fetched) < record * 1.2


def test_no_damaged_byte_goes_unnoticed(path):
    runs = [particles(steps=2, nodes=2, dim=1, edges=1, context=1)] * 2
    size = Path(write_sequence_examples(path, runs)).stat().st_size
    for at in range(size // 2, size):
        flip(path, at)
        with refused("train.tfrecord[1]"):
            arrays_of(opened(path)[0][1])
        flip(path, at)


@pytest.mark.parametrize("kept", [5, 40, -1])
def test_a_cut_record_is_named(path, kept):
    content = Path(write_sequence_examples(path, [particles()])).read_bytes()
    path.write_bytes(content + content[:kept])
    with refused("train.tfrecord[1]", "cut short"):
        opened(path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"senders": np.array([0, 4])}, "edge 1 has node 4"),
        ({"senders": np.array([0])}, "1 `senders` and 2 `receivers`"),
        ({"step_context": np.zeros((7, 1))}, "8 steps of `position` and 7"),
        ({"position": [np.zeros((4, 2)), np.zeros((3, 2))]}, "differ in size"),
    ],
)
def test_a_record_at_odds_with_itself_is_named(path, change, words):
    run = particles(edges=2, context=1)
    with refused("train.tfrecord[1]", words):
        opened(write_sequence_examples(path, [run, run | change]))


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        (None, "no metadata.json"),
        ("{", "no JSON"),
        ("{}", "`dim`"),
        ('{"dim": 3}', "neither float32 nor float64"),
        ('{"dim": 2, "context_mean": [0]}', "has no `step_context`"),
    ],
)
def test_wrong_metadata_is_an_error(path, metadata, words):
    write_sequence_examples(path, [particles()])
    path.with_name("metadata.json").unlink()
    if metadata:
        path.with_name("metadata.json").write_text(metadata)
    with refused("metadata.json", words):
        opened(path)


def test_a_tfrecord_file_needs_trajectories(path):
    with refused("train.tfrecord", "source.trajectories: true"):
        joined(path=[write_sequence_examples(path, [particles()])])
