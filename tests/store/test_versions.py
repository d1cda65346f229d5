"""The lock, `versions`, `rollback`, `prune` and `output.keep`."""

import datetime
import json
import os
import shutil
import subprocess
import sys
from functools import partialmethod
from pathlib import Path

import apache_beam as beam
import pytest
from click.testing import CliRunner

import shardmill
from shardmill.pipelines.cli import main
from shardmill.pipelines.options import make_pipeline, read_options
from shardmill.store import build_ids
from shardmill.store.folders import LocalFolder, open_folder
from shardmill.store.folders.object_store import ObjectStoreFolder
from support.chains import finish, read
from support.errors import refused
from support.sources import counting_source
from support.stored import leftovers, listed_files, snapshot, starts
from support.workspace import Workspace

AT_ONCE = datetime.timedelta(0)
STARTS = {1: list(range(6)), 2: list(range(10)), 3: list(range(3))}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def build_three(workspace, **output):
    """Version 2 adds to version 1, and version 3 shares nothing with them."""
    source = counting_source(12)
    path = workspace.save(source.isel(time=slice(8)), consolidated=False)
    workspace.build(path, output=output)
    source.isel(time=slice(8, None)).to_zarr(path, append_dim="time", consolidated=False)
    workspace.build(path, output=output)
    workspace.build(counting_source(5), output=output)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("w"))
    build_three(workspace)
    return workspace.output


@pytest.fixture
def out(workspace, original) -> Path:
    return shutil.copytree(original, workspace.output)


def starts_by_version(path) -> dict[int, list]:
    numbers = [each.version for each in shardmill.versions(path)]
    assert [shardmill.verify(path, number) for number in numbers] == [[]] * len(numbers)
    return {x: starts(shardmill.open_dataset(path, x)["train"]) for x in numbers}


def files_of(out, version) -> set[str]:
    return listed_files((out / f"versions/{version}.json").read_bytes())


def size_of(out, names) -> int:
    return sum((out / name).stat().st_size for name in names)


def once_before(monkeypatch, method, action, applies=lambda *_: True):
    """Does something else first, the first time that a folder's method is called."""
    waiting = [action]

    def interposed(self, real, *arguments):
        if waiting and applies(*arguments):
            waiting.pop()()
        return real(self, *arguments)

    for kind in (LocalFolder, ObjectStoreFolder):
        monkeypatch.setattr(kind, method, partialmethod(interposed, getattr(kind, method)))


def test_versions_lists_what_each_has_and_adds(out):
    facts = json.loads(command("versions", out, "--json").stdout)
    assert facts["current"] == 3
    assert [(x["version"], x["status"], x["examples"]["train"]) for x in facts["versions"]] == [
        (1, "built", 6),
        (2, "updated", 10),
        (3, "built", 3),
    ]
    assert facts["versions"][1]["bytes"] == size_of(out, files_of(out, 2))
    assert facts["versions"][1]["new_bytes"] == size_of(out, files_of(out, 2) - files_of(out, 1))
    lines = command("versions", out).stdout.splitlines()
    assert [line.split()[0] for line in lines if "(current)" in line] == ["3"]


def test_a_rollback_adds_a_manifest_and_nothing_else(out):
    before = snapshot(out)
    assert json.loads(command("rollback", out, "--json").stdout)["version"] == 4
    assert command("rollback", out, 1).exit_code == 0
    assert starts_by_version(out) == STARTS | {4: STARTS[2], 5: STARTS[1]}
    added = dict(snapshot(out).items() - before.items())
    assert added.keys() == {"versions/4.json", "versions/5.json"}
    assert leftovers(out) == set()
    assert shardmill.versions(out)[-1].status == "rolled_back"


def test_a_rollback_needs_an_earlier_version_with_all_its_files(out):
    (out / (lost := min(files_of(out, 1)))).unlink()
    before = snapshot(out)
    for version, words in {3: "current", 7: "no version 7", 0: "no version 0", 1: lost}.items():
        result = command("rollback", out, version)
        assert result.exit_code == 2
        assert words in result.stderr
    assert snapshot(out) == before
    shardmill.prune(out, 1)
    with refused("the only one"):
        shardmill.rollback(out)


