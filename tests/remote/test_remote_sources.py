"""A source in a bucket or on a web server gives the bytes that it gives on a disk."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from support.errors import refused, warnings_with
from support.sources import counting_source
from support.stored import windows
from support.trajectories import particles

EXPECTED = [[step, step + 1, step + 2] for step in range(10)]


@pytest.fixture(params=["gs", "s3", "https"])
def place(request, servers):
    return servers.new(request.param)


def test_zarr_gives_the_local_bytes_and_each_chunk_is_asked_for_once(workspace, place):
    path = workspace.save(counting_source(20, cells=4), chunks={"time": 5})
    url = place.upload(path)
    place.proxy.reset()
    assert workspace.shards(url) == workspace.shards(path)
    assert len(place.proxy.requests("GET .*t2m/c/")) == 4


def test_a_process_that_has_read_zarr_ends_without_noise(workspace, servers):
    path = workspace.save(counting_source(12))
    places = [servers.new(scheme) for scheme in ("gs", "https")]
    code = "import shardmill, sys; print([shardmill.plan(x).steps for x in sys.argv[1:]])"
    configs = [workspace.config_file(place.upload(path)) for place in places]
    run = subprocess.run([sys.executable, "-c", code, *configs], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("[12, 12]\n", "")


def test_zarr_in_a_bucket_needs_no_consolidated_metadata(workspace, bucket):
    url = bucket.upload(workspace.save(counting_source(12), consolidated=False))
    assert workspace.plan(url).steps == 12


def test_every_kind_of_file_is_read(workspace, place):
    source = counting_source(12)
    steps = [source.isel(time=slice(start, start + 2)) for start in range(0, 12, 2)]
    sharded = {"t2m": {"chunks": (1,), "shards": (2,)}}
    paths = [
        workspace.save(steps[0], "four.nc"),
        workspace.save(steps[1], "classic.nc", engine="scipy"),
        workspace.save(steps[2], zarr_format=2),
        workspace.save(steps[3], encoding=sharded),
        shutil.make_archive(str(workspace.root / "packed"), "zip", workspace.save(steps[4])),
        workspace.save(steps[5], "with space.nc"),
    ]
    assert workspace.windows([place.upload(path) for path in paths]) == EXPECTED


def test_a_glob_lists_once_and_asks_nothing_more_about_each_file(workspace, bucket):
    source = counting_source(12)
    for part in range(3):
        bucket.upload(workspace.save(source.isel(time=slice(4 * part, 4 * part + 4)), f"{part}.nc"))
    bucket.proxy.reset()
    workspace.plan(f"{bucket.url}/*.nc")
    assert [each.status for each in bucket.proxy.requests(r"1\.nc")] == [206]
    assert workspace.windows(f"{bucket.url}/*.nc") == EXPECTED


def test_a_glob_sees_a_file_that_came_after_the_last_look(workspace, bucket):
    source = counting_source(12)
    bucket.upload(workspace.save(source.isel(time=slice(6)), "0.nc"))
    workspace.plan(f"{bucket.url}/*.nc")
    bucket.upload(workspace.save(source.isel(time=slice(6, None)), "1.nc"))
    assert workspace.windows(f"{bucket.url}/*.nc") == EXPECTED


def test_a_glob_on_a_web_server_follows_its_page_of_links(workspace, site):
    source = counting_source(12)
    for part in range(2):
        site.upload(workspace.save(source.isel(time=slice(6 * part, 6 * part + 6)), f"{part}.nc"))
    (site.folder / "index.html").write_text('<a href="0.nc">0</a> <a href="1.nc">1</a>')
    assert workspace.windows(f"{site.url.replace('://', '://me:hunter22@')}/*.nc") == EXPECTED
    assert all("authorization" in each.headers for each in site.proxy.log)


def test_only_the_wanted_variable_of_a_large_netcdf_file_is_fetched(workspace, place):
    source = counting_source(12)
    source["large"] = ("time", "cell"), np.ones((12, 250_000), "float32")
    url = place.upload(workspace.save(source, "large.nc"))
    place.proxy.reset()
    assert workspace.windows(url, source={"variables": ["t2m"]}) == EXPECTED
    assert sum(each.size for each in place.proxy.requests() if each.range) < 3_000_000
    if not place.folder:  # a web server's log cannot tell a probe from a download
        assert all(each.range or each.size < 10_000 for each in place.proxy.log)


def test_a_web_server_need_not_serve_ranges(workspace, site):
    source = counting_source(12)
    url = site.upload(workspace.save(source, encoding={"t2m": {"chunks": (2,), "shards": (12,)}}))
    site.proxy.serves_ranges = False
    assert workspace.windows(url, execution={"block_size": 16}) == EXPECTED


def test_trajectories_give_the_local_bytes(workspace, place):
    path = workspace.root / "runs.h5"
    with h5py.File(path, "w") as file:
        for number in range(3):
            for name, values in particles(number, nodes=3 + number).items():
                file[f"run{number}/{name}"] = values
    source = {"trajectories": True}
    local = workspace.shards(path, source=source)
    assert workspace.shards(place.upload(path), source=source) == local


def test_absent_chunks_are_found_by_listing(workspace, bucket):
    url = bucket.upload(workspace.save(counting_source(16), chunks={"time": 4}))
    bucket.fs.rm([f"{url}/t2m/c/1", f"{url}/t2m/c/3"])
    result = workspace.build(url)
    assert warnings_with(result, "`t2m` lacks 1 of its Zarr chunks")
    assert result.examples == {"train": 10}  # the last chunk is not written yet


@pytest.mark.parametrize(
    ("options", "second", "last"),
    [
        ({"zarr_format": 2}, "1.0", "3.0"),
        ({"zarr_format": 3}, "c/1/0", "c/3/0"),
        ({"encoding": {"t2m": {"shards": (4, 2)}}}, "c/1/0", "c/3/0"),
    ],
)
def test_a_web_server_is_asked_for_its_absent_chunks(workspace, site, options, second, last):
    path = workspace.save(counting_source(16, cells=2), "a.zarr", chunks={"time": 4}, **options)
    url = site.upload(path)
    assert workspace.plan(url).warnings == []
    for key in (second, last):
        (site.folder / "a.zarr/t2m" / key).unlink()
    plan = workspace.plan(url)
    assert warnings_with(plan, "`t2m` lacks 1 of its Zarr chunks, the first at 2020-01-02.")
    assert plan.steps_left_out == {"not_written": 4}


def test_chunks_that_a_web_server_cannot_be_asked_for_give_a_warning(workspace, site, monkeypatch):
    monkeypatch.setattr("shardmill.sources.formats.zarr_chunks._MOST_STAMPED", 2000)
    empty = counting_source(2001) * np.nan
    many = workspace.save(empty, chunks={"time": 1}, write_empty_chunks=False)
    assert warnings_with(workspace.plan(site.upload(many)), "fill value unnoticed")
    assert not site.proxy.requests("HEAD .*t2m")
    site.proxy.fail("HEAD .*t2m", 405)
    result = workspace.build(site.upload(workspace.save(counting_source(12))))
    assert warnings_with(result, "fill value unnoticed")
    assert windows(workspace.open()["train"]) == EXPECTED


def test_a_cache_can_be_chained_in_front(workspace, s3_bucket):
    url = s3_bucket.upload(workspace.save(counting_source(12)))
    options = {"simplecache": {"cache_storage": str(workspace.root / "cache")}}
    split = workspace.train(f"simplecache::{url}", source={"storage_options": options})
    assert windows(split) == EXPECTED


def test_a_source_that_is_not_there_is_named(workspace, place):
    with refused("source.path", f"{place.url}/absent.zarr does not exist"):
        workspace.plan(f"{place.url}/absent.zarr")


def test_zarr_on_a_web_server_needs_consolidated_metadata(workspace, site):
    url = site.upload(workspace.save(counting_source(12), consolidated=False))
    with refused(url, "consolidate_metadata"):
        workspace.plan(url)
