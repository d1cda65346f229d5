"""Writes GRIB with ecCodes, and opens it as a build does."""

import itertools
from pathlib import Path

import eccodes
import numpy as np
import pandas as pd
import xarray as xr

import shardmill
from shardmill.sources.formats.grib import reading
from shardmill.sources.opening.catalogs import open_catalog

START = pd.Timestamp("2020-01-01")
# ecCodes' keys for cfgrib's names, where those are no short names.
_SHORT_NAMES = {"t2m": "2t", "d2m": "2d", "u10": "10u", "v10": "10v"}


def regular(latitudes, longitudes) -> dict:
    """The keys of a grid."""
    keys = {"Nj": len(latitudes), "Ni": len(longitudes)}
    keys["jScansPositively"] = int(latitudes[-1] > latitudes[0])
    keys["iScansNegatively"] = int(longitudes[-1] < longitudes[0])
    for name, axis, labels in (("latitude", "j", latitudes), ("longitude", "i", longitudes)):
        keys[f"{name}OfFirstGridPointInDegrees"] = float(labels[0])
        keys[f"{name}OfLastGridPointInDegrees"] = float(labels[-1])
        keys[f"{axis}DirectionIncrementInDegrees"] = abs(float(labels[1] - labels[0]))
    return keys


def message(values, name="t2m", hour=0, *, edition=2, sample=None, grid=None, **keys) -> bytes:
    """One field of the run `hour` hours after START. A number stands for 2 x 3 cells of it.

    `keys` are ecCodes' own, and are set in their order. NaN goes into a bitmap.
    """
    values = np.array(values if np.ndim(values) else np.full((2, 3), values), np.float64)
    if grid is None:
        grid = {} if sample else regular(50 - np.arange(len(values)), np.arange(values.shape[1]))
    issued = START + pd.Timedelta(hours=hour)
    first = {"dataDate": int(f"{issued:%Y%m%d}"), "dataTime": int(f"{issued:%H%M}")}
    first |= {"productDefinitionTemplateNumber": 1} if "number" in keys and edition == 2 else {}
    first |= {"shortName": _SHORT_NAMES.get(name, name)} if name else {}
    handle = eccodes.codes_grib_new_from_samples(sample or f"regular_ll_sfc_grib{edition}")
    try:
        packing = {"packingType": keys.pop("packingType")} if "packingType" in keys else {}
        for key, value in (grid | first | {"bitsPerValue": 24} | keys).items():
            eccodes.codes_set(handle, key, value)
        if np.isnan(values).any():
            eccodes.codes_set(handle, "missingValue", 1e30)
            eccodes.codes_set(handle, "bitmapPresent", 1)
        eccodes.codes_set_values(handle, np.nan_to_num(values.ravel(), nan=1e30))
        for key, value in packing.items():
            eccodes.codes_set(handle, key, value)
        return eccodes.codes_get_message(handle)
    finally:
        eccodes.codes_release(handle)


def save(path, *messages: bytes) -> str:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(b"".join(messages))
    return str(path)


def write_grib(dataset: xr.Dataset, path, edition=2, **keys) -> str:
    """Writes variables with cfgrib's names, such as t2m, msl or t, in 24 bits.

    Their last two dimensions are evenly spaced latitudes and longitudes. The others are `time`,
    and any of `step` (durations or hours), `number` and `isobaricInhPa`.
    """
    messages = []
    for time, (name, data) in itertools.product(dataset.time.values, dataset.data_vars.items()):
        data = data.sel(time=time)
        grid = regular(*(data[dim].values for dim in data.dims[-2:]))
        for at in np.ndindex(data.shape[:-2]):
            own = {dim: data[dim].values[n] for dim, n in zip(data.dims, at, strict=False)}
            if np.asarray(own.get("step")).dtype.kind == "m":
                own["step"] = own["step"] / np.timedelta64(1, "h")
            own = {dim: int(label) for dim, label in own.items()}
            if "isobaricInhPa" in own:
                own |= {"typeOfLevel": "isobaricInhPa", "level": own.pop("isobaricInhPa")}
            hour = (time - START) / pd.Timedelta(hours=1)
            field = data.values[at]
            messages.append(message(field, name, hour, edition=edition, grid=grid, **own, **keys))
    return save(path, *messages)


def member(path, **keys):
    """The opened source, with these keys of its config."""
    source = {"path": path if isinstance(path, list) else str(path), **keys}
    config = {"source": source, "window": {"size": 1}, "output": {"path": "unused"}}
    return open_catalog(shardmill.load_config(config))[1].first


def decodes(monkeypatch) -> list:
    """It gains the first value of each field that is decoded."""
    found, unpacked = [], reading.unpacked

    def noting(*arguments):
        found.append((values := unpacked(*arguments))[0])
        return values

    monkeypatch.setattr(reading, "unpacked", noting)
    return found


def hours(source) -> list:
    """Its times, since START."""
    return ((source.timeline.times - START.timestamp()) / 3600).tolist()


def series(source, name="t2m") -> list:
    """A variable's values in the first cell."""
    return source.dataset[name].values[..., 0, 0].tolist()
