"""Kerchunk references, as JSON and as Parquet."""

import json
import traceback
import warnings
from pathlib import Path

import netCDF4
import numpy as np
import pytest

import shardmill
from shardmill.sources.formats import references as module
from support.assisting import init, planned
from support.errors import refused, warnings_with
from support.sources import counting_source
from support.stored import snapshot, windows
from support.trajectories import joined
from support.updates import assert_as_fresh, rebuilt

STEPS = counting_source(12, cells=2)
EXPECTED = STEPS["t2m"].values.tolist()
both_forms = pytest.mark.parametrize("form", ["json", "parq"])


def scanned(workspace, starts=(0, 4, 8)) -> dict:
    """What kerchunk makes of NetCDF-4 files of four steps, which are written if they are absent."""
    from kerchunk.combine import MultiZarrToZarr
    from kerchunk.hdf import SingleHdf5ToZarr

    encoding = {"t2m": {"chunksizes": (2, 2)}, "time": {"units": "hours since 2020-01-01"}}
    for start in starts:
        if not (workspace.root / f"{start}.nc").exists():
            workspace.save(
                STEPS.isel(time=slice(start, start + 4)), f"{start}.nc", encoding=encoding
            )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        paths = [str(workspace.root / f"{start}.nc") for start in starts]
        each = [SingleHdf5ToZarr(path, inline_threshold=0).translate() for path in paths]
        return MultiZarrToZarr(each, concat_dims="time", inline_threshold=0).translate()


def saved(workspace, references, form="json") -> str:
    from fsspec.implementations.reference import LazyReferenceMapper

    path = str(workspace.root / f"refs.{form}")
    if form == "json":
        Path(path).write_text(json.dumps(references))
        return path
    out = LazyReferenceMapper.create(path, record_size=4, engine="pyarrow")
    for key in sorted(references["refs"]):
        out[key] = references["refs"][key]
    out.flush()
    return path


def moved(references, old, new) -> dict:
    return json.loads(json.dumps(references).replace(str(old), new))


def by_hand(**more) -> dict:
    """Of `t2m(time)`: 6 steps in chunks of 2."""
    array = {"shape": [6], "chunks": [2], "dtype": "<f4", "fill_value": "NaN", "zarr_format": 2}
    return {
        ".zgroup": {"zarr_format": 2},
        "t2m/.zarray": array | {"compressor": None, "filters": None, "order": "C"},
        "t2m/.zattrs": {"_ARRAY_DIMENSIONS": ["time"]},
        **{f"t2m/{key[1:]}": each for key, each in more.items()},
    }


def values(path, **source):
    return joined(path=[path], **source).dataset["t2m"].values.tolist()


@both_forms
def test_init_gives_a_config_with_the_targets_values(workspace, monkeypatch, form):
    monkeypatch.chdir(workspace.root)
    init(path := saved(workspace, scanned(workspace), form))
    assert sum(planned().values()) == 9
    assert values(path) == EXPECTED


@both_forms
def test_appends_and_corrections_read_only_their_targets(workspace, monkeypatch, form):
    config = workspace.config(saved(workspace, scanned(workspace, (0, 4)), form))
    rebuilt(config, "built")
    saved(workspace, scanned(workspace), form)
    read, fetch = [], module._Targets.cat_file
    monkeypatch.setattr(module._Targets, "cat_file", lambda *x: read.append(x[1]) or fetch(*x))
    assert rebuilt(config).reasons == ["`train`: 4 examples are new"]
    assert {x for x in read if "t2m" in x} == {"t2m/3.0", "t2m/4.0", "t2m/5.0"}
    with netCDF4.Dataset(workspace.root / "8.nc", "a") as file:
        file["t2m"][3] = -1
    assert shardmill.verify(workspace.output, source=10)
    rebuilt(config, "updated", "`t2m` has changed")
    assert_as_fresh(config)
    assert windows(workspace.open()["train"])[-1] == [[9, 9], [10, 10], [-1, -1]]
    assert shardmill.verify(workspace.output, source=10) == []


def test_a_target_that_changes_during_a_build_stops_it(workspace, before_commit):
    def change():
        with netCDF4.Dataset(workspace.root / "4.nc", "a") as file:
            file["t2m"][0] = -1

    before_commit(change)
    with refused("changed while this build ran"):
        workspace.build(saved(workspace, scanned(workspace)))


@both_forms
@pytest.mark.parametrize("why", ["does not exist", "cut short"])
def test_a_lost_target_is_an_error_in_a_plan_and_in_a_read(workspace, form, why):
    path, target = saved(workspace, scanned(workspace), form), workspace.root / "4.nc"
    t2m = joined(path=[path]).dataset["t2m"]
    target.write_bytes(target.read_bytes()[:900]) if why == "cut short" else target.unlink()
    with refused("4.nc", why, f"refs.{form}"):
        t2m.load()
    with refused("4.nc", why):
        workspace.plan(path)


