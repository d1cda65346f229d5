"""Chunks that are decoded in place give what Zarr gives."""

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

from shardmill.basics import gathering
from shardmill.basics.room import grown, roomy
from shardmill.building import overlaps
from shardmill.sources.formats.zarr_values import PlainArray
from support.sources import counting_source

VALUES = np.random.default_rng(0).integers(0, 999, (11, 6, 5))
PLAIN = {
    "blosc": {"compressors": BloscCodec()},
    "zstd": {"compressors": ZstdCodec()},
    "gzip": {"compressors": GzipCodec(), "dtype": "uint8"},
    "raw, big-endian": {"compressors": None, "serializer": BytesCodec(endian="big")},
    "blosc, big-endian": {"compressors": BloscCodec(), "serializer": BytesCodec(endian="big")},
    "2, blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc(), "fill_value": None},
    "2, zlib, big-endian": {"zarr_format": 2, "compressors": numcodecs.Zlib(), "dtype": ">i2"},
    "2, raw": {"zarr_format": 2, "compressors": None},
}
OTHERS = {
    "shards": {"shards": (4, 6, 5)},
    "checksum": {"compressors": [ZstdCodec(), Crc32cCodec()]},
    "transposed": {"filters": [TransposeCodec(order=(2, 1, 0))]},
    "2, Fortran": {"zarr_format": 2, "order": "F"},
    "2, delta": {"zarr_format": 2, "filters": [numcodecs.Delta("f4")]},
    "bool": {"dtype": "bool", "fill_value": False},
}


def stored(folder, **options):
    usual = {"shape": VALUES.shape, "chunks": (4, 6, 5), "dtype": "float32", "fill_value": 7}
    array = zarr.create_array(folder, **usual | options)
    array[:4], array[8:] = VALUES[:4], VALUES[8:]  # the steps between have no chunk
    return zarr.open_array(folder, mode="r")


@pytest.mark.parametrize("chunks", [(4, 6, 5), (2, 4, 2)])
@pytest.mark.parametrize("kind", PLAIN)
def test_any_box_is_as_zarr_reads_it(tmp_path, kind, chunks):
    array = stored(tmp_path, chunks=chunks, **PLAIN[kind])
    for key in (np.s_[0:11, 0:6, 0:5], np.s_[3:9, 1:5, 4:5], np.s_[0:4, 0:6, 0:5]):
        out = np.empty(VALUES[key].shape, array.dtype.newbyteorder("="))
        assert PlainArray.of(array).read(key, out)
        np.testing.assert_array_equal(out, array[key])


@pytest.mark.parametrize("kind", OTHERS)
def test_anything_else_is_left_to_zarr(tmp_path, kind):
    assert PlainArray.of(stored(tmp_path, **OTHERS[kind])) is None


def test_so_are_lists_of_steps_and_steps_that_have_gone(tmp_path):
    plain, out = PlainArray.of(stored(tmp_path)), np.empty((2, 6, 5), "float32")
    for steps in (np.array([0, 9]), slice(10, 12)):
        assert not plain.read((steps, slice(0, 6), slice(0, 5)), out)


@pytest.mark.parametrize("codec", [numcodecs.Blosc(), numcodecs.Zstd()])
def test_a_chunk_with_too_few_values_is_an_error(tmp_path, codec):
    array = stored(tmp_path, zarr_format=2, compressors=codec)
    (tmp_path / "0.0.0").write_bytes(codec.encode(np.ones(60, "float32")))
    with pytest.raises(ValueError, match="reshape"):
        PlainArray.of(array).read(np.s_[0:4, 0:6, 0:5], np.empty((4, 6, 5), "float32"))


def test_an_array_grows_in_place_once_and_only_as_a_whole():
    array = roomy((8, 2**14), np.dtype("float32"))
    array[:] = np.c_[:8]
    assert grown(array[:4], 5) is None  # which would overwrite the rest
    assert grown(array.copy(), 9) is None
    longer = grown(array, 10)
    assert np.shares_memory(longer, array)
    assert (longer.shape, longer[:8, -1].tolist()) == ((10, 2**14), list(range(8)))
    assert grown(array, 10) is None
    assert grown(roomy((8, 2**14), np.dtype("float32")), 11) is None


def test_bytes_that_are_too_many_to_recycle_keep_their_places(monkeypatch):
    monkeypatch.setattr(gathering, "_IDLE_BYTES", 2**18)
    for array in [roomy((8, 2**16), np.dtype("uint8")) for _ in range(4)]:
        array[:] = np.c_[:8]
        longer = grown(array, 10)
        assert longer is None or np.array_equal(longer[:8], array)


def test_a_build_decodes_in_place_and_grows_its_blocks(workspace, monkeypatch):
    """Either could fall back unnoticed, with the same result."""
    reads, growths = [], []
    read = PlainArray.read
    monkeypatch.setattr(PlainArray, "read", lambda *x: reads.append(x[2].ndim) or read(*x))
    monkeypatch.setattr(overlaps, "grown", lambda *x: growths.append(grown(*x)) or growths[-1])
    path = workspace.save(counting_source(24, cells=2**14), chunks={"time": 12})
    found = workspace.windows(path, execution={"block_size": "1MB"})
    assert np.array(found)[..., -1].tolist() == [[n, n + 1, n + 2] for n in range(22)]
    assert reads.count(2) == 2
    assert [each.shape for each in growths if each is not None] == [(14, 2**14)]
