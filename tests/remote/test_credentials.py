"""No credential is stored or shown."""

import logging
import traceback

import apache_beam as beam
import pytest
from apache_beam.runners.runner import PipelineRunner
from click.testing import CliRunner

import shardmill
from shardmill.basics.urls import public
from shardmill.pipelines.cli import main
from shardmill.store.folders import LocalFolder
from shardmill.transforms import PlanBuild, ReadBlocks
from support.errors import refused
from support.sources import counting_source

SECRET = "hunter2hunter2"
SIGNED = f"X-Amz-Expires=60&X-Amz-Signature={SECRET}%2F"


def with_password(url):
    return url.replace("://", f"://me:{SECRET}@")


@pytest.fixture(params=["password", "signature", "header", "key"])
def guarded(request, servers, workspace):
    """A place, and the `source` section for a Zarr store there that has credentials."""
    place = servers.new("s3" if request.param == "key" else "https")
    url = place.upload(workspace.save(counting_source(12), chunks={"time": 4}))
    place.proxy.reset()
    return place, {
        "password": {"path": with_password(url)},
        "signature": {"path": f"{url}?{SIGNED}"},
        "header": {"path": url, "storage_options": {"headers": {"Authorization": f"A {SECRET}"}}},
        "key": {"path": url, "storage_options": {"key": f"id-{SECRET}", "secret": SECRET}},
    }[request.param]


def test_credentials_reach_the_store_and_nothing_else(workspace, guarded, monkeypatch, caplog):
    place, source = guarded
    config = workspace.config_file("", source=source, statistics=True)
    monkeypatch.setattr(LocalFolder, "remove", lambda *_: None)  # which keeps the scratch files
    caplog.set_level(logging.INFO)
    for command in (["plan", config], ["build", config], ["inspect", str(workspace.output)]):
        result = CliRunner().invoke(main, [*command, "--json"], catch_exceptions=False)
        assert result.exit_code == 0
        assert SECRET not in result.output + caplog.text
    stored = [path.read_bytes() for path in workspace.output.rglob("*") if path.is_file()]
    assert list(workspace.output.glob("scratch/*/plan-*"))
    assert not any(SECRET.encode() in content for content in stored)
    assert SECRET not in repr(shardmill.load_config(config))
    for request in place.proxy.log:
        shown = f"{request.target} {request.headers.get('authorization')}"
        assert SECRET in shown or "Basic " in shown


@pytest.mark.parametrize("requests", ["", "t2m/c/1"])
def test_a_failure_shows_no_credential(workspace, guarded, requests, caplog):
    place, source = guarded
    place.proxy.fail(requests, 403)
    with pytest.raises(shardmill.ShardmillError, match="cannot read") as caught:
        workspace.build("", source=source)
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_an_option_that_a_client_repeats_is_struck_out(workspace, s3_bucket):
    options = {"secret": SECRET, "key": "id", "client_kwargs": {"region_name": f"{SECRET}!"}}
    with pytest.raises(shardmill.ShardmillError, match=r"\*\*\*") as caught:
        workspace.plan(f"{s3_bucket.url}/a.nc", source={"storage_options": options})
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    "override",
    [
        f"source.storage_options={SECRET}",
        f"source.storage_options.secret:{SECRET}",
        f"source.storage_options={{secret: {SECRET}",
        f"source=[{{storage_options: {{secret: {SECRET}}}}}]",
        f"output.storage_options.secret={SECRET}",
        f"source.variables={{a: 'https://me:{SECRET}@127.0.0.1/a'}}",
        f"output.path=sftp://me:{SECRET}@127.0.0.1/out",
        f"preprocess=lookup('https://127.0.0.1/labels.txt?token={SECRET}')",
    ],
)
def test_a_mistake_in_a_config_shows_no_credential(workspace, override):
    with pytest.raises(shardmill.ShardmillError) as caught:
        shardmill.load_config(workspace.config("a.nc"), [override])
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_remote_runner_refuses_credentials(workspace, guarded):
    config = shardmill.load_config(workspace.config("", source=guarded[1]))
    for step in (PlanBuild(config), beam.Create([]) | ReadBlocks(config.source.storage_options)):
        with pytest.raises(shardmill.ShardmillError, match="give the workers their own") as caught:
            beam.Pipeline(PipelineRunner()) | step
        assert SECRET not in str(caught.value)


def test_a_remote_runner_takes_harmless_options(workspace, bucket):
    url = bucket.upload(workspace.save(counting_source(12)))
    options = {"endpoint_url": bucket.proxy.url, "requester_pays": False}
    if url.startswith("gs"):
        options |= {"token": "anon", "project": "test"}
    else:
        options |= {"anon": False, "region": "us-east-1", "config_kwargs": {"read_timeout": 9}}
    pipeline = beam.Pipeline(PipelineRunner())
    pipeline | PlanBuild(workspace.config(url, source={"storage_options": options}))
    assert "PlanBuild/Plan" in pipeline.applied_labels


def test_two_urls_must_differ_in_more_than_credentials(workspace):
    with refused("differ only in their credentials"):
        workspace.plan([f"https://127.0.0.1/get?key={number}" for number in range(2)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ftp://me:p@ss@host/a@b.nc", "ftp://host/a@b.nc"),
        ("read https://h/a.nc?id=1&token=x.y.z, then", "read https://h/a.nc?id=1, then"),
        ("url='https://h/a?sv=1&se=2&sp=r&sig=a%2B='", "url='https://h/a'"),
        ("abfs://container@account/a.zarr", "abfs://container@account/a.zarr"),
        ("gs://bucket/key?.nc", "gs://bucket/key?.nc"),
    ],
)
def test_the_public_form_of_a_url(text, expected):
    assert public(text) == expected
