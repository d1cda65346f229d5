"""Seeded: one dataset saved in many legal ways, and files that are cut short."""

import json
import os
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import shardmill
from shardmill.sources.opening.catalogs import open_catalog
from shardmill.sources.reads import read_box
from support.errors import refused
from support.sources import HOUR, START_SECONDS, counting_source, dates
from support.stored import in_time_order
from support.trajectories import particles, write_sequence_examples

HOURS = np.array([0, 6, 12, 18, 24, 36, 42, 48, 54, 60]) + 29 * 24  # over a month's end, with a gap
LAT, LON = np.array([-10.0, 0, 10.1]), np.array([0.0, 90, 180, 270])
VALUES = np.random.default_rng(0).uniform(250, 300, (10, 3, 4)).astype("f4")
VALUES[3, 1, 2] = np.nan
FORMATS = {
    "classic.nc": {"format": "NETCDF3_64BIT"},
    "wide.nc": {"format": "NETCDF3_64BIT_DATA", "engine": "netcdf4"},
    "4.nc": {},
    "2.zarr": {"zarr_format": 2},
    "3.zarr": {"zarr_format": 3},
}


def spelled_times(rng, hours):
    texts = [str(x)[:19] for x in dates(hours)]
    return rng.choice(
        [
            ((hours - 6).astype("i4"), {"units": "hours since 2020-01-01 06:00"}),
            (hours / 24 + 1, {"units": "Days since 2019-12-31", "calendar": "gregorian"}),
            (hours * 60.0 + 60, {"units": "minutes since 2020-01-01T00:00:00+01:00"}),
            (np.array([int(x[:13].translate(dict.fromkeys(b"-T"))) for x in texts], "i4"), {}),
            (np.array([x.replace("T", rng.choice("T_ ")) for x in texts], "S19"), {}),
        ]
    )


def stored_values(rng, values):
    """The numbers to store, and the attributes that lead back."""
    absent = np.isnan(values)
    if rng.random() < 0.4:
        fill, attrs = rng.choice(
            [(np.nan, {}), (-999, {"missing_value": -999.0}), (1e5, {"valid_max": 400.0})]
        )
        return np.where(absent, fill, values).astype(rng.choice(["f4", "f8"])), attrs
    scale, offset = rng.choice([0.01, 0.001]), rng.choice([249.0, 275.0])
    attrs = {"scale_factor": scale, "add_offset": offset}
    is_unsigned = offset < 250
    fill = 65000 if is_unsigned else 32000
    counts = np.where(absent, fill, np.rint((values - offset) / scale)).astype("i4").astype("i2")
    marks = [
        {"missing_value": int(counts[absent][0]) if absent.any() else -1 if is_unsigned else fill}
    ]
    marks += [{"valid_range": [0 if is_unsigned else -30000, fill - 1]}]
    return counts, attrs | rng.choice(marks) | ({"_Unsigned": "true"} if is_unsigned else {})


def save_somehow(workspace, rng, rows, number):
    values, attrs = stored_values(rng, VALUES[rows])
    attrs["units"] = rng.choice(["K", "kelvin", "degK"])
    coords = {"time": ("time", *spelled_times(rng, HOURS[rows])), "lon": LON}
    coords["lat"] = LAT.astype(rng.choice(["f4", "f8"]))
    source = xr.Dataset({"t2m": (("time", "lat", "lon"), values, attrs)}, coords)
    if rng.random() < 0.5:
        source = source.isel(lat=slice(None, None, -1))
    if rng.random() < 0.5:
        source = source.assign_coords(lon=(source.lon + 180) % 360 - 180).sortby("lon")
    source = source.transpose(*rng.sample(list(source.dims), 3))
    name, options = rng.choice(list(FORMATS.items()))
    encoding = {"t2m": {"_FillValue": None}}
    source = source.rename(time=rng.choice(["time", "valid_time"]))
    return workspace.save(source, f"{number}-{name}", encoding=encoding, **options)


@pytest.mark.parametrize("seed", range(40))
def test_every_way_to_save_it_gives_the_same_examples(workspace, seed):
    rng = random.Random(seed)
    parts = np.split(np.arange(10), sorted(rng.sample(range(1, 10), rng.randrange(4))))
    paths = [save_somehow(workspace, rng, rows, n) for n, rows in enumerate(parts)]
    train = workspace.train(
        rng.sample(paths, len(paths)), source={"rename": {"valid_time": "time"}}
    )
    for example, start in zip(in_time_order(train), [0, 1, 2, 5, 6, 7], strict=True):
        found = train.to_xarray(example).t2m
        found = found.assign_coords(lon=found.lon % 360).sortby(["lat", "lon"])
        expected = VALUES[start : start + 3]
        np.testing.assert_allclose(found.transpose("time", "lat", "lon"), expected, atol=0.0051)
        assert example["_time"] == START_SECONDS + HOUR * HOURS[start]