@pytest.mark.parametrize(("form", "file"), [("json", ""), ("parq", "t2m/refs.1.parq")])
def test_references_that_are_cut_short_are_an_error(workspace, form, file):
    path = Path(saved(workspace, scanned(workspace), form))
    (path / file).write_bytes((path / file).read_bytes()[:-20])
    with refused("cannot read", path.name):
        workspace.plan(path)


@both_forms
def test_a_chunk_without_a_reference_is_absent_as_in_any_store(workspace, form):
    references = scanned(workspace)
    del references["refs"]["t2m/2.0"]
    path = saved(workspace, references, form)
    assert warnings_with(workspace.plan(path), "`t2m` lacks 1 of its Zarr chunks")
    np.testing.assert_array_equal(np.array(values(path))[3:7, 0], [3, np.nan, np.nan, 6])


def test_inline_data_whole_files_templates_and_generated_references(workspace):
    np.arange(6, dtype="<f4").tofile(all_steps := workspace.root / "all")
    np.array([2, 3], "<f4").tofile(two := workspace.root / "two")
    first = "base64:AAAAAAAAgD8="  # 0 and 1
    plain = by_hand(_0=first, _1=[str(two)], _2=[f"file://{all_steps}", 16, 8])
    generated = {"key": "t2m/{{i}}", "url": "{{u}}/all", "offset": "{{8 * i}}", "length": "8"}
    templated = {
        "version": 1,
        "templates": {"u": str(workspace.root)},
        "gen": [generated | {"dimensions": {"i": {"start": 1, "stop": 3}}}],
        "refs": by_hand(_0=["{{u}}/all", 0, 8]),
    }
    for references in (plain, templated):
        assert values(saved(workspace, references)) == [0, 1, 2, 3, 4, 5]


def test_references_to_the_shards_of_a_zarr_3_store(workspace):
    encoding = {"t2m": {"chunks": (2, 2), "shards": (4, 2)}}
    store = Path(workspace.save(STEPS, encoding=encoding))
    files = [x for x in store.rglob("*") if x.is_file()]
    references = {str(x.relative_to(store)): [str(x), 0, x.stat().st_size] for x in files}
    member = joined(path=[saved(workspace, references)])
    assert member.dataset["t2m"][5:7].values.tolist() == EXPECTED[5:7]


@pytest.mark.parametrize(("bucket", "form"), [("gs", "parq"), ("s3", "json")], indirect=["bucket"])
def test_joined_references_and_their_targets_in_a_bucket(workspace, bucket, form):
    references = moved(scanned(workspace), workspace.root, bucket.url)
    for target in workspace.root.glob("*.nc"):
        bucket.upload(target)
    join = {"other": {"path": bucket.upload(saved(workspace, references, form))}}
    config = workspace.config(counting_source(12).rename(t2m="main"), join=join)
    rebuilt(config, "built")
    assert windows(workspace.open()["train"]) == [EXPECTED[n : n + 3] for n in range(10)]
    bucket.fs.rm(f"{bucket.url}/8.nc")
    with refused("join.other.path", "8.nc", "does not exist"):
        shardmill.plan(config)


def test_each_store_gets_its_own_options_and_none_is_stored(workspace, site, s3_bucket):
    references = moved(scanned(workspace), workspace.root, s3_bucket.url)
    for target in workspace.root.glob("*.nc"):
        s3_bucket.upload(target)
    url = site.upload(saved(workspace, references))
    options = {"headers": {"X-Pass": "hidden-word"}, "s3": {"key": "hidden-key", "secret": "dummy"}}
    s3_bucket.proxy.reset()
    workspace.build(url, source={"storage_options": options})
    assert all(x.headers["x-pass"] == "hidden-word" for x in site.proxy.requests("refs"))
    signed = {"hidden-key" in x.headers["authorization"] for x in s3_bucket.proxy.requests("nc")}
    assert signed == {True}
    assert not any(
        b"hidden" in (workspace.output / x).read_bytes() for x in snapshot(workspace.output)
    )


def test_a_signed_target_is_shown_without_its_signature(workspace, site):
    np.arange(6, dtype="<f4").tofile(workspace.root / "all")
    url = site.upload(workspace.root / "all") + "?sig=" + "hidden"[::-1]
    path = saved(workspace, by_hand(**{f"_{n}": [url, 8 * n, 8] for n in range(3)}))
    assert values(path) == [0, 1, 2, 3, 4, 5]
    assert all(x.target.endswith("sig=neddih") for x in site.proxy.requests())
    site.proxy.fail("all", 403)
    with pytest.raises(shardmill.ShardmillError, match="cannot read https") as caught:
        workspace.plan(path)
    assert "neddih" not in "".join(traceback.format_exception(caught.value))
