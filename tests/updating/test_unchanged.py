"""When a build has nothing to do, and which changes of the config give it something."""

import importlib
import json
import os
import sys

import pytest

import shardmill
from shardmill.sources import reads
from support.errors import refused
from support.processes import run_script
from support.sources import counting_source
from support.stored import snapshot, starts, windows
from support.updates import array, rebuilt, train
from support.workspace import Workspace


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A workspace, its source and the sections of its config. No test may add a version."""
    space = Workspace(tmp_path_factory.mktemp("w"))
    path = space.save(counting_source(30, cells=2), chunks={"time": 10})
    sections = {"missing": "drop", "preprocess": "normalize"}
    assert space.build(path, **sections).status == "built"
    return space, path, sections


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"execution": {"block_size": 100, "transport": "staged", "threads": 1}},
        {"beam": {"runner": "DirectRunner"}},
        {"output": {"keep": 3, "layout": "windows"}},
    ],
)
def test_settings_that_decide_no_byte_write_nothing(built, more):
    space, path, sections = built
    before = snapshot(space.output)
    result = space.build(path, **sections, **more)
    assert (result.status, result.version, result.examples) == ("unchanged", 1, {"train": 28})
    assert snapshot(space.output) == before


def test_only_a_chunk_that_was_written_again_is_read(built, monkeypatch):
    space, path, sections = built
    rows, read = set(), reads._read

    def watched(member, name, box):
        rows.update(range(box["time"].start, box["time"].stop) if box else ())
        return read(member, name, box)

    monkeypatch.setattr(reads, "_read", watched)
    before = snapshot(space.output)
    assert (space.build(path, **sections).status, rows) == ("unchanged", set())
    array(path)[10:20] = array(path)[10:20]
    assert (space.build(path, **sections).status, rows) == ("unchanged", set(range(10, 20)))
    assert snapshot(space.output) == before


def test_an_unchanged_run_imports_neither_tensorflow_nor_beam(built):
    space, path, sections = built
    script = """
        from click.testing import CliRunner
        from shardmill.pipelines.cli import main

        done = CliRunner().invoke(main, ["build", given, "--json"])
        answer = done.exit_code, done.stdout, [*{"tensorflow", "apache_beam"} & {*sys.modules}]
    """
    code, printed, loaded = run_script(script, space.config_file(path, **sections), cwd=space.root)
    assert (code, json.loads(printed)["status"], loaded) == (0, "unchanged", [])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("window", {"window": {"size": 4}}),
        ("shuffle", {"shuffle": {"seed": 1}}),
        ("missing", {"missing": "keep"}),
        ("preprocess", {"preprocess": "log1p"}),
        ("output.shards", {"output": {"shards": 2}}),
        ("source.select", {"source": {"select": {"cell": [0]}}}),
    ],
)
def test_a_setting_that_decides_bytes_is_named_as_the_reason(built, name, change):
    space, path, sections = built
    plan = space.plan(path, **sections | change)
    assert (plan.status, plan.reasons) == ("built", [f"these have changed: {name}"])


def test_another_source_is_built_anew(built):
    space, _, sections = built
    plan = space.plan(counting_source(30, cells=2), **sections)
    assert (plan.status, plan.reasons) == ("built", ["these have changed: source.path"])


def test_touched_or_rewritten_files_are_no_change(workspace):
    path = workspace.save(counting_source(5), "a.nc")
    workspace.build(path)
    os.utime(path, (1, 1))
    assert workspace.build(path).status == "unchanged"
    workspace.save(counting_source(5), "a.nc", engine="scipy")
    assert workspace.build(path).status == "unchanged"


def test_a_changed_lookup_table_counts(workspace):
    table = workspace.root / "sky.txt"
    table.write_text("sun\nrain\n")
    source = counting_source(3).assign(sky=("time", ["sun", "rain", "sun"]))
    config = workspace.config(source, preprocess=f"lookup('{table}', key='sky')")
    rebuilt(config, "built")
    table.write_text("rain\nsun\n")
    rebuilt(config, "built", "sky.txt")
    assert windows(train(config), "sky") == [[1, 0, 1]]


@pytest.fixture
def module(workspace, monkeypatch):
    monkeypatch.syspath_prepend(workspace.root)
    yield workspace.root / "scheduled_code.py"
    sys.modules.pop("scheduled_code", None)


def test_a_changed_prepare_module_counts_once_it_is_loaded(workspace, module):
    module.write_text("def shift(data):\n    return data + 1\n")
    config = workspace.config(counting_source(4), source={"prepare": "scheduled_code:shift"})
    rebuilt(config, "built")
    module.write_text("def shift(data):\n    return data + 100\n")
    with refused("scheduled_code.py", "reload"):
        shardmill.build(config)
    importlib.reload(sys.modules["scheduled_code"])
    rebuilt(config, "built", "the module scheduled_code")
    assert starts(train(config)) == [100, 101]


def test_a_changed_imported_module_counts(workspace, module):
    module.write_text("LIMIT = 1\n")
    config = workspace.config(counting_source(4), imports="scheduled_code")
    rebuilt(config, "built")
    module.write_text("LIMIT = 100\n")
    del sys.modules["scheduled_code"]
    assert shardmill.plan(config).reasons == ["these have changed: the module scheduled_code"]


def test_changed_borrowed_statistics_count(workspace):
    lender = {"statistics": True, "output": {"path": str(workspace.root / "lender")}}
    workspace.build(counting_source(3), **lender)
    statistics = {"from": lender["output"]["path"]}
    config = workspace.config(counting_source(3), statistics=statistics, missing={"fill": "mean"})
    rebuilt(config, "built")
    workspace.build(counting_source(5), **lender)
    rebuilt(config, "built", "the borrowed statistics")
    assert workspace.open().statistics["t2m"]["mean"] == 2
