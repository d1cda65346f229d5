"""Failures of a store: those that pass, and those that last."""

import pytest
from click.testing import CliRunner

import shardmill
from shardmill.pipelines.cli import main
from support.errors import refused
from support.sources import counting_source
from support.stored import shard_bytes, starts

pytestmark = pytest.mark.usefixtures("quick_retries")
WRITE = "(PUT|POST) .*"


@pytest.fixture(params=["gs", "s3", "https"])
def place(request, servers):
    return servers.new(request.param)


def test_passing_failures_of_a_source_change_no_byte(workspace, place):
    source = counting_source(30, cells=100)
    paths = [
        workspace.save(source.isel(time=slice(25)), chunks={"time": 5}),
        workspace.save(source.isel(time=slice(25, None)), "last.nc"),
    ]
    urls = [place.upload(path) for path in paths]
    answers = enumerate([429, 500, 503, "drop", "cut"])
    faults = [place.proxy.fail(f"t2m/c/{chunk}/", answer, 2) for chunk, answer in answers]
    faults += [place.proxy.fail(name, 503, 2) for name in ("zarr.json", "last.nc")]
    assert workspace.shards(urls) == workspace.shards(paths)
    assert [fault.hits for fault in faults] == [2] * 7


def test_passing_failures_of_the_output_change_no_byte(workspace, bucket):
    path, url = workspace.save(counting_source(30, cells=100)), f"{bucket.url}/out"
    faults = [
        bucket.proxy.fail(f"{WRITE}scratch/", 429, 2),
        bucket.proxy.fail("GET .*scratch/.*/[0-9a-f]{32}", "cut", 2),
        bucket.proxy.fail(rf"{WRITE}\.tfrecord", 503, 2),
        bucket.proxy.fail(rf"{WRITE}\.index", "drop", 2),
        bucket.proxy.fail(rf"{WRITE}versions/1\.json", "lose", 1),
    ]
    assert workspace.build(path, output={"path": url}).version == 1
    split, local = shardmill.open_dataset(url)["train"], workspace.train(path)
    assert [bucket.fs.cat_file(file) for file in split.files] == shard_bytes(local)
    faults.append(bucket.proxy.fail(r"GET .*\.tfrecord", 503, 2))
    assert starts(split) == list(range(28))
    assert all(fault.hits == fault.times for fault in faults)


@pytest.mark.parametrize("answer", [403, 503, "cut"])
def test_a_chunk_that_cannot_be_read_is_not_taken_for_an_absent_one(workspace, place, answer):
    url = place.upload(workspace.save(counting_source(20), chunks={"time": 5}))
    place.proxy.fail("t2m/c/2", answer)
    with refused("source.path: cannot read", url):
        workspace.build(url)
    assert not list(workspace.output.glob("versions/*"))


@pytest.mark.parametrize("answer", [403, 503])
def test_a_source_that_cannot_be_reached_is_not_called_absent(workspace, place, answer):
    url = place.upload(workspace.save(counting_source(20), "source.nc"))
    place.proxy.fail("", answer)
    with refused("source.path: cannot read", url):
        workspace.plan(url)


def test_a_listing_that_fails_leaves_out_no_file_and_no_chunk(workspace, bucket):
    source = counting_source(12)
    for part in range(2):
        path = workspace.save(source.isel(time=slice(6 * part, 6 * part + 6)), f"{part}.nc")
        bucket.upload(path, f"years/{part}/t.nc")
    url = bucket.upload(workspace.save(source))
    bucket.proxy.fail("prefix=years/1/|prefix=years/(&|$)(?<!delimiter=/&prefix=years/&)", 403)
    bucket.proxy.fail("prefix=.*/t2m", 403)
    for path in (f"{bucket.url}/years/*/t.nc", url):
        with refused("source.path: cannot read"):
            workspace.plan(path)


@pytest.mark.parametrize(
    ("requests", "answer"),
    [
        (rf"{WRITE}\.tfrecord", 503),
        ("GET .*scratch/.*/[0-9a-f]{32}", 403),
        (rf"{WRITE}versions/2\.json", 403),
    ],
)
def test_a_lasting_failure_exits_2_and_leaves_the_last_version_whole(
    workspace, bucket, requests, answer
):
    output = {"path": f"{bucket.url}/out"}
    workspace.build(counting_source(10), output=output)
    before = bucket.contents()
    bucket.proxy.fail(requests, answer)
    config = workspace.config_file(counting_source(12), output=output, window={"size": 4})
    result = CliRunner().invoke(main, ["build", config], catch_exceptions=False)
    assert result.exit_code == 2
    assert output["path"] in result.stderr.partition("error: ")[2]
    assert "Traceback" not in result.stderr
    assert bucket.contents() == before


@pytest.mark.parametrize("record_format", ["tfrecord", "array_record"])
def test_a_store_that_fails_is_not_called_damage(workspace, bucket, record_format):
    url = f"{bucket.url}/out"
    workspace.build(counting_source(10), output={"path": url, "format": record_format})
    split = shardmill.open_dataset(url)["train"]
    bucket.proxy.fail(f"GET .*{record_format}", 503)
    for use in (lambda: split[0], lambda: shardmill.verify(url)):
        with pytest.raises(shardmill.ShardmillError, match="store answers") as caught:
            use()
        assert not isinstance(caught.value, shardmill.DamagedDatasetError)
    bucket.proxy.fail("", 503)
    with refused(url, "store answers"):
        shardmill.open_dataset(url)
