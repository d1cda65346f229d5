"""Icechunk repositories. Its clients get a loopback endpoint and dummy keys, or are not made."""

import datetime
import json
import sys
import types
import warnings

import icechunk
import pytest
import zarr

import shardmill
from shardmill.building.worker import Worker
from shardmill.remote.icechunk_storage import storage_of
from shardmill.sources.formats.zarr_lengths import CheckedStore
from support.assisting import init, planned, run
from support.errors import refused, warnings_with
from support.sources import counting_source
from support.stored import windows
from support.trajectories import joined
from support.updates import append, assert_as_fresh, rebuilt

STEPS = counting_source(12)


class Repository:
    """Each change is a commit, and gives its snapshot."""

    def __init__(self, workspace, steps=8, source=STEPS, **encoding):
        self.path = str(workspace.root / "repo")
        config = icechunk.RepositoryConfig(inline_chunk_threshold_bytes=0)
        self.own = icechunk.Repository.create(icechunk.local_filesystem_storage(self.path), config)
        encoding = {"t2m": {"chunks": (2,), **encoding}}
        self.first = self._write(source.isel(time=slice(steps)), encoding=encoding)

    def _write(self, dataset, **options):
        session = self.own.writable_session("main")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            dataset.to_zarr(session.store, consolidated=False, **options)
        return session.commit("steps")

    def append(self, start, stop):
        return self._write(STEPS.isel(time=slice(start, stop)), append_dim="time")

    def set(self, steps, value):
        session = self.own.writable_session("main")
        zarr.open_array(session.store, path="t2m")[steps] = value
        return session.commit("correction")


def counted(stop):
    return [[n, n + 1, n + 2] for n in range(stop - 2)]


def snapshots(workspace):
    return json.loads(run("inspect", workspace.output, "--json").stdout)["snapshots"]


def test_a_new_snapshot_is_an_append_or_a_correction(workspace, monkeypatch):
    repository = Repository(workspace)
    config = workspace.config(repository.path)
    rebuilt(config, "built")
    assert snapshots(workspace) == {repository.path: repository.first}
    repository.append(8, 10)
    repository.append(10, 12)
    read, get = [], CheckedStore.get
    monkeypatch.setattr(CheckedStore, "get", lambda *x, **y: read.append(x[1]) or get(*x, **y))
    assert rebuilt(config).reasons == ["`train`: 4 examples are new"]
    assert {x for x in read if "t2m/c" in x} == {"t2m/c/3", "t2m/c/4", "t2m/c/5"}
    last = repository.set(0, -1)
    assert shardmill.verify(workspace.output, source=10)
    rebuilt(config, "updated", "`t2m` has changed")
    assert_as_fresh(config)
    assert windows(workspace.open()["train"]) == [[-1, 1, 2], *counted(12)[1:]]
    assert f"snapshot: {last} of" in run("inspect", workspace.output).stdout
    assert shardmill.verify(workspace.output, source=10) == []


def test_a_correction_is_found_after_its_snapshot_has_expired_or_was_undone(workspace):
    repository = Repository(workspace)
    repository.set(7, 7)
    config = workspace.config(repository.path)
    workspace.build(repository.path)
    repository.set(0, -1)
    after = datetime.datetime.now(datetime.UTC)
    repository.set(7, 7)
    assert repository.own.expire_snapshots(after)
    rebuilt(config, "updated", "`t2m` has changed")
    repository.own.reset_branch("main", repository.first)
    assert shardmill.plan(config).status == "updated"


@pytest.mark.parametrize("is_joined", [False, True])
def test_a_build_reads_one_snapshot_whatever_is_committed(workspace, monkeypatch, is_joined):
    repository, load = Repository(workspace), Worker._load
    main = workspace.save(STEPS.isel(time=slice(8)).rename(t2m="main"))
    join = {"other": {"path": repository.path}} if is_joined else None
    config = workspace.config(main if is_joined else repository.path, join=join)
    commits = []

    def after_a_commit(worker, name):
        commits.append(repository.set(slice(None), -1 - len(commits)))
        if len(commits) == 1:  # so that all sources are opened again before the commit
            append(main, STEPS.isel(time=slice(8, 12)).rename(t2m="main"))
        return load(worker, name)

    monkeypatch.setattr(Worker, "_load", after_a_commit)
    shardmill.build(config)
    assert len(commits) > 1
    assert windows(workspace.open()["train"]) == counted(8)
    assert snapshots(workspace) == {repository.path: repository.first}
    assert shardmill.plan(config).status == "updated"


