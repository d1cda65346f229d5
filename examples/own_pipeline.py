"""An xarray-beam pipeline that sums up each day, and ends in shardmill's transforms.

    shardmill demo DIR
    python examples/own_pipeline.py DIR

It reads the six-hourly DIR/weather.zarr, and writes weeks of daily values to DIR/daily.
"""

import argparse
from pathlib import Path

import apache_beam as beam
import xarray
import xarray_beam

import shardmill
from shardmill import transforms

STEPS_PER_DAY = 4


def daily(weather: xarray.Dataset) -> xarray.Dataset:
    """Each day's lowest and highest temperature and its mean pressure, at the day's first time."""
    days = weather[["t2m", "msl"]].coarsen(time=STEPS_PER_DAY, coord_func="min")
    return xarray.Dataset({"tmin": days.min().t2m, "tmax": days.max().t2m, "msl": days.mean().msl})


def daily_chunk(
    key: xarray_beam.Key, chunk: xarray.Dataset
) -> tuple[xarray_beam.Key, xarray.Dataset]:
    """The key says where the chunk lies, so it must count days too."""
    return key.with_offsets(time=key.offsets["time"] // STEPS_PER_DAY), daily(chunk)


def main(folder: Path) -> None:
    source = xarray.open_zarr(folder / "weather.zarr", chunks=None, consolidated=False)
    template = daily(xarray_beam.make_template(source))  # sizes and coordinates, without values
    config = {
        "window": {"size": "7D"},
        "splits": {"train": {"to": "2021-10"}, "valid": {"from": "2021-11", "shuffle": False}},
        "output": {"path": str(folder / "daily")},
    }

    # Not DirectRunner, which first tries to download Prism.
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        (
            pipeline
            | xarray_beam.DatasetToChunks(source, {"time": 73 * STEPS_PER_DAY})  # whole days
            | beam.MapTuple(daily_chunk)
            | transforms.ChunksToBlocks(config, template)
            | transforms.WindowBlocks()
            | transforms.ShuffleIntoShards()
            | transforms.WriteShards()
            | transforms.Commit()
        )

    dataset = shardmill.open_dataset(folder / "daily")
    for name in config["splits"]:
        print(f"{name}: {len(dataset[name])} weeks, with tmax of {dataset[name][0]['tmax'].shape}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", metavar="DIR", type=Path, help="a folder of `shardmill demo`")
    main(parser.parse_args().folder)
