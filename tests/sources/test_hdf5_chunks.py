"""HDF5's chunks are read without the library, and give what it gives."""

import concurrent.futures
import os
import threading
import zlib

import h5py
import netCDF4
import numpy as np
import pytest

from shardmill.config import model
from shardmill.sources import lazy
from shardmill.sources.files import Files
from shardmill.sources.formats import hdf5_filters
from shardmill.sources.reads import read_box
from support.errors import refused
from support.sources import counting_source
from support.trajectories import joined

VALUES = np.arange(11 * 7 * 5).reshape(11, 7, 5) - 100
ALL = {"time": slice(0, 11)}
BOXES = [
    ALL,
    {"time": slice(4, 8)},
    {"time": slice(3, 9), "y": slice(2, 7), "x": slice(4, 5)},
    {"time": np.array([10, 0, 0, 1]), "y": np.array([0, 6]), "x": np.array([3, 1, 2])},
]
ZLIB = {"compression": "gzip", "shuffle": True}


@pytest.fixture
def by_library(monkeypatch):
    """The variables that the library has read."""
    names, raw = [], lazy.Piece._raw

    def watched(self, files, key):
        names.append(self.name)
        return raw(self, files, key)

    monkeypatch.setattr(lazy.Piece, "_raw", watched)
    return names


def write(path, values=VALUES, userblock_size=None, libver=None, **options) -> str:
    with h5py.File(path, "w", userblock_size=userblock_size, libver=libver) as file:
        file.create_dataset("a", data=values, **options)
    return str(path)


def plain(path):
    return joined(path=path, dims=["time", "y", "x"])


def assert_reads(member, expected, name="a"):
    for box in BOXES:
        wanted = expected
        for axis, dim in enumerate(("time", "y", "x")):
            wanted = wanted[(slice(None),) * axis + (box.get(dim, slice(None)),)]
        np.testing.assert_array_equal(read_box(member, box)[name].values, wanted)


@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">i2", "i1", "<f2"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunks": (4, 3, 2)},
        {"chunks": (4, 7, 5), **ZLIB},
        {"chunks": (4, 3, 2), "compression": "gzip"},
        {"chunks": (4, 3, 2), "fletcher32": True, **ZLIB},
        {"chunks": (3, 3, 3), "libver": "latest", "maxshape": (None, 9, 9), **ZLIB},
        {"chunks": (3, 3, 3), "libver": "latest", "maxshape": (20, 20, 20), **ZLIB},
        {"chunks": (3, 3, 3), "libver": "latest", "maxshape": (None, None, 9), **ZLIB},
        {"chunks": (11, 7, 5), "libver": "latest", **ZLIB},
    ],
)
def test_usual_arrays_are_read_without_the_library(tmp_path, by_library, dtype, options):
    values = VALUES.astype(dtype)
    assert_reads(plain(write(tmp_path / "a.h5", values, **options)), values)
    assert not by_library


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzf"},
        {"scaleoffset": 0},
        {"shuffle": True},
        {"userblock_size": 512, **ZLIB},
        {"chunks": (3, 3, 3), "libver": "latest", "maxshape": (11, None, 5), **ZLIB},
    ],
)
def test_rare_arrays_are_left_to_the_library(tmp_path, by_library, options):
    assert_reads(plain(write(tmp_path / "a.h5", **options)), VALUES)
    assert by_library == ["a"] * len(BOXES)


def test_values_in_other_files_and_of_fewer_bits_are_read_right(tmp_path):
    other, short = write(tmp_path / "other.h5", **ZLIB), h5py.h5t.STD_I32LE.copy()
    short.set_precision(12)
    short.set_offset(4)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["link"] = h5py.ExternalLink(other, "a")
        file.create_dataset("raw", data=VALUES, external=str(tmp_path / "raw"))
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[:] = h5py.VirtualSource(other, "a", VALUES.shape)
        file.create_virtual_dataset("virtual", layout)
        h5py.h5d.create(file.id, b"short", short, h5py.h5s.create_simple(VALUES.shape))
        file["short"][:] = VALUES
    for name in ("link", "raw", "virtual", "short"):
        assert_reads(plain(str(tmp_path / "a.h5")), VALUES, name)


@pytest.mark.parametrize("dtype", ["<f8", ">f4", ">i2"])
def test_netcdf_is_read_without_the_library_and_decoded(tmp_path, by_library, dtype):
    with netCDF4.Dataset(path := str(tmp_path / "a.nc"), "w") as file:
        group = file.createGroup("inner")
        for dim, size in {"time": None, "y": 7, "x": 5, "a": 2}.items():
            group.createDimension(dim, size)
        options = {"zlib": True, "fletcher32": True, "chunksizes": (4, 7, 5), "fill_value": -7}
        endian = "big" if dtype[0] == ">" else "little"
        variable = group.createVariable("b", dtype, ("time", "y", "x"), endian=endian, **options)
        variable[:] = VALUES
        variable.scale_factor = np.float32(0.5)
        group.createVariable("a", "f4", ("time", "y", "x"))[:] = VALUES  # named as a dimension is
    member = joined(path=path, group="inner")
    assert_reads(member, np.where(VALUES == -7, np.nan, VALUES / 2), "b")
    assert_reads(member, VALUES)
    assert not by_library


