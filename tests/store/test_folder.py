import json
import uuid

import pytest

import shardmill
from shardmill.store.folders import Folder, open_folder
from shardmill.store.manifest import FORMAT_VERSION, File, Ids, Manifest, Time
from support.errors import refused
from support.sources import counting_source


@pytest.fixture(params=["local", "remote"])
def folder(request, workspace):
    is_local = request.param == "local"
    folder = open_folder(workspace.output if is_local else f"memory://{uuid.uuid4().hex}")
    yield folder
    folder.remove("")


def begin(folder: Folder, build: str, version: int = 1) -> Manifest:
    """Writes a build's one file, and returns the manifest that it would commit."""
    folder.begin(build)
    return Manifest(
        version=version,
        build=build,
        created="2020-01-01T00:00:00+00:00",
        time=Time(dim="time", kind="position", units=None, calendar=None, step=1),
        series_dim=None,
        ids=Ids(origin=0, start_bits=32),
        splits={},
        static=folder.write(f"data/{build}/static.npz", build.encode()),
        steps_left_out={},
        warnings=[],
        config={},
        source_fingerprint="",
        libraries={},
        devices=[],
    )


def test_a_version_appears_only_with_its_commit(folder):
    manifest = begin(folder, "a")
    assert folder.versions() == []
    folder.commit(manifest)
    assert folder.manifest() == manifest


def test_a_commit_that_finds_its_own_manifest_has_succeeded(folder):
    manifest = begin(folder, "a")
    folder.commit(manifest)
    folder.commit(manifest.model_copy(update={"created": "later"}))
    assert (folder.versions(), folder.manifest()) == ([1], manifest)


def test_a_commit_that_finds_another_builds_manifest_fails(folder):
    first, second = begin(folder, "a"), begin(folder, "b")
    folder.commit(first)
    with refused("another build", "version 1"):
        folder.commit(second)
    assert folder.manifest() == first


def test_abandoning_a_build_spares_what_it_committed(folder):
    folder.commit(begin(folder, "a"))
    begin(folder, "b", 2)
    folder.abandon("a")
    folder.abandon("b")
    assert (folder.entries("data/a"), folder.entries("data/b")) == (["static.npz"], [])


def test_the_current_version_is_the_highest_number(folder):
    for version in (9, 10):
        folder.commit(begin(folder, f"b{version}", version))
    assert (folder.manifest().build, folder.manifest(9).build) == ("b10", "b9")


def test_a_reader_that_is_too_old_says_so_and_builds_nothing(folder, workspace):
    folder.begin("a")
    folder.write("versions/1.json", json.dumps({"min_reader_version": FORMAT_VERSION + 1}).encode())
    with refused("too old", "Upgrade"):
        shardmill.open_dataset(folder.location)
    with refused("too old"):
        workspace.build(counting_source(5), output={"path": folder.location})
    assert folder.entries("data") in ([], ["a"])


def test_a_later_format_is_read_if_it_allows_this_reader(folder):
    later = begin(folder, "a").model_dump() | {"format_version": FORMAT_VERSION + 1, "new": 1}
    folder.write("versions/1.json", json.dumps(later).encode())
    assert shardmill.open_dataset(folder.location).version == 1


@pytest.mark.parametrize("text", [b"", b"[]", b'{"min_reader_version": 1}'])
def test_a_broken_manifest_is_damage(text):
    with pytest.raises(shardmill.DamagedDatasetError, match="versions/1"):
        Manifest.parse(text, "versions/1.json")


@pytest.mark.parametrize("path", ["../x", "/x", "memory://x"])
def test_a_manifest_names_no_file_outside_its_folder(path):
    with pytest.raises(ValueError, match="inside"):
        File(path=path, size=0, crc32c=0)
