"""Builds on real Dask clusters, in a network of their own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import shardmill
from support.errors import refused
from support.parcels import TWO_LEVELS, large_source, logged_parcels
from support.processes import COMMAND, TIMEOUT, needs_proc, on_loopback_only, run_script
from support.sources import counting_source, with_nan
from support.stored import shard_bytes
from support.workspace import Workspace

SECTIONS = {
    "preprocess": "normalize",
    "missing": "drop",
    "execution": {"block_size": "200kB", "threads": 1},
}
WINDOW, STEP_BYTES, STEPS = 100, 40_000, 249  # one block of 10 MB, and 600 MB of examples


def dataset_at(path):
    return shardmill.open_dataset(str(path))["train"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """What one cluster of two processes did with several builds."""
    workspace = Workspace(tmp_path_factory.mktemp("dask"))
    source = workspace.save(with_nan(counting_source(60, cells=4000), time=30, cell=7))
    large = workspace.save(large_source(), chunks={"time": 50})

    def config(name, data=source, **sections):
        output = {"path": name, "shards": 3}  # relative, and the workers are in another folder
        return workspace.config(data, output=output, **(SECTIONS | sections))

    configs = {
        "whole": config("whole"),
        "mistake": config("mistake", missing="fail"),
        "no_gpu": config("no_gpu", missing="keep", preprocess="", execution={"device": "gpu"}),
        "large": config(
            "large",
            counting_source(STEPS, cells=STEP_BYTES // 4),
            window={"size": WINDOW},
            missing="keep",
            preprocess="",
            execution={"threads": 1},
        ),
        "killed": config("killed"),
        "levels": config("levels", large, missing="keep", preprocess="", **TWO_LEVELS),
    }
    configs["levels"]["output"]["shards"] = 20
    planned = shardmill.plan(configs["levels"]).shuffle
    configs["large"]["output"]["compression"] = "zstd"
    script = f"""
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        from support.dask_jobs import run_builds
        answer = run_builds(given)
    """
    answer = run_script(script, configs, cwd=workspace.root, prefix=on_loopback_only())
    expected = workspace.shards(source, output={"shards": 3}, **SECTIONS)
    in_one_level = workspace.shards(large, window=TWO_LEVELS["window"], output={"shards": 20})
    return answer | {
        "root": workspace.root,
        "expected": expected,
        "levels": (planned, in_one_level),
    }


@pytest.mark.slow
def test_two_workers_share_the_work_and_write_the_bytes_of_a_local_build(cluster):
    built = dataset_at(cluster["root"] / "whole")
    assert (len(built), shard_bytes(built)) == (58 - 3, cluster["expected"])
    assert sorted(cluster["whole"]["cutters"]) == sorted(cluster["pids"])


@pytest.mark.slow
def test_the_plan_counts_the_parcels_of_two_levels(cluster):
    planned, expected = cluster["levels"]
    sent = logged_parcels(cluster["root"] / "parcels-of-levels")
    assert shard_bytes(dataset_at(cluster["root"] / "levels")) == expected
    assert planned.levels == sent["height"].max() + 1 == 2
    assert planned.parcels == pytest.approx(len(sent), rel=0.1)
    assert planned.bytes == pytest.approx(sent["bytes"].sum(), rel=0.01)


@pytest.mark.slow
def test_a_build_leaves_no_client_and_no_threads_on_the_cluster(cluster):
    assert (cluster["whole"]["clients"], cluster["whole"]["threads"]) == ([], [])


@pytest.mark.slow
def test_a_worker_killed_while_it_cuts_changes_nothing(cluster):
    killed = cluster["killed"]
    assert killed["victim"] in set(cluster["pids"]) - set(killed["pids"])
    assert shard_bytes(dataset_at(cluster["root"] / "killed")) == cluster["expected"]
    assert shardmill.verify(str(cluster["root"] / "killed")) == []


@pytest.mark.slow
@pytest.mark.parametrize(("build", "word"), [("mistake", "t2m"), ("no_gpu", "execution.device")])
def test_a_mistake_found_on_a_worker_exits_2_without_a_traceback(cluster, build, word):
    done = cluster[build]
    assert done["code"] == 2
    start, line = done["stderr"].splitlines()
    assert start == "Starting Beam"
    assert line.startswith("error: ")
    assert word in line
    assert "[shardmill:" not in line


@pytest.mark.slow
@needs_proc
def test_a_worker_does_not_hold_all_the_windows_of_a_block(cluster):
    assert len(dataset_at(cluster["root"] / "large")) == STEPS - WINDOW + 1
    assert cluster["large"]["growth"] < (STEPS - WINDOW + 1) * WINDOW * STEP_BYTES / 2


def run_isolated(*arguments):
    command = [*on_loopback_only(), *COMMAND, "build", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


@pytest.mark.slow
def test_without_an_address_a_cluster_starts_and_adds_no_noise(workspace):
    source = workspace.save(counting_source(20))
    done = run_isolated(workspace.config_file(source, beam={"runner": "DaskRunner"}), "--json")
    assert (done.returncode, done.stderr) == (0, "Starting Beam\n")
    assert json.loads(done.stdout)["examples"] == {"train": 18}
    assert shard_bytes(workspace.open()["train"]) == workspace.shards(source)


@pytest.mark.slow
def test_a_scheduler_that_does_not_answer_is_named(cluster):
    done = cluster["unanswered"]
    assert done["code"] == 2
    assert "no Dask scheduler answers at tcp://127.0.0.1:1" in done["stderr"]


@pytest.mark.parametrize("flag", ["--runner=DaskRunner", "--dask_npartitions=2"])
def test_without_distributed_the_extra_is_named(workspace, monkeypatch, flag):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with refused("distributed", "shardmill[dask]"):
        shardmill.build(workspace.config(counting_source(5)), [flag])
