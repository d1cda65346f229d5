"""Whatever happens to a build, the last version stays whole and nothing foreign is touched."""

from pathlib import Path

import pytest

from support.errors import refused
from support.processes import on_a_small_disk, run_script
from support.sources import counting_source
from support.stored import snapshot

FIRST_VERSION = [[0, 1, 2], [1, 2, 3]]


def with_a_damaged_chunk(workspace, cells=2) -> str:
    source = counting_source(40, cells=cells)
    path = workspace.save(source, "damaged.zarr", chunks={"time": 5}, zarr_format=2)
    Path(path, "t2m", "6.0").write_bytes(b"not a chunk")
    return path


@pytest.mark.parametrize(
    ("transport", "cells"), [("inline", 2), ("staged", 2), ("auto", 2), ("auto", 3000)]
)
def test_a_failed_build_leaves_the_folder_as_it_was(workspace, transport, cells):
    workspace.build(counting_source(4))
    before = snapshot(workspace.output)
    execution = {"transport": transport, "block_size": 4 * cells * 10}
    with refused("damaged.zarr"):
        workspace.build(with_a_damaged_chunk(workspace, cells), execution=execution)
    assert snapshot(workspace.output) == before


def test_a_failed_first_build_leaves_no_dataset_and_can_be_tried_again(workspace):
    with refused("damaged.zarr"):
        workspace.build(with_a_damaged_chunk(workspace))
    with refused():
        workspace.open()
    assert workspace.build(counting_source(4)).version == 1


@pytest.mark.parametrize("name", ["thesis.txt", "data/results.csv", "versions/1.json"])
def test_a_folder_with_foreign_files_is_refused_and_left_alone(workspace, name):
    file = workspace.output / name
    file.parent.mkdir(parents=True)
    file.write_text("years of work")
    before = snapshot(workspace.output)
    with refused(str(workspace.output)):
        workspace.build(counting_source(4))
    assert snapshot(workspace.output) == before


def test_the_source_cannot_be_the_output(workspace):
    path = workspace.save(counting_source(4))
    before = snapshot(path)
    with refused(path):
        workspace.build(path, output={"path": path})
    assert snapshot(path) == before


@pytest.mark.parametrize("inside", ["", "shards"])
def test_a_file_in_the_way_of_the_output_is_an_error(workspace, inside):
    workspace.output.write_text("years of work")
    with refused(str(workspace.output)):
        workspace.build(counting_source(4), output={"path": str(workspace.output / inside)})
    assert workspace.output.read_text() == "years of work"


def test_an_empty_folder_is_accepted(workspace):
    workspace.output.mkdir()
    assert workspace.build(counting_source(4)).version == 1


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_loses_nothing(workspace):
    disk = workspace.root / "disk"
    disk.mkdir()
    output = {"path": str(disk / "out")}
    small_records = workspace.save(counting_source(2000, cells=500))
    large_records = workspace.save(counting_source(100, cells=10_000))
    configs = {
        "fits": workspace.config(counting_source(4), output=output),
        "too_large": [
            workspace.config(large_records, output=output),
            workspace.config(small_records, output=output),
            workspace.config(small_records, output=output, execution={"transport": "inline"}),
        ],
    }
    script = """
        import shardmill

        path = shardmill.build(given["fits"]).path
        errors = []
        for config in given["too_large"]:
            try:
                shardmill.build(config)
            except shardmill.ShardmillError as error:
                errors.append(str(error))
        answer = {
            "errors": errors,
            "problems": shardmill.verify(path),
            "windows": sorted(e["t2m"].tolist() for e in shardmill.open_dataset(path)["train"]),
            "next_version": shardmill.build(given["fits"], full=True).version,
        }
    """

    answer = run_script(script, configs, cwd=workspace.root, prefix=on_a_small_disk(disk, "2m"))

    errors = answer.pop("errors")
    assert len(errors) == 3
    assert all(str(disk) in error and ("space" in error or "full" in error) for error in errors)
    assert answer == {"problems": [], "windows": FIRST_VERSION, "next_version": 2}
