"""With `frames`, the reader runs the ops that do not suit a single step."""

import json

import numpy as np
import pytest
import xarray as xr

import shardmill
from support.errors import refused
from support.layouts import assert_same_examples, field, in_both
from support.processes import run_script
from support.sources import counting_source
from support.stored import in_time_order, shard_bytes, windows
from support.trajectories import particles, write_hdf5

FRAMES = {"output": {"layout": "frames"}}
GRID = field("a", 6, lat=range(5), lon=range(7)) + 1
GRID = GRID.assign(b=GRID.a**2 % 17 + 1, height=GRID.a[0].drop_vars("time"))
PARTS = {"inputs": {"offsets": [-1, 0]}, "targets": {"offsets": [1], "variables": ["b", "a"]}}
PADDED = {"size": {"lat": 4, "lon": 4}, "edge": "pad"}


@pytest.mark.parametrize(
    ("ops", "sections"),
    [
        ("normalize | difference(scale=True) | stack_channels", {"window": {"parts": PARTS}}),
        ("stack_channels", {"window": {"parts": PARTS}}),
        ("clip(0, 9, key='inputs/a')", {"window": {"parts": PARTS}}),
        ("choice(2, key=['a', 'b'])", {"window": {"size": 4}, "shuffle": {"seed": 5}}),
        ("coarsen(lat=5) | normalize | difference", {}),
        ("value_range | log1p | difference", {"patches": PADDED}),  # which would refuse a zero
    ],
)
def test_both_layouts_give_the_same(workspace, ops, sections):
    datasets = in_both(workspace, GRID, 1e-5, preprocess=ops, **sections)
    whole, frames = (dataset["train"] for dataset in datasets)
    assert frames.schema == whole.schema
    assert [x["_id"] for x in frames] == [x["_id"] for x in whole]
    assert_same_examples(frames.with_keys("*"), whole, 1e-5)
    if "normalize" in ops:
        assert_same_examples(*([x.denormalize(x[0])] for x in (frames, whole)), 1e-4)
    assert shardmill.verify(frames._view.reader.version.folder.location, source=3) == []


def test_trajectories_with_their_history(workspace):
    runs = [particles(n, steps, 3 + n, context=1) for n, steps in enumerate([5, 7])]
    path = write_hdf5(workspace.root / "runs.h5", runs)
    ops = "split_targets | context_history | nodes_first"
    sections = {"source": {"trajectories": True}, "preprocess": ops}
    assert_same_examples(*(workspace.train(path, **sections, **x) for x in (FRAMES, {})))


def test_graph_dataset_reads_after_the_ops(workspace):
    run = particles(steps=5)
    path = write_hdf5(workspace.root / "runs.h5", [run, particles(1, 5, 3)])
    ops = "difference(key='position')"
    workspace.build(path, source={"trajectories": True}, preprocess=ops, **FRAMES)
    features, target = next(shardmill.GraphDataset(mode="one_step", data_path=workspace.output))
    assert features["position"].tolist() == target.tolist() == [[[1, 1]]] * 4


def test_each_step_is_stored_once_and_the_dataset_grows(workspace):
    source, files = counting_source(8) ** 2, workspace.root / "*.nc"
    config = FRAMES | {"preprocess": "cast('float16') | difference"}
    for name, steps in {"a.nc": slice(5), "b.nc": slice(5, 8)}.items():
        workspace.save(source.isel(time=steps), name)
        result = workspace.build(files, **config)
    assert result.status == "updated"
    split, plan = workspace.open()["train"], workspace.plan(files, **config)
    assert windows(split) == [[2 * n + 1, 2 * n + 3] for n in range(6)]
    assert windows(split.with_window(size=8)) == [[1, 3, 5, 7, 9, 11, 13]]
    assert windows(split.with_ops("difference")) == [[2]] * 6
    assert plan.status == "unchanged"
    assert plan.bytes == plan.layouts.frames == sum(map(len, shard_bytes(split))) == 8 * 4
    manifest = json.loads((workspace.output / "versions/2.json").read_text())
    assert manifest["min_reader_version"] == 2


def test_lookup_needs_its_file_only_for_the_build(workspace):
    source = counting_source(3, members=2).assign(kind=("member", ["b", "a"]))
    (names := workspace.root / "names.txt").write_text("a\nb\n")
    config = FRAMES | {"preprocess": f"lookup('{names}', key='kind') | difference"}
    with refused("`kind` is text", "with_ops"):
        workspace.plan(counting_source(3).assign(kind=xr.Variable("time", list("aba"))), **config)
    split = workspace.train(source, source={"series_dims": "member"}, **config)
    names.unlink()
    assert [x["kind"] for x in in_time_order(split)] == [1, 0]


MODULE = """
import shardmill

@shardmill.register_op
def backwards():
    return lambda example: {**example, "t2m": example["t2m"][::-1]}
"""
READER = """
import shardmill
from shardmill.assist.reporting.page import write_report

split = shardmill.open_dataset("out")["train"]
try:
    split[0]
except shardmill.ShardmillError as error:
    message = str(error)
write_report("out", "report.html")
was_imported = "reversing_ops" in sys.modules
import reversing_ops
answer = message, was_imported, split[0]["t2m"].tolist()
"""


def test_a_users_op_needs_the_user_to_import_it(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    (workspace.root / "reversing_ops.py").write_text(MODULE)
    workspace.build(counting_source(3), preprocess="backwards", imports=["reversing_ops"], **FRAMES)
    message, was_imported, values = run_script(READER, None, cwd=workspace.root)
    assert "`import reversing_ops`" in message
    assert not was_imported
    np.testing.assert_array_equal(values, [2, 1, 0])
    assert "before the ops</b>" in (workspace.root / "report.html").read_text()