def test_what_netcdf_never_wrote_is_missing(tmp_path):
    with netCDF4.Dataset(path := str(tmp_path / "a.nc"), "w") as file:
        file.createDimension("time", None)
        for name, steps in {"long": [0, 1, 4, 5], "short": [0, 1, 2]}.items():
            variable = file.createVariable(name, "f4", "time", zlib=True, chunksizes=[2])
            variable[steps] = steps
    found = read_box(joined(path=path), {"time": slice(0, 6)}).fillna(-1)
    assert found.long.values.tolist() == [0, 1, -1, -1, 4, 5]
    assert found.short.values.tolist() == [0, 1, 2, -1, -1, -1]


def test_filters_that_a_chunk_has_skipped_are_not_undone(tmp_path, by_library):
    values = VALUES.astype("<i4")
    with h5py.File(path := write(tmp_path / "a.h5", values, chunks=(1, 7, 5), **ZLIB), "a") as file:
        write_chunk = file["a"].id.write_direct_chunk
        write_chunk((1, 0, 0), zlib.compress(values[1].tobytes()), 0b01)
        write_chunk((2, 0, 0), values[2].view("u1").reshape(-1, 4).T.tobytes(), 0b10)
        write_chunk((3, 0, 0), values[3].tobytes(), 0b11)
    assert_reads(plain(path), values)
    assert not by_library


@pytest.mark.parametrize("options", [ZLIB, {"fletcher32": True}])
def test_a_damaged_chunk_is_an_error(tmp_path, options):
    path = write(tmp_path / "a.h5", chunks=(4, 7, 5), **options)
    with h5py.File(path) as file:
        chunk = file["a"].id.get_chunk_info(1)
    content = bytearray((tmp_path / "a.h5").read_bytes())
    content[chunk.byte_offset + chunk.size - 1] ^= 1
    (tmp_path / "a.h5").write_bytes(content)
    with refused("cannot read", path):
        read_box(plain(path), ALL)


def test_a_file_that_is_cut_short_while_open_is_an_error(tmp_path):
    read_box(member := plain(path := write(tmp_path / "a.h5")), ALL)
    os.truncate(path, os.path.getsize(path) - 1)
    with refused(path, "shorter"):
        read_box(member, ALL)


def test_offsets_are_not_used_in_a_file_that_has_taken_the_name(tmp_path):
    read_box(member := plain(path := write(tmp_path / "a.h5")), ALL)
    os.replace(write(tmp_path / "b.h5", -VALUES, **ZLIB), path)
    assert_reads(member, VALUES)


def test_a_file_that_has_lost_steps_since_planning_is_an_error(tmp_path):
    config, files = model.Source(path=(path := write(tmp_path / "a.h5"))), Files(None)
    variable = lazy.lazy_dataset(files, path, "", config).variables["a"]
    files.close()
    write(path, VALUES[:1])
    with refused(path, "changed its shape"):
        variable.load()


def test_a_read_holds_no_lock_and_outlives_its_file(tmp_path, monkeypatch):
    path, files = write(tmp_path / "a.h5", chunks=(6, 7, 5), **ZLIB), Files(None)
    meeting, undo = threading.Barrier(2, files.close, timeout=10), hdf5_filters.undo
    monkeypatch.setattr(hdf5_filters, "undo", lambda *x: (meeting.wait(), undo(*x)))
    outs, key = np.zeros((2, *VALUES.shape), int), tuple(slice(0, x) for x in VALUES.shape)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda out: files.hdf5.read(files, path, "/a", key, out), outs))
    assert (outs == VALUES).all()


@pytest.mark.parametrize("scheme", ["gs", "s3", "https"])
def test_neighbouring_chunks_in_a_store_share_a_request(workspace, servers, by_library, scheme):
    source, place = counting_source(12, cells=20_000), servers.new(scheme)
    source.t2m.values = np.random.default_rng(0).random(source.t2m.shape, "f4")
    encoding = {"t2m": {"zlib": True, "chunksizes": (1, 20_000)}}
    member = joined(path=place.upload(workspace.save(source, "a.nc", encoding=encoding)))
    assert (read_box(member, {"time": slice(0, 1)}).t2m.values == source.t2m.values[:1]).all()
    place.proxy.reset()
    assert (read_box(member, {"time": slice(2, 12)}).t2m.values == source.t2m.values[2:]).all()
    assert (len(place.proxy.log), "t2m" in by_library) == (1, False)
    place.proxy.fail("GET", 403)
    with refused("cannot read", "a.nc"):
        read_box(member, {"time": slice(2, 12)})
