"""A small weather-like source, and a config that builds it."""

from pathlib import Path

import numpy as np
import xarray
import yaml

from shardmill.basics.errors import ShardmillError

_HEADING = "# Written by `shardmill demo`.\n"
_STEPS = 1460  # a year of six-hourly steps


def weather() -> xarray.Dataset:
    """Seasons, a daily cycle, and pressure systems that drift east and bring their own warmth."""
    random = np.random.default_rng(0)
    lat, lon = np.linspace(75, -75, 16), np.arange(0, 360, 11.25)
    north, east = np.radians(lat)[:, None], np.radians(lon)
    day = (np.arange(_STEPS) / 4)[:, None, None]
    systems = np.zeros((_STEPS, len(lat), len(lon)))
    for waves in range(2, 9):
        drift = np.cumsum(random.normal(0.04 * waves, 0.05, _STEPS))[:, None, None]
        systems += np.cos(waves * east - drift) * np.sin(waves * north + random.uniform(0, 6)) / 2
    hills = np.maximum(0, 1500 * np.sin(2 * east + 1) * np.cos(3 * north))
    seasons = -14 * np.sin(north) * np.cos(2 * np.pi * (day - 15) / 365)
    sun = -4 * np.cos(north) * np.cos(2 * np.pi * day + east)
    t2m = 255 + 45 * np.cos(north) + seasons + sun + 3 * systems - 0.0065 * hills
    t2m += random.normal(0, 0.2, t2m.shape)
    dims = ("time", "lat", "lon")
    return xarray.Dataset(
        {
            "t2m": (dims, t2m, {"units": "K", "long_name": "2 m temperature"}),
            "msl": (
                dims,
                101325 - 900 * systems,
                {"units": "Pa", "long_name": "sea-level pressure"},
            ),
            "orography": (dims[1:], hills, {"units": "m"}),
        },
        {
            "time": np.datetime64("2021-01-01", "s") + np.arange(_STEPS) * np.timedelta64(6, "h"),
            "lat": ("lat", lat, {"units": "degrees_north"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
        },
        {"title": "Made-up weather for the shardmill demo"},
    ).astype(np.float32)


def write_demo(folder: Path) -> Path:
    """Writes the source and the config, unless an earlier demo has. Returns the config's path."""
    folder = folder.expanduser().absolute()
    config, source = folder / "config.yaml", folder / "weather.zarr"
    settings = {
        "source": {"path": str(source)},
        "window": {"size": 4},
        "splits": {"train": {"to": "2021-10"}, "valid": {"from": "2021-11", "shuffle": False}},
        "output": {"path": str(folder / "dataset"), "shards": 4},
    }
    try:
        if config.is_file() and config.read_bytes().startswith(_HEADING.encode()):
            return config
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [each for each in (config, source) if each.exists()]:
            raise ShardmillError(f"{taken[0]}: exists already. Give the demo a new folder.")
        weather().chunk(time=146).to_zarr(source, consolidated=False)
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        config.write_text(_HEADING + text, encoding="utf-8")
    except OSError as error:
        raise ShardmillError(f"{folder}: cannot write the demo here ({error.strerror}).") from None
    return config