@pytest.mark.parametrize("name", ["versions", "rollback", "prune"])
def test_a_folder_that_is_no_dataset_is_refused_and_left_alone(workspace, name):
    (workspace.output / "data").mkdir(parents=True)
    for path in (workspace.output, workspace.root / "absent"):
        result = command(name, path)
        assert result.exit_code == 2
        assert "holds no shardmill dataset" in result.stderr
    assert [each.name for each in workspace.root.rglob("*")] == ["out", "data"]


def test_prune_deletes_what_its_dry_run_names_and_no_file_of_a_kept_version(out):
    before, doomed = snapshot(out), files_of(out, 1) - files_of(out, 2)
    expected = {"versions": [1], "files": sorted(doomed), "bytes": size_of(out, doomed)}
    dry = command("prune", out, "--keep=2", "--dry-run", "--json")
    assert json.loads(dry.stdout) == {"dry_run": True, **expected}
    assert "would delete 1 version" in command("prune", out, "--keep=2", "--dry-run").stdout
    assert command("prune", out).exit_code == 0
    assert snapshot(out) == before
    assert json.loads(command("prune", out, "--keep=2", "--json").stdout) == {
        "dry_run": False,
        **expected,
    }
    assert before.keys() - snapshot(out).keys() == {"versions/1.json", *doomed}
    assert starts_by_version(out) == {2: STARTS[2], 3: STARTS[3]}


def test_prune_keeps_the_old_files_that_a_rollback_uses(out):
    shardmill.rollback(out, 2)
    assert shardmill.prune(out, 1).versions == [1, 2, 3]
    assert starts_by_version(out) == {4: STARTS[2]}
    assert leftovers(out) == set()


@pytest.mark.parametrize("flag", ["--keep=0", "--grace=soon", "--grace=-1h", "--grace=1 month"])
def test_prune_refuses_a_bad_flag(out, flag):
    result = command("prune", out, flag)
    assert result.exit_code == 2
    assert flag.partition("=")[0] in result.stderr


def test_files_that_shardmill_did_not_write_stay(out):
    shard = min(name for name in files_of(out, 1) if name.endswith(".tfrecord"))
    foreign = ["notes.txt", "data/mine/a.tfrecord", "scratch/mine", "versions/old", f"{shard}.idx"]
    for name in foreign:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text("years of work")
    shardmill.prune(out, 1, grace=AT_ONCE)
    assert snapshot(out).keys() == {*foreign, *files_of(out, 3), "versions/3.json", "shardmill.txt"}


def test_a_folder_of_shards_that_was_moved_and_linked_stays(workspace, out):
    folder = (out / min(files_of(out, 3))).parent
    folder.symlink_to(folder.rename(workspace.root / "other disk"))
    shardmill.prune(out, 1, grace=AT_ONCE)
    assert starts_by_version(out) == {3: STARTS[3]}


@pytest.mark.parametrize("version", [1, 3])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("{", "", "not a whole manifest"),
        ('2,\n "min_reader_version": 1', '9,\n "min_reader_version": 9', "too old"),
    ],
)
def test_prune_refuses_if_it_cannot_read_every_manifest(out, version, old, new, words):
    manifest = out / f"versions/{version}.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    before = snapshot(out)
    with refused(str(manifest), words):
        shardmill.prune(out, 1, grace=AT_ONCE)
    assert snapshot(out) == before


def test_a_damaged_old_manifest_stops_no_build(workspace, out, caplog):
    (out / "versions/1.json").write_text("")
    (out / "scratch" / build_ids.new_build_id(is_locked=True)).mkdir()
    before = snapshot(out)
    assert workspace.build(counting_source(4), output={"keep": 1}).version == 4
    assert "versions/1.json" in caplog.text
    assert before.items() <= snapshot(out).items()


def test_output_keep_is_applied_by_each_commit_and_is_the_default_of_prune(workspace):
    build_three(workspace, keep=2)
    assert starts_by_version(workspace.output) == {2: STARTS[2], 3: STARTS[3]}
    assert leftovers(workspace.output) == set()
    shardmill.rollback(workspace.output)
    assert shardmill.prune(workspace.output).versions == [2]


