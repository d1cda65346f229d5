"""A runner may run any step twice, even at once."""

import concurrent.futures
import threading

import fsspec
import pytest

import shardmill
from shardmill.shuffling import transports
from shardmill.store.folder import Folder
from shardmill.transforms import plan, shards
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
    kind, calls = getattr(transports, transport.title()), []
    receive = kind.receive

    def receive_twice(self, bucket, arrivals):
        arrivals = list(arrivals)

        def write():
            return receive(self, bucket, arrivals)()

        return twice(write, calls)

    monkeypatch.setattr(plan, "runner_kind", lambda _: "other")  # the local one repeats nothing
    monkeypatch.setattr(kind, "receive", receive_twice)
    steps = [(plan._Job, "begin"), (plan._Job, "finish"), (shards, "_send"), (shards, "commit")]
    for owner, name in steps:
        monkeypatch.setattr(owner, name, twice(getattr(owner, name), calls))
    sections["output"]["path"] = url
    result = workspace.build(
        path, execution={"transport": transport, "block_size": "2KB"}, **sections
    )

    assert set(calls) == {"begin", "finish", "_send", "write", "commit"}
    fs, root = fsspec.url_to_fs(url, use_listings_cache=False)
    assert [fs.cat_file(file) for file in shardmill.open_dataset(url)["train"].files] == expected
    assert (result.version, shardmill.verify(url)) == (1, [])
    listed = {"shardmill.txt", "versions/1.json", *(x.path for x in Folder(url).manifest().files())}
    assert {name.removeprefix(f"{root}/") for name in fs.find(root)} == listed
