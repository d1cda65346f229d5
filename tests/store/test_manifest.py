"""Seeded: manifests that are cut short, or have one value changed."""

import json
import random
import shutil
from pathlib import Path

import pytest

import shardmill
from support.sources import counting_source
from support.stored import starts

FIRST = Path(__file__).parents[1] / "released/1"


def places(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*path, key))
    else:
        yield path


def changed(text, path, change):
    content = inner = json.loads(text)
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = change(inner[path[-1]])
    return json.dumps(content)


def another(value):
    return (
        not value if isinstance(value, bool | None) else value + ("x" if type(value) is str else 1)
    )


def assert_damaged(output, name):
    with pytest.raises(shardmill.DamagedDatasetError, match=name):
        shardmill.open_dataset(output)
    [problem] = shardmill.verify(output)
    assert name in problem


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_any_change_is_damage(workspace, layout):
    workspace.build(counting_source(8), statistics=True, output={"layout": layout, "shards": 2})
    text = (file := workspace.output / "versions/1.json").read_text()
    cuts = [text[:length] for length in random.Random(0).sample(range(len(text)), 30)]
    paths = [path for path in places(json.loads(text)) if path != ("format_version",)]
    for damaged in cuts + [changed(text, path, another) for path in paths]:
        file.write_text(damaged)
        assert_damaged(workspace.output, "1.json")
    file.write_text(changed(text, ["format_version"], lambda _: 1))
    assert_damaged(workspace.output, "1.json")
    file.write_text(json.dumps(json.loads(text), indent=4, sort_keys=True))
    assert starts(workspace.open()["train"]) == list(range(6))


@pytest.mark.parametrize(
    "path",
    [
        ("version",),
        ("splits", "train", "record_size"),
        ("splits", "train", "features", "t2m", "shape", 0),
        ("splits", "train", "features", "t2m", "shape", 1),
        ("splits", "train", "features", "t2m", "dtype"),
        ("splits", "train", "segments", 0, "examples"),
        ("splits", "train", "segments", 0, "shards", 0, "examples"),
    ],
)
def test_a_manifest_without_a_checksum_must_add_up(tmp_path, path):
    output = shutil.copytree(FIRST / "windows", tmp_path / "out")
    file = output / "versions/1.json"
    file.write_text(changed(file.read_text(), path, another))
    assert_damaged(output, "1.json")


@pytest.mark.parametrize("version", [None, 1])
def test_a_rollback_gets_past_a_damaged_manifest(workspace, version):
    path = workspace.save(counting_source(8))
    for size in (3, 4, 5):
        workspace.build(path, window={"size": size})
    for number in (2, 3):
        file = workspace.output / f"versions/{number}.json"
        file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(shardmill.DamagedDatasetError, match="rollback"):
        workspace.build(path)
    assert shardmill.rollback(workspace.output, version) == 4
    assert (len(workspace.open()["train"]), shardmill.verify(workspace.output)) == (6, [])
    assert [each.version for each in shardmill.versions(workspace.output)] == [1, 4]
    assert workspace.build(path).status == "unchanged"
    assert workspace.build(path, window={"size": 2}).version == 5
