"""What a rebuild need not read again, of a source on a web server or one with `prepare`."""

import email.utils
import os
import time

import pytest

from shardmill.sources import reads
from support.sources import counting_source
from support.stored import starts
from support.updates import append, array, assert_as_fresh, rebuilt, train


def with_headers(site, monkeypatch, headers_of):
    """The server gives these headers in place of its ETag, from the time of a file's last write."""
    backend = site.proxy.backend

    def changed(*request):
        status, headers, content = backend(*request)
        tag = headers.pop("etag", None)
        return status, headers | (headers_of(int(tag.strip('"')) / 1e9) if tag else {}), content

    monkeypatch.setattr(site.proxy, "backend", changed)


def dated(seconds):
    return {"last-modified": email.utils.formatdate(seconds, usegmt=True)}


def served(workspace, site):
    """A config, and the folder of its store, which was written long ago."""
    url = site.upload(workspace.save(counting_source(12), "a.zarr", chunks={"time": 4}))
    for path in site.folder.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return workspace.config(url), site.folder / "a.zarr"


@pytest.mark.parametrize("headers_of", [lambda x: {"etag": f'"{x}"'}, dated])
def test_only_a_chunk_that_a_web_server_calls_changed_is_fetched(
    workspace, site, monkeypatch, headers_of
):
    with_headers(site, monkeypatch, headers_of)
    config, store = served(workspace, site)
    rebuilt(config, "built")
    site.proxy.reset()
    rebuilt(config, "unchanged")
    assert not site.proxy.requests("GET .*t2m/c/")
    os.utime(store / "t2m/c/1", (1e9, 1e9 + 1))
    rebuilt(config, "unchanged")
    assert {x.target[-3:] for x in site.proxy.requests("GET .*t2m/c/")} == {"c/1"}
    (store / "t2m/c/1").unlink()
    assert workspace.plan(config["source"]["path"]).status == "updated"


@pytest.mark.parametrize(
    "headers",
    [{}, {"etag": 'W/"1"'}, {"etag": '"1"', **dated(time.time() + 86_400)}],
    ids=["none", "weak", "not older than the answer"],
)
def test_a_change_is_found_where_a_web_server_proves_nothing(workspace, site, monkeypatch, headers):
    with_headers(site, monkeypatch, lambda _: headers)
    config, store = served(workspace, site)
    rebuilt(config, "built")
    (store / "t2m/c/1").write_bytes((store / "t2m/c/2").read_bytes())
    rebuilt(config)
    assert starts(train(config)) == [0, 1, 2, 3, 8, 9, 10, 11, 8, 9]


def test_only_what_prepare_computes_is_read_again_and_only_after_a_change(workspace, monkeypatch):
    source = counting_source(16)
    path = workspace.save(source.isel(time=slice(12)), chunks={"time": 4})
    config = workspace.config(path, source={"prepare": "support.recipes:add_anomaly"})
    rebuilt(config, "built")
    names, read = set(), reads._read

    def watched(member, name, box):
        names.update({name} & member.variables.keys())
        return read(member, name, box)

    monkeypatch.setattr(reads, "_read", watched)
    assert (workspace.plan(path, source=config["source"]).status, names) == ("unchanged", set())
    append(path, source.isel(time=slice(12, None)))
    assert (workspace.plan(path, source=config["source"]).status, names) == ("updated", {"anomaly"})
    rebuilt(config)
    assert_as_fresh(config)


def test_a_variable_that_prepare_changes_in_place_depends_on_every_chunk(workspace):
    path = workspace.save(counting_source(12), chunks={"time": 4})
    source = {
        "prepare": "support.recipes:reverse_in_place",
        "select": {"time": {"to": "2020-01-01"}},
    }
    rebuilt(config := workspace.config(path, source=source), "built")
    array(path)[11] = 50
    rebuilt(config)
    assert starts(train(config)) == [50, 10]