def test_a_rollback_does_not_bring_back_an_earlier_keep(workspace):
    workspace.build(counting_source(4), output={"keep": 1})
    workspace.build(counting_source(5))
    shardmill.rollback(workspace.output)
    assert shardmill.prune(workspace.output).versions == []


def test_an_open_reader_stays_on_its_version(workspace, out):
    reader = shardmill.open_dataset(out)
    workspace.build(counting_source(20))
    shardmill.rollback(out, 1)
    shardmill.prune(out, 3)
    assert (reader.version, starts(reader["train"])) == (3, STARTS[3])
    late = shardmill.open_dataset(out, 3)["train"]
    shardmill.prune(out, 1)
    with pytest.raises(shardmill.DamagedDatasetError, match="absent"):
        late[0]


def test_a_running_build_keeps_other_writers_out_and_lets_readers_in(workspace, monkeypatch, out):
    config, results = workspace.config_file(counting_source(4)), []
    others = [("build", config), ("prune", out), ("rollback", out), ("verify", out)]
    once_before(monkeypatch, "commit", lambda: results.extend(command(*x) for x in others))
    assert shardmill.build(config).version == 4
    assert [result.exit_code for result in results] == [2, 2, 2, 0]
    assert all("holds the lock" in result.stderr for result in results[:3])


def test_a_first_build_holds_the_lock_too(workspace, monkeypatch):
    config, results = workspace.config_file(counting_source(4)), []
    once_before(monkeypatch, "commit", lambda: results.append(command("build", config)))
    assert shardmill.build(config).version == 1
    assert "holds the lock" in results[0].stderr


_HOLDER = """
import sys
from shardmill.store.folders import open_folder

with open_folder(sys.argv[1]).locked():
    print("held", flush=True)
    sys.stdin.read()
"""


def test_the_lock_dies_with_its_process(out):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _HOLDER, out], **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        with refused("holds the lock"):
            shardmill.rollback(out)
        holder.kill()
    assert shardmill.rollback(out) == 4


def _tidying(chunk, config):
    assert shardmill.build(config).status == "unchanged"
    assert shardmill.prune(config["output"]["path"]).files == []
    return chunk


def test_a_running_pipeline_of_a_users_own_is_not_cleared(workspace):
    config = workspace.config(counting_source(4))
    shardmill.build(config)
    pipeline = make_pipeline(read_options({}, []))
    blocks = read(workspace.config(counting_source(6)), pipeline=pipeline)
    finish(blocks | beam.Map(_tidying, config))
    assert starts_by_version(workspace.output) == {1: [0, 1], 2: [0, 1, 2, 3]}


def test_a_build_without_the_lock_is_dead_only_after_the_grace_period(out):
    just_begun, silent = build_ids.new_build_id(), "20200101T000000-0123abcd-u"
    for build in (just_begun, silent):
        open_folder(out).begin(build)
    (plan := out / f"scratch/{silent}/plan").write_text("a plan")
    os.utime(plan, (0, plan.stat().st_mtime - 2 * 3600))
    for flags in ([], ["--grace=3h"]):
        command("prune", out, *flags)
        assert plan.exists()
    command("prune", out, "--grace=1h")
    assert leftovers(out) == {f"data/{just_begun}", f"scratch/{just_begun}"}


def test_a_build_that_fails_after_its_commit_leaves_the_files_that_later_versions_use(out):
    first = open_folder(out).manifest(1).build
    shardmill.prune(out, 2)
    open_folder(out).abandon(first)
    assert starts_by_version(out) == {2: STARTS[2], 3: STARTS[3]}


@pytest.fixture
def remote(bucket, original) -> str:
    return bucket.upload(original, "out")


def unlisted(bucket) -> set[str]:
    contents = bucket.contents("out")
    manifests = {name for name in contents if name.startswith("versions/")}
    listed = {name for each in manifests for name in listed_files(contents[each])}
    return contents.keys() - manifests - listed - {"shardmill.txt"}