NOISE = counting_source(6, cells=300).pipe(
    lambda x: x + np.random.default_rng(1).random((6, 300), "f4")
)
BLOSC_2 = {"zarr_format": 2, "encoding": {"t2m": {"chunks": (3, 300)}}}


def zarr_3(**encoding):
    return lambda workspace: workspace.save(NOISE, "a.zarr", encoding={"t2m": encoding})


def sharded_with_its_index_first(workspace):
    path = workspace.save(NOISE, "a.zarr", consolidated=False)
    inner = [zarr.codecs.BytesCodec(), zarr.codecs.BloscCodec()]
    codec = zarr.codecs.ShardingCodec(chunk_shape=(3, 300), codecs=inner, index_location="start")
    zarr.create_array(
        f"{path}/t2m",
        data=NOISE.t2m.values,
        chunks=(6, 300),
        serializer=codec,
        compressors=None,
        dimension_names=["time", "cell"],
        overwrite=True,
    )
    return path


def plain(workspace):
    with h5py.File(path := workspace.root / "a.h5", "w") as file:
        file.update(t2m=NOISE.t2m.values, time=np.arange(6))
    return path


def netcdf(format, **options):
    return lambda workspace: workspace.save(
        NOISE, "a.nc", format=format, engine="netcdf4", **options
    )


WRITERS = {
    **{x: netcdf(x) for x in ("NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA", "NETCDF4")},
    "records": netcdf("NETCDF3_64BIT_DATA", unlimited_dims=["time"]),
    "plain": plain,
    "zarr 2": lambda workspace: workspace.save(NOISE, "a.zarr", **BLOSC_2),
    "blosc": zarr_3(compressors=[zarr.codecs.BloscCodec()]),
    "zstd": zarr_3(),
    "gzip": zarr_3(compressors=[zarr.codecs.GzipCodec()]),
    "raw": zarr_3(compressors=None),
    "sharded": zarr_3(shards=(6, 300), chunks=(3, 300), compressors=[zarr.codecs.BloscCodec()]),
    "index first": sharded_with_its_index_first,
    "zip": lambda w: shutil.make_archive(w.root / "a", "zip", w.save(NOISE, "b.zarr", **BLOSC_2)),
    "tfrecord": lambda w: write_sequence_examples(w.root / "a.tfrecord", [particles(nodes=50)]),
}


def everything_in(config):
    _, catalog = open_catalog(shardmill.load_config(config))
    try:
        member = catalog.first
        chunk = read_box(member, {"time": slice(0, len(member.timeline))})
        return member.timeline.times.tolist(), {
            x: chunk[x].values.tolist() for x in member.variables
        }
    finally:
        catalog.files.close()


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_that_is_cut_short_gives_an_error_or_the_right_values(workspace, kind):
    rng, path = random.Random(kind), Path(WRITERS[kind](workspace))
    config = workspace.config(path, source={"trajectories": kind == "tfrecord"})
    expected, errors = everything_in(config), []
    for file in sorted(x for x in (path, *path.rglob("*")) if x.is_file()):
        whole = file.read_bytes()
        lengths = {0, len(whole) - 1, *rng.choices(range(len(whole)), k=4 if path.is_dir() else 25)}
        for length in lengths | {max(len(whole) - 1000, 0)}:
            os.truncate(file, length)
            try:
                assert everything_in(config) == expected, (file, length)
            except shardmill.ShardmillError as error:
                errors.append(str(error))
            file.write_bytes(whole)
    assert errors
    assert [error for error in errors if path.name not in error] == []


@pytest.mark.parametrize("kind", ["NETCDF3_64BIT_DATA", "zarr 2"])
def test_a_build_stops_at_a_file_that_is_cut_short(workspace, kind):
    path = Path(WRITERS[kind](workspace))
    file = path if path.is_file() else path / "t2m/1.0"
    os.truncate(file, file.stat().st_size - 1000)
    with refused(path.name, "cut short"):
        workspace.build(path)


@pytest.mark.parametrize(("format", "metadata"), [(2, ".zmetadata"), (3, "zarr.json")])
def test_consolidated_metadata_that_is_out_of_date_is_refused(workspace, format, metadata):
    path = workspace.save(counting_source(10), zarr_format=format, chunks={"time": 50})
    workspace.build(path)
    stale = json.loads(Path(path, metadata).read_text())
    counting_source(20).isel(time=slice(10, None)).to_zarr(path, append_dim="time")
    Path(path, metadata).write_text(json.dumps(stale))
    with refused(path, "consolidate_metadata"):
        workspace.build(path)
