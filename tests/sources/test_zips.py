"""NetCDF inside a zip, and files of no known format."""

import collections
import contextlib
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

import shardmill
from shardmill.sources.files import Files
from shardmill.sources.formats import unpacking
from support.assisting import init, planned
from support.errors import refused
from support.grib import message
from support.sources import counting_source
from support.stored import flip_a_byte, windows
from support.trajectories import joined, opened
from support.updates import assert_as_fresh, rebuilt

STEPS = counting_source(9)
CLUTTER = {"__MACOSX/._a.nc": "junk", "README.txt": "Read me.", "provenance.json": "{}", "a/": ""}


def packed(workspace, members, name="download.zip", **options) -> str:
    with zipfile.ZipFile(workspace.root / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for inner, each in (members | CLUTTER).items():
            is_text = isinstance(each, str)
            content = (
                each if is_text else Path(workspace.save(each, "x.nc", **options)).read_bytes()
            )
            archive.writestr(inner, content)
    return str(workspace.root / name)


def steps(start, stop, name="t2m"):
    return STEPS.isel(time=slice(start, stop)).rename(t2m=name)


def values(path, name="t2m", **source):
    return joined(path=[path], **source).dataset[name].values.tolist()


@pytest.fixture
def inflated(monkeypatch, tmp_path):
    """The members that are unpacked, into `tmp_path`."""
    names, copy = [], unpacking._Copy
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(unpacking, "_Copy", lambda x, name: names.append(name) or copy(x, name))
    return names


@pytest.mark.parametrize("name", ["download.zip", "download.nc", "download"])
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_64BIT"])
def test_members_are_joined_by_time_and_by_variable(workspace, name, kind):
    members = {"b.nc": steps(0, 4), "a/a.nc": steps(4, 9), "accum": 2 * steps(0, 9, "tp")}
    path = packed(workspace, members, name, format=kind)
    assert (values(path), values(path, "tp")) == (list(range(9)), list(range(0, 18, 2)))


def test_a_zip_that_gains_a_member_is_an_append(workspace, inflated, tmp_path):
    config = workspace.config(packed(workspace, {"a.nc": steps(0, 5)}))
    rebuilt(config, "built")
    packed(workspace, {"a.nc": steps(0, 5), "b.nc": steps(5, 9)})
    assert rebuilt(config).reasons == ["`train`: 4 examples are new"]
    packed(workspace, {"a.nc": steps(0, 5), "b.nc": -steps(5, 9)})
    assert shardmill.verify(workspace.output, source=7)
    rebuilt(config, "updated", "`t2m` has changed")
    assert_as_fresh(config)
    assert windows(workspace.open()["train"])[4] == [4, -5, -6]
    assert shardmill.verify(workspace.output, source=7) == []
    assert inflated
    assert not list(tmp_path.glob("shardmill-zip-*"))


def test_a_member_is_inflated_once_for_all_reads(workspace, inflated, monkeypatch):
    monkeypatch.setattr("shardmill.sources.files._OPEN_FILES", 1)
    member = joined(path=[packed(workspace, {"a.nc": steps(0, 5), "b.nc": steps(5, 9)})])
    assert [member.dataset["t2m"][n].item() for n in (0, 8, 1, 7)] == [0, 8, 1, 7]
    assert inflated == ["a.nc", "b.nc"]


def test_on_a_full_disk_older_copies_make_room(workspace, inflated, monkeypatch, tmp_path):
    path = packed(workspace, {"a.nc": steps(0, 5), "b.nc": steps(5, 9)})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: collections.namedtuple("Usage", "free")(0))
    t2m = joined(path=[path]).dataset["t2m"]
    assert t2m.values.tolist() == list(range(9))
    assert len(list(tmp_path.glob("shardmill-zip-*"))) == 1


def test_a_member_keeps_its_stamp_while_it_is_the_same(workspace):
    def stamps(second):
        path = packed(workspace, {"a.nc": "the same", "b.nc": second})
        with contextlib.closing(Files(None)) as files:
            return [files.stamp(each) for each in files.expand([path])]

    assert [x == y for x, y in zip(stamps("one"), stamps("two"), strict=True)] == [True, False]