def test_init_finds_a_repository_and_prints_only_the_config(workspace, monkeypatch, capfd):
    monkeypatch.chdir(workspace.root)
    path = Repository(workspace).path
    icechunk.set_logs_filter("warn")
    capfd.readouterr()
    init(path)
    assert planned() == {"train": 5}
    assert "WARN" not in "".join(capfd.readouterr())


@pytest.mark.parametrize("encoding", [{}, {"shards": (4,)}])
def test_absent_chunks_are_as_in_any_store(workspace, encoding):
    repository = Repository(workspace, **encoding)
    repository.set([2, 3, 6, 7], float("nan"))
    plan = workspace.plan(repository.path)
    assert (plan.steps, plan.steps_left_out) == (6, {"not_written": 2})
    assert warnings_with(plan, "`t2m` lacks 1 of its Zarr chunks")


@pytest.mark.parametrize("is_absent", [False, True])
def test_a_lost_chunk_file_is_an_error(workspace, is_absent):
    t2m = joined(path=[Repository(workspace, compressors=None).path]).dataset["t2m"]
    for file in (workspace.root / "repo/chunks").iterdir():
        file.unlink() if is_absent else file.write_bytes(file.read_bytes()[:4])
    with refused("cannot read", "repo"):
        t2m.load()


def test_a_virtual_chunk_is_an_error_and_no_fill_value(workspace):
    repository = Repository(workspace)
    session = repository.own.writable_session("main")
    target = f"file://{workspace.root}/a.nc"
    session.store.set_virtual_ref("t2m/c/1", target, offset=0, length=8, validate_container=False)
    session.commit("virtual")
    with refused("cannot read", "virtual"):
        joined(path=[repository.path]).dataset["t2m"].load()


def test_a_repository_on_s3(workspace, s3_bucket):
    repository = Repository(workspace)
    url = s3_bucket.upload(repository.path)
    options = {"endpoint_url": s3_bucket.proxy.url, "region": "us-east-1"}
    options |= {"key": "hidden-key", "secret": "dummy"}
    config = workspace.config(url, source={"storage_options": options})
    s3_bucket.proxy.reset()
    rebuilt(config, "built")
    chunks = s3_bucket.proxy.requests("chunks")
    assert {"hidden-key" in x.headers["authorization"] for x in chunks} == {True}
    last = repository.append(8, 12)
    s3_bucket.upload(repository.path)
    rebuilt(config, "updated", "4 examples are new")
    assert windows(workspace.open()["train"]) == counted(12)
    assert snapshots(workspace) == {url: last}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"anon": True}, {"anonymous": True}),
        ({}, {"from_env": True}),
        (
            {"client_kwargs": {"aws_access_key_id": "a", "aws_secret_access_key": "b"}},
            {"access_key_id": "a", "secret_access_key": "b", "session_token": None},
        ),
    ],
)
def test_the_options_of_s3fs_are_translated(s3_bucket, options, expected):
    fs = type(s3_bucket.fs)(endpoint_url=s3_bucket.proxy.url, **options)
    place = {"bucket": "b", "prefix": "a/repo", "region": "us-east-1", "requester_pays": False}
    place |= {"endpoint_url": s3_bucket.proxy.url, "allow_http": True, "force_path_style": True}
    assert storage_of("s3://b/a/repo", fs, "b/a/repo") == ("s3_storage", place | expected)


@pytest.mark.parametrize(
    ("token", "expected"),
    [
        ("anon", {"anonymous": True}),
        (None, {"from_env": True}),
        ({"type": "service_account"}, {"service_account_key": '{"type": "service_account"}'}),
        ("key.json", {"service_account_file": "key.json"}),
        ("dummy", {"bearer_token": "dummy"}),
    ],
)
def test_the_token_of_gcsfs_is_translated(monkeypatch, tmp_path, token, expected):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key.json").write_text('{"type": "service_account"}')
    fs = types.SimpleNamespace(protocol=("gs", "gcs"), storage_options={"token": token})
    arguments = {"bucket": "b", "prefix": "repo"} | expected
    assert storage_of("gs://b/repo", fs, "b/repo") == ("gcs_storage", arguments)


def test_places_that_its_client_cannot_reach_are_refused(workspace, gs_bucket, site, monkeypatch):
    monkeypatch.delattr(icechunk, "gcs_storage")  # which would go to Google
    path = Repository(workspace).path
    with refused("Icechunk", "Google's own endpoint"):
        workspace.plan(gs_bucket.upload(path))
    with refused("Icechunk", "s3:// or gs://"):
        workspace.plan(site.upload(path))


def test_without_the_extra_the_error_has_its_line(workspace, monkeypatch):
    path = Repository(workspace).path
    monkeypatch.setitem(sys.modules, "icechunk", None)
    with refused("pip install 'shardmill[icechunk]'"):
        workspace.plan(path)