def test_rollback_and_prune_work_on_an_object_store(bucket, remote):
    assert shardmill.rollback(remote) == 4
    assert shardmill.prune(remote, 1).versions == [1, 2, 3]
    assert starts_by_version(remote) == {4: STARTS[2]}
    assert unlisted(bucket) == set()


def test_the_later_of_two_builds_fails_and_leaves_nothing(workspace, monkeypatch, bucket):
    output = {"path": f"{bucket.url}/out"}
    once_before(monkeypatch, "commit", lambda: workspace.build(counting_source(4), output=output))
    with refused("another build committed version 1"):
        workspace.build(counting_source(9), output=output)
    assert starts_by_version(output["path"]) == {1: [0, 1]}
    assert unlisted(bucket) == set()


def test_a_build_fails_also_if_its_version_has_come_and_gone(workspace, monkeypatch, remote):
    def overtake():
        shardmill.rollback(remote, 1)
        shardmill.rollback(remote, 2)
        shardmill.prune(remote, 1)

    once_before(monkeypatch, "commit", overtake)
    with refused("another build committed version 4"):
        workspace.build(counting_source(9), output={"path": remote})
    assert starts_by_version(remote) == {5: STARTS[2]}


def test_prune_spares_a_build_that_commits_meanwhile(workspace, monkeypatch, remote):
    def build():
        workspace.build(counting_source(4), output={"path": remote})

    once_before(monkeypatch, "entries", build, lambda name="": name == "data")
    shardmill.prune(remote, 1)
    assert starts_by_version(remote) == {4: [0, 1]}


def test_prune_spares_the_files_of_a_rollback_that_commits_meanwhile(monkeypatch, remote):
    once_before(monkeypatch, "delete", lambda: shardmill.rollback(remote, 2))
    shardmill.prune(remote, 1)
    assert starts_by_version(remote) == {3: STARTS[3], 4: STARTS[2]}


def test_a_rollback_tells_if_its_version_was_pruned_meanwhile(monkeypatch, remote):
    once_before(monkeypatch, "commit", lambda: shardmill.prune(remote, 1))
    with refused("version 2 was pruned", "roll back to version 3"):
        shardmill.rollback(remote, 2)
    shardmill.rollback(remote, 3)
    assert starts(shardmill.open_dataset(remote)["train"]) == STARTS[3]


def interrupted_build(monkeypatch, config):
    def interrupt():
        raise KeyboardInterrupt

    once_before(monkeypatch, "commit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        shardmill.build(config)


def test_a_build_on_an_object_store_reuses_staged_parcels_and_prune_clears_them_later(
    workspace, monkeypatch, bucket
):
    url = f"{bucket.url}/out"
    config = workspace.config(counting_source(20), output={"path": url})
    interrupted_build(monkeypatch, config)
    left, parcels = unlisted(bucket), r"^[A-Z]+ .*scratch/[^/]*/[0-9a-f]{32}(\?|$)"
    assert shardmill.prune(url).files == []
    bucket.proxy.reset()
    shardmill.build(config)
    read = {each.target.split("scratch/")[1][:59] for each in bucket.proxy.requests(parcels)}
    assert read
    assert {f"scratch/{name}" for name in read} <= left
    assert shardmill.prune(url).files == []
    assert unlisted(bucket) == left
    assert shardmill.prune(url, grace=AT_ONCE).files == sorted(left)
    assert unlisted(bucket) == set()
    assert starts_by_version(url) == {1: list(range(18))}


def test_a_build_whose_borrowed_parcels_go_says_so(workspace, monkeypatch, bucket):
    url = f"{bucket.url}/out"
    config = workspace.config(counting_source(20), output={"path": url})
    interrupted_build(monkeypatch, config)
    parcels = [f"{url}/{x}" for x in unlisted(bucket) if len(x.rpartition("/")[2]) == 32]
    once_before(monkeypatch, "write", lambda: bucket.fs.rm(parcels), lambda x, _: "static" in x)
    with refused("is gone", "build again"):
        shardmill.build(config)
    shardmill.build(config)
    assert starts_by_version(url) == {1: list(range(18))}