def test_the_fields_of_a_zip_label_its_members(workspace):
    for site, factor in (("01", 1), ("02", -1)):
        packed(workspace, {"a.nc": factor * steps(0, 2), "b.nc": steps(2, 3)}, f"{site}.zip")
    dataset = joined(path=[f"{workspace.root}/{{site}}.zip"], series_dims=["site"]).dataset
    assert dataset["site"].values.tolist() == ["01", "02"]
    assert dataset["t2m"].transpose("site", "time").values.tolist() == [[0, 1, 2], [0, -1, 2]]


def test_each_member_may_be_a_trajectory(workspace):
    found, _ = opened(packed(workspace, {"run10.nc": steps(0, 4), "run2.nc": steps(0, 3)}))
    assert [(x.name, len(x.timeline)) for x in found] == [("run2.nc", 3), ("run10.nc", 4)]


def test_splits_may_name_zips(workspace):
    first, last = (packed(workspace, {"a.nc": steps(*x)}, f"{x[0]}.zip") for x in ((0, 5), (5, 9)))
    plan = workspace.plan(first, splits={"train": {}, "test": {"path": last}})
    assert {name: x.examples for name, x in plan.splits.items()} == {"train": 3, "test": 2}


def test_init_finds_the_zips_in_a_folder(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    Path("data").mkdir()
    for start in (0, 4):
        packed(workspace, {"data_0.nc": steps(start, start + 4)}, f"data/{start}.zip")
    assert init("data")[0]["source"]["path"] == "data/*.zip"
    assert planned() == {"train": 5}


def test_a_glob_of_zips_in_a_bucket_is_joined(workspace, bucket):
    for start in (0, 4):
        bucket.upload(packed(workspace, {"a.nc": -steps(start, start + 4, "tp")}, f"{start}.zip"))
    train = workspace.train(STEPS, join={"cds": {"path": f"{bucket.url}/*.zip"}})
    assert windows(train, "tp") == [[-n, -n - 1, -n - 2] for n in range(6)]


def test_on_a_web_server_a_zip_must_not_be_named_as_netcdf(workspace, site):
    path = packed(workspace, {"a.nc": STEPS})
    assert values(site.upload(path, "download")) == list(range(9))
    with refused("is a zip", ".zip"):
        workspace.plan(site.upload(path, "a.nc"))


def test_a_damaged_zip_is_an_error(workspace):
    path = Path(packed(workspace, {"a.nc": counting_source(2000)}))
    whole = path.read_bytes()
    flip_a_byte(path)
    with refused("cannot read", "download.zip/a.nc"):
        workspace.plan(path)
    path.write_bytes(whole[:-100])
    with refused("cannot read", "download.zip"):
        workspace.plan(path)


def test_a_zip_of_other_things_is_an_error(workspace):
    with zipfile.ZipFile(path := workspace.root / "a.zip", "w") as archive:
        archive.writestr("map.png", "\x89PNG")
    with refused("no file of a known format", "map.png"):
        workspace.plan(path)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_file_of_no_known_format_gets_the_list(workspace, site, is_remote):
    (path := workspace.root / "a.nc").write_bytes(b"\x89PNG" + bytes(range(256)) * 9)
    with refused("a.nc is of no known format", "HDF5", "Icechunk", "kerchunk", "NetCDF", "Zarr"):
        workspace.plan(site.upload(path) if is_remote else path)


@pytest.mark.parametrize("ending", [".grib", "", ".csv"])
def test_grib_and_tables_are_taken_without_the_notes_beside_them(workspace, ending):
    with zipfile.ZipFile(path := workspace.root / "a.zip", "w") as archive:
        archive.writestr("about.txt", "Downloaded in 2020")
        for hour in range(3):
            table = f"time,t2m\n2020-01-01 0{hour}:00,{hour}\n"
            content = table if ending == ".csv" else message(hour, hour=hour)
            archive.writestr(f"{hour}{ending}", content)
    assert [x["t2m"].reshape(3, -1)[:, 0].tolist() for x in workspace.train(path)] == [[0, 1, 2]]
