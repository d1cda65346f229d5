"""A runner may run any step twice, even at once."""

import concurrent.futures
import os
import threading

import fsspec
import pytest

import shardmill
from shardmill.basics.processes import kept_in_forks
from shardmill.building.request import Request
from shardmill.pipelines import graph
from shardmill.shuffling import transports
from shardmill.store.folders import LocalFolder, open_folder
from shardmill.transforms import plan, shards
from support.chains import finish, read
from support.sources import counting_source
from support.stored import shard_bytes


def twice(function, calls):
    """Starts two attempts together. Both must succeed, and the results take turns to count."""

    def both(*arguments):
        barrier = threading.Barrier(2)

        def attempt(_):
            barrier.wait()
            return function(*arguments)

        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            results = list(pool.map(attempt, range(2)))
        calls.append(function.__name__)
        return results[len(calls) % 2]

    return both


@pytest.mark.parametrize(
    ("scheme", "transport"),
    [("local", "staged"), ("gs", "staged"), ("gs", "inline"), ("s3", "staged")],
)
def test_every_step_twice_gives_the_same_dataset(
    workspace, servers, monkeypatch, scheme, transport
):
    path = workspace.save(counting_source(30, cells=50), chunks={"time": 5})
    sections = {"preprocess": "normalize", "output": {"shards": 2}}
    expected = shard_bytes(workspace.train(path, **sections))
    url = str(workspace.output) if scheme == "local" else f"{servers.new(scheme).url}/out"
    name = transport.title() + "InStore" * (transport == "staged" and scheme != "local")
    kind, calls = getattr(transports, name), []
    receive = kind.receive

    def receive_twice(self, bucket, arrivals):
        arrivals = list(arrivals)

        def write():
            return receive(self, bucket, arrivals)()

        return twice(write, calls)

    for module in (graph, plan):  # the local runner repeats nothing
        monkeypatch.setattr(module, "runner_kind", lambda _: "other")
    monkeypatch.setattr(kind, "receive", receive_twice)
    steps = [(Request, "begin"), (Request, "conclude"), (shards, "_send"), (shards, "commit")]
    for owner, name in steps:
        monkeypatch.setattr(owner, name, twice(getattr(owner, name), calls))
    sections["output"]["path"] = url
    result = workspace.build(
        path, execution={"transport": transport, "block_size": "2KB"}, **sections
    )

    assert set(calls) == {"begin", "conclude", "_send", "write", "commit"}
    fs, root = fsspec.url_to_fs(url, use_listings_cache=False)
    kept_in_forks(fs)
    assert [fs.cat_file(file) for file in shardmill.open_dataset(url)["train"].files] == expected
    assert (result.version, shardmill.verify(url)) == (1, [])
    listed = {
        "shardmill.txt",
        "versions/1.json",
        *(x.path for x in open_folder(url).manifest().files()),
    }
    assert {name.removeprefix(f"{root}/") for name in fs.find(root)} == listed


@pytest.mark.parametrize(
    ("owner", "step"),
    [(LocalFolder, "fetch"), (LocalFolder, "check_sizes"), (LocalFolder, "sync"), (os, "link")],
)
def test_a_commit_succeeds_when_its_twin_overtakes_it(workspace, monkeypatch, owner, step):
    commit, original, overtaken = shards.commit, getattr(owner, step), []

    def slow_commit(run, *arguments):
        def after_the_twin(*own):
            monkeypatch.setattr(owner, step, original)
            overtaken.append(commit(run, *arguments))
            return original(*own)

        monkeypatch.setattr(owner, step, after_the_twin)
        return commit(run, *arguments)

    monkeypatch.setattr(shards, "commit", slow_commit)
    result = workspace.build(counting_source(10))

    assert (overtaken, result.version) == ([result], 1)
    assert shardmill.verify(str(workspace.output)) == []
    assert list((workspace.output / "scratch").iterdir()) == []


def test_a_commit_with_nothing_to_do_can_be_repeated(workspace, monkeypatch):
    config = workspace.config(workspace.save(counting_source(10)))
    commit, results = shards.commit, []

    def repeated(run, *arguments):
        results.extend(commit(run, *arguments) for _ in range(2))
        return results[-1]

    monkeypatch.setattr(shards, "commit", repeated)
    for _ in range(2):
        finish(read(config, incremental=True))  # `build` would start Beam once
    assert [(x.status, x.version) for x in results] == [("built", 1)] * 2 + [("unchanged", 1)] * 2


@pytest.mark.parametrize("twin", ["adds", "removes"])
def test_a_folder_is_removed_while_a_twin_changes_it(workspace, monkeypatch, twin):
    folder, unlink = open_folder(workspace.output), os.unlink
    folder.begin("a")
    for name in "123":
        folder.write(f"scratch/a/{name}", b"")

    def disturbed(*arguments, **options):
        monkeypatch.setattr(os, "unlink", unlink)
        if twin == "adds":
            folder.write("scratch/a/draft", b"")
        else:
            unlink(*arguments, **options)
        unlink(*arguments, **options)

    monkeypatch.setattr(os, "unlink", disturbed)
    folder.remove("scratch/a")
    assert folder.entries("scratch") == []
